"""Random sparse test matrices, and conversions from dense arrays to the kernels' types."""

import numpy as np
import scipy.sparse

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.sparse import ScaledMatrix


def generate_sparse(row_count, column_count, density, seed=0):
    """Return a float64 array with about ``density`` nonzeros, whose values are exact in float32."""
    rng = np.random.default_rng(seed)
    values = rng.random((row_count, column_count), np.float32) * (
        rng.random((row_count, column_count)) < density
    )
    return values.astype(np.float64)


def to_csr(matrix):
    csr = scipy.sparse.csr_array(matrix)
    return CsrMatrix(csr.indptr.astype(np.int64), csr.indices.astype(np.int32), csr.data.astype(np.float32))


def to_scaled_matrix(matrix):
    return ScaledMatrix.from_csr(to_csr(matrix), matrix.shape[1])


def assert_close(actual, expected):
    """Assert equality to within 200 rounding errors of ``actual``'s dtype, relative to the largest entry."""
    tolerance = 200 * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)
