"""A log-structured table of counts, with a row for each context and a column for each word."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from eigenstream.kernels import count_aggregation, count_lookup
from eigenstream.kernels.array_table import ArrayTable
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import (
    COUNTS_OF_COUNTS_SIZE,
    SUMMARY_SIZE,
    CountLayer,
    CountRows,
    LayerPartition,
    concatenate_partitions,
    update_summaries,
)
from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int32Array, Int64Array, Int64Matrix
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.parts import Part, push_level

_FALLBACK_DISCOUNTS = np.array([0.5, 1, 1.5])
_MIN_COMPACTION_FRACTION = 1 / 8
ROUNDING_FRACTION = 1e-11
"""A subtraction that leaves less than this fraction of a count has removed all of it."""

_RowLocations = list[tuple[CountLayer, Int64Array]]
"""Each layer, oldest first, with the row index of each query key in that layer."""


def _gather_summaries(locations: _RowLocations, key_count: int) -> Float64Matrix:
    summaries = np.zeros((key_count, SUMMARY_SIZE))
    for layer, rows in locations:
        count_lookup.read_summaries(
            layer.indptr, layer.counts, layer.summary_indices, layer.summaries, rows, summaries
        )
    return summaries


def _gather_sorted_counts(locations: _RowLocations, offsets: Int64Array, words: Int32Array) -> Float64Array:
    """Return the counts of ``words``, of which row ``i`` has a sorted range from ``offsets[i]``."""
    counts = np.zeros(len(words))
    for layer, rows in locations:
        count_lookup.read_sorted_counts(
            layer.indptr, layer.columns, layer.counts, rows, offsets, words, counts
        )
    return counts


def _gather_rows(locations: _RowLocations, key_count: int) -> CountRows:
    merged = CountRows(np.zeros(key_count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0))
    for layer, rows in reversed(locations):
        merged = count_aggregation.merge_older_rows(
            merged, CountRows(layer.indptr, layer.columns, layer.counts), rows
        )
    return merged


def _drop_tombstones(rows: CountRows) -> CountRows:
    if rows.counts.all():
        return rows
    is_live = rows.counts != 0
    return CountRows(lengths_to_offsets(is_live)[rows.indptr], rows.columns[is_live], rows.counts[is_live])


def _summarize_rows(rows: CountRows) -> Float64Matrix:
    summaries = np.zeros((len(rows.indptr) - 1, SUMMARY_SIZE))
    zeros = np.zeros(len(rows.counts))
    update_summaries(rows.row_indices, zeros, rows.counts, summaries, np.zeros(COUNTS_OF_COUNTS_SIZE))
    return summaries


def _count_entries(layer: Part) -> int:
    return len(layer["counts"])


def _merge_sorted_keys(key_runs: Sequence[Int64Array]) -> Int64Array:
    """Return the distinct keys of the sorted ``key_runs``, in ascending order."""
    # A stable sort merges runs that are already sorted in linear time.
    keys = np.sort(np.concatenate([np.zeros(0, np.int64), *key_runs]), kind="stable")
    return keys[np.diff(keys, prepend=-1) != 0]


def _merge_into_layer(layers: Sequence[Part]) -> Part:
    table = CountTable(tuple(layers))
    range_starts = count_aggregation.split_key_ranges(sum(map(_count_entries, layers)))

    def merge_range(key_runs: Sequence[Int64Array]) -> LayerPartition:
        locations = table._locate_rows(keys := _merge_sorted_keys(key_runs))
        return LayerPartition.from_rows(
            keys, _gather_rows(locations, len(keys)), _gather_summaries(locations, len(keys))
        )

    runs_by_layer = [
        np.split(layer["keys"], layer["keys"].searchsorted(range_starts[1:])) for layer in layers
    ]
    merged = concatenate_partitions(parallel_map(merge_range, zip(*runs_by_layer, strict=True)))
    return merged.to_arrays() | {"census": table.count_histogram, "stamp": layers[-1]["stamp"]}


@dataclass(frozen=True)
class CountTable:
    """A stack of layers, each with the current counts of the entries that some writes touched.

    The newest layer takes precedence. The cost of a write is therefore proportional to the entries that
    it touches, and every version has the exact total of each row. A removed entry has a tombstone, which
    is a count of 0, until the table is rebuilt.
    """

    layers: tuple[Part, ...] = ()
    """Oldest first. The ``stamp`` array of a layer is its sequence number."""

    @cached_property
    def _kernel_layers(self) -> list[CountLayer]:
        return [CountLayer.from_arrays(layer) for layer in self.layers]

    @cached_property
    def _array_table(self) -> ArrayTable:
        return ArrayTable(self._kernel_layers)

    @property
    def layer_addresses(self) -> Int64Matrix:
        """The layers for ``count_lookup.read_table``, valid while this table exists."""
        return self._array_table.addresses.reshape(len(self.layers), 2 * len(CountLayer._fields))

    @property
    def count_histogram(self) -> Float64Array:
        """The number of nonzero entries, then the counts of counts that the discounts are estimated from."""
        return self.layers[-1]["census"] if self.layers else np.zeros(COUNTS_OF_COUNTS_SIZE)

    @property
    def nonzero_count(self) -> int:
        return int(self.count_histogram[0])

    @cached_property
    def discounts(self) -> Float64Array:
        """Chen and Goodman's discounts for counts of 1, 2, and 3 or more, or defaults for too little data."""
        frequencies, counts = self.count_histogram[1:], np.arange(1, 4)
        if (frequencies[:3] <= 0).any():
            return _FALLBACK_DISCOUNTS
        n1, n2 = frequencies[:2]
        estimates = counts - (counts + 1) * n1 / (n1 + 2 * n2) * frequencies[1:] / frequencies[:3]
        return estimates if ((estimates > 0) & (estimates < counts)).all() else _FALLBACK_DISCOUNTS

    def _locate_rows(self, keys: Int64Array) -> _RowLocations:
        return [
            (layer, count_lookup.find_rows(layer.keys, layer.directory, keys))
            for layer in self._kernel_layers
        ]

    def read_entries(self, keys: Int64Array, words: Int32Array, out: Float64Array) -> Float64Matrix:
        """Return each key's row summary, and write any count at ``(keys[i], words[i])`` to ``out[i]``."""
        summaries = np.empty((len(keys), SUMMARY_SIZE))
        count_lookup.read_table(self.layer_addresses, keys, words, summaries, out)
        return summaries

    def read_submatrix(self, keys: Int64Array, words: Int32Array) -> Float64Matrix:
        """Return the counts of the sorted ``words``, with a row for each of ``keys``."""
        offsets = len(words) * np.arange(len(keys) + 1)
        counts = _gather_sorted_counts(self._locate_rows(keys), offsets, np.tile(words, len(keys)))
        return counts.reshape(len(keys), len(words))

    def read_single_row(self, words: Int32Array) -> Float64Array:
        """Return the counts of ``words`` in a table that has only one row."""
        counts = np.zeros(len(words))
        for layer in self._kernel_layers:
            count_lookup.read_single_row(layer.columns, layer.counts, words, counts)
        return counts

    def list_keys(self) -> Int64Array:
        """Return the key of every row, in ascending order. Removals may have left a row empty."""
        return _merge_sorted_keys([layer["keys"] for layer in self.layers])

    def read_summaries(self, keys: Int64Array) -> Float64Matrix:
        return _gather_summaries(self._locate_rows(keys), len(keys))

    def read_rows(self, keys: Int64Array) -> CountRows:
        """Return the nonzero entries in the row of each key."""
        return _drop_tombstones(_gather_rows(self._locate_rows(keys), len(keys)))

    def add_events(self, events: Events, is_clamped: bool = False) -> tuple["CountTable", list[Events]]:
        """Return the table with a new layer for the ``events`` that have a complete history.

        Also return the continuation events, in partitions: the entries that came into use, and with a
        negative weight those that went out of use. With ``is_clamped``, counts stop at exactly 0.
        """
        if not (key_ranges := count_aggregation.partition_events(events)):
            return self, []
        partitions, histogram_deltas, continuations = zip(
            *parallel_map(partial(self._add_key_range, is_clamped), key_ranges), strict=True
        )
        sequence_number = self.layers[-1]["stamp"] + 1 if self.layers else np.ones(1, np.int64)
        layer = concatenate_partitions(partitions).to_arrays() | {
            "census": self.count_histogram + sum(histogram_deltas),
            "stamp": sequence_number,
        }
        return CountTable((*self.layers, layer)), list(continuations)

    def _add_key_range(
        self, is_clamped: bool, event_runs: Sequence[Events]
    ) -> tuple[LayerPartition, Float64Array, Events]:
        keys, history, added = count_aggregation.aggregate_events(Events.concatenate(event_runs))
        row_indices = added.row_indices
        histogram_delta = np.zeros(COUNTS_OF_COUNTS_SIZE)
        locations = self._locate_rows(keys)
        old_counts = _gather_sorted_counts(locations, added.indptr, added.columns)
        summaries = _gather_summaries(locations, len(keys))
        updated = added._replace(counts=old_counts + added.counts)
        if is_clamped:
            updated.counts[updated.counts <= ROUNDING_FRACTION * old_counts] = 0
        usage_deltas = update_summaries(row_indices, old_counts, updated.counts, summaries, histogram_delta)
        if is_clamped and ((summaries % 1).any() or (old_counts % 1).any()):
            # Subtracting fractions from a summary leaves rounding error, which could outweigh what remains.
            old_rows = _gather_rows(locations, len(keys))
            new_rows = count_aggregation.merge_older_rows(updated, old_rows, np.arange(len(keys)))
            summaries = _summarize_rows(new_rows)
        changed = np.flatnonzero(usage_deltas != 0)
        continuations = Events(
            history.take(row_indices.take(changed), axis=1),
            updated.columns.take(changed),
            usage_deltas.take(changed),
        )
        return LayerPartition.from_rows(keys, updated, summaries), histogram_delta, continuations

    def merge_recent_layers(self) -> "CountTable":
        """Return the table with O(log n) layers, at an amortized cost that follows the newest layer."""
        return CountTable(push_level(self.layers, _count_entries, _merge_into_layer))

    def compact_layers(self, new_fraction: float) -> Part | None:
        """Return all layers merged into one, which is faster to read, or None if that is not worth its cost.

        It is worth it if the upper layers are large relative to the first, or if ``new_fraction``, the
        fraction of the data that arrived since the last refinement, is large.
        """
        sizes = list(map(_count_entries, self.layers))
        is_due = len(sizes) > 1 and max(sum(sizes[1:]) / sizes[0], new_fraction) >= _MIN_COMPACTION_FRACTION
        return _merge_into_layer(self.layers) if is_due else None

    def rebase_layers(self, base_layer: Part | None) -> "CountTable":
        """Return the table on top of ``base_layer``, the ``compact_layers`` result of an earlier version."""
        if base_layer is None or self.layers[0]["stamp"] > base_layer["stamp"]:
            return self
        newer_layers = (layer for layer in self.layers if layer["stamp"] > base_layer["stamp"])
        return CountTable((base_layer, *newer_layers))
