"""Preview a deletion, and reject a filter that matches only because of a misspelt field."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.filters import has_field, match_segment
from eigenstream.schemas.documents import Deletion, DeletionPreview

Condition = Mapping[str, Any]
FieldPath = tuple[str, ...]
"""The keys of a filter that lead to a field. Each may itself hold dots."""

_ALWAYS: Condition = {}
_NEVER: Condition = {"$not": _ALWAYS}


def _is_negation(operator: str, operand: Any) -> bool:
    """Return whether a document that lacks the field meets the operation."""
    return operator in ("$ne", "$nin") or (operator == "$exists" and not operand)


def _iter_negated_fields(condition: Condition, path: FieldPath, is_inverted: bool) -> Iterator[FieldPath]:
    """Yield each field whose absence helps a document to meet the whole filter."""
    for name, operand in condition.items():
        if name in ("$and", "$or"):
            for inner in operand:
                yield from _iter_negated_fields(inner, path, is_inverted)
        elif name == "$not":
            yield from _iter_negated_fields(operand, path, not is_inverted)
        elif not name.startswith("$"):
            inner = operand if isinstance(operand, dict) else {"$eq": operand}
            yield from _iter_negated_fields(inner, (*path, name), is_inverted)
        elif _is_negation(name, operand) != is_inverted:
            yield path


def _disable_fields(
    condition: Condition, fields: set[FieldPath], path: FieldPath, is_inverted: bool
) -> Condition:
    """Return ``condition`` with each operation on ``fields`` set to the constant that opposes a match."""
    clauses: list[Condition] = []
    for name, operand in condition.items():
        if name in ("$and", "$or"):
            clauses.append({name: [_disable_fields(inner, fields, path, is_inverted) for inner in operand]})
        elif name == "$not":
            clauses.append({name: _disable_fields(operand, fields, path, not is_inverted)})
        elif not name.startswith("$"):
            inner = operand if isinstance(operand, dict) else {"$eq": operand}
            clauses.append({name: _disable_fields(inner, fields, (*path, name), is_inverted)})
        elif path in fields:
            clauses.append(_ALWAYS if is_inverted else _NEVER)
        else:
            clauses.append({name: operand})
    return {"$and": clauses}


def _count_matches(corpus: Corpus, condition: Condition) -> int:
    return sum(
        int(np.count_nonzero(match_segment(segment, condition) & segment.is_live))
        for segment in corpus.segments
    )


def find_unknown_negated_fields(corpus: Corpus, condition: Condition) -> set[FieldPath]:
    """Return the fields that ``condition`` negates and that no document of ``corpus`` has."""
    return {
        path
        for path in set(_iter_negated_fields(condition, (), False))
        if not has_field(corpus.segments, ".".join(path))
    }


def validate_filter(corpus: Corpus, condition: Condition, has_backlog: bool) -> None:
    """Reject ``condition`` if it matches a document only by negating a field that no document has.

    With ``has_backlog``, documents that ``corpus`` does not have yet are assumed to match.
    """
    if not (fields := find_unknown_negated_fields(corpus, condition)):
        return
    without_fields = _disable_fields(condition, fields, (), False)
    accidental_count = _count_matches(corpus, condition) - _count_matches(corpus, without_fields)
    if accidental_count or has_backlog:
        names = ", ".join(sorted(f"{'.'.join(path)!r:.100}" for path in fields)[:10])
        effect = (
            f"{accidental_count} documents" if accidental_count else "documents that are still in the backlog"
        )
        raise InvalidInputError(
            f"no document has the field {names}, so negating it would delete {effect}; check its spelling, "
            f"{'wait for the backlog to be applied, ' * has_backlog}or remove that condition",
            param="filter",
            code="unknown_field",
        )


def preview_deletion(corpus: Corpus, deletion: Deletion) -> DeletionPreview:
    if deletion.ids is None:
        return DeletionPreview(matched=_count_matches(corpus, deletion.filter or {}), missing_ids=[])
    ids = deduplicate_strings(StringArray.from_texts(deletion.ids))[0]
    missing_indices = np.flatnonzero(corpus.find_locations(ids)[:, 0] < 0).tolist()
    missing_ids = [ids.text(index) for index in missing_indices]
    return DeletionPreview(matched=ids.size - len(missing_ids), missing_ids=missing_ids)
