"""The pair model as a library."""

from collections import Counter
from itertools import product
from typing import get_args

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import svds

from eigenstream.errors import InvalidInputError
from eigenstream.models import pairs
from eigenstream.models.pairs import PairModel
from eigenstream.schemas.predictions import CountMethod, NextQuery, ProbabilityQuery
from eigenstream.schemas.queries import NeighborsQuery, ProjectQuery, SimilarityQuery
from eigenstream.schemas.settings import PairSettings
from tests.support import corpora, reference
from tests.support.kneser_ney import KneserNey
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip

BIGRAMS = corpora.to_bigrams(corpora.generate_sentences(3000, words=1200))
SIDES = ("left", "right")


def generate_records(feature_values, counts):
    """Return a Hypothesis strategy for lists of pairs over the symbols a to e."""
    side = st.dictionaries(st.sampled_from("abcde"), st.sampled_from(feature_values), min_size=1, max_size=3)
    record = st.fixed_dictionaries({"left": side, "right": side, "count": st.sampled_from(counts)})
    return st.lists(record, min_size=1, max_size=12)


def create_model(**settings):
    return PairModel.create(PairSettings(**settings))


def project_symbols(model, symbols, side):
    return np.array(pairs.project_inputs(model, ProjectQuery(inputs=symbols, side=side)).vectors)


def compute_probabilities(model, left, rights, **options):
    query = ProbabilityQuery(pairs=[{"left": left, "right": right} for right in rights], **options)
    return pairs.compute_probability(model, query).probabilities


def compute_min_gain(model, test_pairs):
    """Return the smaller of the two low-rank methods' gains over Kneser-Ney, in nats per pair."""
    queries = (
        ProbabilityQuery(pairs=test_pairs, method=method)
        for method in ("low_rank", "low_rank_deep", "kneser_ney")
    )
    default, deep, baseline = (
        np.log(pairs.compute_probability(model, query).probabilities).mean() for query in queries
    )
    return min(default, deep) - baseline


def build_dense_table(records):
    lefts, rights = (sorted({record[side] for record in records}) for side in SIDES)
    table = np.zeros((len(lefts), len(rights)))
    for (left, right), count in Counter((record["left"], record["right"]) for record in records).items():
        table[lefts.index(left), rights.index(right)] = count
    return lefts, rights, table


@given(generate_records([-2, -0.5, 0, 1, 3], [0, 0.25, 1, 7]), st.booleans(), st.integers(1, 5))
def test_unweighted_model_is_svd_of_summed_outer_products(records, store, batch_size):
    model = create_model(rank=6, weighting="none", store=store)
    model = round_trip(learn_in_batches(batch_size, model, records))
    vectors = [[[record[side].get(symbol, 0) for symbol in "abcde"] for record in records] for side in SIDES]
    table = np.einsum("n,ni,nj->ij", [record["count"] for record in records], *vectors)
    left, right = (project_symbols(model, list("abcde"), side) for side in SIDES)
    values = np.pad(model.factors.left.singular_values, (0, 6))[:6]
    np.testing.assert_allclose(left * values @ right.T, table, atol=1e-4)
    np.testing.assert_allclose(values[:5], np.linalg.svd(table, compute_uv=False), atol=1e-4)


@given(
    records=generate_records([1e-15, 0.3, 1, 2, 1e15], [1e-9, 0.5, 1, 4, 1e15]),
    weighting=st.sampled_from(["association", "none"]),
    batch_size=st.integers(1, 5),
)
def test_probabilities_sum_to_one_for_any_counts(records, weighting, batch_size):
    model = learn_in_batches(batch_size, create_model(rank=2, weighting=weighting), records)
    rights = [*{symbol for record in records for symbol in record["right"]}, "never"]
    for method, left in product(get_args(CountMethod), ["a", "b", "never", ["a", "c", "never"]]):
        probabilities = compute_probabilities(model, left, rights, method=method)
        assert min(probabilities) >= 0
        assert sum(probabilities) == pytest.approx(1, abs=1e-5)
    assert np.isfinite(model.get_progress().energy_share)


@pytest.mark.parametrize("count", [1.0, 0.0, -1.0, 1e15, 1e16, np.nan, np.inf])
def test_line_is_validated_like_equivalent_fields(count):
    encoder = PairModel.encoder_class(PairSettings())

    def get_result_or_error(parse, record):
        try:
            return parse(record)
        except ValueError as error:
            return str(error)

    for left, right in product(["a", "", " ", "\udc80", "é" * 8192, "é" * 8193], repeat=2):
        expected = get_result_or_error(encoder.parse_fields, {"left": left, "right": right, "count": count})
        assert get_result_or_error(encoder.parse_line, f"{left}\t{right}\t{count}") == expected


@pytest.mark.parametrize("weighting", ["association", "none"])
def test_stream_converges_and_reports_exact_residuals_for_both_sides(weighting):
    model = create_model(rank=20, weighting=weighting, tolerance=0.01)
    model = learn_in_batches(3000, model, BIGRAMS).settled()
    lefts, rights, table = build_dense_table(BIGRAMS)
    if weighting == "association":
        table **= 0.25
        table /= np.sqrt(np.outer(table.sum(axis=1) + 8, table.sum(axis=0) + 8))
    left, right = project_symbols(model, lefts, "left"), project_symbols(model, rights, "right")
    values, report = model.factors.left.singular_values, model.get_progress()
    np.testing.assert_allclose(values, reference.compute_singular_values(table, 20), rtol=1e-3)
    np.testing.assert_allclose(np.diag(left.T @ table @ right), values, rtol=1e-3)
    assert report.state == "converged"
    assert report.left_residual == pytest.approx(
        reference.compute_residuals(table.T, left).max(), rel=0.05, abs=1e-5
    )
    assert report.right_residual == pytest.approx(
        reference.compute_residuals(table, right).max(), rel=0.05, abs=1e-5
    )
    assert report.residual == max(report.left_residual, report.right_residual) <= 0.01


def test_one_pass_approximates_svd_in_bounded_state_and_estimates_residual():
    rng = np.random.default_rng(0)
    topics, offsets = rng.zipf(1.3, 900_000) % 40, rng.zipf(1.05, (2, 900_000)) % 1500
    lefts, rights = (offsets + topics * 37) % 1500
    lines = [f"{left}\t{right}" for left, right in zip(lefts, rights, strict=True)]
    empty = create_model(rank=10, weighting="none", store=False)
    halfway = learn_in_batches(75_000, empty, lines[:450_000]).settled()
    model = learn_in_batches(75_000, round_trip(halfway), lines[450_000:]).settled()

    table = scipy.sparse.coo_array((np.ones(len(lefts)), (lefts, rights))).tocsr()
    values, report = model.factors.left.singular_values, model.get_progress()
    np.testing.assert_allclose(values, np.sort(svds(table, 10, random_state=0)[1])[::-1], rtol=0.02)
    left, right = (project_symbols(model, list(range(1500)), side) for side in SIDES)
    exact_residual = (np.linalg.norm(table @ right - left * values, axis=0) / values).max()
    assert (report.state, report.residual_estimated) == ("caught_up", True)
    assert exact_residual / 2 < report.left_residual < 2 * exact_residual
    assert report.energy_share == pytest.approx(values @ values / (table.data @ table.data), rel=0.05)
    assert measure_state_bytes(model) < 1.2 * measure_state_bytes(halfway)


def test_kneser_ney_matches_bigram_reference():
    model = learn_in_batches(700, create_model(), BIGRAMS[:4000])
    reference_model = KneserNey(2, [record.values() for record in BIGRAMS[:4000]])
    rights = [record["right"] for record in BIGRAMS[3980:4020]]
    expected = [reference_model.compute_probability(["c3w0"], right) for right in rights]
    assert compute_probabilities(model, "c3w0", rights, method="kneser_ney") == pytest.approx(expected)


def test_low_rank_outperforms_kneser_ney_on_held_out_pairs():
    model = create_model().learn(BIGRAMS[:20_000]).settled()
    assert compute_min_gain(model, BIGRAMS[20_000:]) > 0.05


@pytest.mark.parametrize(
    ("count", "outliers"), [(1, ["home\tlogin\t300000"]), (1, ["c1w0\tc2w0\t1e6"]), (0.05, [])]
)
def test_tuning_is_robust_to_outlier_and_fractional_counts(count, outliers):
    records = [record | {"count": count} for record in BIGRAMS[:20_000]]
    model = create_model().learn(records + outliers).settled()
    test_pairs = [record for record in BIGRAMS[20_000:] if record["left"] != "c1w0"]
    assert compute_min_gain(model, test_pairs) > 0.05


def test_lift_is_equal_for_count_and_feature_value():
    records = [{"left": {"a": 100}, "right": "x"}, {"left": "b", "right": "y", "count": 100}]
    first, second = pairs.next_tokens(create_model().learn(records), NextQuery(rank_by="lift")).candidates
    assert first.lift == pytest.approx(second.lift)


def test_symbol_similarity_equals_neighbor_score():
    model = create_model(rank=12).learn(BIGRAMS).settled()
    for side in SIDES:
        neighbors = pairs.find_neighbors(model, NeighborsQuery(term="c3w1", limit=4, side=side)).neighbors
        query = SimilarityQuery(
            a=["c3w1"], b=[*(neighbor.term for neighbor in neighbors), "never"], side=side
        )
        assert pairs.compute_similarity(model, query).similarities == [
            pytest.approx([*(neighbor.score for neighbor in neighbors), 0], abs=1e-5)
        ]
        assert neighbors[0].term.startswith("c3w")


@pytest.mark.parametrize("count", [1, 50])
def test_unseen_pair_within_category_is_recommended(count):
    categories = [[f"{name}{index}" for index in range(8)] for name in ("tea", "nail", "sock")]
    purchases = [pair for items in categories for pair in product(items, items) if pair != ("tea0", "tea7")]
    records = [{"left": left, "right": right, "count": count} for left, right in purchases]
    query = NextQuery(context="tea0", exclude=categories[0][:7])
    assert pairs.next_tokens(create_model(rank=3).learn(records), query).candidates[0].token == "tea7"


@pytest.mark.parametrize(("store", "code"), [(False, "not_stored"), (True, "not_counts")])
def test_probabilities_are_rejected_for_unstored_or_signed_counts(store, code):
    model = create_model(weighting="none", store=store).learn([{"left": {"a": -1}, "right": "b"}])
    with pytest.raises(InvalidInputError) as raised:
        compute_probabilities(model, "a", ["b"])
    assert raised.value.code == code
