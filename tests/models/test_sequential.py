"""The sequential learner, Random Indexing and epoch size, as settings of ordinary models."""

import numpy as np
import pytest
from pydantic import ValidationError

from eigenstream.models import documents, pairs, registry
from eigenstream.schemas.queries import NeighborsQuery, ProjectQuery, SimilarityQuery
from tests.support import corpora, reference
from tests.support.models import learn_in_batches, round_trip

TEXTS = corpora.generate_texts(400, vocabulary=150, topics=4)
BIGRAMS = corpora.to_bigrams(corpora.generate_sentences(600, words=60))
RECORDS = {"documents": TEXTS, "pairs": BIGRAMS}
SMALL_TABLE = ["a\tw\t5", "a\tx", "a\tz\t2", "b\tx\t3", "b\ty", "c\tw", "c\tz"]
parametrize_kinds = pytest.mark.parametrize("kind", RECORDS)


def create_model(kind, learner=None, **settings):
    """Create a model with the sequential options ``learner``, or with the block learner if it is None."""
    learner_settings = {} if learner is None else {"learner": {"type": "sequential", **learner}}
    return registry.restore_model({"kind": kind, "rank": 3, **learner_settings, **settings}, {}, {})


def get_vectors(model):
    return (model.basis if model.settings.kind == "documents" else model.factors.right).term_vectors[:, :3]


def compute_angular_errors(model, records, **settings):
    """Return 1 − |cos| between each vector of ``model`` and the exact vector for ``records``."""
    exact = create_model(model.settings.kind, tolerance=1e-5, **settings).learn(records).settled()
    return 1 - np.abs((get_vectors(model) * get_vectors(exact)).sum(axis=0))


def get_singular_values(model):
    return [component.singular_value for component in model.get_progress().components]


@parametrize_kinds
@pytest.mark.parametrize("staged", [True, False])
def test_hybrid_rate_converges_to_exact_vectors(kind, staged):
    model = create_model(kind, {"staged": staged}, tolerance=0.003).learn(RECORDS[kind]).settled()
    report = model.get_progress()
    assert (report.state, report.criterion.name, report.criterion.frozen) == ("converged", "residual", 3)
    assert compute_angular_errors(model, RECORDS[kind]).max() < 1e-3


@parametrize_kinds
@pytest.mark.parametrize(
    "learner",
    [
        {"rate": "implicit", "criterion": "length", "threshold": 5},
        {"rate": 0.05, "criterion": "movement", "threshold": 1},
        {"criterion": "activation", "threshold": 0.5},
    ],
)
def test_met_criterion_does_not_imply_convergence(kind, learner):
    model = create_model(kind, learner, tolerance=0.001).learn(RECORDS[kind]).settled()
    report = model.get_progress()
    criterion = report.criterion
    assert (report.state, report.residual_estimated, criterion.frozen) == ("caught_up", False, 3)
    assert (criterion.value >= criterion.threshold) == (criterion.name == "length")
    assert report.residual > 0.001
    if kind == "documents":
        matrix = reference.build_weighted_matrix(TEXTS)[1]
        expected = reference.compute_residuals(matrix, get_vectors(model)).max()
        assert report.residual == pytest.approx(expected, rel=1e-3)


@parametrize_kinds
def test_stopped_learner_is_reevaluated_under_looser_tolerance(kind):
    model = create_model(kind, {"threshold": 0.01}, tolerance=1e-6).learn(RECORDS[kind]).settled()
    original = model.get_progress()
    tight, loose = (
        round_trip(model, tolerance=factor * original.residual).settled().get_progress()
        for factor in (0.5, 2)
    )
    assert (original.state, tight.state, loose.state) == ("caught_up", "caught_up", "converged")
    assert loose.criterion == original.criterion, "a looser tolerance must not cause more training"


@parametrize_kinds
@pytest.mark.parametrize("rate", ["implicit", "hybrid", 0.01])
def test_one_pass_training_continues_across_batches(kind, rate):
    learner, records = {"rate": rate, "staged": False, "threshold": 1e-9}, RECORDS[kind] * 20
    model = create_model(kind, learner, store=False, weighting="none")
    model = learn_in_batches(len(records) // 7, model, records).settled()
    exact = create_model(kind, weighting="none").learn(records).settled()
    assert model.get_progress().state == "caught_up"
    assert compute_angular_errors(model, records, weighting="none")[0] < 0.02
    assert get_singular_values(model)[0] == pytest.approx(get_singular_values(exact)[0], rel=0.1)


def test_disjoint_vocabulary_is_learned_despite_zero_residual_of_old_vectors():
    new_texts = corpora.generate_texts(1200, vocabulary=40, topics=1, prefix="x")
    model = create_model("documents", {}, weighting="none").learn(TEXTS).settled()
    model = round_trip(model.learn(new_texts)).settled()
    assert model.get_progress().state == "converged"
    matrix = reference.build_weighted_matrix(TEXTS + new_texts, "none")[1]
    assert get_singular_values(model) == pytest.approx(reference.compute_singular_values(matrix, 3), rel=0.01)


@pytest.mark.parametrize(
    ("kind", "records", "expected"),
    [
        ("documents", corpora.WALK_SENTENCES, [5.0325, 1.5745, 1.0930]),
        ("documents", ["ink jam"] * 5, [10**0.5]),
        ("documents", ["", "?!"], []),
        ("pairs", ["a\tb\t3", "c\td"], [3, 1]),
        ("pairs", [{"left": {"a": 1, "b": -1}, "right": {"x": 1, "y": 1}}], [2]),
        ("pairs", [{"left": {"a": 1}, "right": "x"}, {"left": {"a": -1}, "right": "x"}], []),
    ],
)
def test_small_and_rank_deficient_input_converges(kind, records, expected):
    settings = {"normalize": False} if kind == "documents" else {}
    model = create_model(kind, {}, rank=10, weighting="none", **settings).learn(records).settled()
    assert model.get_progress().state == "converged"
    assert get_singular_values(model) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("store", [True, False])
def test_excessive_explicit_rate_fails_with_remedy(store):
    model = create_model("documents", {"rate": 50.0}, store=store)
    model = model.learn(TEXTS).settled().learn(TEXTS).settled()
    assert (model.get_progress().state, model.observations) == ("failed", 800)
    assert "lower explicit rate" in model.get_progress().cause
    assert np.isfinite(documents.project_inputs(model, ProjectQuery(inputs=TEXTS[:1])).vectors).all()


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("documents", {"learner": {"rate": 0.1, "criterion": "length"}}, "length 1"),
        ("documents", {"learner": {"criterion": "residual"}, "store": False}, "stored data"),
        ("documents", {"learner": {"criterion": "residual"}, "store": "false"}, "stored data"),
        ("documents", {"learner": {}, "store": "false", "half_life": 10}, "cannot forget"),
        ("documents", {"epoch_size": 10, "weighting": "tfidf"}, "log_entropy"),
        ("pairs", {"random_indexing": 100}, "weighting none"),
    ],
)
def test_incompatible_settings_are_rejected(kind, settings, message):
    with pytest.raises(ValidationError, match=message):
        create_model(kind, **settings)


def test_epoch_size_weights_rare_term_as_once_per_epoch():
    texts = [f"every {'tenth' * (index % 10 == 0)} {'once' * (index == 0)}" for index in range(1000)]
    model = create_model("documents", epoch_size=100).learn(texts)
    weights = [
        documents.get_term_statistics(model, term).global_weight for term in ("every", "tenth", "once")
    ]
    assert weights == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize("store", [True, False])
def test_random_indexing_preserves_similarities_with_fixed_basis_size(store):
    texts = corpora.generate_texts(1500, vocabulary=20_000, topics=6)
    empty_models = (
        create_model("documents", rank=6, store=store, random_indexing=dimensions)
        for dimensions in (None, 512, 8192)
    )
    unindexed, small, large = (learn_in_batches(500, model, texts).settled() for model in empty_models)
    exact, *approximations = (
        documents.compute_similarity(model, SimilarityQuery(a=texts[:40])).similarities
        for model in (unindexed, small, large)
    )
    small_error, large_error = np.abs(np.subtract(approximations, exact)).mean(axis=(1, 2))
    assert (len(small.basis.vectors), len(large.basis.vectors)) == (512, 8192)
    assert large_error < small_error / 2, "the error should fall with the square root of the dimensions"
    assert large_error < 0.1
    assert documents.find_neighbors(large, NeighborsQuery(term="w5")).neighbors


@pytest.mark.parametrize("learner", [None, {}])
def test_index_vectors_are_independent_of_arrival_order(learner):
    empty = create_model("pairs", learner, weighting="none", random_indexing=300, tolerance=0.01)
    forward, backward = (empty.learn(records).settled() for records in (BIGRAMS, BIGRAMS[::-1]))
    forward_vectors, backward_vectors = (
        np.abs(pairs.project_inputs(model, ProjectQuery(inputs=["c1w0", "c2w1"])).vectors)
        for model in (forward, backward)
    )
    np.testing.assert_allclose(forward_vectors, backward_vectors, atol=0.02)
    unindexed = create_model("pairs", weighting="none").learn(BIGRAMS).settled()
    assert get_singular_values(forward) == pytest.approx(get_singular_values(unindexed), rel=0.2)


@pytest.mark.parametrize(
    ("kind", "records", "settings"),
    [
        ("documents", corpora.WALK_SENTENCES, {"learner": {"staged": False}}),
        ("pairs", SMALL_TABLE, {"learner": {"staged": False}}),
        ("pairs", SMALL_TABLE, {"learner": {"staged": False}, "weighting": "none"}),
        ("pairs", SMALL_TABLE, {"learner": {}, "weighting": "none", "random_indexing": 64}),
    ],
)
def test_hybrid_rate_converges_on_few_observations(kind, records, settings):
    assert create_model(kind, **settings).learn(records).settled().get_progress().state == "converged"


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("staged", [True, False])
def test_first_write_limits_neither_rank_nor_vector_support(store, staged):
    learner = {"criterion": "movement", "staged": staged}
    model = create_model("documents", learner, weighting="none", normalize=False, store=store, rank=2)
    model = model.learn(["hello"]).settled().learn(corpora.WALK_SENTENCES * 3000).settled()
    assert get_singular_values(model) == pytest.approx(np.sqrt(3000) * np.array([5.0325, 1.5745]), rel=0.1)
