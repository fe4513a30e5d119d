"""A sparse-dense product that is computed as it is read, so that it can go to a file without being held."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels import dense
from eigenstream.kernels.jit import Matrix
from eigenstream.kernels.packed_rows import unpack_rows
from eigenstream.kernels.sparse import ScaledMatrix, add_product


class DeferredProduct:
    """The product A x, for a ``matrix`` A of one block, with the part of an array's interface that is cheap.

    Indexing by a range of rows computes those rows, ``*=`` scales the columns, and ``np.asarray`` computes
    the whole product.
    """

    def __init__(self, matrix: ScaledMatrix, x: Matrix) -> None:
        [block], [self._row_scale] = matrix.blocks, matrix.row_scales
        self._rows, self._source = unpack_rows(block), matrix.expand_operand(x)
        self.shape, self.dtype = (block.row_count, x.shape[1]), x.dtype
        self.nbytes = block.row_count * x.shape[1] * x.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row_range: slice) -> Matrix:
        start, stop, _ = row_range.indices(len(self))
        out = dense.allocate_zeros(stop - start, self.shape[1], self.dtype)
        rows, scale = self._rows.slice_rows(start, stop), self._row_scale[start:stop]
        add_product(rows, self._source, np.arange(len(out)), out, scale)
        return out

    def __imul__(self, column_scale: NDArray[Any]) -> Self:
        self._source *= column_scale
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Matrix:
        return np.asarray(self[:], dtype)
