"""Top-k selection."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.ranking import select_top_k

SEEDS = st.integers(0, 2**32)


@given(st.integers(0, 3000), st.integers(0, 12), st.integers(-1, 60), SEEDS)
def test_top_k_is_sorted_with_ties_by_index(size, limit, min_score, seed):
    scores = np.random.default_rng(seed).integers(0, 60, size).astype(np.float32)
    expected = sorted((i for i in range(size) if scores[i] >= min_score), key=lambda i: -scores[i])
    assert select_top_k(scores, limit, min_score).tolist() == expected[:limit]
