"""The merging of parallel columns, against dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from eigenstream.kernels.parallel_columns import merge_parallel_columns
from eigenstream.kernels.sparse import ScaledMatrix


@pytest.mark.parametrize("density", [0.02, 0.1, 1])
def test_merged_matrix_expands_to_the_original_by_orthonormal_rows(density):
    rng = np.random.default_rng(0)
    entries = rng.standard_normal((12, 90)) * (rng.random((12, 90)) < density)
    columns = np.flatnonzero(rng.random(90) < 0.8)
    matrix = replace(
        ScaledMatrix.from_scipy(scipy.sparse.csr_array(entries)),
        columns=columns,
        column_scale=1 + rng.random(len(columns)),
    )
    merged = merge_parallel_columns(matrix)
    expansion = merged.expand_vectors(np.eye(merged.matrix.column_count))
    np.testing.assert_allclose(expansion.T @ expansion, np.eye(merged.matrix.column_count), atol=1e-12)
    np.testing.assert_allclose(merged.matrix.to_scipy() @ expansion.T, matrix.to_scipy().toarray())

    is_nonzero = entries[:, columns] != 0
    singles = is_nonzero[:, is_nonzero.sum(axis=0) == 1]
    assert merged.matrix.column_count == len(columns) - singles.shape[1] + singles.any(axis=1).sum()
