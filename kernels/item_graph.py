"""A sparse product that retains only the largest entries of each row, for item-item co-occurrences."""

import numpy as np

from eigenstream.kernels.csr import CsrMatrix, concatenate_rows
from eigenstream.kernels.jit import Float32Array, Int32Array, Int64Array, Out, inline_kernel, kernel
from eigenstream.kernels.thread_pool import choose_thread_count, parallel_map

_MIN_WINDOW = 32
_ROW_BATCH_SIZE = 8192
_BUCKET_SHIFT, _BUCKET_COUNT = 20, 2048
"""The exponent and three mantissa bits of a float32 order magnitudes to within 12.5%."""


@inline_kernel
def _get_bucket(float_bits: int) -> int:
    return (float_bits >> _BUCKET_SHIFT) & (_BUCKET_COUNT - 1)


@inline_kernel
def _find_cutoff(histogram: Int32Array, limit: int) -> tuple[int, int]:
    """Return the lowest bucket that the ``limit`` largest entries reach, and how many it may supply."""
    for bucket in range(_BUCKET_COUNT - 1, 0, -1):
        if histogram[bucket] >= limit:
            return bucket, limit
        limit -= histogram[bucket]
    return 0, 0


@kernel
def _multiply_pruned(
    left_indptr: Int64Array,
    left_columns: Int32Array,
    left_values: Float32Array,
    right_indptr: Int64Array,
    right_columns: Int32Array,
    right_values: Float32Array,
    diagonal: Int32Array,
    column_count: int,
    row_budget: int,
    limit: int,
    indptr: Out[Int64Array],
    columns: Out[Int32Array],
    values: Out[Float32Array],
) -> None:
    """Overwrite the last three arrays, which have space for ``limit`` entries a row, with the product."""
    sums, is_touched = np.zeros(column_count, np.float32), np.zeros(column_count, np.uint8)
    sum_bits = sums.view(np.int32)
    touched, histogram = np.empty(column_count + 1, np.uint32), np.zeros(_BUCKET_COUNT, np.int32)
    entry_count = 0
    for row in range(len(diagonal)):
        touched_count = np.uint64(0)
        max_window = max(row_budget // max(left_indptr[row + 1] - left_indptr[row], 1), _MIN_WINDOW)
        for p in range(left_indptr[row], left_indptr[row + 1]):
            start, stop = right_indptr[left_columns[p]], right_indptr[left_columns[p] + 1]
            window, first, weight = stop - start, start, left_values[p]
            if window > max_window:
                # A cyclic window at a pseudorandom offset includes each entry with equal probability.
                first += (p * 0x9E3779B1 & 0xFFFFFFFF) * window >> 32
                window, weight = max_window, np.float32(weight * window / max_window)
            for q in range(first, first + window):
                entry = np.uint64(q if q < stop else q - stop + start)
                column = np.uint32(right_columns[entry])
                sums[column] += weight * right_values[entry]
                touched[touched_count] = column
                touched_count += np.uint64(is_touched[column] == 0)
                is_touched[column] = 1

        sums[diagonal[row]] = 0
        cutoff, cutoff_quota = 0, 0
        if touched_count > limit:
            histogram[:] = 0
            for index in range(touched_count):
                histogram[_get_bucket(sum_bits[touched[index]])] += 1
            cutoff, cutoff_quota = _find_cutoff(histogram, limit)
        for index in range(touched_count):
            column = touched[index]
            bucket = _get_bucket(sum_bits[column])
            if bucket > cutoff or (bucket == cutoff and cutoff_quota > 0):
                columns[entry_count], values[entry_count] = column, sums[column]
                entry_count += 1
                cutoff_quota -= bucket == cutoff
            sums[column], is_touched[column] = 0, 0
        indptr[row + 1] = entry_count


def multiply_pruned(
    left: CsrMatrix, right: CsrMatrix, diagonal: Int32Array, column_count: int, row_budget: int, limit: int
) -> CsrMatrix:
    """Return the ``limit`` entries of largest magnitude in each row of ``left · right``, in no order.

    Row ``i`` omits the column ``diagonal[i]``. A row with n entries in ``left`` costs at most
    ``max(row_budget, 32 n)`` multiply-adds: beyond that, the rows of ``right`` are sampled without bias.
    """

    def multiply_rows(rows: slice) -> CsrMatrix:
        capacity = len(diagonal[rows]) * limit
        indptr = np.zeros(len(diagonal[rows]) + 1, np.int64)
        columns, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
        left_rows = left.slice_rows(rows.start, rows.stop)
        _multiply_pruned(
            *(*left_rows, *right, diagonal[rows], column_count, row_budget, limit, indptr, columns, values)
        )
        return CsrMatrix(indptr, columns[: indptr[-1]].copy(), values[: indptr[-1]].copy())

    thread_count = choose_thread_count(left.nonzero_count * _MIN_WINDOW)
    row_ranges = left.split_rows(thread_count + left.row_count // _ROW_BATCH_SIZE)
    return CsrMatrix(*concatenate_rows(parallel_map(multiply_rows, row_ranges)))
