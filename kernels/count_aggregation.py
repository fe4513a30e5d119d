"""Aggregation of events into rows of counts, and merging of rows.

A large input is partitioned into key ranges. Each range fits in cache and is one task for a thread.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows, get_bucket_shift, hash_histories
from eigenstream.kernels.jit import (
    Float64Array,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.thread_pool import parallel_map

MIN_EVENTS_PER_RANGE = 1 << 15
"""Minimum mean number of events in a key range, when there is more than one range."""
_MAX_RANGE_BITS = 8
PARTITION_BATCH_SIZE = 1 << 18
"""Number of events that one task partitions."""
_UnsignedIndex = np.uint64
"""With an unsigned index, numba omits the wraparound check for negative indices."""


class Events(NamedTuple):
    """Occurrences of words, each with its preceding words and its weight."""

    history: Int32Matrix
    """One row for each distance, nearest first. −1 is before the start, or is an unknown word."""
    words: Int32Array
    weights: Float64Array

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> "Events":
        return cls(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))

    def slice_events(self, start: int, stop: int) -> "Events":
        """Return a view of the events from ``start`` to ``stop``. Its ``history`` is not contiguous."""
        return Events(self.history[:, start:stop], self.words[start:stop], self.weights[start:stop])

    def take(self, selection: Any) -> "Events":
        """Return a contiguous copy of the events that the NumPy index ``selection`` selects."""
        return Events(
            np.ascontiguousarray(self.history[:, selection]), *(field[selection].copy() for field in self[1:])
        )


def split_key_ranges(event_count: int) -> Int64Array:
    """Return the first key of each of the 2ⁿ equal key ranges for ``event_count`` events."""
    range_count = 1 << min((event_count // (2 * MIN_EVENTS_PER_RANGE)).bit_length(), _MAX_RANGE_BITS)
    return np.arange(range_count) * (2**63 // max(range_count, 2))


@kernel
def _sort_by_key_range(
    history: Int32Matrix, words: Int32Array, weights: Float64Array, range_count: int
) -> tuple[Int64Array, Int32Matrix, Int32Array, Float64Array]:
    """Return the offset of each key range, and the events in range order, by a counting sort.

    Events with the key −1 precede the first range.
    """
    buckets = hash_histories(history)
    starts = np.zeros(range_count + 2, np.int64)
    shift = get_bucket_shift(range_count)
    for i in range(len(buckets)):
        buckets[i] = (buckets[i] >> shift) + 1
        starts[np.uint64(buckets[i] + 1)] += 1
    starts = starts.cumsum()
    out_history, out_words, out_weights = np.empty_like(history), np.empty_like(words), np.empty_like(weights)
    for i in range(len(buckets)):
        cursor = np.uint64(starts[np.uint64(buckets[i])])
        starts[np.uint64(buckets[i])] += 1
        out_words[cursor], out_weights[cursor] = words[i], weights[i]
        for distance in range(len(history)):
            out_history[distance, cursor] = history[distance, i]
    return starts[:-1], out_history, out_words, out_weights


def partition_events(events: Events) -> list[Sequence[Events]]:
    """Return the events of each non-empty key range as a sequence of batches, in O(events).

    Events whose history has the key −1 are dropped.
    """
    range_count = len(split_key_ranges(len(events.words)))

    def partition_batch(first: int) -> list[Events]:
        history, words, weights = events.slice_events(first, first + PARTITION_BATCH_SIZE)
        starts, history, words, weights = _sort_by_key_range(
            np.ascontiguousarray(history), words, weights, range_count
        )
        return [Events(history, words, weights).slice_events(*bounds) for bounds in pairwise(starts.tolist())]

    partitions = zip(
        *parallel_map(partition_batch, range(0, len(events.words), PARTITION_BATCH_SIZE)), strict=True
    )
    return [partition for partition in partitions if any(len(batch.words) for batch in partition)]


@kernel
def _deduplicate_keys(keys: Int64Array) -> tuple[Int64Array, Int32Array]:
    """Return the first index of each distinct key, and each key's index among the distinct keys."""
    mask = (1 << (64 - get_bucket_shift(len(keys) + len(keys) // 2))) - 1
    slots, first_indices = np.full(mask + 1, -1, np.int32), np.empty(len(keys), np.int64)
    rows = np.empty(len(keys), np.int32)
    distinct_keys = np.empty(len(keys), np.int64)
    distinct_count = 0
    for i, key in enumerate(keys):
        slot = np.uint64(key & mask)
        while slots[slot] >= 0 and distinct_keys[np.uint32(slots[slot])] != key:
            slot = (slot + np.uint64(1)) & np.uint64(mask)
        if slots[slot] < 0:
            slots[slot], distinct_keys[distinct_count], first_indices[distinct_count] = distinct_count, key, i
            distinct_count += 1
        rows[i] = slots[slot]
    return first_indices[:distinct_count], rows


@kernel
def _pack_coordinates(order: Int64Array, rows: Int32Array, words: Int32Array) -> Int64Array:
    """Return ``rank << 32 | word`` for each event, where ``order`` lists the rows by rank."""
    ranks, coordinates = np.empty(len(order), np.int64), np.empty(len(rows), np.int64)
    for rank in range(len(order)):
        ranks[np.uint64(order[rank])] = rank << 32
    for i in range(len(rows)):
        coordinates[i] = ranks[np.uint32(rows[i])] | words[i]
    return coordinates


@kernel
def _sum_duplicates(
    coordinates: Int64Array, weights: Float64Array, row_count: int
) -> tuple[Int64Array, Int32Array, Float64Array]:
    """Build CSR arrays from sorted ``coordinates``, ``row << 32 | column``, summing duplicates' weights."""
    indptr = np.zeros(row_count + 1, np.int64)
    columns = np.empty(len(coordinates), np.int32)
    counts = np.zeros(len(coordinates))
    nonzero_count, previous = 0, -1
    for i, coordinate in enumerate(coordinates):
        nonzero_count, previous = nonzero_count + (coordinate != previous), coordinate
        columns[np.uint64(nonzero_count - 1)] = coordinate
        indptr[np.uint64((coordinate >> 32) + 1)] = nonzero_count
        counts[np.uint64(nonzero_count - 1)] += weights[i]
    return indptr, columns[:nonzero_count], counts[:nonzero_count]


def aggregate_events(events: Events) -> tuple[Int64Array, Int32Matrix, CountRows]:
    """Return the sorted distinct keys of ``events``, each key's history, and the summed weights by word.

    The cost is O(n log n) for n events.
    """
    keys, weights = hash_histories(events.history), events.weights
    first_indices, rows = _deduplicate_keys(keys)
    order = keys.take(first_indices).argsort()
    coordinates, first_indices = _pack_coordinates(order, rows, events.words), first_indices.take(order)
    if weights.min() == weights.max():
        # An in-place sort is several times faster than argsort, and equal weights need no reordering.
        coordinates.sort()
    else:
        order = coordinates.argsort()
        coordinates, weights = coordinates.take(order), weights.take(order)
    count_rows = CountRows(*_sum_duplicates(coordinates, weights, len(first_indices)))
    return keys.take(first_indices), events.history.take(first_indices, axis=1), count_rows


@inline_kernel
def _copy_entries(
    columns: Int32Array,
    counts: Float64Array,
    start: _UnsignedIndex,
    stop: _UnsignedIndex,
    out_columns: Int32Array,
    out_counts: Float64Array,
    cursor: _UnsignedIndex,
) -> _UnsignedIndex:
    for p in range(np.uint64(stop - start)):
        out_columns[cursor + p], out_counts[cursor + p] = columns[start + p], counts[start + p]
    return cursor + (stop - start)


@kernel
def _merge_rows(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    old_indptr: Int64Array,
    old_columns: Int32Array,
    old_counts: Float64Array,
    old_rows: Int64Array,
    out_columns: Out[Int32Array],
    out_counts: Out[Float64Array],
) -> Int64Array:
    """Write the merged rows to ``out_columns`` and ``out_counts``, and return their ``indptr``."""
    out_indptr, cursor, one = np.zeros_like(indptr), np.uint64(0), np.uint64(1)
    for i, row in enumerate(old_rows):
        p, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        q, old_stop = np.uint64(old_indptr[max(row, 0)]), np.uint64(old_indptr[row + 1])
        while p < stop and q < old_stop:
            new_column, old_column = columns[p], old_columns[q]
            out_columns[cursor] = min(new_column, old_column)
            out_counts[cursor] = counts[p] if new_column <= old_column else old_counts[q]
            p = p + np.uint64(new_column <= old_column)
            q = q + np.uint64(old_column <= new_column)
            cursor = cursor + one
        cursor = _copy_entries(columns, counts, p, stop, out_columns, out_counts, cursor)
        cursor = out_indptr[i + 1] = _copy_entries(
            old_columns, old_counts, q, old_stop, out_columns, out_counts, cursor
        )
    return out_indptr


@kernel
def _count_entries(indptr: Int64Array, rows: Int64Array) -> int:
    """Return the total length of ``rows``, where the row −1 is empty."""
    total = 0
    for row in rows:
        total += indptr[row + 1] - indptr[max(row, 0)]
    return total


def merge_older_rows(newer: CountRows, older: CountRows, older_rows: Int64Array) -> CountRows:
    """Merge row ``older_rows[i]`` of ``older`` into each row ``i`` of ``newer``, in O(nnz).

    An entry of ``newer`` replaces an older one in the same column. An index of −1 merges nothing.
    """
    if not (older_count := _count_entries(older.indptr, older_rows)):
        return newer
    # Allocate here, because NumPy requests huge pages and numba does not.
    columns = np.empty(len(newer.counts) + older_count, np.int32)
    counts = np.empty(len(newer.counts) + older_count)
    indptr = _merge_rows(*newer, *older, older_rows, columns, counts)
    return CountRows(indptr, columns[: indptr[-1]], counts[: indptr[-1]])
