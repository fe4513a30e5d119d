"""The truncated SVD of a dense matrix: the block Lanczos solver of ``svd``, on BLAS products."""

from contextlib import suppress

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.lanczos import (
    NOISE_THRESHOLD,
    Operator,
    PrecisionError,
    compute_leading_eigenpairs,
    get_krylov_capacity,
)
from eigenstream.kernels.thread_pool import limit_blas_threads, parallel_map, split_range

_CHUNK_BYTES = 1 << 20
"""A chunk of rows of this size is still in the cache for the second product of a pass."""
_MIN_CHUNK_ROWS = 64
_FLOAT32 = np.finfo(np.float32)
_GRAM_COLUMNS_PER_KRYLOV_VECTOR = 3
"""Forming AᵀA costs about as much as applying it to a third as many vectors as A has columns."""


def _create_gram_operator(matrix: Matrix, rank: int, scale: float) -> Operator:
    """Return the operator ``scale`` · AᵀA of ``matrix`` A. It is formed explicitly where that is cheaper."""
    row_count, column_count = matrix.shape
    if column_count <= _GRAM_COLUMNS_PER_KRYLOV_VECTOR * get_krylov_capacity(rank):
        gram = scale * dense.compute_inner_products(matrix, matrix)
        return lambda x: dense.multiply_dense(gram, x).astype(x.dtype, copy=False)
    chunk_rows = max(_CHUNK_BYTES // matrix[0].nbytes, _MIN_CHUNK_ROWS)

    def apply_gram(x: Matrix) -> Matrix:
        def multiply_rows(rows: slice) -> Matrix:
            total = np.zeros(x.shape[::-1], x.dtype)
            for start in range(rows.start, rows.stop, chunk_rows):
                chunk = matrix[start : min(start + chunk_rows, rows.stop)]
                total += (chunk @ x).T @ chunk
            return total

        totals = parallel_map(multiply_rows, split_range(row_count, matrix.size * x.shape[1]))
        return dense.pad_columns(scale * np.sum(totals, axis=0).T, x.dtype)

    return apply_gram


def _solve_gram(
    matrix: Matrix, rank: int, tolerance: float, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return up to ``rank`` eigenpairs of AᵀA for ``matrix`` A, in float64 if float32 is too inaccurate."""
    # Scaling to a trace of 1 keeps squared eigenvalues within the float32 range.
    energy = float(scipy.linalg.norm(matrix.ravel("K"), check_finite=False)) ** 2 or 1.0

    def solve(dtype: DTypeLike) -> tuple[Float64Array, Matrix]:
        operator = _create_gram_operator(matrix.astype(dtype, copy=False), rank, 1 / energy)
        pairs = compute_leading_eigenpairs(operator, matrix.shape[1], rank, tolerance, rng, dtype, False)
        return pairs.values * energy, pairs.vectors[:, : len(pairs.values)]

    if matrix.dtype == np.float32 and _FLOAT32.tiny / _FLOAT32.eps < energy < _FLOAT32.max:
        with suppress(PrecisionError):
            values, vectors = solve(np.float32)
            # The direct solver of a small operator does not raise ``PrecisionError``.
            if len(values) == rank and 10 * _FLOAT32.eps * values[0] < tolerance * values[-1]:
                return values, vectors
    return solve(np.float64)


def _solve_tall(
    matrix: Matrix, rank: int, tolerance: float, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return up to ``rank`` eigenpairs of AᵀA, including those that rounding hides in AᵀA itself."""
    values, vectors = _solve_gram(matrix, rank, tolerance, rng)
    if len(values) in (0, rank):
        return values, vectors
    # Unscaled columns can differ by more than 10⁶, so solve again without the directions already found.
    remainder = matrix - (matrix @ vectors) @ vectors.T
    remainder -= (remainder @ vectors) @ vectors.T
    weak_values, weak_vectors = _solve_gram(remainder, rank - len(values), tolerance, rng)
    count = np.count_nonzero(weak_values > NOISE_THRESHOLD**2 * values[0])
    return np.append(values, weak_values[:count]), np.hstack([vectors, weak_vectors[:, :count]])


@limit_blas_threads()
def compute_dense_svd(
    matrix: Matrix, rank: int, tolerance: float, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return the ``rank`` leading singular values of ``matrix`` (n, d), and its right vectors (d, rank).

    Fewer are returned if ``matrix`` has a lower rank. The Gram matrix of its shorter side is solved to a
    relative residual of ``tolerance``, in O(n d rank).
    """
    rank = min(rank, *matrix.shape)
    if matrix.shape[0] >= matrix.shape[1]:
        values, vectors = _solve_tall(matrix, rank, tolerance, rng)
        return np.sqrt(values), vectors
    _, left_vectors = _solve_tall(matrix.T, rank, tolerance, rng)
    scaled_vectors = dense.multiply_dense(matrix.T, left_vectors)
    vectors, singular_values, _ = scipy.linalg.svd(scaled_vectors, full_matrices=False, check_finite=False)
    return singular_values.astype(np.float64), vectors
