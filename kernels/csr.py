"""Compressed sparse rows and ragged arrays, and the operations that rearrange them."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from eigenstream.kernels.jit import ByteArray, Float32Array, Float64Array, Int32Array, Int64Array, Out, kernel

Columns = TypeVar("Columns")
Values = TypeVar("Values")
CsrArrays = tuple[Int64Array, NDArray[Any], NDArray[Any]]

_ROW_OVERHEAD = 4
"""The fixed cost of processing a row, in nonzeros."""


class SparseRows(NamedTuple, Generic[Columns, Values]):
    """A sparse matrix in compressed sparse row form, however its entries are stored.

    Row ``i`` has ``values[p]`` at ``columns[p]`` for ``indptr[i] ≤ p < indptr[i + 1]``.
    """

    indptr: Int64Array
    columns: Columns
    values: Values

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def nonzero_count(self) -> int:
        return int(self.indptr[-1] - self.indptr[0])

    def slice_rows(self, start: int, stop: int) -> Self:
        """Return a view of the rows from ``start`` to ``stop``, which shares all of the entries."""
        return type(self)(self.indptr[start : stop + 1], self.columns, self.values)

    def split_rows(self, part_count: int) -> list[slice]:
        """Return ``part_count`` row ranges of about equal cost, counting nonzeros and ``_ROW_OVERHEAD``."""
        if part_count == 1:
            return [slice(0, self.row_count)]

        def get_cumulative_cost(row: int) -> int:
            return int(self.indptr[row] - self.indptr[0]) + _ROW_OVERHEAD * row

        costs = (part * get_cumulative_cost(self.row_count) // part_count for part in range(part_count))
        starts = [bisect_left(range(self.row_count), cost, key=get_cumulative_cost) for cost in costs]
        return [slice(*bounds) for bounds in pairwise([*starts, self.row_count])]


class CsrMatrix(SparseRows[Int32Array, Float32Array]):
    """The form that kernels read."""

    def detach_rows(self) -> "CsrMatrix":
        """Return a view that has only the entries of these rows, with ``indptr`` starting at 0."""
        entries = slice(self.indptr[0], self.indptr[-1])
        return CsrMatrix(self.indptr - entries.start, self.columns[entries], self.values[entries])


def to_scipy(rows: CsrMatrix, column_count: int) -> Any:
    indptr, columns, values = rows.detach_rows()
    return scipy.sparse.csr_array((values, columns, indptr), (rows.row_count, column_count))


def from_scipy(matrix: Any) -> CsrMatrix:
    matrix = matrix.tocsr()
    return CsrMatrix(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
        matrix.data.astype(np.float32),
    )


def lengths_to_offsets(lengths: Sequence[int] | NDArray[Any]) -> Int64Array:
    """Return the n + 1 offsets of a ragged array whose n rows have these ``lengths``."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return np.add.accumulate(offsets, out=offsets)


def concatenate_offsets(parts: Sequence[Int64Array]) -> Int64Array:
    """Return the offsets of the concatenation of the ragged arrays whose offsets are ``parts``."""
    return lengths_to_offsets(np.concatenate([part[1:] - part[:-1] for part in parts]))


def concatenate_rows(blocks: Sequence[CsrArrays]) -> CsrArrays:
    """Stack ``blocks`` of CSR rows, each given as offsets, columns and values."""
    if len(blocks) == 1:
        return blocks[0]
    indptrs, columns, values = zip(*blocks, strict=True)
    return concatenate_offsets(indptrs), np.concatenate(columns), np.concatenate(values)


@kernel
def _copy_rows(
    source: ByteArray, starts: Int64Array, offsets: Int64Array, item_bytes: int, out: Out[ByteArray]
) -> None:
    """Copy the row at ``starts[i]`` in ``source`` to ``offsets[i]`` in ``out``, counting in items."""
    for row in range(len(starts)):
        source_row, target_row = source[starts[row] * item_bytes :], out[offsets[row] * item_bytes :]
        for i in range((offsets[row + 1] - offsets[row]) * item_bytes):
            target_row[i] = source_row[i]


def take_ragged(offsets: Int64Array, rows: Int64Array, *arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Copy the selected ``rows`` of ragged ``arrays`` that share ``offsets``.

    Returns the new offsets, then each new array.
    """
    starts = offsets[rows]
    new_offsets = lengths_to_offsets(offsets[rows + 1] - starts)
    copies = [np.empty(new_offsets[-1], array.dtype) for array in arrays]
    for array, copy in zip(arrays, copies, strict=True):
        _copy_rows(
            np.ascontiguousarray(array).view(np.uint8),
            starts,
            new_offsets,
            array.itemsize,
            copy.view(np.uint8),
        )
    return new_offsets, *copies


def offsets_to_row_indices(offsets: Int64Array) -> Int32Array:
    """Return the row index of each item of a ragged array."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def sum_by_group(groups: NDArray[Any], values: NDArray[Any], group_count: int) -> Float64Array:
    """Return the float64 sum of the ``values`` in each of ``group_count`` groups."""
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def invert_indices(indices: NDArray[Any], size: int) -> Int32Array:
    """Return the position in ``indices`` of each integer below ``size``, or −1 if it is absent."""
    inverse = np.full(size, -1, np.int32)
    inverse[indices] = np.arange(len(indices), dtype=np.int32)
    return inverse


@kernel
def map_indices(index_map: Int32Array, indices: Int32Array) -> Int32Array:
    """Return ``index_map[indices]``, with −1 for an index that is out of range."""
    mapped = np.empty(len(indices), np.int32)
    for i, index in enumerate(indices):
        mapped[i] = index_map[index] if 0 <= index < len(index_map) else -1
    return mapped


@kernel
def _count_columns(indptr: Int64Array, columns: Int32Array, counts: Out[Int64Array]) -> None:
    """Add the number of entries in each column to ``counts``, in O(nnz)."""
    for p in range(indptr[0], indptr[-1]):
        counts[np.uint32(columns[p])] += 1


@kernel
def _scatter_transposed(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    first_row: int,
    cursors: Out[Int64Array],
    out_columns: Out[Int32Array],
    out_values: Out[Float32Array],
) -> None:
    """Write each entry at its column's cursor and advance the cursor, in O(nnz). A cursor of −1 skips it."""
    for i in range(len(indptr) - 1):
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            column = np.uint32(columns[p])
            cursor = cursors[column]
            if cursor >= 0:
                out_columns[cursor], out_values[cursor] = first_row + i, values[p]
                cursors[column] = cursor + 1


def transpose_blocks(
    blocks: Sequence[CsrMatrix], column_count: int, selected_columns: Int64Array | None = None
) -> tuple[Int64Array, CsrMatrix]:
    """Transpose the ``selected_columns`` of the stacked ``blocks``, in O(nnz + column_count).

    The default is every non-empty column. Returns the column indices, and a matrix with one row for each.
    """
    counts = np.zeros(column_count, np.int64)
    for block in blocks:
        _count_columns(block.indptr, block.columns, counts)
    if selected_columns is None:
        selected_columns = np.flatnonzero(counts)
    indptr = lengths_to_offsets(counts[selected_columns])
    cursors = np.full(column_count, -1, np.int64)
    cursors[selected_columns] = indptr[:-1]
    out = CsrMatrix(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))
    first_row = 0
    for block in blocks:
        _scatter_transposed(*block, first_row, cursors, out.columns, out.values)
        first_row += block.row_count
    return selected_columns, out


@kernel
def compute_squared_norms(
    indptr: Int64Array, columns: Int32Array, values: Float32Array, scale: Float64Array
) -> Float64Array:
    """Return ``Σ (value · scale[column])²`` for each row, in O(nnz)."""
    out = np.empty(len(indptr) - 1)
    for i in range(len(out)):
        total = 0.0
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += (values[p] * scale[np.uint32(columns[p])]) ** 2
        out[i] = total
    return out


@kernel
def _remap_and_scale(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    index_map: Int32Array,
    scale: Float64Array,
    normalize: bool,
) -> tuple[Int64Array, Int32Array, Float32Array, Float64Array]:
    """Return the CSR arrays and the norms of ``remap_and_scale``."""
    row_count, nonzero_count = len(indptr) - 1, indptr[-1] - indptr[0]
    out_indptr, norms = np.zeros(row_count + 1, np.int64), np.empty(row_count)
    out_columns, out_values = np.empty(nonzero_count, np.int32), np.empty(nonzero_count, np.float32)
    out_count = np.uint64(0)
    for i in range(row_count):
        total, row_start = 0.0, out_count
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            # Whether a column is dropped is unpredictable, so its entry is appended without a branch.
            column = np.uint32(columns[p])
            new_column = index_map[column] if column < len(index_map) else -1
            out_columns[out_count], out_values[out_count] = new_column, values[p]
            out_count += np.uint64(new_column >= 0)
        for p in range(row_start, out_count):
            out_values[p] = value = out_values[p] * scale[np.uint32(out_columns[p])]
            total += value * value
        out_indptr[i + 1] = out_count
        norms[i] = norm = np.sqrt(total)
        if normalize and total > 0:
            for p in range(row_start, out_count):
                out_values[p] /= norm
    return out_indptr, out_columns[:out_count], out_values[:out_count], norms


def remap_and_scale(
    rows: CsrMatrix, index_map: Int32Array, scale: Float64Array, normalize: bool
) -> tuple[CsrMatrix, Float64Array]:
    """Move each column ``c`` to ``index_map[c]`` and multiply it by ``scale[index_map[c]]``, in O(nnz).

    A column is dropped if it maps to a negative index or is outside ``index_map``, as −1 is. ``normalize``
    scales each row to norm 1. Returns the new rows and their norms before normalisation.
    """
    indptr, columns, values, norms = _remap_and_scale(*rows, index_map, scale, normalize)
    return CsrMatrix(indptr, columns, values), norms
