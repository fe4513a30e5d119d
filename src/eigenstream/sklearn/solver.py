"""The numerical state of ``StreamingSVD``: an SVD of dense or CSR matrices that more rows can update."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import row_norms

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.dense_svd import compute_dense_svd
from eigenstream.kernels.gha import BlockGha, get_factor_width
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.lanczos import NOISE_THRESHOLD, compute_leading_eigenpairs
from eigenstream.kernels.projection import project_sparse_rows
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import truncated_svd
from eigenstream.kernels.thread_pool import limit_blas_threads, parallel_map, split_range
from eigenstream.models.documents.hebbian_training import iter_row_batches
from eigenstream.sklearn.moments import ColumnMoments

_MAX_SCALED_MAGNITUDE = 1e4
"""A batch with a larger entry, relative to the learner's scale, could overflow float32."""


def _get_max_magnitude(matrix: Any) -> float:
    values = matrix.data if scipy.sparse.issparse(matrix) else matrix
    return float(max(values.max(initial=0), -values.min(initial=0)))


def _to_kernel_rows(matrix: Any, divisor: float) -> CsrMatrix:
    """Return ``matrix / divisor``. The kernels store float32 entries, whose range ``matrix`` may exceed."""
    rows = scipy.sparse.csr_array(matrix)
    values = np.divide(rows.data, divisor, out=np.empty(len(rows.data), np.float32))
    return CsrMatrix(rows.indptr.astype(np.int64), np.ascontiguousarray(rows.indices, np.int32), values)


def _add_weak_components(
    matrix: Any, vectors: Matrix, rank: int, tolerance: float, rng: np.random.Generator
) -> Matrix:
    """Extend the right ``vectors`` of the float64 CSR ``matrix``, whose norm is 1, towards ``rank`` columns.

    Rounding in AᵀA hides singular values below 10⁻⁶, as beside an unscaled column. Deflation recovers them.
    """
    # One power iteration removes the error that float32 entries left in the vectors.
    strong_vectors = np.linalg.qr(matrix.T @ (matrix @ vectors)).Q

    def deflate_block(block: Matrix) -> Matrix:
        return block - strong_vectors @ (strong_vectors.T @ block)

    probe = deflate_block(rng.standard_normal((matrix.shape[1], 1)))
    if (remainder_norm := np.linalg.norm(matrix @ probe)) < NOISE_THRESHOLD:
        return vectors

    def apply_gram(block: Matrix) -> Matrix:
        return deflate_block(matrix.T @ (matrix @ deflate_block(block))) / remainder_norm**2

    weak_rank = rank - vectors.shape[1]
    pairs = compute_leading_eigenpairs(
        apply_gram, matrix.shape[1], weak_rank, tolerance, rng, np.float64, is_row_gram=False
    )
    weak_count = np.count_nonzero(remainder_norm * np.sqrt(pairs.values) > NOISE_THRESHOLD)
    # The Ritz vectors retain part of the random start block, which was not deflated.
    return np.hstack([strong_vectors, deflate_block(pairs.vectors[:, :weak_count])])


def _compute_svd(
    matrix: Any, rank: int, tolerance: float, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return up to ``rank`` singular values of a dense or CSR ``matrix``, and its right vectors."""
    if not scipy.sparse.issparse(matrix):
        return compute_dense_svd(matrix, rank, tolerance, rng)
    scale = _get_max_magnitude(matrix) or 1
    scaled_matrix = ScaledMatrix.from_csr(_to_kernel_rows(matrix, scale), matrix.shape[1])
    solution = truncated_svd(scaled_matrix, rank, tolerance, rng)
    singular_values = scale * np.sqrt(solution.eigenvalues)
    if not 0 < len(singular_values) < min(rank, *matrix.shape):
        return singular_values, solution.vectors
    unit_matrix = matrix.astype(np.float64) / singular_values[0]
    vectors = solution.vectors[:, : len(singular_values)]
    vectors = _add_weak_components(unit_matrix, vectors, rank, tolerance, rng)
    return singular_values[0] * np.linalg.norm(unit_matrix @ vectors, axis=0), vectors


def _standardize_basis(
    singular_values: Float64Array, vectors: Matrix, rank: int, dtype: np.dtype[Any]
) -> tuple[Float64Array, Matrix]:
    """Return exactly ``rank`` orthonormal vectors, whose largest entries are positive as in scikit-learn.

    Directions beyond the rank of the data are arbitrary, and have singular value 0. The vectors are
    narrowed to ``dtype``, but not widened. ``vectors`` may be overwritten.
    """
    singular_values = singular_values[:rank]
    vectors = vectors[:, : len(singular_values)]
    if missing_count := rank - len(singular_values):
        # Householder QR gives orthonormal columns even where its input has zero columns.
        padding = np.linalg.qr(np.pad(vectors.astype(np.float64), ((0, 0), (0, missing_count)))).Q
        vectors = np.hstack([vectors, padding[:, -missing_count:]])
    row_ranges = split_range(len(vectors), vectors.size)
    extremes = np.vstack(parallel_map(lambda rows: (vectors[rows].min(0), vectors[rows].max(0)), row_ranges))
    signs = np.where(extremes.max(axis=0) >= -extremes.min(axis=0), 1, -1).astype(vectors.dtype)
    is_reusable = vectors.flags.c_contiguous and vectors.dtype <= dtype
    out = vectors if is_reusable else np.empty(vectors.shape, min(dtype, vectors.dtype))
    parallel_map(lambda rows: np.multiply(vectors[rows], signs, out=out[rows]), row_ranges)
    return np.pad(singular_values, (0, missing_count)), out


def _has_unit_rows(matrix: Any) -> bool:
    norms = row_norms(matrix)
    return np.allclose(norms[norms > 0], 1, rtol=1e-3)


class IncrementalSolver:
    """``rank`` singular values and right vectors of all the rows seen. Results have type ``dtype``.

    A Hebbian step touches only the columns in its batch, so the vectors are formed when they are read.
    """

    def __init__(self, rank: int, column_count: int, dtype: np.dtype[Any], seed: int) -> None:
        self.rank, self.dtype = rank, dtype
        self.moments = ColumnMoments(0, np.zeros(column_count), 0)
        self._rng = np.random.default_rng(seed)
        self._learner: BlockGha | None = None
        self._scale = 0.0
        """The divisor of the entries that ``_learner`` receives."""
        self._basis: tuple[Float64Array, Matrix] | None = None
        self._variances: Float64Array | None = None

    @limit_blas_threads()
    def solve_matrix(self, matrix: Any, tolerance: float) -> Matrix:
        """Solve the first ``matrix`` to a relative residual of ``tolerance``, and return its projections."""
        solution = _compute_svd(matrix, self.rank, tolerance, self._rng)
        self._basis = _standardize_basis(*solution, self.rank, self.dtype)
        self.moments = ColumnMoments.from_matrix(matrix)
        projections = self.project_rows(matrix)
        self._variances = projections.var(axis=0, dtype=np.float64)
        return projections

    @limit_blas_threads()
    def learn_batch(self, matrix: Any) -> None:
        """Take block Hebbian steps on the rows of ``matrix``."""
        max_magnitude = _get_max_magnitude(matrix)
        if max_magnitude > _MAX_SCALED_MAGNITUDE * self._scale:
            self._restart_learner(matrix, max_magnitude)
        if self._learner and max_magnitude:
            for batch in iter_row_batches(_to_kernel_rows(matrix, self._scale)):
                self._learner.partial_fit(batch)
            self._basis = None
        self.moments = self.moments.merge_moments(ColumnMoments.from_matrix(matrix))
        self._variances = None

    def _restart_learner(self, matrix: Any, max_magnitude: float) -> None:
        """Create a learner for batches like ``matrix``, which continues from the current basis."""
        # Other rows can make the spectrum too steep for float32.
        dtype = np.float32 if scipy.sparse.issparse(matrix) and _has_unit_rows(matrix) else np.float64
        factor = dense.allocate_zeros(matrix.shape[1], get_factor_width(self.rank), dtype)
        scale = max_magnitude
        if self.moments.row_count:
            singular_values, vectors = self.get_basis()
            scale = max(scale, singular_values[0])
            factor[:, : self.rank] = vectors * (singular_values / scale)
        self._learner, self._scale = BlockGha(factor, self._rng), scale

    def get_basis(self) -> tuple[Float64Array, Matrix]:
        """Return the singular values and the vectors (column_count, rank)."""
        if self._basis is None:
            eigenvalues, vectors = np.zeros(0), np.zeros((len(self.moments.means), 0))
            if self._learner:
                eigenvalues, vectors = self._learner.compute_eigenpairs(copy_count=self.rank)
            singular_values = self._scale * np.sqrt(eigenvalues)
            self._basis = _standardize_basis(singular_values, vectors, self.rank, self.dtype)
        return self._basis

    @limit_blas_threads()
    def project_rows(self, matrix: Any) -> Matrix:
        """Return the projections of a dense or CSR ``matrix`` onto the vectors."""
        matrix, vectors = matrix.astype(max(matrix.dtype, self.dtype), copy=False), self.get_basis()[1]
        multiply = project_sparse_rows if scipy.sparse.issparse(matrix) else dense.multiply_dense
        return multiply(matrix, vectors)

    def get_components(self) -> Matrix:
        """Return the vectors as rows of type ``dtype``."""
        singular_values, vectors = self.get_basis()
        self._basis = singular_values, vectors.astype(self.dtype, copy=False)
        return self._basis[1].T

    def get_variances(self) -> Float64Array:
        """Return the variance of the rows along each vector. After ``learn_batch`` it is an estimate."""
        if self._variances is None:
            self._variances = self.moments.estimate_variances(*self.get_basis())
        return self._variances
