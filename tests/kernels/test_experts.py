"""The mixture-of-experts kernels against whole-array formulas."""

import numpy as np
import pytest

from eigenstream.kernels import experts, kneser_ney

DISCOUNTS = np.array([0.6, 1.1, 1.4])


def apply_discounts(counts):
    return counts - np.interp(counts, [0, 1, 2, 3], [0, *DISCOUNTS])


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_expert_weights_and_mixture_match_formulas(depth):
    rng, size, table_count, unknown_mass = np.random.default_rng(0), 50, 2 * depth - 1, 0.01
    counts = rng.choice([0, 0.5, 1, 2.5, 7], (table_count, size, 3)) * (
        rng.random((table_count, size, 1)) < 0.8
    )
    totals, discounted_totals = counts.sum(axis=2), apply_discounts(counts).sum(axis=2)
    backoff_weights = np.where(totals > 0, 1 - discounted_totals / totals.clip(0.1), 1)
    discounted_totals = np.where(totals > 0, discounted_totals, 1)
    backoff = np.empty((3 * table_count, size))
    masses, predictions = np.zeros((2, 3 * depth, size))
    for index, table_counts in enumerate(counts):
        classes = [np.interp(table_counts, [0, 1, 2, 3], knots).sum(axis=1) for knots in np.eye(4)[1:]]
        kneser_ney.compute_backoff(
            np.column_stack([totals[index], *classes]), DISCOUNTS, backoff[3 * index :]
        )
    predictions[0], predictions[1 : 2 * depth] = (unigram := rng.random(size)), counts[..., 0]
    sums, entries = rng.choice([0, 0.8], (depth, size)), rng.choice([-1, 0, 0.2], (depth, size))
    unseen = kneser_ney.interpolate_levels(
        backoff, np.tile(DISCOUNTS, (table_count, 1)), depth, unknown_mass, masses, predictions
    )
    experts.add_low_rank(backoff, sums, entries, 0.9, masses, predictions)

    unigram_mass = backoff_weights[:depth].prod(axis=0) * (1 - unknown_mass)
    fractions = np.c_[[0.7, 0.3, 0.3, 0.3][:depth]]
    levels = [
        (1 - backoff_weights[index]) * backoff_weights[index + 1 : depth].prod(axis=0)
        for index in range(depth)
    ]
    others = [0.3 * unigram_mass * (1 - backoff_weights[depth:]), fractions * unigram_mass * (sums > 0)]
    np.testing.assert_allclose(
        masses, np.vstack([unigram_mass * np.where(sums[0], 0.3, 1), *levels, *others])
    )
    low_rank = np.where(entries < 0, unigram, (0.9 * entries + 0.03 * unigram) / (sums + 0.03))
    np.testing.assert_allclose(
        predictions, np.vstack([unigram, apply_discounts(counts[..., 0]) / discounted_totals, low_rank])
    )
    features = np.vstack(
        [totals[:depth] > 0, np.log(np.vstack([1 + totals, backoff_weights[:depth], sums + 0.03]))]
    )
    np.testing.assert_allclose(experts.compute_gate_features(backoff, sums), features, atol=1e-6)

    words, contributions = rng.integers(-1, 3, size, np.int32), masses * predictions
    probabilities, orders, low_rank_fractions = np.empty(size), np.empty(size, np.int64), np.empty(size)
    experts.mix_experts(
        masses, predictions, unseen, words, depth, 0.5, 0.25, probabilities, orders, low_rank_fractions
    )
    known_probabilities = contributions.sum(axis=0) + 0.5 * unigram_mass / 99
    np.testing.assert_allclose(
        probabilities, np.where(words < 0, 0.25 * unigram_mass / 99, known_probabilities)
    )
    np.testing.assert_allclose(
        low_rank_fractions, (words >= 0) * contributions[-depth:].sum(axis=0) / known_probabilities
    )
    assert (orders == (words >= 0) * (1 + (counts[:depth, :, 0] > 0).sum(axis=0))).all()


@pytest.mark.parametrize("slope_scale", [0.1, 30])
def test_gate_is_softmax_of_clipped_features(slope_scale):
    rng = np.random.default_rng(0)
    masses = rng.random((4, 600))
    features = rng.standard_normal((5, 600))
    unknown_mass = rng.random(600)
    slopes = slope_scale * rng.standard_normal((4, 5))
    intercepts = rng.random((4, 1))
    feature_max = rng.random((5, 1))
    odds = masses * np.exp((slopes @ features.clip(-feature_max, feature_max) + intercepts).clip(-60, 60))
    actual = experts.apply_gate(masses, features, slopes, intercepts, -feature_max, feature_max, unknown_mass)
    np.testing.assert_allclose(actual, odds / odds.sum(axis=0) * (1 - unknown_mass), rtol=2e-7)


def test_add_rows_skips_unmapped_columns():
    counts = np.array([1, 2.5, 9, 4])
    out = np.ones((2, 2))
    dense = np.float32([[1, 2], [3, 4]])
    csr_arrays = np.array([0, 3, 4]), np.int32([0, 1, 5, 2]), counts
    kneser_ney.add_rows(*csr_arrays, DISCOUNTS, np.array([2.0, 3]), np.int32([1, -1, 0]), out)
    experts.add_scaled(dense, np.array([10.0, 100]), out)
    np.testing.assert_allclose(out, [[11, 21 + 2 * 0.4], [301 + 3 * 2.6, 401]])


def test_sample_columns_inverts_cumulative_sum():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 3, (5, 300)).astype(np.float32)
    quantiles = rng.random((5, 63))
    expected = [
        row.cumsum().searchsorted(row_quantiles * row.sum())
        for row, row_quantiles in zip(rows, quantiles, strict=True)
    ]
    assert (experts.sample_columns(rows, quantiles) == expected).all()
