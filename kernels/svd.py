"""The truncated SVD of a sparse matrix to a given residual, as a refinement computes it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from eigenstream.kernels import dense
from eigenstream.kernels.deferred_product import DeferredProduct
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.lanczos import (
    Eigenpairs,
    Operator,
    PrecisionError,
    compute_leading_eigenpairs,
    count_significant,
    find_missed_directions,
    get_krylov_capacity,
)
from eigenstream.kernels.simd_float import LANES, round_up_to_lanes
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.thread_pool import limit_blas_threads

CancellationCheck = Callable[[], None]
"""A callback that runs between passes over the data, and raises to cancel the computation."""
GramOperatorFactory = Callable[[ScaledMatrix], Operator]
"""A factory for the operator AᵀA of a matrix. It determines where the passes over the rows run."""


class Decomposition(NamedTuple):
    """Eigenpairs of C = AᵀA in descending order, with ``‖C u − λ u‖ / λ`` for each."""

    eigenvalues: Float64Array
    vectors: Matrix
    """One row for each column of A, padded with zero columns to a multiple of ``LANES``."""
    residuals: Float64Array


def never_cancel() -> None:
    """Do nothing. This is the ``CancellationCheck`` of a computation that cannot be cancelled."""


def create_local_operator(matrix: ScaledMatrix) -> Operator:
    """Return the operator AᵀA of ``matrix``, which runs in this process."""
    return matrix.multiply_gram


def create_cancellable_gram(
    matrix: ScaledMatrix,
    check_cancelled: CancellationCheck,
    create_operator: GramOperatorFactory = create_local_operator,
) -> Operator:
    gram = create_operator(matrix)

    def apply_gram(x: Matrix) -> Matrix:
        check_cancelled()
        return gram(x)

    return apply_gram


def scale_to_unit_energy(matrix: ScaledMatrix) -> ScaledMatrix:
    """Scale ``matrix`` to Frobenius norm 1, so that squared eigenvalues are within the float32 range."""
    return replace(matrix, row_scales=[scale / np.sqrt(matrix.energy) for scale in matrix.row_scales])


def _measure_eigenpairs(
    gram: Operator, vectors: Matrix, count: int, dtype: DTypeLike = np.float64
) -> tuple[Float64Array, Float64Array]:
    """Return the Rayleigh quotients and residuals of the first ``count`` vectors, by passes in ``dtype``."""
    values, errors = np.zeros(round_up_to_lanes(count)), np.zeros(round_up_to_lanes(count))
    for first_column in range(0, count, LANES):
        strip_columns = slice(first_column, first_column + LANES)
        strip = dense.pad_columns(vectors[:, strip_columns], dtype)
        product = gram(strip)
        values[strip_columns] = np.einsum("ij,ij->j", strip, product, dtype=float)
        product -= strip * values[strip_columns].astype(dtype)
        errors[strip_columns] = np.sqrt(np.einsum("ij,ij->j", product, product, dtype=float))
    return values[:count], errors[:count] / np.maximum(values[:count], np.finfo(np.float32).tiny)


@limit_blas_threads()
def compute_residuals(
    matrix: ScaledMatrix, vectors: Matrix, count: int, check_cancelled: CancellationCheck
) -> Float64Array:
    """Return ``‖C u − λ u‖ / λ`` under C = AᵀA for the first ``count`` columns of any ``vectors``."""
    if not count:
        return np.zeros(0)
    return _measure_eigenpairs(
        create_cancellable_gram(scale_to_unit_energy(matrix), check_cancelled), vectors, count
    )[1]


def _apply_gram_schmidt(vectors: Matrix) -> None:
    """Orthonormalise the columns of ``vectors`` in place and in order, by Cholesky QR."""
    dense.multiply_dense(
        vectors,
        scipy.linalg.inv(scipy.linalg.cholesky(dense.compute_inner_products(vectors, vectors))),
        out=vectors,
    )


def _recover_right_vectors(transposed: ScaledMatrix, pairs: Eigenpairs, is_ill_conditioned: bool) -> Matrix:
    """Return ``u = Aᵀv / σ``, deferred if possible, from the eigenvectors v of A Aᵀ. Overwrites those."""
    count = len(pairs.values)
    pairs.vectors[:, :count] /= np.sqrt(pairs.values)
    if not is_ill_conditioned:
        return cast(Matrix, DeferredProduct(transposed, pairs.vectors.astype(np.float32, copy=False)))
    # Dividing by a small σ amplifies v's components along stronger vectors; Gram-Schmidt removes them.
    vectors = transposed.multiply_dense(pairs.vectors)
    _apply_gram_schmidt(vectors[:, :count])
    return vectors


@limit_blas_threads()
def truncated_svd(
    matrix: ScaledMatrix,
    rank: int,
    tolerance: float,
    rng: np.random.Generator,
    check_cancelled: CancellationCheck = never_cancel,
    create_operator: GramOperatorFactory = create_local_operator,
    spare_count: int = 0,
    can_defer: bool = False,
) -> Decomposition:
    """Return the ``rank`` leading right singular vectors, or fewer if ``matrix`` has a lower rank.

    Each has a relative residual of at most ``tolerance``. Iterates on AᵀA or A Aᵀ, whichever needs less
    memory. With AᵀA the blocks are streamed, and memory does not depend on the row count. The vectors are
    float32 unless rounding them would affect the residual. Up to ``spare_count`` approximate vectors
    follow, without residuals, for a Hebbian learner to continue from. With ``can_defer``, the vectors may be
    a ``DeferredProduct`` or a strided view, which saves their memory if they go straight to a file.
    """
    if matrix.energy == 0:
        return Decomposition(np.zeros(0), np.zeros((matrix.column_count, 0), np.float32), np.zeros(0))
    scaled = scale_to_unit_energy(matrix)
    basis_width = min(get_krylov_capacity(rank), matrix.column_count)
    is_row_gram = (matrix.column_count - matrix.active_row_count) * basis_width > 2 * matrix.nonzero_count
    operand = scaled.build_transpose() if is_row_gram else scaled
    gram = create_cancellable_gram(operand, check_cancelled, create_operator)
    solve = partial(compute_leading_eigenpairs, gram, operand.column_count, rank, tolerance, rng)
    try:
        pairs = solve(np.float32, is_row_gram, spare_count, can_defer)
    except PrecisionError:
        pairs = solve(np.float64, is_row_gram, spare_count)

    count = min(rank, len(pairs.values))
    rounding_error = np.finfo(np.float32).eps * pairs.values[0] / pairs.values[count - 1]
    is_ill_conditioned = pairs.vectors.dtype == np.float64 and bool(100 * rounding_error > tolerance)
    vectors = _recover_right_vectors(operand, pairs, is_ill_conditioned) if is_row_gram else pairs.vectors
    if not is_ill_conditioned and vectors.dtype != np.float32:
        vectors = dense.pad_columns(vectors, np.float32)
    residuals = pairs.residuals
    if residuals is None or (not is_ill_conditioned and residuals.max() < 30 * rounding_error):
        vectors = np.asarray(vectors)
        _, residuals = _measure_eigenpairs(
            create_cancellable_gram(scaled, check_cancelled, create_operator) if is_row_gram else gram,
            vectors,
            count,
        )
    return Decomposition(
        pairs.values * matrix.energy, vectors if can_defer else np.asarray(vectors), residuals
    )


@limit_blas_threads()
def verify_basis(
    matrix: ScaledMatrix,
    basis: Decomposition,
    tolerance: float,
    guard_rng: np.random.Generator | None,
    check_cancelled: CancellationCheck = never_cancel,
    create_operator: GramOperatorFactory = create_local_operator,
) -> Decomposition | None:
    """Measure against ``matrix`` the vectors of an existing ``basis`` that have residuals.

    Returns None unless they are within ``tolerance`` of descending eigenvalues and miss no stronger
    direction. Without ``guard_rng`` the caller must have excluded such a direction. Also returns None if
    ``matrix`` is zero or small enough to solve densely.
    """
    rank, vectors = len(basis.residuals), basis.vectors
    if matrix.energy == 0 or matrix.column_count <= get_krylov_capacity(rank):
        return None
    gram = create_cancellable_gram(scale_to_unit_energy(matrix), check_cancelled, create_operator)
    rounding_error = np.finfo(np.float32).eps * basis.eigenvalues[0] / basis.eigenvalues[rank - 1]
    dtype = np.float32 if 1000 * rounding_error < tolerance else np.float64
    quotients, residuals = _measure_eigenpairs(gram, vectors, rank, dtype)
    # Nearly tied quotients can be out of order. Lowering one to its predecessor adds to its residual.
    values = np.minimum.accumulate(quotients)
    if values[-1] <= 0:
        return None
    residuals = np.hypot(residuals * quotients, quotients - values) / values
    if residuals.max() > tolerance:
        return None
    if guard_rng and find_missed_directions(gram, vectors[:, :rank], values[-1], guard_rng) is not None:
        return None
    values *= matrix.energy
    return Decomposition(np.append(values, basis.eigenvalues[rank:].clip(max=values[-1])), vectors, residuals)


def _project_left_vectors(scaled: ScaledMatrix, right: Matrix, values: Float64Array) -> Matrix:
    """Return ``A v / σ`` for the rows with a nonzero scale, where ``values`` holds σ²."""
    vectors = scaled.multiply_dense(right)[np.concatenate(scaled.row_scales) != 0]
    vectors[:, : len(values)] /= np.sqrt(values)
    return vectors


@limit_blas_threads()
def compute_left_vectors(
    matrix: ScaledMatrix, right: Decomposition, check_cancelled: CancellationCheck = never_cancel
) -> Decomposition:
    """Return the left singular vectors that match ``right``, with their residuals under A Aᵀ."""
    if not len(right.eigenvalues):
        return right._replace(vectors=np.zeros((matrix.active_row_count, 0), np.float32))
    scaled, count = scale_to_unit_energy(matrix), len(right.eigenvalues)
    vectors = _project_left_vectors(scaled, right.vectors, right.eigenvalues / matrix.energy)
    _apply_gram_schmidt(vectors[:, :count])
    return Decomposition(
        right.eigenvalues,
        vectors,
        compute_residuals(matrix.build_transpose(), vectors, count, check_cancelled),
    )


@limit_blas_threads()
def adjust_vectors(matrix: ScaledMatrix, start: Matrix) -> tuple[Decomposition, Decomposition]:
    """Return the right and left vectors after two Hebbian steps from approximate right vectors ``start``.

    The residuals are not measured, and are NaN.
    """
    scaled, vectors = scale_to_unit_energy(matrix), start
    for _ in range(2):
        product = scaled.multiply_gram(vectors)
        values, rotation = dense.compute_eigenpairs(dense.compute_inner_products(product, product))
        count = count_significant(values, len(values))
        values = np.sqrt(values[:count])
        vectors = dense.multiply_dense(product, dense.pad_columns(rotation[:, :count] / values, start.dtype))
    right = Decomposition(values * matrix.energy, vectors, np.full(count, np.nan))
    return right, right._replace(vectors=_project_left_vectors(scaled, vectors, values))
