"""Block AGHA against the exact SVD."""

import numpy as np
import pytest

from eigenstream.kernels.agha import SingularTriplets, update_triplets
from tests.support.matrices import to_csr


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (90, 70)])
def test_update_is_exact_while_rank_is_within_width(shape):
    rng = np.random.default_rng(0)
    total = np.zeros(shape)
    triplets = SingularTriplets(np.zeros((shape[0], 0)), np.zeros(0), np.zeros((shape[1], 0)))
    for _ in range(12):
        a, b = (rng.integers(1, 4, size) * (rng.random(size) < 0.1 + 1 / size) for size in shape)
        if a.any() and b.any():
            total += 3 * np.outer(a, b)
            triplets = update_triplets(triplets, to_csr(np.outer(a, b)), 3, 16, rng)
            np.testing.assert_allclose(triplets.left * triplets.values @ triplets.right.T, total, atol=1e-6)
            np.testing.assert_allclose(
                triplets.left.T @ triplets.left, np.eye(len(triplets.values)), atol=1e-8
            )
    assert total.any()


def test_update_finds_dominant_direction_among_new_symbols():
    rng = np.random.default_rng(0)
    old = np.zeros((200, 200))
    new = np.zeros((200, 200))
    old[:100, :100], new[100:, 100:] = rng.poisson(1, (100, 100)), rng.poisson(2, (100, 100))
    triplets = SingularTriplets(np.zeros((200, 0)), np.zeros(0), np.zeros((200, 0)))
    for change in (old, new):
        triplets = update_triplets(triplets, to_csr(change), 1, 16, rng)
    np.testing.assert_allclose(triplets.values[:2], np.linalg.svd(old + new, compute_uv=False)[:2], rtol=1e-4)
