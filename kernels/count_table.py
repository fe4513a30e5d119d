"""Sparse rows of counts, indexed by key.

Keys are 63-bit hashes in sorted order. Their leading bits therefore locate a row almost directly, a sorted
batch of lookups scans the arrays once, and merging is linear. The key −1 is in no table. The hash function
is part of the stored format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from eigenstream.kernels.csr import concatenate_offsets, offsets_to_row_indices
from eigenstream.kernels.jit import (
    BoolArray,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)

SUMMARY_SIZE = 4
"""A row's summary: its total, then the number of its counts that are 1, 2, and 3 or more."""
COUNTS_OF_COUNTS_SIZE = 5
"""A table's counts of counts: the number of counts that are nonzero, then that are 1, 2, 3 and 4."""

_MAX_SHORT_ROW_LENGTH = 4
_KEY_BITS = 63
_KEY_MASK = np.uint64((1 << _KEY_BITS) - 1)


class CountRows(NamedTuple):
    """Compressed sparse rows of float64 counts, each sorted by column."""

    indptr: Int64Array
    columns: Int32Array
    counts: Float64Array

    @classmethod
    def concatenate(cls, parts: Sequence["CountRows"]) -> "CountRows":
        if len(parts) == 1:
            return parts[0]
        indptr, columns, counts = zip(*parts, strict=True)
        return cls(concatenate_offsets(indptr), np.concatenate(columns), np.concatenate(counts))

    @property
    def row_indices(self) -> Int32Array:
        """The row index of each entry."""
        return offsets_to_row_indices(self.indptr)

    def to_scipy(self, column_count: int) -> Any:
        return scipy.sparse.csr_array(
            (self.counts, self.columns, self.indptr), (len(self.indptr) - 1, column_count)
        )


class CountLayer(NamedTuple):
    """One layer of a count table. A row's summary also covers its entries in older layers."""

    keys: Int64Array
    directory: Int32Array
    indptr: Int64Array
    columns: Int32Array
    counts: Float64Array
    summary_indices: Int32Array
    """Each row's index in ``summaries``, or −1 if it is short and its entries give its summary (most do)."""
    summaries: Float64Matrix

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "CountLayer":
        return cls(
            keys=arrays["keys"],
            directory=arrays["directory"],
            indptr=arrays["indptr"],
            columns=arrays["columns"],
            counts=arrays["counts"],
            summary_indices=arrays["summary_at"],
            summaries=arrays["summaries"],
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays under their stored names."""
        return {
            "keys": self.keys,
            "directory": self.directory,
            "indptr": self.indptr,
            "columns": self.columns,
            "counts": self.counts,
            "summary_at": self.summary_indices,
            "summaries": self.summaries,
        }


@inline_kernel
def extend_key(key: int, symbol: int) -> int:
    """Return the hash of ``key`` followed by ``symbol``, or −1 if either is −1."""
    # Unsigned, because the compiler assumes that signed products never overflow.
    x = (np.uint64(key) + np.uint64(symbol + 1) * np.uint64(0x1E3779B97F4A7C15)) & _KEY_MASK
    x = ((x ^ (x >> np.uint64(30))) * np.uint64(0x3F58476D1CE4E5B9)) & _KEY_MASK
    x = ((x ^ (x >> np.uint64(27))) * np.uint64(0x14D049BB133111EB)) & _KEY_MASK
    return int(np.int64(x ^ (x >> np.uint64(31)))) | ((key | symbol) >> 63)


@kernel
def extend_keys(keys: Int64Array, symbols: Int32Array) -> Int64Array:
    """Return the key of each context extended by its symbol. For a fixed key, symbols never collide."""
    out = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        out[i] = extend_key(keys[i], symbols[i])
    return out


@kernel
def hash_histories(history: Int32Matrix) -> Int64Array:
    """Return the key of each column of ``history`` (depth, n): 0 if depth is 0, and −1 if it contains −1."""
    keys = np.zeros(history.shape[1], np.int64)
    for distance in range(len(history)):
        for i in range(len(keys)):
            keys[i] = extend_key(keys[i], history[distance, i])
    return keys


@inline_kernel
def get_bucket_shift(bucket_count: int) -> int:
    """Return the right shift that maps a key to one of at most ``bucket_count`` buckets."""
    shift = _KEY_BITS
    while bucket_count > 1:
        bucket_count, shift = bucket_count >> 1, shift - 1
    return shift


@kernel
def build_key_directory(keys: Int64Array) -> Int32Array:
    """Return the offset in the sorted ``keys`` of each bucket of leading bits, in O(len(keys)).

    A bucket has one or two keys on average.
    """
    shift = get_bucket_shift(len(keys))
    directory = np.zeros((1 << (_KEY_BITS - shift)) + 1, np.int32)
    for key in keys:
        directory[(key >> shift) + 1] += 1
    for bucket in range(1, len(directory)):
        directory[bucket] += directory[bucket - 1]
    return directory


@inline_kernel
def _compute_membership(count: float, integer: int) -> float:
    """Return the weight of ``count`` at ``integer``. A fractional count is split between its neighbours."""
    return max(0.0, min(count - (integer - 1), integer + 1 - count))


@inline_kernel
def classify_count(count: float) -> tuple[float, float, float]:
    """Return the weights of ``count`` in the classes 1, 2, and 3 or more."""
    return _compute_membership(count, 1), _compute_membership(count, 2), min(max(count - 2, 0.0), 1.0)


@inline_kernel
def summarise_row(counts: Float64Array, start: int, stop: int) -> tuple[float, float, float, float]:
    """Return the summary of ``counts[start:stop]``."""
    total = ones = twos = three_or_more = 0.0
    for p in range(np.uint64(start), np.uint64(stop)):
        one, two, many = classify_count(counts[p])
        total, ones, twos, three_or_more = total + counts[p], ones + one, twos + two, three_or_more + many
    return total, ones, twos, three_or_more


@kernel
def update_summaries(
    row_indices: Int32Array,
    old_counts: Float64Array,
    new_counts: Float64Array,
    summaries: Out[Float64Matrix],
    counts_of_counts: Out[Float64Array],
) -> Float64Array:
    """Update ``summaries`` and ``counts_of_counts`` for entries that change, in O(len(new_counts)).

    Entry ``p`` is in row ``row_indices[p]``. Returns each entry's change in presence, which is its count
    clipped to [0, 1].
    """
    presence_changes = np.empty(len(new_counts))
    nonzeros = ones = twos = threes = fours = 0.0
    for p in range(len(new_counts)):
        row = np.uint32(row_indices[p])
        before = classify_count(old_counts[p])
        after = classify_count(new_counts[p])
        presence_changes[p] = min(max(new_counts[p], 0.0), 1.0) - min(max(old_counts[p], 0.0), 1.0)
        summaries[row, 0] += new_counts[p] - old_counts[p]
        summaries[row, 1] += after[0] - before[0]
        summaries[row, 2] += after[1] - before[1]
        summaries[row, 3] += after[2] - before[2]
        nonzeros = nonzeros + (new_counts[p] != 0) - (old_counts[p] != 0)
        ones = ones + after[0] - before[0]
        twos = twos + after[1] - before[1]
        threes += _compute_membership(new_counts[p], 3) - _compute_membership(old_counts[p], 3)
        fours += _compute_membership(new_counts[p], 4) - _compute_membership(old_counts[p], 4)
    for j, change in enumerate((nonzeros, ones, twos, threes, fours)):
        counts_of_counts[j] += change
    return presence_changes


@kernel
def _flag_stored_summaries(indptr: Int64Array, counts: Float64Array, summaries: Float64Matrix) -> BoolArray:
    """Return whether each row is long, or has a summary that its entries in this layer do not give."""
    has_summary = np.empty(len(summaries), np.bool_)
    for row in range(len(summaries)):
        summary = summaries[row, 0], summaries[row, 1], summaries[row, 2], summaries[row, 3]
        start, stop = indptr[row], indptr[row + 1]
        has_summary[row] = (
            stop - start > _MAX_SHORT_ROW_LENGTH or summarise_row(counts, start, stop) != summary
        )
    return has_summary


class LayerPartition(NamedTuple):
    """The rows of a layer in one key range, which can be built independently of the other ranges."""

    keys: Int64Array
    rows: CountRows
    has_summary: BoolArray
    summaries: Float64Matrix

    @classmethod
    def from_rows(cls, keys: Int64Array, rows: CountRows, summaries: Float64Matrix) -> "LayerPartition":
        """Build a partition from sorted ``keys``, each of which has a summary and a non-empty row."""
        has_summary = _flag_stored_summaries(rows.indptr, rows.counts, summaries)
        return cls(keys, rows, has_summary, summaries.compress(has_summary, axis=0))


def concatenate_partitions(partitions: Sequence[LayerPartition]) -> CountLayer:
    """Build a layer from ``partitions`` in ascending key order."""
    keys, rows, flags, summaries = zip(*partitions, strict=True)
    all_keys, has_summary = np.concatenate(keys), np.concatenate(flags)
    summary_indices = has_summary.cumsum(dtype=np.int32) * has_summary - 1
    return CountLayer(
        all_keys,
        build_key_directory(all_keys),
        *CountRows.concatenate(rows),
        summary_indices,
        np.concatenate(summaries),
    )
