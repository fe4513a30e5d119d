"""Entries and row sums of ``max(L Rᵀ, 0)``, without forming the product.

The width of L and R is a multiple of ``LANES``.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from eigenstream.kernels.jit import (
    Float32Matrix,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Out,
    kernel,
)
from eigenstream.kernels.simd_float import (
    LANES,
    axpy,
    define_intrinsic,
    dot_rows,
    load_vector,
    prefetch,
    store_vector,
    zero_vector,
)
from eigenstream.kernels.thread_pool import parallel_map

_PREFETCH_DISTANCE = 8
_ACCUMULATOR_COUNT = 6
"""This many accumulators fill the sixteen AVX2 registers and saturate both multipliers."""
_COLUMN_BLOCK_SIZE = 256 * _ACCUMULATOR_COUNT
_WORK_PER_TASK = 1 << 28


@kernel
def compute_entries(
    left: Float32Matrix, history: Int32Matrix, right: Float32Matrix, columns: Int32Array, words: Int32Array
) -> Float64Matrix:
    """Return the entry (depth, n) for each context in ``history`` (depth, n) and word, in O(width) each.

    ``left`` and ``right`` stack one matrix for each distance, and ``columns`` maps ``words`` to columns.
    The entry is −1 for a word that has no column, and otherwise 0 for a context that has no row.
    """
    (depth, size), width = history.shape, left.shape[1]
    out, word_columns = np.zeros((depth, size)), np.full(size + _PREFETCH_DISTANCE, -1, np.int64)
    row_count, column_count = len(left) // depth, len(right) // depth
    for i in range(size):
        if 0 <= words[i] < len(columns):
            word_columns[i] = columns[np.uint32(words[i])]
    for distance in range(depth):
        rows, entries = history[distance], out[distance]
        first_row, first_column = distance * row_count, distance * column_count
        for i in range(size):
            row_prefetch_offset = (first_row + rows[np.uint64(min(i + _PREFETCH_DISTANCE, size - 1))]) * width
            column_prefetch_offset = (first_column + word_columns[np.uint64(i + _PREFETCH_DISTANCE)]) * width
            for strip in range(0, width, LANES):
                prefetch(left, row_prefetch_offset + strip)
                prefetch(right, column_prefetch_offset + strip)
            if word_columns[i] < 0:
                entries[i] = -1
            elif 0 <= rows[i] < row_count:
                entries[i] = max(
                    dot_rows(left, first_row + rows[i], right, first_column + word_columns[i], width), 0.0
                )
    return out


@kernel
def read_cached_sums(
    stored: Float64Matrix, cached: Float64Matrix, history: Int32Matrix
) -> tuple[Float64Matrix, bool]:
    """Return the row sum (depth, n) of each context in ``history``, and whether all of them are known.

    A context that has no row has the sum 0. Where ``stored`` is NaN the sum is ``cached`` − 1, which is −1
    while the cache entry is still 0.
    """
    out, is_complete = np.zeros(history.shape), True
    for distance in range(len(history)):
        contexts, sums, stored_sums = history[distance], out[distance], stored[distance]
        for i in range(len(sums)):
            row = np.uint32(contexts[i])
            if row < len(stored_sums):
                sums[i] = stored_sums[row]
        for i in range(len(sums)):
            if np.isnan(sums[i]):
                sums[i] = cached[distance, contexts[i]] - 1
                is_complete &= sums[i] >= 0
    return out, is_complete


@define_intrinsic
def _add_positive(_: Any, total: Any, x: Any) -> Any:
    """Return ``total + max(x, 0)`` in each lane."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = ir.Constant(args[1].type, None)
        return builder.fadd(
            args[0], builder.select(builder.fcmp_ordered(">", args[1], zeros), args[1], zeros)
        )

    return total(total, x), emit_ir


@kernel
def _add_row_sums(
    left: Float32Matrix, rows: Int64Array, right: Float32Matrix, sums: Out[Float64Array]
) -> None:
    """Add the clipped sums of ``rows`` to ``sums``, with one row in each SIMD lane.

    ``len(right)`` must be a multiple of ``_ACCUMULATOR_COUNT``.
    """
    width = left.shape[1]
    panel = np.zeros((width, LANES), np.float32)
    lane_sums = np.empty(LANES, np.float32)
    for start in range(0, len(right), _COLUMN_BLOCK_SIZE):
        for first in range(0, len(rows), LANES):
            count, total = min(LANES, len(rows) - first), zero_vector(left)
            for lane in range(count):
                for k in range(width):
                    panel[k, lane] = left[np.uint64(rows[first + lane]), k]
            for column in range(start, min(start + _COLUMN_BLOCK_SIZE, len(right)), _ACCUMULATOR_COUNT):
                a = b = c = d = e = f = zero_vector(left)
                right_rows = right[column:]
                for k in range(width):
                    x = load_vector(panel, k * LANES)
                    a = axpy(right_rows[0, k], x, a)
                    b = axpy(right_rows[1, k], x, b)
                    c = axpy(right_rows[2, k], x, c)
                    d = axpy(right_rows[3, k], x, d)
                    e = axpy(right_rows[4, k], x, e)
                    f = axpy(right_rows[5, k], x, f)
                for product in (a, b, c, d, e, f):
                    total = _add_positive(total, product)
            store_vector(lane_sums, 0, total)
            for lane in range(count):
                sums[first + lane] += lane_sums[lane]


def compute_row_sums(left: Float32Matrix, rows: Int64Array, right: Float32Matrix) -> Float64Array:
    """Return the sums of the selected ``rows`` of ``max(L Rᵀ, 0)``, in O(len(rows) · right.size)."""
    sums, unrolled_count = np.zeros(len(rows)), len(right) // _ACCUMULATOR_COUNT * _ACCUMULATOR_COUNT
    remainder = np.zeros((_ACCUMULATOR_COUNT, right.shape[1]), np.float32)
    remainder[: len(right) - unrolled_count] = right[unrolled_count:]
    rows_per_task = LANES * max(_WORK_PER_TASK // max(LANES * right.size, 1), 1)

    def add_task_sums(first: int) -> None:
        for columns in (right[:unrolled_count], remainder):
            _add_row_sums(
                left, rows[first : first + rows_per_task], columns, sums[first : first + rows_per_task]
            )

    parallel_map(add_task_sums, range(0, len(rows), rows_per_task))
    return sums
