"""SIMD products of sparse rows with dense matrices whose width is a multiple of ``LANES``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np
import scipy.sparse

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix, compute_squared_norms, from_scipy, to_scipy, transpose_blocks
from eigenstream.kernels.jit import Float32Array, Float64Array, Int32Array, Int64Array, Matrix, Out, kernel
from eigenstream.kernels.packed_rows import RowBlock, unpack_rows
from eigenstream.kernels.simd_float import (
    LANES,
    accumulate_vector,
    axpy,
    load_vector,
    prefetch,
    store_vector,
    zero_vector,
)
from eigenstream.kernels.thread_pool import choose_thread_count, limit_blas_threads, parallel_map

_RowPartition = list[tuple[RowBlock, Float64Array]]
"""The row ranges of one thread, each with its row scales."""

_PREFETCH_DISTANCE = 12
_STRIPS_PER_THREAD = 4
_ROW_RANGES_PER_THREAD = 8
"""Rare and common terms differ in cost per nonzero, so each thread gets several short row ranges."""


@kernel
def _add_product(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    scale: Float64Array,
    x: Matrix,
    target_rows: Int64Array,
    out: Out[Matrix],
) -> None:
    """Compute ``out[target_rows] += diag(scale) A x`` on one thread. See ``add_product``."""
    stride, width = x.shape[1], out.shape[1]
    unrolled_width, last_entry = width - width % (4 * LANES), np.uint64(len(columns) - 1)
    for i in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        for first_column in range(0, unrolled_width, 4 * LANES):
            a, b, c, d = zero_vector(x), zero_vector(x), zero_vector(x), zero_vector(x)
            for p in range(start, stop):
                offset, value = columns[p] * stride + first_column, values[p]
                prefetch_offset = (
                    columns[min(p + np.uint64(_PREFETCH_DISTANCE), last_entry)] * stride + first_column
                )
                for strip in range(4):
                    prefetch(x, prefetch_offset + strip * LANES)
                a, b = axpy(value, load_vector(x, offset), a), axpy(value, load_vector(x, offset + LANES), b)
                c = axpy(value, load_vector(x, offset + 2 * LANES), c)
                d = axpy(value, load_vector(x, offset + 3 * LANES), d)
            for strip, total in enumerate((a, b, c, d)):
                accumulate_vector(out, target_rows[i] * width + first_column + strip * LANES, scale[i], total)
        for first_column in range(unrolled_width, width, LANES):
            a = zero_vector(x)
            for p in range(start, stop):
                a = axpy(values[p], load_vector(x, columns[p] * stride + first_column), a)
            accumulate_vector(out, target_rows[i] * width + first_column, scale[i], a)


def add_product(
    rows: CsrMatrix, x: Matrix, target_rows: Int64Array, out: Matrix, scale: Float64Array | None = None
) -> None:
    """Compute ``out[target_rows] += diag(scale) A x`` for every column of ``out``, in O(nnz · width).

    ``rows`` is A. ``target_rows`` must be distinct, and column indices must be below ``len(x)``.
    """
    row_scale = np.ones(rows.row_count) if scale is None else scale
    if (thread_count := choose_thread_count(rows.nonzero_count * out.shape[1])) == 1:
        _add_product(*rows, row_scale, x, target_rows, out)
        return

    def multiply_rows(row_range: slice) -> None:
        _add_product(
            *rows.slice_rows(row_range.start, row_range.stop),
            row_scale[row_range],
            x,
            target_rows[row_range],
            out,
        )

    parallel_map(multiply_rows, rows.split_rows(_ROW_RANGES_PER_THREAD * thread_count))


def multiply_sparse_dense(rows: CsrMatrix, x: Matrix, width: int | None = None) -> Matrix:
    """Return A x, or its first ``width`` columns, for ``rows`` A, in O(nnz · width)."""
    out = dense.allocate_zeros(rows.row_count, x.shape[1] if width is None else width, x.dtype)
    add_product(rows, x, np.arange(rows.row_count), out)
    return out


@kernel
def _add_gram(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    scale: Float64Array,
    x: Matrix,
    out: Out[Matrix],
) -> None:
    """Compute ``out += Aᵀ diag(scale²) A x`` for one strip of ``LANES`` columns, without forming A x.

    Reading a row's entries of ``x`` prefetches those of ``out``, and writing them prefetches about the next
    row's entries of ``x``.
    """
    one, last_entry = np.uint64(1), np.uint64(len(columns) - 1)
    for i in range(len(indptr) - 1):
        if scale[i] == 0:
            continue
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        # Two accumulators hide the latency of the dependent additions.
        total, other_total = zero_vector(x), zero_vector(x)
        for p in range(start + one, stop, one + one):
            offset, other_offset = columns[p - one] * LANES, columns[p] * LANES
            prefetch(out, offset)
            prefetch(out, other_offset)
            total = axpy(values[p - one], load_vector(x, offset), total)
            other_total = axpy(values[p], load_vector(x, other_offset), other_total)
        if (stop - start) & one:
            total = axpy(values[stop - one], load_vector(x, columns[stop - one] * LANES), total)
        total = axpy(1.0, other_total, total)
        # Multiply by the scale twice, because its square may be outside the float32 range.
        total = axpy(scale[i], axpy(scale[i], total, zero_vector(x)), zero_vector(x))
        for p in range(start, stop):
            prefetch(x, columns[min(p + (stop - start), last_entry)] * LANES)
            accumulate_vector(out, columns[p] * LANES, values[p], total)


@kernel
def _scatter_strip(
    x: Matrix, first_column: int, columns: Int64Array, scale: Float64Array, strip: Out[Matrix]
) -> None:
    """Set ``strip[columns] = scale · x[:, first_column : first_column + LANES]``."""
    for i in range(len(columns)):
        store_vector(
            strip,
            columns[i] * LANES,
            axpy(scale[i], load_vector(x, i * x.shape[1] + first_column), zero_vector(x)),
        )


@kernel
def _gather_strip(
    strip: Out[Matrix], columns: Int64Array, scale: Float64Array, first_column: int, out: Out[Matrix]
) -> None:
    """Add ``scale · strip[columns]`` to ``LANES`` columns of ``out``, then zero ``strip``."""
    for i in range(len(columns)):
        accumulate_vector(
            out, i * out.shape[1] + first_column, scale[i], load_vector(strip, columns[i] * LANES)
        )
    for i in range(len(strip)):
        store_vector(strip, i * LANES, zero_vector(out))


@dataclass(frozen=True)
class ScaledMatrix:
    """The matrix ``diag(row_scales) · blocks[:, columns] · diag(column_scale)``, with stacked blocks.

    The blocks are read-only, so they can stay memory-mapped while the scales change, and packed ones are
    unpacked for each use. ``stored_width`` exceeds every column index in them. A row is active if its scale
    is nonzero.
    """

    blocks: Sequence[RowBlock]
    row_scales: Sequence[Float64Array]
    columns: Int64Array
    column_scale: Float64Array
    stored_width: int

    @classmethod
    def from_csr(cls, rows: CsrMatrix, width: int) -> "ScaledMatrix":
        """Wrap ``rows``, which has ``width`` columns, with unit scales."""
        return cls([rows], [np.ones(rows.row_count)], np.arange(width), np.ones(width), width)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "ScaledMatrix":
        """Convert a SciPy sparse ``matrix``, whose entries may be outside the float32 range."""
        row_count, width = matrix.shape
        max_magnitude = float(np.abs(matrix.data).max(initial=0)) or 1
        return cls(
            [from_scipy(matrix / max_magnitude)],
            [np.full(row_count, max_magnitude, float)],
            np.arange(width),
            np.ones(width),
            width,
        )

    def to_scipy(self) -> Any:
        """Return a float64 copy of the active rows."""
        if not self.blocks:
            return scipy.sparse.csr_array((0, self.column_count))
        scale = np.concatenate(self.row_scales)
        stacked = scipy.sparse.vstack(
            [to_scipy(unpack_rows(block), self.stored_width) for block in self.blocks], "csr"
        )
        selected = stacked[scale != 0][:, self.columns]
        return (
            scipy.sparse.diags_array(scale[scale != 0])
            @ selected
            @ scipy.sparse.diags_array(self.column_scale)
        )

    @property
    def active_row_count(self) -> int:
        """The number of rows with a nonzero scale."""
        return sum(int(np.count_nonzero(scale)) for scale in self.row_scales)

    @property
    def column_count(self) -> int:
        return len(self.columns)

    @property
    def nonzero_count(self) -> int:
        return sum(block.nonzero_count for block in self.blocks)

    @cached_property
    @limit_blas_threads()
    def energy(self) -> float:
        """The squared Frobenius norm."""
        scale = np.zeros(self.stored_width)
        scale[self.columns] = self.column_scale
        pairs = zip(self.blocks, self.row_scales, strict=True)
        return sum(
            float(compute_squared_norms(*unpack_rows(block), scale) @ np.square(row_scale))
            for block, row_scale in pairs
        )

    def build_transpose(self) -> "ScaledMatrix":
        """Return the transpose of the active rows, in memory, in O(nnz)."""
        _, rows = transpose_blocks(list(map(unpack_rows, self.blocks)), self.stored_width, self.columns)
        scale = np.concatenate(self.row_scales)
        active_rows = np.flatnonzero(scale)
        return ScaledMatrix([rows], [self.column_scale], active_rows, scale[active_rows], len(scale))

    def expand_operand(self, x: Matrix) -> Matrix:
        """Return ``diag(column_scale) x`` with a row for each stored column, by which blocks multiply."""
        source = dense.allocate_zeros(self.stored_width, x.shape[1], x.dtype)
        source[self.columns] = x * self.column_scale.astype(x.dtype)[:, None]
        return source

    def multiply_dense(self, x: Matrix) -> Matrix:
        """Return A x in O(nnz · width), with a zero row for each inactive row."""
        source = self.expand_operand(x)
        out = dense.allocate_zeros(sum(map(len, self.row_scales)), x.shape[1], x.dtype)
        first_row = 0
        for block, scale in zip(self.blocks, self.row_scales, strict=True):
            add_product(
                unpack_rows(block), source, np.arange(first_row, first_row + block.row_count), out, scale
            )
            first_row += block.row_count
        return out

    @cached_property
    def _partitions(self) -> list[_RowPartition]:
        # Each thread writes and gathers a private strip, which must not cost more than its nonzeros.
        thread_count = min(
            choose_thread_count(2 * self.nonzero_count * LANES),
            1 + self.nonzero_count // (4 * self.stored_width + 1),
        )
        partitions: list[_RowPartition] = [[] for _ in range(thread_count)]
        for block, scale in zip(self.blocks, self.row_scales, strict=True):
            range_count = thread_count * min(
                _ROW_RANGES_PER_THREAD, 1 + block.nonzero_count // (thread_count << 17)
            )
            for partition, row_range in zip(cycle(partitions), block.split_rows(range_count)):
                partition.append((block.slice_rows(row_range.start, row_range.stop), scale[row_range]))
        return partitions

    def multiply_gram(self, x: Matrix, add_to: Matrix | None = None) -> Matrix:
        """Return AᵀA x in O(nnz · width), one cache-sized strip of ``x`` (column_count, width) at a time.

        If ``add_to`` is given, the product is added to it in place.
        """
        out = dense.allocate_zeros(len(x), x.shape[1], x.dtype) if add_to is None else add_to
        first_columns, partitions = range(0, x.shape[1], LANES), self._partitions
        # Threads that process whole strips need no synchronisation and no final reduction.
        if len(first_columns) >= _STRIPS_PER_THREAD * len(partitions):
            single_partition = [[scaled_rows for partition in partitions for scaled_rows in partition]]
            parallel_map(
                lambda thread_index: self._add_strips(
                    x, first_columns[thread_index :: len(partitions)], single_partition, out
                ),
                range(len(partitions)),
            )
        else:
            self._add_strips(x, first_columns, partitions, out)
        return out

    def _add_strips(
        self, x: Matrix, first_columns: range, partitions: list[_RowPartition], out: Matrix
    ) -> None:
        source, *sums = (
            dense.allocate_zeros(self.stored_width, LANES, x.dtype) for _ in range(1 + len(partitions))
        )

        def add_partition(index: int) -> None:
            for block, scale in partitions[index]:
                _add_gram(*unpack_rows(block), scale, source, sums[index])

        for first_column in first_columns:
            _scatter_strip(x, first_column, self.columns, self.column_scale, source)
            parallel_map(add_partition, range(len(partitions)))
            for strip in sums:
                _gather_strip(strip, self.columns, self.column_scale, first_column, out)
