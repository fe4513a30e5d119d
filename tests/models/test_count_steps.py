"""Block AGHA steps of pair and n-gram models between refinements."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.models import pairs
from eigenstream.models.count_model.factors import WeightedTable
from eigenstream.models.parts import CorruptState, keep_in_memory
from eigenstream.schemas.predictions import NextQuery, PredictionQuery
from eigenstream.schemas.queries import ComponentsQuery, NeighborsQuery
from tests.support import corpora, reference
from tests.support.count_models import apply_without_step, create_model
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip, round_trip_and_validate

SENTENCES = corpora.generate_sentences(1000, words=1200)
BIGRAMS = corpora.to_bigrams(SENTENCES)
RANK, SPLIT = 8, 6000


@pytest.fixture(scope="module")
def refined():
    return create_model("pairs", rank=RANK).learn(BIGRAMS[:SPLIT]).settled()


def measure_right_factors(model, basis_model=None):
    """Return the energy of the live right vectors relative to the exact SVD, and their largest residual."""
    counts, basis = model.counts, (basis_model or model).factors.right
    table = WeightedTable.from_counts(counts.read_distance_rows(1), counts.word_count, model.count_power)
    matrix = table.matrix.to_scipy().toarray()
    rows = basis.get_term_rows(table.right.terms)
    vectors = basis.vectors[rows, :RANK].astype(float) * (rows >= 0)[:, None]
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(RANK), atol=1e-3)
    exact_energy = np.square(reference.compute_singular_values(matrix, RANK)).sum()
    return np.square(matrix @ vectors).sum() / exact_energy, reference.compute_residuals(
        matrix, vectors
    ).max()


def compute_total_probabilities(model, history):
    predictor = model.get_predictor(PredictionQuery())
    unknown = predictor.score_events(history, np.full(history.shape[1], -1, np.int32)).probabilities
    return predictor.compute_distributions(history).sum(axis=1) + unknown


def test_steps_follow_the_exact_svd_and_estimate_their_residual(refined):
    model = learn_in_batches(50, refined, BIGRAMS[SPLIT : SPLIT + 600])
    (energy, residual), report = measure_right_factors(model), model.get_progress()
    assert 1 - energy < (1 - measure_right_factors(model, refined)[0]) / 3
    assert residual / 2 < report.right_residual < 2 * residual
    assert (report.state, report.residual_estimated, report.unlearned) == ("caught_up", True, 0)
    assert [entry.observations for entry in report.history[-3:]] == [SPLIT + 500, SPLIT + 550, SPLIT + 600]
    assert model.fit is refined.fit


def test_ngram_factors_follow_steps_and_probabilities_sum_to_one():
    records = corpora.to_token_records(SENTENCES)
    model = learn_in_batches(
        10, create_model("ngrams", rank=RANK).learn(records[:900]).settled(), records[900:]
    )
    round_trip_and_validate(model)
    assert model.live.steps
    assert measure_right_factors(model)[0] > 0.99
    history = np.arange(model.vocabulary.size - 20, model.vocabulary.size, dtype=np.int32).reshape(2, -1)
    np.testing.assert_allclose(compute_total_probabilities(model, history), 1, atol=1e-5)


def test_new_user_gets_personal_results_before_the_step_is_published(refined):
    history = [record["right"] for record in BIGRAMS if record["left"] == "c3w0"][:12]
    model = round_trip(apply_without_step(refined, [{"left": "new", "right": item} for item in history]))
    assert model.needs_step
    neighbors = pairs.find_neighbors(model, NeighborsQuery(term="new", limit=3)).neighbors
    assert sum(neighbor.term.startswith("c3w") for neighbor in neighbors) >= 2
    published = pairs.find_neighbors(
        round_trip(model.apply_step()), NeighborsQuery(term="new", limit=3)
    ).neighbors
    assert [neighbor.score for neighbor in published] == pytest.approx(
        [neighbor.score for neighbor in neighbors], abs=1e-4
    )

    def list_candidates(context):
        query = NextQuery(context=context, exclude=history)
        return {candidate.token for candidate in pairs.next_tokens(model, query).candidates}

    assert len(list_candidates("new") & list_candidates("c3w0")) > len(
        list_candidates("new") & list_candidates("never")
    )
    newest = np.arange(model.left.size - 5, model.left.size, dtype=np.int32)[None]
    np.testing.assert_allclose(compute_total_probabilities(model, newest), 1, atol=1e-5)


def test_topic_of_new_symbols_enters_the_factors_over_several_steps(refined):
    topic = [{"left": f"u{user}", "right": f"i{item}"} for user in range(20) for item in range(20)]
    components = pairs.list_components(learn_in_batches(40, refined, topic), ComponentsQuery(limit=RANK))
    assert any(component.right[0].term.startswith("i") for component in components.components)


@pytest.mark.parametrize("store", [True, False])
def test_size_of_a_step_does_not_depend_on_the_vocabulary(store, monkeypatch):
    monkeypatch.setattr(pairs.training, "MAX_SMALL_NONZEROS", 0)
    sizes = []
    for records in (BIGRAMS[:3000], BIGRAMS[:3000] + [f"u{index}\ti{index % 2000}" for index in range(6000)]):
        model = create_model("pairs", rank=RANK, weighting="none", store=store).learn(records).settled()
        stepped = model.learn(BIGRAMS[3000:3010])
        round_trip_and_validate(stepped)
        assert stepped.get_progress().unlearned == 0
        sizes.append(measure_state_bytes(stepped, beyond=model))
    assert sizes[1] < 1.1 * sizes[0]


def test_writes_during_a_refinement_are_stepped_onto_it(refined):
    source = refined.learn(BIGRAMS[SPLIT : SPLIT + 300])
    model = source.learn(BIGRAMS[SPLIT + 300 : SPLIT + 600]).apply_refinement(source.compute_refinement())
    assert (model.fit.seen, model.live_fit.seen) == (source.seen, model.seen)
    assert measure_right_factors(model)[0] > 0.99


def test_correction_is_due_after_drift_or_a_bulk_write(refined):
    assert not refined.learn(BIGRAMS[SPLIT : SPLIT + 10]).needs_correction
    drifted = refined.learn(BIGRAMS[SPLIT : SPLIT + 500])
    assert round_trip(drifted, tolerance=0.001).needs_correction
    loaded = apply_without_step(refined, [f"u{index}\ti{index % 500}" for index in range(9000)])
    assert (loaded.needs_step, loaded.needs_correction) == (False, True)


def test_corrupt_steps_are_rebuilt_from_the_counts(refined):
    model = apply_without_step(refined.learn(BIGRAMS[SPLIT : SPLIT + 50]), BIGRAMS[:5])
    scalar_state, parts = model.to_state()
    corrupt_parts = {role: parts.pop(role) for role in ("steps/0", "pending/0", "marginals", "live_fit")}
    state = CorruptState(scalar_state, parts, corrupt_parts)
    assert model.describe_data_loss(model.settings, state) is None
    rebuilt = model.rebuild_derived_state(model.settings, state, keep_in_memory)
    assert rebuilt.get_progress().state == "converged"


@settings(max_examples=3)
@given(
    st.sampled_from(["pairs", "ngrams"]),
    st.sampled_from([None, 12]),
    st.lists(
        st.tuples(st.integers(1, 60), st.sampled_from(["wait", "step", "refine"])), min_size=1, max_size=5
    ),
)
def test_converged_model_is_independent_of_batching_and_restarts(kind, half_life, schedule):
    records = BIGRAMS[:1800] if kind == "pairs" else corpora.to_token_records(SENTENCES[:500])
    empty = create_model(kind, rank=4, tolerance=1e-3, half_life=half_life and half_life * len(records) / 500)
    start = len(records) - sum(size for size, _ in schedule)
    model = restarted = empty.learn(records[:start])
    for size, action in schedule:
        versions = [
            apply_without_step(version, records[start : start + size])
            for version in (model, round_trip(restarted))
        ]
        actions = {
            "wait": lambda version: version,
            "step": type(empty).apply_step,
            "refine": type(empty).settled,
        }
        (model, restarted), start = map(actions[action], versions), start + size
        round_trip_and_validate(restarted)
        np.testing.assert_allclose(restarted.factors.left.vectors, model.factors.left.vectors, atol=1e-5)
    model, fresh = restarted.settled(), empty.learn(records).settled()
    assert (model.get_progress().state, model.vocabulary_size) == ("converged", fresh.vocabulary_size)
    np.testing.assert_allclose(
        model.factors.left.singular_values, fresh.factors.left.singular_values, rtol=1e-2
    )
    assert model.counts.nonzero_count == fresh.counts.nonzero_count
