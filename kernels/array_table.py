"""A table of arrays that a kernel reads by address, so that one call covers all the segments of a model.

A call from Python costs microseconds, as much as the work on one segment often does. numba's typed lists
would serve too, but their methods are compiled again in every process.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from eigenstream.kernels.jit import Int64Array, Int64Matrix, inline_kernel
from eigenstream.kernels.simd_float import define_intrinsic


class ArrayTable:
    """Rows of C-contiguous arrays. A kernel takes ``addresses``, which is valid while the table exists."""

    def __init__(self, rows: Sequence[Sequence[NDArray[Any]]]) -> None:
        self._rows = [list(map(np.ascontiguousarray, row)) for row in rows]
        cells = [
            [value for array in row for value in (array.ctypes.data, array.nbytes)] for row in self._rows
        ]
        self.addresses: Int64Matrix = np.array(cells, np.int64, ndmin=2)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy or a pickle take the addresses of its own arrays."""
        return ArrayTable, (self._rows,)


@define_intrinsic
def get_array(_: Any, addresses: Any, row: Any, column: Any, scalar_type: Any) -> Any:
    """Return a flat view of the array in ``row`` and ``column``, with items of ``scalar_type``."""
    array_type = types.Array(scalar_type.instance_type, 1, "C", readonly=True)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def read_cell(addresses: Int64Matrix, row: int, column: int) -> tuple[int, int]:
            return addresses[row, 2 * column], addresses[row, 2 * column + 1]

        cell_signature = types.UniTuple(types.int64, 2)(*signature.args[:3])
        address, byte_count = (
            builder.extract_value(
                context.compile_internal(builder, read_cell, cell_signature, args[:3]), index
            )
            for index in range(2)
        )
        view = context.make_array(array_type)(context, builder)
        item_bytes = byte_count.type(array_type.dtype.bitwidth // 8)
        data, length = builder.inttoptr(address, view.data.type), builder.udiv(byte_count, item_bytes)
        populate_array(view, data, [length], [item_bytes], item_bytes, meminfo=None)
        return view._getvalue()

    return array_type(addresses, types.intp, types.intp, scalar_type), emit_ir


@inline_kernel
def find_segment(offsets: Int64Array, position: int) -> tuple[int, int]:
    """Return the index of the range of ``offsets`` that contains ``position``, and its offset in it."""
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offsets[middle] <= position else (low, middle)
    return low, position - offsets[low]
