"""Sparse block AGHA: ``U ← orth(M V)``, ``V Σ ← Mᵀ U`` for ``M = U Σ Vᵀ + ΔM``, for all pairs at once.

Σ grows with the data, which gives the implicit learning rate. The rows of U and V that ΔM does not touch
all undergo the same rotation, so the iteration represents them by a few rows, and its cost depends on ΔM
and not on the vocabulary size.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix, transpose_blocks
from eigenstream.kernels.jit import Float64Array, Int64Array, Matrix
from eigenstream.kernels.lanczos import NOISE_THRESHOLD, count_significant
from eigenstream.kernels.simd_float import LANES
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.kernels.thread_pool import limit_blas_threads

_ITERATION_COUNT = 4


class SingularTriplets(NamedTuple):
    """The factorisation ``left · diag(values) · rightᵀ``, in float64, with orthonormal columns."""

    left: Matrix
    values: Float64Array
    right: Matrix


class SideUpdate(NamedTuple):
    """The new singular vectors of one side."""

    rotation: Matrix
    """The matrix by which every untouched row is multiplied."""
    touched_vectors: Matrix


class TripletUpdate(NamedTuple):
    left: SideUpdate
    values: Float64Array
    right: SideUpdate
    overlaps: Matrix
    """The inner product of each old right vector with each new one."""
    errors: Float64Array
    """``‖M v − σ u‖`` for each triplet. The iteration ends with ``Mᵀ u = σ v``."""


class ReducedBasis:
    """The singular vectors of one side, in reduced coordinates.

    The first ``compressed_count`` coordinates span the untouched rows. The others are the touched rows.
    """

    def __init__(
        self, untouched_gram: Matrix, touched_vectors: Matrix, change: CsrMatrix, noise: float
    ) -> None:
        """``change`` has a row for each touched row. ``noise`` bounds the error of ``untouched_gram``."""
        self._change = change
        energies, rotation = dense.compute_eigenpairs(untouched_gram)
        rotation, norms = rotation[:, energies > noise], np.sqrt(energies[energies > noise])
        self._expansion, self.compressed_count = rotation / norms, len(norms)
        self.reduced_vectors = np.vstack([(rotation * norms).T, touched_vectors])

    def multiply_updated(self, values: Float64Array, other: "ReducedBasis", x: Matrix) -> Matrix:
        """Return M x, for ``x`` in the reduced coordinates of ``other``."""
        product = dense.multiply_dense(
            self.reduced_vectors, values[:, None] * dense.compute_inner_products(other.reduced_vectors, x)
        )
        change_product = multiply_sparse_dense(
            self._change, dense.pad_columns(x[other.compressed_count :], x.dtype)
        )
        product[self.compressed_count :] += change_product[:, : x.shape[1]]
        return product

    def split_vectors(self, x: Matrix) -> SideUpdate:
        """Convert ``x`` from reduced coordinates."""
        return SideUpdate(self._expansion @ x[: self.compressed_count], x[self.compressed_count :])


@limit_blas_threads()
def solve_update(
    left: ReducedBasis, values: Float64Array, right: ReducedBasis, width: int, rng: np.random.Generator
) -> TripletUpdate:
    """Return the ``width`` leading triplets of M, or fewer if its rank is lower.

    The cost is O(nnz · width + touched rows · width²).
    """
    # The random columns find directions that are orthogonal to the old vectors.
    block_width = min(width + LANES, len(left.reduced_vectors), len(right.reduced_vectors))
    y = rng.standard_normal((len(right.reduced_vectors), block_width))
    y[:, : len(values)] = right.reduced_vectors[:, : y.shape[1]]
    for _ in range(_ITERATION_COUNT):
        x = dense.orthonormalise_columns(
            left.multiply_updated(values, right, dense.orthonormalise_columns(y, rng)), rng
        )
        y = right.multiply_updated(values, left, x)
    y, new_values, rotation = scipy.linalg.svd(y, full_matrices=False, check_finite=False)
    rank = count_significant(np.square(new_values), width)
    x, y, new_values = x @ rotation[:rank].T, np.ascontiguousarray(y[:, :rank]), new_values[:rank]
    errors = np.linalg.norm(left.multiply_updated(values, right, y) - x * new_values, axis=0)
    overlaps = right.reduced_vectors.T @ y
    return TripletUpdate(left.split_vectors(x), new_values, right.split_vectors(y), overlaps, errors)


def _reduce_vectors(vectors: Matrix, touched_rows: Int64Array, change: CsrMatrix) -> ReducedBasis:
    touched = vectors[touched_rows]
    gram = dense.compute_inner_products(vectors, vectors) - dense.compute_inner_products(touched, touched)
    return ReducedBasis(gram, touched, change, NOISE_THRESHOLD)


def _expand_vectors(vectors: Matrix, touched_rows: Int64Array, update: SideUpdate) -> Matrix:
    expanded = dense.multiply_dense(vectors, update.rotation)
    expanded[touched_rows] = update.touched_vectors
    return expanded


@limit_blas_threads()
def update_triplets(
    old: SingularTriplets, change: CsrMatrix, scale: float, width: int, rng: np.random.Generator
) -> SingularTriplets:
    """Return the ``width`` leading triplets of ``old + scale · change``, or fewer if its rank is lower.

    ``change`` has one row for each row of ``old.left``, and at least one nonzero. Rewriting the vectors
    adds O(vocabulary size · width²) to the cost of ``solve_update``.
    """
    columns, by_column = transpose_blocks([change], len(old.right))
    rows, by_row = transpose_blocks([by_column], len(old.left))
    _, by_column = transpose_blocks([by_row], len(columns))
    left, right = _reduce_vectors(old.left, rows, by_row), _reduce_vectors(old.right, columns, by_column)
    update = solve_update(left, old.values / scale, right, width, rng)
    return SingularTriplets(
        _expand_vectors(old.left, rows, update.left),
        scale * update.values,
        _expand_vectors(old.right, columns, update.right),
    )


@limit_blas_threads()
def restore_orthonormality(left: Matrix, values: Float64Array, right: Matrix) -> TripletUpdate:
    """Return the SVD of ``left · diag(values) · rightᵀ`` for any columns, as a rotation of each side.

    The cost is O(vocabulary size · width²).
    """
    whitenings, roots = [], []
    for vectors in (left, right):
        energies, rotation = dense.compute_eigenpairs(dense.compute_inner_products(vectors, vectors))
        is_significant = energies > get_gram_noise(vectors) * energies.max(initial=0)
        norms = np.sqrt(energies[is_significant])
        whitenings.append(rotation[:, is_significant] / norms)
        roots.append(rotation[:, is_significant] * norms)
    x, values, y = np.linalg.svd(roots[0].T * values @ roots[1], full_matrices=False)
    rank = count_significant(np.square(values), len(values))
    x, y, no_rows = x[:, :rank], y[:rank].T, np.zeros((0, rank))
    sides = SideUpdate(whitenings[0] @ x, no_rows), SideUpdate(whitenings[1] @ y, no_rows)
    return TripletUpdate(sides[0], values[:rank], sides[1], roots[1] @ y, np.zeros(rank))


def get_gram_noise(vectors: Matrix) -> float:
    """Return a bound on the rounding error in the Gram matrix of orthonormal ``vectors``."""
    return max(100 * float(np.finfo(vectors.dtype).eps), NOISE_THRESHOLD)
