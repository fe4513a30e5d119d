"""Correct approximate singular vectors by one or two Hebbian passes over the whole matrix."""

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.lanczos import count_above_rounding
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import (
    CancellationCheck,
    Decomposition,
    GramOperatorFactory,
    create_cancellable_gram,
    create_local_operator,
    never_cancel,
    scale_to_unit_energy,
)
from eigenstream.kernels.thread_pool import limit_blas_threads


def _compute_ritz_pairs(projected: Matrix, overlaps: Matrix, width: int) -> tuple[Float64Array, Matrix]:
    """Return up to ``width`` leading Ritz pairs, from the upper triangles of QᵀC Q and QᵀQ for float32 Q."""
    norms = np.sqrt(np.diag(overlaps))
    norms = np.where(norms > 0, norms, 1)
    values, rotation = dense.compute_eigenpairs(overlaps / norms / norms[:, None])
    count = count_above_rounding(values, np.float32)
    whitening = rotation[:, :count] / np.sqrt(values[:count]) / norms[:, None]
    symmetric = np.triu(projected) + np.triu(projected, 1).T
    values, rotation = dense.compute_eigenpairs(whitening.T @ symmetric @ whitening)
    count = count_above_rounding(values[:width], np.float32)
    return values[:count], whitening @ rotation[:, :count]


def _decompose_factor(product: Matrix, whitening: Matrix, energy: float) -> Decomposition:
    """Return the eigenpairs of ``energy · F Fᵀ`` for ``F = product · whitening``. Overwrites ``product``."""
    values, rotation = dense.compute_eigenpairs(
        whitening.T @ dense.compute_inner_products(product, product) @ whitening
    )
    coefficients = np.pad(whitening @ rotation / np.sqrt(values), ((0, 0), (0, len(whitening) - len(values))))
    return Decomposition(
        values * energy, dense.multiply_dense(product, coefficients, out=product), np.zeros(0)
    )


@limit_blas_threads()
def apply_hebbian_pass(
    matrix: ScaledMatrix,
    start: Matrix,
    check_cancelled: CancellationCheck = never_cancel,
    create_operator: GramOperatorFactory = create_local_operator,
) -> Decomposition:
    """Return the eigenpairs after the update ``U ← orth(Aᵀ(A U))`` of ``start``, over all of ``matrix``.

    They are those of the Nyström approximation ``C U (UᵀC U)⁻¹ UᵀC``, so ``start`` need not be orthonormal.
    The residuals are not measured, and are empty.
    """
    product = create_cancellable_gram(scale_to_unit_energy(matrix), check_cancelled, create_operator)(start)
    values, rotation = dense.compute_eigenpairs(dense.compute_inner_products(start, product))
    count = count_above_rounding(values, start.dtype)
    return _decompose_factor(product, rotation[:, :count] / np.sqrt(values[:count]), matrix.energy)


@limit_blas_threads()
def correct_vectors(
    matrix: ScaledMatrix,
    start: Matrix,
    check_cancelled: CancellationCheck = never_cancel,
    create_operator: GramOperatorFactory = create_local_operator,
) -> Decomposition:
    """Return eigenpairs of C = AᵀA from the nearly orthonormal float32 ``start`` U, which is overwritten.

    The first pass gives the residuals R of U, and the second the Ritz vectors V of the span of U and R.
    The result is that of ``apply_hebbian_pass`` on V, which needs no further pass.
    """
    gram = create_cancellable_gram(scale_to_unit_energy(matrix), check_cancelled, create_operator)
    width, inner = start.shape[1], dense.compute_inner_products
    product = gram(start)
    start_projected = inner(start, product)
    errors = dense.multiply_dense(start, -start_projected)
    dense.add_scaled_matrix(errors, product)
    zeros = np.zeros((width, width))
    overlaps = np.block([[inner(start, start), inner(start, errors)], [zeros, inner(errors, errors)]])
    error_product = gram(errors)
    projected = np.block([[start_projected, inner(product, errors)], [zeros, inner(errors, error_product)]])
    values, coefficients = _compute_ritz_pairs(projected, overlaps, width)

    coefficients = np.pad(coefficients / np.sqrt(values), ((0, 0), (0, width - len(values))))
    factor = dense.multiply_dense(product, coefficients[:width], out=start)
    dense.add_scaled_matrix(factor, dense.multiply_dense(error_product, coefficients[width:], out=errors))
    return _decompose_factor(factor, np.eye(width, len(values)), matrix.energy)
