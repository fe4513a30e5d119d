"""Block GHA against dense reference implementations."""

import numpy as np
import pytest
import scipy.linalg

from eigenstream.kernels import gha
from eigenstream.kernels.gha import BlockGha
from tests.support import corpora, reference
from tests.support.matrices import generate_sparse, to_csr


def fit_in_batches(matrix, width, batch_size, dtype=np.float32):
    learner = BlockGha(np.zeros((matrix.shape[1], width), dtype), np.random.default_rng(0))
    for first in range(0, len(matrix), batch_size):
        learner.partial_fit(to_csr(matrix[first : first + batch_size]))
    return learner


def test_small_batches_match_dense_reference():
    matrix, factor = generate_sparse(200, 90, 0.1), np.zeros((90, 0))
    for batch in np.split(matrix, 20):
        vectors, values, _ = np.linalg.svd(np.hstack([factor, batch.T]), full_matrices=False)
        factor = (vectors * values)[:, :16]
    values, vectors = fit_in_batches(matrix, 16, 10, np.float64).compute_eigenpairs()
    np.testing.assert_allclose(vectors * values @ vectors.T, factor @ factor.T, atol=1e-8)


def test_step_without_iterations_or_random_columns_equals_hebbian_update(monkeypatch):
    monkeypatch.setattr(gha, "MAX_ITERATIONS", 0)
    monkeypatch.setattr(gha, "RANDOM_COLUMN_FRACTION", 0)
    batch, values = generate_sparse(300, 90, 0.1), np.linspace(40, 10, 16)
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((90, 16)))[0]
    learner = BlockGha(basis * np.sqrt(values), np.random.default_rng(0))
    learner.partial_fit(to_csr(batch))
    expected = basis * values + batch.T @ (batch @ basis)
    assert scipy.linalg.subspace_angles(learner.compute_eigenpairs()[1], expected).max() < 1e-6


def test_partial_fit_writes_only_rows_of_batch_terms():
    factor = np.random.default_rng(0).standard_normal((500, 16), np.float32)
    before, batch = factor.copy(), generate_sparse(100, 500, 0.002)
    BlockGha(factor, np.random.default_rng(0)).partial_fit(to_csr(batch))
    np.testing.assert_array_equal((factor != before).any(axis=1), batch.any(axis=0))


@pytest.mark.parametrize("batch_size", [100, 500])
def test_single_pass_captures_most_energy(batch_size):
    matrix = reference.build_weighted_matrix(corpora.generate_texts(2000, vocabulary=1000))[1]
    vectors = fit_in_batches(matrix, gha.get_factor_width(30), batch_size).compute_eigenpairs()[1][:, :30]
    assert reference.compute_energy(matrix, vectors) > 0.97
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(30), atol=1e-4)


def test_topic_orthogonal_to_basis_is_learned():
    matrix = scipy.linalg.block_diag(
        generate_sparse(400, 100, 0.1), 3 * generate_sparse(400, 100, 0.1, seed=1)
    )
    vectors = fit_in_batches(matrix, 16, 200).compute_eigenpairs()[1]
    assert np.square(vectors[100:, 0]).sum() > 0.99


def test_estimated_residual_distinguishes_converged_basis():
    source = reference.build_weighted_matrix(
        corpora.generate_texts(50_000, vocabulary=300, topics=4, length=20)
    )[1]
    held_out, unseen = to_csr(source[6000:12_000]), source[12_000:]
    for row_count in (40, 6000):
        learner = fit_in_batches(source[:row_count], 16, 1000)
        estimate = learner.estimate_residuals(held_out, 4)
        np.testing.assert_allclose(
            estimate, reference.compute_residuals(unseen, learner.compute_eigenpairs()[1][:, :4]), atol=0.05
        )
        assert (estimate.max() > 0.2) == (row_count == 40)
