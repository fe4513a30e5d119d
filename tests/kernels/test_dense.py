"""Operations on tall dense matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels import dense
from tests.support.matrices import assert_close

SEEDS = st.integers(0, 2**32)
DTYPES = st.sampled_from([np.float32, np.float64])


@given(st.integers(0, 16), DTYPES, SEEDS)
def test_orthonormalise_accepts_block_of_any_rank(rank, dtype, seed):
    rng = np.random.default_rng(seed)
    against = np.linalg.qr(rng.standard_normal((60, 20)))[0].astype(dtype)
    block = (rng.standard_normal((60, rank)) @ rng.standard_normal((rank, 16))).astype(dtype)
    combined = np.hstack([against, dense.orthonormalise_columns(block.copy(), rng, against)])
    assert_close(combined.T @ combined, np.eye(36))
    assert_close(combined @ (combined.T @ block), block)
