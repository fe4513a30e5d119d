"""A sorted index of a segment's metadata. Only the fields that filters name are indexed."""

import json
import re
import sys
import weakref
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cached_property
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import Int32Array, Int64Array
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.models.budgeted_cache import BudgetedCache
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.parts import ArrayCache

MAX_INDEX_BYTES = 256 << 20
MAX_SUGGESTIBLE_LENGTH = 100
_MAX_SUGGESTIBLE_FIELDS = 1000
_ENTRY_OVERHEAD_BYTES = 8 << 10
"""The minimum size of a cache entry, which bounds the number of entries."""
_PRESENT = "present"
_RANGE_BISECTORS = {"$gt": bisect_right, "$gte": bisect_left, "$lt": bisect_left, "$lte": bisect_right}
_ISO_DATE = re.compile(r"\d{4}-(\d\d-\d\d|W\d\d-\d)([T ]\d.*)?|\d{4}(\d{4}|W\d{3})T\d.*", re.IGNORECASE)
"""``fromisoformat`` also accepts forms such as 20250301, which are more often identifiers."""


def _parse_instant(text: str) -> datetime | None:
    """Return the instant that the ISO 8601 ``text`` denotes, or None. Without an offset it is in UTC."""
    try:
        instant = datetime.fromisoformat(text.upper()) if _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
    return instant and instant.replace(tzinfo=instant.tzinfo or UTC)


def tag_with_type(value: Any) -> tuple[str, Any]:
    """Return a type name and ``value``. Values compare only within a type, so 1 is not "1" or true."""
    return "number" if type(value) in (int, float) else type(value).__name__, 0 if value is None else value


class _Column(NamedTuple):
    """The sorted, distinct values of one type in one field. Those of ``values[i]`` start at ``indptr[i]``."""

    values: list[Any]
    indptr: Int64Array
    groups: Int32Array

    @classmethod
    def from_entries(cls, values: list[Any], groups: list[int]) -> "_Column":
        order = sorted(range(len(values)), key=values.__getitem__)
        runs = [(value, len(list(run))) for value, run in groupby(map(values.__getitem__, order))]
        indptr = lengths_to_offsets(np.array([length for _, length in runs], np.int64))
        return cls([value for value, _ in runs], indptr, np.array(groups, np.int32)[order])

    @property
    def byte_count(self) -> int:
        return sum(map(sys.getsizeof, self.values), 2 * self.indptr.nbytes + self.groups.nbytes)

    def find_groups(self, operator: str, value: Any) -> Int32Array:
        """Return the groups in the range of a range ``operator``, or else those equal to ``value``."""
        if operator not in _RANGE_BISECTORS:
            start, stop = bisect_left(self.values, value), bisect_right(self.values, value)
        elif operator.startswith("$g"):
            start, stop = _RANGE_BISECTORS[operator](self.values, value), len(self.values)
        else:
            start, stop = 0, _RANGE_BISECTORS[operator](self.values, value)
        return self.groups[self.indptr[start] : self.indptr[stop]]

    def split_instants(self) -> tuple["_Column", "_Column"]:
        """Return a column of the instants that these strings denote, and one of the other strings."""
        instants, other_strings = _Entries([], []), _Entries([], [])
        for index, text in enumerate(self.values):
            entries = instants if (instant := _parse_instant(text)) else other_strings
            groups = self.groups[self.indptr[index] : self.indptr[index + 1]].tolist()
            entries.values.extend([instant or text] * len(groups))
            entries.groups.extend(groups)
        return self.from_entries(*instants), self.from_entries(*other_strings)


class _Entries(NamedTuple):
    values: list[Any]
    groups: list[int]


_EMPTY_COLUMN = _Column.from_entries([], [])


class FieldIndex:
    """The columns of one field, by type name."""

    def __init__(self, entries_by_type: dict[str, _Entries]) -> None:
        self._columns = {name: _Column.from_entries(*entries) for name, entries in entries_by_type.items()}

    @property
    def byte_count(self) -> int:
        """Strings count twice, to allow for ``_split_strings``."""
        return sum(column.byte_count * (2 if name == "str" else 1) for name, column in self._columns.items())

    @property
    def present_groups(self) -> Int32Array:
        return self._columns.get(_PRESENT, _EMPTY_COLUMN).groups

    @cached_property
    def _split_strings(self) -> tuple[_Column, _Column]:
        return self._columns.get("str", _EMPTY_COLUMN).split_instants()

    def find_groups(self, operator: str, type_name: str, value: Any) -> Int32Array:
        """Two strings compare as instants if both are in ISO 8601, and otherwise by code point."""
        if not (isinstance(value, str) and (instant := _parse_instant(value))):
            return self._columns.get(type_name, _EMPTY_COLUMN).find_groups(operator, value)
        instants, other_strings = self._split_strings
        return np.append(instants.find_groups(operator, instant), other_strings.find_groups(operator, value))


def _iter_children(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the names and values of the fields of ``value``. Arrays are flattened."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        for element in value:
            yield from _iter_children(element)


def _iter_entries(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the type name and value of each scalar of the field ``value``. Arrays are flattened."""
    if isinstance(value, list):
        for element in value:
            yield from _iter_entries(element)
    elif not isinstance(value, dict):
        yield tag_with_type(value)


def _iter_named_values(value: Any, prefix: str, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield each field under ``value`` whose dotted name, after ``prefix``, is in the sorted ``names``."""
    for key, child in _iter_children(value):
        name = prefix + key
        if (index := bisect_left(names, name)) < len(names) and names[index].startswith(name):
            if names[index] == name:
                yield name, child
            index = bisect_left(names, child_prefix := f"{name}.")
            if index < len(names) and names[index].startswith(child_prefix):
                yield from _iter_named_values(child, child_prefix, names)


def _iter_suggestible_names(value: Any, prefix: str) -> Iterator[str]:
    for key, child in _iter_children(value):
        if len(prefix) + len(key) <= MAX_SUGGESTIBLE_LENGTH:
            yield prefix + key
            yield from _iter_suggestible_names(child, f"{prefix}{key}.")


class MetadataIndex(NamedTuple):
    """Some fields of a segment, by dotted name. A *group* is the rows that have equal metadata."""

    row_groups: Int32Array
    group_count: int
    fields: dict[str, FieldIndex]


def _iter_groups(texts: StringArray) -> Iterator[Any]:
    for group in range(texts.size):
        check_cancelled()
        yield json.loads(texts.get_bytes(group) or "{}")


def build_index(metadata: StringArray, field_names: Collection[str]) -> MetadataIndex:
    """Index ``field_names`` in one pass over the JSON texts ``metadata``."""
    texts, row_groups = deduplicate_strings(metadata)
    names = sorted(field_names)
    entries: dict[str, dict[str, _Entries]] = {name: defaultdict(lambda: _Entries([], [])) for name in names}
    for group, document in enumerate(_iter_groups(texts) if names else ()):
        for name, field_value in _iter_named_values(document, "", names):
            for type_name, value in ((_PRESENT, 0), *_iter_entries(field_value)):
                values, groups = entries[name][type_name]
                values.append(value)
                groups.append(group)
    return MetadataIndex(row_groups, texts.size, {name: FieldIndex(entries.pop(name)) for name in names})


class _Role(Enum):
    GROUPS = auto()
    FIELD_NAMES = auto()


_cache: BudgetedCache[tuple[int, str | _Role], Any] = BudgetedCache(MAX_INDEX_BYTES)
"""By segment id, each indexed field under its name, and what the fields share under a ``_Role``."""
_segment_ids: ArrayCache[int] = ArrayCache()
_unused_segment_ids = count()


def _get_segment_id(metadata: StringArray) -> int:
    """Return the id of ``metadata`` in ``_cache``, whose entries for it are discarded when it is freed."""

    def assign_id() -> int:
        segment_id = next(_unused_segment_ids)
        weakref.finalize(metadata.offsets, _cache.discard_where, lambda key: key[0] == segment_id)
        return segment_id

    return _segment_ids.get_value(metadata.offsets, assign_id)


def get_index(metadata: StringArray, field_names: Collection[str]) -> MetadataIndex:
    """Return ``build_index`` from the cache. A field is indexed on first use, which keeps writes fast."""
    segment_id = _get_segment_id(metadata)
    fields = {name: field for name in field_names if (field := _cache.get_value((segment_id, name)))}
    missing_names = [name for name in field_names if name not in fields]
    groups = _cache.get_value((segment_id, _Role.GROUPS))
    if groups and not missing_names:
        return MetadataIndex(groups.row_groups, groups.group_count, fields)
    index = build_index(metadata, missing_names)
    _cache.put_values(
        ((segment_id, name), field, _ENTRY_OVERHEAD_BYTES + len(name) + field.byte_count)
        for name, field in index.fields.items()
    )
    groups_bytes = _ENTRY_OVERHEAD_BYTES + index.row_groups.nbytes
    _cache.put_value((segment_id, _Role.GROUPS), index._replace(fields={}), groups_bytes)
    return index._replace(fields=fields | index.fields)


def list_field_names(metadata: StringArray) -> list[str]:
    """Return the dotted names of the first ``_MAX_SUGGESTIBLE_FIELDS`` fields, omitting long ones."""
    key = _get_segment_id(metadata), _Role.FIELD_NAMES
    names: list[str] | None = _cache.get_value(key)
    if names is None:
        seen_names: dict[str, None] = {}
        for document in _iter_groups(deduplicate_strings(metadata)[0]):
            seen_names |= dict.fromkeys(_iter_suggestible_names(document, ""))
            if len(seen_names) >= _MAX_SUGGESTIBLE_FIELDS:
                break
        names = list(seen_names)[:_MAX_SUGGESTIBLE_FIELDS]
        _cache.put_value(key, names, sum(map(sys.getsizeof, names), _ENTRY_OVERHEAD_BYTES))
    return names
