"""The means and the total variance of a stream of rows, from which explained variance follows."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.utils import gen_batches
from sklearn.utils.sparsefuncs import mean_variance_axis

from eigenstream.kernels.jit import Float64Array, Matrix

_CHUNK_ENTRIES = 1 << 16


class ColumnMoments(NamedTuple):
    """The column means of some rows, and the sum of the rows' squared distances from them."""

    row_count: int
    means: Float64Array
    squared_deviation: float

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """Measure a dense or CSR ``matrix``, without copying it."""
        row_count, column_count = matrix.shape
        if scipy.sparse.issparse(matrix):
            means, variances = mean_variance_axis(matrix, axis=0)
            return cls(row_count, means.astype(np.float64), row_count * variances.sum(dtype=np.float64))
        means = matrix.mean(axis=0, dtype=np.float64)
        chunks = (matrix[rows] - means for rows in gen_batches(row_count, _CHUNK_ENTRIES // column_count + 1))
        return cls(row_count, means, sum(np.einsum("ij,ij", chunk, chunk) for chunk in chunks))

    def merge_moments(self, other: Self) -> "ColumnMoments":
        """Return the moments of both sets of rows, by Chan's formula."""
        row_count, difference = self.row_count + other.row_count, other.means - self.means
        other_fraction = other.row_count / row_count
        return ColumnMoments(
            row_count,
            self.means + other_fraction * difference,
            self.squared_deviation
            + other.squared_deviation
            + self.row_count * other_fraction * np.square(difference).sum(),
        )

    def estimate_variances(self, singular_values: Float64Array, vectors: Matrix) -> Float64Array:
        """Return ``σ² / n − (mean · v)²``, the variance of the rows along each column v of ``vectors``."""
        projected_means = self.means.astype(vectors.dtype) @ vectors
        return np.maximum(np.square(singular_values) / self.row_count - np.square(projected_means), 0)

    def to_variance_ratios(self, variances: Float64Array) -> Float64Array:
        """Return ``variances`` as fractions of the total variance, or zeros if the rows are all equal."""
        total_variance = self.squared_deviation / self.row_count
        return variances / (total_variance or np.inf)
