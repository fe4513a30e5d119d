"""Deletion of users, items and pairs: its form in the log, and the entries that it removes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.pairs.batch import PairBatch, SymbolRows
from eigenstream.models.pairs.spellings import compose_text
from eigenstream.models.parts import Part
from eigenstream.schemas.records import PairDeletion

if TYPE_CHECKING:
    from eigenstream.models.pairs.model import PairModel

_LEFT, _RIGHT = "deleted_left", "deleted_right"
_WILDCARD = ""
"""No symbol is empty."""


class PairPattern(NamedTuple):
    left: str = _WILDCARD
    right: str = _WILDCARD


def list_patterns(deletion: PairDeletion) -> list[PairPattern]:
    return [
        *(PairPattern(left=symbol) for symbol in deletion.left or ()),
        *(PairPattern(right=symbol) for symbol in deletion.right or ()),
        *(PairPattern(pair.left, pair.right) for pair in deletion.pairs or ()),
    ]


def is_deletion(batch: Part) -> bool:
    return _LEFT in batch


class DeletionBatch(NamedTuple):
    """Patterns in columnar form."""

    left: StringArray
    right: StringArray

    @classmethod
    def from_patterns(cls, patterns: Sequence[PairPattern]) -> "DeletionBatch":
        return cls(*(StringArray.from_texts(pattern[side] for pattern in patterns) for side in (0, 1)))

    @classmethod
    def from_parts(cls, parts: Sequence[Part]) -> "DeletionBatch":
        sides = ([StringArray.from_arrays(name, part) for part in parts] for name in (_LEFT, _RIGHT))
        return cls(*map(StringArray.concatenate, sides))

    def to_part(self) -> Part:
        return self.left.to_arrays(_LEFT) | self.right.to_arrays(_RIGHT)

    def _find_entries(self, model: "PairModel") -> Events:
        """Return the entries of ``model`` that match. Finding an item costs a scan of the table."""
        left_ids, right_ids = model.left.find_ids(self.left), model.right.find_ids(self.right)
        users = left_ids[(np.diff(self.right.offsets) == 0) & (left_ids >= 0)]
        items = right_ids[(np.diff(self.left.offsets) == 0) & (right_ids >= 0)]
        is_pair = (left_ids >= 0) & (right_ids >= 0)
        contexts = (
            np.arange(model.left.size, dtype=np.int32) if len(items) else np.union1d(users, left_ids[is_pair])
        )
        rows = model.counts.levels[1].read_rows(hash_histories(contexts[None]))
        entries = Events(contexts[None, rows.row_indices], rows.columns, rows.counts)
        is_match = np.isin(entries.history[0], users) | np.isin(entries.words, items)
        if is_pair.any():
            pair_keys = left_ids[is_pair].astype(np.int64) << 32 | right_ids[is_pair]
            is_match |= np.isin(entries.history[0].astype(np.int64) << 32 | entries.words, pair_keys)
        return entries.take(is_match)

    def apply_to(self, model: "PairModel") -> "PairModel":
        """Return ``model`` without the matching entries. Compaction then erases their symbols."""
        entries = self._find_entries(model)
        model = replace(model, deletion_count=model.deletion_count + 1)
        if not (entry_count := len(entries.words)):
            return model
        # A record of features is one observation, however its count is spread over the table.
        if model.is_signed:
            observation_count = model.observations * entry_count / model.counts.levels[1].nonzero_count
        else:
            observation_count = float(entries.weights.sum()) * (model.observations / model.event_count)
        recommender = model.recommender.add_events(
            model.counts, entries._replace(weights=-entries.weights), model.right.size, model.unlearned_count
        )
        return replace(model, recommender=recommender).subtract_events(
            entries, entry_count, observation_count
        )


def _list_composed(symbols: StringArray) -> list[str]:
    return [compose_text(symbols.text(index)) for index in range(symbols.size)]


def _list_row_symbols(rows: SymbolRows) -> list[list[str]]:
    symbols = _list_composed(rows.symbols)
    return [[symbols[index] for index in row] for row in np.split(rows.symbol_indices, rows.indptr[1:-1])]


def drop_deleted_records(unapplied: Part, later_batches: Sequence[Part]) -> Part | None:
    """Return ``unapplied`` without the records that a later deletion matches, or None if none do."""
    deletions = list(filter(is_deletion, later_batches))
    if is_deletion(unapplied) or not deletions or not len(unapplied["counts"]):
        return None
    patterns = set(zip(*map(_list_composed, DeletionBatch.from_parts(deletions)), strict=True))
    batch = PairBatch.from_parts([unapplied])
    is_retained = [
        patterns.isdisjoint(product([*left, _WILDCARD], [*right, _WILDCARD]))
        for left, right in zip(_list_row_symbols(batch.left), _list_row_symbols(batch.right), strict=True)
    ]
    return None if all(is_retained) else {**unapplied, **batch.take(np.flatnonzero(is_retained)).to_part()}
