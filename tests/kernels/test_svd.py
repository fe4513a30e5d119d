"""The truncated SVD against the exact SVD."""

import numpy as np
import pytest
import scipy.linalg

from eigenstream.kernels import lanczos
from eigenstream.kernels.svd import truncated_svd, verify_basis
from tests.support import corpora, reference
from tests.support.matrices import generate_sparse, to_scaled_matrix


def generate_text_matrix(document_count, vocabulary, **options):
    matrix = reference.build_weighted_matrix(
        corpora.generate_texts(document_count, vocabulary=vocabulary), **options
    )[1]
    return matrix.astype(np.float32).astype(np.float64)


def compute_svd(matrix, rank, tolerance):
    decomposition = truncated_svd(to_scaled_matrix(matrix), rank, tolerance, np.random.default_rng(0))
    return (
        np.sqrt(decomposition.eigenvalues),
        decomposition.vectors[:, : len(decomposition.eigenvalues)].astype(float),
        decomposition.residuals,
    )


@pytest.mark.parametrize("tolerance", [0.03, 1e-4, 1e-6])
@pytest.mark.parametrize("shape", [(600, 3000), (2000, 500)], ids=["more terms", "more documents"])
def test_reported_residual_is_accurate_and_within_tolerance(shape, tolerance):
    matrix = generate_text_matrix(*shape)
    values, vectors, residuals = compute_svd(matrix, 40, tolerance)
    assert residuals.max() <= tolerance
    assert residuals.max() == pytest.approx(reference.compute_residuals(matrix, vectors).max(), rel=0.05)
    assert reference.compute_energy(matrix, vectors) > 0.999
    np.testing.assert_allclose(
        values, reference.compute_singular_values(matrix, 40), rtol=max(tolerance / 3, 1e-5)
    )
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(40), atol=1e-4)


def test_tight_tolerance_gives_exact_subspace():
    matrix = generate_text_matrix(800, 2000)
    expected = np.linalg.svd(matrix, full_matrices=False)[2][:10].T
    assert scipy.linalg.subspace_angles(compute_svd(matrix, 10, 1e-5)[1], expected).max() < 2e-3


def test_restarts_under_memory_limit_converge(monkeypatch):
    monkeypatch.setattr(lanczos, "BASIS_MEMORY_BYTES", 0)
    matrix = generate_sparse(900, 700, 0.02)
    values, vectors, _ = compute_svd(matrix, 60, 1e-4)
    assert reference.compute_residuals(matrix, vectors).max() <= 1e-4
    np.testing.assert_allclose(values, reference.compute_singular_values(matrix, 60), rtol=1e-5)


@pytest.mark.parametrize("true_rank", [1, 7, 30])
@pytest.mark.parametrize("shape", [(500, 900), (900, 500)])
def test_rank_deficient_matrix_returns_fewer_vectors(shape, true_rank):
    matrix = generate_sparse(true_rank, shape[1], 0.5)[np.arange(shape[0]) % true_rank]
    values, vectors, residuals = compute_svd(matrix, 30, 0.03)
    np.testing.assert_allclose(values, reference.compute_singular_values(matrix, 30), rtol=1e-4)
    assert residuals.max() <= 0.03
    assert reference.compute_energy(matrix, vectors) == pytest.approx(1, abs=1e-4)


def test_repeated_singular_value_is_found_with_full_multiplicity():
    singular_values = np.concatenate([np.full(70, 3.0), np.linspace(2, 1, 730)])
    np.testing.assert_allclose(
        compute_svd(np.diag(singular_values), 80, 0.01)[0], singular_values[:80], rtol=3e-3
    )


def test_identity_matrix_converges():
    np.testing.assert_allclose(compute_svd(np.eye(600), 50, 0.03)[0], np.ones(50), rtol=1e-5)


@pytest.mark.parametrize("shape", [(150, 900), (600, 3000), (2000, 500)])
@pytest.mark.parametrize("factor", [1e3, 1e5])
def test_ill_conditioned_matrix_converges(shape, factor):
    matrix = generate_text_matrix(*shape, weighting="none", normalize=False)
    matrix[0] *= factor
    values, vectors, residuals = compute_svd(matrix, 20, 0.01)
    assert max(residuals.max(), reference.compute_residuals(matrix, vectors).max()) <= 0.01
    np.testing.assert_allclose(values, reference.compute_singular_values(matrix, 20), rtol=2e-3)


@pytest.mark.parametrize("scale", [1e-18, 1e15])
def test_result_is_scale_invariant(scale):
    matrix = generate_sparse(500, 400, 0.05)
    np.testing.assert_allclose(
        compute_svd(matrix * scale, 5, 1e-3)[0] / scale,
        reference.compute_singular_values(matrix, 5),
        rtol=1e-4,
    )


def test_verify_basis_rejects_invariant_subspace_that_misses_stronger_direction():
    old, rng = generate_text_matrix(500, 600), np.random.default_rng(0)
    basis = truncated_svd(to_scaled_matrix(old), 10, 1e-4, rng)
    basis = basis._replace(vectors=np.pad(basis.vectors, ((0, 5), (0, 0))))
    weak, strong = (scipy.linalg.block_diag(old, np.full((5, 5), entry)) for entry in (0.1, 1))

    assert reference.compute_residuals(strong, basis.vectors[:, :10]).max() < 1e-4
    assert verify_basis(to_scaled_matrix(weak), basis, 0.03, rng) is not None
    assert verify_basis(to_scaled_matrix(strong), basis, 0.03, rng) is None
