"""An exact reduction of a sparse matrix A, in which columns that are multiples of each other become one.

Columns whose only entry is in the same row are parallel. In a table of word pairs, they are the words seen
once after the same word, and up to half of all columns. Replacing each such group by one column of the
group's norm leaves A Aᵀ unchanged, and with it the singular values and the residuals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import invert_indices, offsets_to_row_indices
from eigenstream.kernels.jit import Float64Array, Int32Array, Matrix
from eigenstream.kernels.packed_rows import unpack_rows
from eigenstream.kernels.sparse import ScaledMatrix


class MergedColumns(NamedTuple):
    """Column ``j`` of A is ``factors[j]`` times column ``sources[j]`` of ``matrix``."""

    matrix: ScaledMatrix
    sources: Int32Array
    factors: Float64Array

    def expand_vectors(self, vectors: Matrix) -> Matrix:
        """Return the right singular vectors of A from those of ``matrix``."""
        out = dense.allocate_zeros(len(self.sources), vectors.shape[1], vectors.dtype)
        dense.copy_scaled(vectors, self.sources, self.factors, np.ones(vectors.shape[1]), out)
        return out


def merge_parallel_columns(matrix: ScaledMatrix) -> MergedColumns:
    """Merge the columns of ``matrix`` that have their only entry in the same row, in O(nnz).

    ``matrix`` must have one block, which the result shares.
    """
    [(indptr, stored_columns, values)] = map(unpack_rows, matrix.blocks)
    column_indices = invert_indices(matrix.columns, matrix.stored_width)
    is_single = (np.bincount(stored_columns, minlength=matrix.stored_width) == 1) & (column_indices >= 0)
    entries = np.flatnonzero(is_single[stored_columns] & (values != 0))
    columns, rows = column_indices[stored_columns[entries]], offsets_to_row_indices(indptr)[entries]
    weighted_values = values[entries] * matrix.column_scale[columns]

    is_first = np.diff(rows, prepend=-1) != 0
    groups = is_first.cumsum() - 1
    factors, sources = np.ones(matrix.column_count), np.arange(matrix.column_count)
    factors[columns] = weighted_values / np.sqrt(np.bincount(groups, np.square(weighted_values)))[groups]
    sources[columns] = columns[is_first][groups]
    retained = np.flatnonzero(sources == np.arange(matrix.column_count))
    merged = replace(
        matrix, columns=matrix.columns[retained], column_scale=(matrix.column_scale / factors)[retained]
    )
    return MergedColumns(merged, invert_indices(retained, matrix.column_count)[sources], factors)
