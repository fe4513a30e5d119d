"""Evaluate a filter on the rows of a segment, using a sorted index of their metadata."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from eigenstream.kernels.jit import BoolArray
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.documents.metadata_index import (
    MAX_SUGGESTIBLE_LENGTH,
    MetadataIndex,
    build_index,
    get_index,
    list_field_names,
    tag_with_type,
)
from eigenstream.models.documents.segment import Segment

_MAX_SUGGESTIONS = 10


def _match_condition(
    index: MetadataIndex, condition: Mapping[str, Any], path: tuple[str, ...] = ()
) -> BoolArray:
    """Return which groups of ``index`` meet ``condition``, which is nested under the field ``path``."""
    is_match = np.ones(index.group_count, np.bool_)
    for name, operand in condition.items():
        if name.startswith("$"):
            is_match &= _match_operator(index, name, operand, path)
        else:
            is_match &= _match_condition(
                index, operand if isinstance(operand, dict) else {"$eq": operand}, (*path, name)
            )
    return is_match


def _match_operator(index: MetadataIndex, operator: str, operand: Any, path: tuple[str, ...]) -> BoolArray:
    check_cancelled()
    if operator in ("$and", "$or"):
        combine = np.logical_and if operator == "$and" else np.logical_or
        return reduce(combine, (_match_condition(index, clause, path) for clause in operand))
    if operator == "$not":
        return ~_match_condition(index, operand, path)
    field, is_match = index.fields[".".join(path)], np.zeros(index.group_count, np.bool_)
    if operator == "$exists":
        is_match[field.present_groups] = True
        return is_match == operand
    for type_name, value in set(map(tag_with_type, operand if operator in ("$in", "$nin") else [operand])):
        is_match[field.find_groups(operator, type_name, value)] = True
    return ~is_match if operator in ("$ne", "$nin") else is_match


def match_segment(segment: Segment, condition: Mapping[str, Any]) -> BoolArray:
    """Return which rows meet ``condition``, including deleted rows."""
    index = get_index(segment.documents.batch.metadata, set(_iter_field_names(condition)))
    return _match_condition(index, condition).take(index.row_groups)


def match_metadata(metadata: StringArray, condition: Mapping[str, Any]) -> BoolArray:
    """Return which of the JSON texts ``metadata`` meet ``condition``. No index is retained."""
    index = build_index(metadata, set(_iter_field_names(condition)))
    return _match_condition(index, condition).take(index.row_groups)


def _has_live_field(segment: Segment, index: MetadataIndex, name: str) -> bool:
    if not len(index.fields[name].present_groups):
        return False
    return segment.tombstones is None or bool(
        _match_operator(index, "$exists", True, (name,))[index.row_groups[segment.is_live]].any()
    )


def _list_unknown_fields(segments: Sequence[Segment], names: list[str]) -> list[str]:
    """Return the dotted ``names`` that no live document has, in at most one pass over each segment."""
    for segment in segments:
        if not names:
            break
        index = get_index(segment.documents.batch.metadata, names)
        names = [name for name in names if not _has_live_field(segment, index, name)]
    return names


def has_field(segments: Sequence[Segment], name: str) -> bool:
    """Return whether a live document has the field with the dotted ``name``."""
    return not _list_unknown_fields(segments, [name])


def _iter_field_names(condition: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the dotted name of the field of each comparison in ``condition``."""
    for name, operand in condition.items():
        if name in ("$and", "$or", "$not"):
            for clause in [operand] if name == "$not" else operand:
                yield from _iter_field_names(clause, path)
        elif name.startswith("$"):
            yield ".".join(path)
        else:
            yield from _iter_field_names(
                operand if isinstance(operand, dict) else {"$eq": operand}, (*path, name)
            )


def _find_nearest_field(segments: Sequence[Segment], name: str) -> str | None:
    """Return the field whose name, or the last part of it, is most like ``name``, ignoring case."""
    fields = sorted(
        {field for segment in segments for field in list_field_names(segment.documents.batch.metadata)}
    )
    fields_by_key = {field.rpartition(".")[2].casefold(): field for field in fields}
    fields_by_key |= {field.casefold(): field for field in fields}
    keys = difflib.get_close_matches(name[:MAX_SUGGESTIBLE_LENGTH].casefold(), fields_by_key)
    return next((fields_by_key[key] for key in keys if has_field(segments, fields_by_key[key])), None)


def report_unknown_fields(segments: Sequence[Segment], condition: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields of a ``FilteredResponse`` to a request with the filter ``condition``."""
    names = _list_unknown_fields(segments, list(dict.fromkeys(_iter_field_names(condition or {}))))
    nearest_fields = {
        name: field for name in names[:_MAX_SUGGESTIONS] if (field := _find_nearest_field(segments, name))
    }
    return {"unknown_fields": names, "nearest_fields": nearest_fields}
