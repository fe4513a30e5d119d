"""Sparse block GHA: the Hebbian update ``U ← orth(U Λ + Aᵀ(A U))``, one batch of rows at a time.

The state is a factor ``F = U Λ^½`` of the accumulated correlation matrix. Λ grows with the data, which
gives the implicit learning rate. F is stored as ``W T`` with a small square ``T``, so a step transforms
``T`` and updates only the rows of ``W`` for the batch's terms. Its cost does not depend on the vocabulary
size.
"""

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix, compute_squared_norms, transpose_blocks
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.lanczos import (
    Operator,
    approximate_eigenpairs,
    count_above_rounding,
    count_significant,
)
from eigenstream.kernels.simd_float import LANES, round_up_to_lanes
from eigenstream.kernels.sparse import ScaledMatrix, add_product, multiply_sparse_dense
from eigenstream.kernels.thread_pool import limit_blas_threads

MAX_ITERATIONS = 3
"""Maximum number of times that the update is applied to one batch."""
_ITERATION_ROW_BUDGET = 24_000
"""Rows × iterations for one batch. A larger batch loses less to truncation, so it needs fewer iterations."""
_MINOR_BATCH_FRACTION = 0.1
"""A batch with less than this fraction of the factor's energy needs only one iteration."""
RANDOM_COLUMN_FRACTION = 0.125
"""Random columns that are added to the start block, as a fraction of the factor's width."""
_MAX_CONDITION_NUMBER = 30.0
_MIN_ROWS_TO_ESTIMATE = 64


def get_factor_width(rank: int) -> int:
    """Return the factor's column count. The columns beyond ``rank`` let a new direction accumulate."""
    return round_up_to_lanes(rank + rank // 4 + 1)


def _run_subspace_iteration(
    apply_stacked_gram: Operator, x: Matrix, width: int, iteration_count: int, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Iterate the update from the block ``x``, and return the ``width`` leading Ritz pairs."""
    for _ in range(iteration_count):
        product = apply_stacked_gram(dense.orthonormalise_columns(x, rng, approximate=True))
        # Centring the discarded eigenvalues on zero damps them faster.
        dense.add_scaled_matrix(product, x, -float(np.einsum("ij,ij->j", x, product).min() / 2))
        x = product
    x = dense.orthonormalise_columns(x, rng)
    values, rotation = dense.compute_eigenpairs(dense.compute_inner_products(x, apply_stacked_gram(x)))
    return values[:width], dense.multiply_dense(x, rotation[:, :width])


def _build_start_block(gram: Matrix, activations: Matrix, rng: np.random.Generator) -> Matrix:
    """Return ``[FᵀF; A F]`` with random columns, which find a new topic even where ``A U = 0``."""
    row_count, width = activations.shape
    x = dense.allocate_zeros(
        width + row_count, width + round_up_to_lanes(int(RANDOM_COLUMN_FRACTION * width)), gram.dtype
    )
    x[:width, :width] = gram
    dense.copy_matrix(x[width:, :width], activations)
    # The extra columns and the untrained vectors have no activations.
    is_zero_column = ~x[:width].any(axis=0)
    x[width:, is_zero_column] = rng.standard_normal((row_count, int(is_zero_column.sum())), gram.dtype)
    return x


def solve_update(
    gram: Matrix, transposed: ScaledMatrix, activations: Matrix, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return the leading eigenpairs of ``S Sᵀ``, for ``S = [Fᵀ; A]``. The updated factor is ``Sᵀ P``.

    ``gram`` is FᵀF, ``transposed`` Aᵀ and ``activations`` A F. Starting the eigenvectors P at
    ``[FᵀF; A F]`` makes this the Hebbian update.
    """
    gram, width = gram.astype(activations.dtype), len(gram)
    size = width + len(activations)

    def apply_stacked_gram(x: Matrix) -> Matrix:
        product = dense.allocate_zeros(size, x.shape[1], x.dtype)
        product[:width] = gram @ x[:width] + dense.compute_inner_products(activations, x[width:])
        dense.multiply_dense(activations, x[:width], out=product[width:])
        transposed.multiply_gram(x[width:], add_to=product[width:])
        return product

    if size > 3 * width:
        start = _build_start_block(gram, activations, rng)
        is_minor = transposed.energy < _MINOR_BATCH_FRACTION * np.trace(gram)
        iteration_count = 1 if is_minor else min(MAX_ITERATIONS, _ITERATION_ROW_BUDGET // size or 1)
        return _run_subspace_iteration(apply_stacked_gram, start, width, iteration_count, rng)
    batch_gram = transposed.multiply_gram(dense.pad_columns(np.eye(len(activations)), gram.dtype))
    return dense.compute_eigenpairs(
        np.block([[gram, activations.T], [activations, batch_gram[:, : len(activations)]]])
    )


class BlockGha:
    """The block GHA learner. It overwrites ``factor`` (terms, width), which need not be orthogonal."""

    @limit_blas_threads()
    def __init__(self, factor: Matrix, rng: np.random.Generator) -> None:
        self._weights, self._rng = factor, rng
        self._transform = np.eye(factor.shape[1])
        self._gram = (
            dense.compute_inner_products(factor, factor) if factor.any() else np.zeros_like(self._transform)
        )

    @limit_blas_threads()
    def partial_fit(self, batch: CsrMatrix) -> None:
        """Update the factor with ``batch``, of n rows, in O(nnz · width + (n + width) · width²)."""
        term_count, width = self._weights.shape
        batch_terms, by_term = transpose_blocks([batch], term_count)
        transposed = ScaledMatrix.from_csr(by_term, batch.row_count)
        if batch.row_count > 2 * width and not self._gram.any():
            # The Hebbian update of a zero factor is zero, so the first batch uses Lanczos.
            start = self._rng.standard_normal((batch.row_count, LANES), self._weights.dtype)
            values, batch_coefficients = approximate_eigenpairs(
                transposed.multiply_gram, start, width, self._rng
            )
        else:
            activations = self._compute_activations(batch)
            values, coefficients = solve_update(self._gram, transposed, activations, self._rng)
            self._transform = self._transform @ coefficients[:width, :width]
            batch_coefficients = coefficients[width:, :width]
        self._gram = np.diag(np.maximum(values[:width], 0).astype(np.float64))
        if np.linalg.svd(self._transform, compute_uv=False)[-1] * _MAX_CONDITION_NUMBER < 1:
            dense.multiply_dense(self._weights, self._transform, out=self._weights)
            self._transform = np.eye(width)
        add_product(
            by_term,
            dense.multiply_dense(batch_coefficients, np.linalg.inv(self._transform)),
            batch_terms,
            self._weights,
        )

    def _compute_activations(self, batch: CsrMatrix) -> Matrix:
        return dense.multiply_dense(multiply_sparse_dense(batch, self._weights), self._transform)

    @limit_blas_threads()
    def estimate_residuals(self, held_out: CsrMatrix, rank: int) -> Float64Array | None:
        """Estimate ``‖C u − λ u‖ / λ`` for up to ``rank`` vectors, on ``held_out`` rows not yet learned.

        Returns None if there are too few rows, or no vectors. Products of a row with itself are excluded,
        because they would add the batch's sampling noise.
        """
        count = count_significant(np.diag(self._gram), rank)
        if held_out.row_count < _MIN_ROWS_TO_ESTIMATE or count == 0:
            return None
        term_count = len(self._weights)
        norms = np.sqrt(np.diag(self._gram)).clip(np.finfo(np.float32).tiny)
        y = dense.pad_columns((self._compute_activations(held_out) / norms)[:, :count], np.float64)
        product = ScaledMatrix.from_csr(
            transpose_blocks([held_out], term_count)[1], held_out.row_count
        ).multiply_gram(y)
        squares = np.square(y[:, :count])
        total_energy = (
            np.einsum("ij,ij->j", y, product)[:count]
            - compute_squared_norms(*held_out, np.ones(term_count)) @ squares
        )
        parallel_energy = np.square(squares.sum(axis=0)) - np.square(squares).sum(axis=0)
        ratio = np.divide(total_energy, parallel_energy, out=np.full(count, 2.0), where=parallel_energy > 0)
        return np.sqrt(np.maximum(ratio - 1, 0))

    @limit_blas_threads()
    def compute_eigenpairs(self, copy_count: int | None = None) -> tuple[Float64Array, Matrix]:
        """Return the eigenvalues and unit eigenvectors, after at least one ``partial_fit``.

        The vectors overwrite the factor, so the learner must not be used afterwards. With ``copy_count``,
        up to that many leading vectors are returned in a new array instead, and learning can continue.
        """
        values = np.diag(self._gram)
        count = count_above_rounding(values, self._weights.dtype)
        coefficients = np.zeros_like(self._transform)
        coefficients[:, :count] = self._transform[:, :count] / np.sqrt(values[:count])
        if copy_count is not None:
            count = min(count, copy_count)
            return values[:count], dense.multiply_dense(self._weights, coefficients[:, :count])
        return values[:count], dense.multiply_dense(self._weights, coefficients, out=self._weights)
