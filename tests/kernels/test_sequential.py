"""The per-observation kernels against dense implementations of the thesis's equations."""

import numpy as np
import pytest
import scipy.sparse

from eigenstream.kernels.csr import from_scipy, lengths_to_offsets
from eigenstream.kernels.sequential import LearningRule, Observations, SimultaneousTrainer, StagedTrainer

STEP_COUNT, VECTOR_COUNT = 300, 4
RULES = [LearningRule(0.05, 0.0), LearningRule(0.4, 0.0), LearningRule(0.0, 0.0), LearningRule(0.0, 3.0)]


def apply_explicit_update(u, a, rate):
    """Apply equation 3.3: c_ij(t+1) = c_ij(t) + γ (y_i x_j − y_i Σ_{k≤i} c_kj y_k)."""
    y = u @ a
    return u + rate * (np.outer(y, a) - np.tril(np.outer(y, y)) @ u)


def compute_reference_step(vectors, other_vectors, a, b, rule, age):
    """Return one side's ``vectors`` (in rows) after a step. For GHA, ``other_vectors`` is ``vectors``."""
    if rule.rate and vectors is other_vectors:
        return apply_explicit_update(vectors, a, rule.rate)
    if rule.rate:
        return vectors + rule.rate * (other_vectors @ b)[:, None] * (
            a - np.cumsum((vectors @ a)[:, None] * vectors, axis=0)
        )
    units, other_units = (
        side / np.linalg.norm(side, axis=1, keepdims=True) for side in (vectors, other_vectors)
    )
    projections = (units @ a)[:, None] * units
    residual, y = a - np.cumsum(projections, axis=0) + projections, other_units @ b
    if rule.integrated:
        x = np.minimum((np.square(residual).sum(axis=1) - y**2) / np.linalg.norm(vectors, axis=1), 1)
        y = y * (1 + x / 2 + x**2 / 6)
    return vectors * age / (age + rule.amnesia) + y[:, None] * residual


def generate_problem(sizes):
    rng = np.random.default_rng(0)
    sides = [
        rng.standard_normal((STEP_COUNT, size)) * (rng.random((STEP_COUNT, size)) < 0.3) for size in sizes
    ]
    sides = [
        (side / np.linalg.norm(side, axis=1, keepdims=True).clip(1)).astype(np.float32).astype(float)
        for side in sides
    ]
    stacked = scipy.sparse.block_diag([scipy.sparse.csr_array(side) for side in sides], "csr")
    rows = from_scipy(stacked[np.arange(STEP_COUNT * len(sizes)).reshape(len(sizes), -1).T.ravel()])
    start = [np.linalg.qr(rng.standard_normal((size, VECTOR_COUNT)))[0].T for size in sizes]
    return sides, Observations(rows, np.ones(STEP_COUNT), lengths_to_offsets(sizes)), start


def assert_matches_reference(trainer, sides, vectors, rule, trained):
    """Step ``trainer`` and the reference together and compare them. Only the ``trained`` rows change."""
    for step in range(STEP_COUNT):
        trainer.present_observations(np.array([step]), step, np.zeros((VECTOR_COUNT, 2)))
        pairs = zip(vectors, vectors[::-1], sides, sides[::-1], strict=True)
        for old, new in zip(
            vectors,
            [compute_reference_step(u, v, a[step], b[step], rule, step + 1) for u, v, a, b in pairs],
            strict=True,
        ):
            old[trained] = new[trained]
        np.testing.assert_allclose(
            trainer.get_active_vectors(), np.hstack(vectors)[trained].T, rtol=1e-7, atol=1e-9
        )
        np.testing.assert_allclose(
            trainer.compute_norms(), sum(np.linalg.norm(side[trained], axis=1) for side in vectors)
        )


@pytest.mark.parametrize("frozen", [0, 3])
@pytest.mark.parametrize(
    ("sizes", "rule"),
    [(sizes, rule) for sizes in ([12], [12, 9]) for rule in RULES] + [([12], LearningRule(0.0, 0.0, True))],
)
def test_staged_trainer_matches_reference_at_each_step(sizes, rule, frozen):
    sides, data, vectors = generate_problem(sizes)
    stacked = np.hstack(vectors).T
    assert_matches_reference(
        StagedTrainer(stacked[:, :frozen], stacked[:, [frozen]], data, rule), sides, vectors, rule, [frozen]
    )


@pytest.mark.parametrize("sizes", [[12], [12, 9]])
@pytest.mark.parametrize("rule", [RULES[0], *RULES[2:]])
def test_simultaneous_trainer_matches_reference_at_each_step(sizes, rule):
    sides, data, vectors = generate_problem(sizes)
    assert_matches_reference(
        SimultaneousTrainer(np.hstack(vectors).T, data, rule), sides, vectors, rule, slice(None)
    )


def test_explicit_rate_scale_does_not_underflow():
    rows = from_scipy(scipy.sparse.csr_array([[1.0, 0]]))
    trainer = StagedTrainer(
        np.zeros((2, 0)),
        np.array([[0.6], [0.8]]),
        Observations(rows, np.ones(1), lengths_to_offsets([2])),
        RULES[1],
    )
    trainer.present_observations(np.zeros(100_000, np.int64), 0, np.zeros((1, 2)))
    np.testing.assert_allclose(trainer.get_active_vectors(), [[1], [0]], atol=1e-9)
