"""Sparse products against dense reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.sparse import ScaledMatrix, multiply_sparse_dense
from tests.support.matrices import assert_close, generate_sparse, to_csr

SEEDS = st.integers(0, 2**32)
DTYPES = st.sampled_from([np.float32, np.float64])


@given(st.integers(0, 40), st.integers(1, 40), st.sampled_from([16, 48, 64, 208]), DTYPES, SEEDS)
def test_sparse_product_matches_dense_product(row_count, column_count, width, dtype, seed):
    matrix = generate_sparse(row_count, column_count, 0.3, seed)
    x = np.random.default_rng(seed).standard_normal((column_count, width)).astype(dtype)
    assert_close(multiply_sparse_dense(to_csr(matrix), x), matrix @ x)
    assert_close(multiply_sparse_dense(to_csr(matrix), x, 16), matrix @ x[:, :16])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("row_count", "column_count"), [(3, 5), (40, 17), (3000, 400)])
def test_scaled_matrix_matches_dense_reference(row_count, column_count, dtype):
    rng, matrix = np.random.default_rng(0), generate_sparse(row_count, column_count, 0.3)
    row_scale = rng.random(row_count) * (np.arange(row_count) % 5 != 1)
    columns = np.flatnonzero(np.arange(column_count) % 4)
    column_scale, split_row = rng.random(len(columns)), row_count // 3
    blocks = [to_csr(matrix[:split_row]), to_csr(matrix[split_row:])]
    scaled = ScaledMatrix(
        blocks, [row_scale[:split_row], row_scale[split_row:]], columns, column_scale, column_count
    )
    expected = row_scale[:, None] * matrix[:, columns] * column_scale
    x = rng.standard_normal((scaled.column_count, 32), dtype)
    y = rng.standard_normal((scaled.active_row_count, 32), dtype)

    assert scaled.energy == pytest.approx(np.square(expected).sum())
    assert_close(scaled.multiply_dense(x), expected @ x)
    assert_close(scaled.multiply_gram(x), expected.T @ (expected @ x))
    assert_close(scaled.build_transpose().multiply_dense(y), expected[row_scale > 0].T @ y)
