"""Sparse rows whose columns and values are stored as narrow codes, and unpacked as they are read."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import CsrMatrix, SparseRows
from eigenstream.kernels.jit import (
    ByteArray,
    Float32Array,
    Int32Array,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)

MAX_TABLE_SIZE = 1 << 16


@inline_kernel
def _look_up_codes(
    codes: NDArray[Any], table: Int32Array, starts: Int64Array, offsets: Int64Array, out: Int32Array
) -> None:
    for i in range(len(starts)):
        source, target = np.uint64(starts[i]), np.uint64(offsets[i])
        for p in range(np.uint64(offsets[i + 1] - offsets[i])):
            out[target + p] = table[codes[source + p]]


@kernel
def decode_ranges(
    codes: ByteArray,
    code_bytes: int,
    table: Int32Array,
    starts: Int64Array,
    offsets: Int64Array,
    out: Out[Int32Array],
) -> None:
    """Overwrite range ``i`` of ``offsets`` in ``out`` with the values of the items at ``starts[i]``.

    An item of 1 or 2 ``code_bytes`` is an index into ``table``, and one of 4 is copied.
    """
    if code_bytes == 1:
        _look_up_codes(codes, table, starts, offsets, out)
    elif code_bytes == 2:
        _look_up_codes(codes.view(np.uint16), table, starts, offsets, out)
    else:
        items = codes.view(np.int32)
        for i in range(len(starts)):
            for p in range(offsets[i + 1] - offsets[i]):
                out[offsets[i] + p] = items[starts[i] + p]


@kernel
def _locate_rows(indptr: Int64Array, rows: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the first entry of each of ``rows``, and the offsets of their concatenation."""
    starts, offsets = np.empty(len(rows), np.int64), np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        starts[i], offsets[i + 1] = indptr[row], offsets[i] + indptr[row + 1] - indptr[row]
    return starts, offsets


class CodedArray(NamedTuple):
    """An int32 or float32 array. Items are uint8 or uint16 indices into ``table``, or have its dtype."""

    items: NDArray[Any]
    table: Int32Array | Float32Array

    def decode_ranges(self, starts: Int64Array, offsets: Int64Array) -> NDArray[Any]:
        """Return the values of the ranges that begin at ``starts``, laid out at ``offsets``."""
        items, table = self
        values = np.empty(offsets[-1], np.int32)
        decode_ranges(items.view(np.uint8), items.itemsize, table.view(np.int32), starts, offsets, values)
        return values.view(table.dtype)

    def decode_slice(self, start: int, stop: int) -> NDArray[Any]:
        """Return the values from ``start`` to ``stop``, which are a view if the items are not codes."""
        if self.items.dtype == self.table.dtype:
            return self.items[start:stop]
        return self.decode_ranges(np.array([start]), np.array([0, stop - start]))


class PackedRows(SparseRows[CodedArray, CodedArray]):
    """A ``CsrMatrix`` with coded columns and values."""

    def take_rows(self, rows: Int64Array) -> CsrMatrix:
        """Return an unpacked copy of ``rows``, in O(their nonzeros)."""
        starts, indptr = _locate_rows(self.indptr, rows)
        return CsrMatrix(
            indptr, self.columns.decode_ranges(starts, indptr), self.values.decode_ranges(starts, indptr)
        )


RowBlock: TypeAlias = CsrMatrix | PackedRows


def unpack_rows(rows: RowBlock) -> CsrMatrix:
    """Return ``rows`` in the form that kernels read, in O(nnz). A ``CsrMatrix`` is returned unchanged."""
    if isinstance(rows, CsrMatrix):
        return rows
    start, stop = rows.indptr.item(0), rows.indptr.item(-1)
    return CsrMatrix(
        rows.indptr - start, rows.columns.decode_slice(start, stop), rows.values.decode_slice(start, stop)
    )
