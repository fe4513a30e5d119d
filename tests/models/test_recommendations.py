"""Recommendations from a pair model: the scoring rule, live updates, fitting and running recall."""

from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import sparse

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.csr import from_scipy, to_scipy
from eigenstream.kernels.item_graph import multiply_pruned
from eigenstream.models import pairs, registry
from eigenstream.models.pairs.deletion import DeletionBatch, PairPattern
from eigenstream.models.pairs.recommendation.graph import build_base_layer, get_neighbor_rows
from eigenstream.models.pairs.recommendation.scorer import ScoringWeights
from eigenstream.models.parts import CorruptState, ModelState, keep_in_memory
from eigenstream.schemas.recommendations import RecommendQuery
from eigenstream.schemas.settings import PairSettings
from tests.support.item_graph import compute_dense_graph

GROUP_COUNT, GROUP_SIZE, USER_COUNT = 15, 20, 750


def create_model(records, **settings):
    return pairs.PairModel.create(PairSettings(**settings)).learn(records).settled()


def recommend(model, **fields):
    return pairs.recommend_items(model, RecommendQuery(**fields))


def list_items(model, **fields):
    return [entry.item for entry in recommend(model, **fields).items]


def restore_model(model):
    return registry.restore_and_validate(model.settings.model_dump(), *model.to_state())


@cache
def generate_histories():
    """Return eight items of one group for each user. The catalogue is too large to refine within a write."""
    rng = np.random.default_rng(0)
    return {
        f"u{user}": [f"g{user % GROUP_COUNT}-{item}" for item in rng.permutation(GROUP_SIZE)[:8]]
        for user in range(USER_COUNT)
    }


@cache
def create_group_model():
    """Return a model of the first seven items of each history."""
    return create_model(
        ({"left": user, "right": items[:7]} for user, items in generate_histories().items()), rank=16
    )


def test_pruned_product_retains_largest_entries():
    left, right = (sparse.random_array((40, 40), density=0.3, rng=seed) for seed in (0, 1))
    expected = (left @ right).toarray()
    np.fill_diagonal(expected, 0)
    product = multiply_pruned(
        from_scipy(left), from_scipy(right), np.arange(40, dtype=np.int32), 40, 10**6, 5
    )
    actual = to_scipy(product, 40).toarray()
    assert ((actual != 0).sum(axis=1) == 5).all()
    assert np.allclose(actual[actual != 0], expected[actual != 0], rtol=1e-5)
    assert (np.sort(actual)[:, -5] * 1.125 >= (expected * (actual == 0)).max(axis=1)).all()


def test_sampled_product_is_unbiased():
    left, right = (
        from_scipy(sparse.csr_array(np.ones((1, 2000)))),
        from_scipy(sparse.csr_array(np.ones((2000, 100)))),
    )
    product = multiply_pruned(left, right, np.zeros(1, np.int32), 100, 1, 100)
    assert len(product.values) == 99
    assert np.allclose(product.values, 2000, rtol=0.05)


def test_scores_match_dense_reference():
    table = (np.random.default_rng(0).random((60, 30)) < 0.2).astype(float)
    model = create_model([f"u{user}\t{item}" for user, item in np.argwhere(table)], rank=5, tolerance=1e-4)
    degrees, weights = table.sum(axis=0), ScoringWeights()
    matrix = table / np.sqrt(np.outer(table.sum(axis=1) + 8, degrees + 8))
    _, singular_values, vectors = np.linalg.svd(matrix)
    eigenvalues, ridge = singular_values[:5] ** 2, 5 * np.square(matrix).sum() / 30
    slope, gram = 1 / (ridge + eigenvalues[-1]), matrix.T @ matrix
    gains = weights[:3] @ np.array([eigenvalues / (eigenvalues + ridge), slope * eigenvalues, np.ones(5)])
    operator = vectors[:5].T * gains @ vectors[:5] + weights.graph_weight * slope * gram
    expected = table[3] / np.sqrt(degrees + 8) @ operator * (degrees + 8) ** weights.degree_exponent
    expected[table[3] > 0] = -np.inf
    result = recommend(model, user="u3")
    items = [int(entry.item) for entry in result.items]
    assert items == np.argsort(-expected)[:10].tolist()
    ratios = [entry.score for entry in result.items] / expected[items]
    assert np.allclose(ratios, ratios[0], rtol=1e-3)


@pytest.mark.parametrize("customer_count", [40, 1500])
def test_catalogue_smaller_than_rank_generalizes(customer_count):
    rng = np.random.default_rng(1)
    baskets = [rng.permutation(5) + 5 * (customer % 4) for customer in range(customer_count)]
    model = create_model(
        {"left": index, "right": basket[:4].tolist()} for index, basket in enumerate(baskets)
    )
    results = recommend(model, queries=[{"user": index} for index in range(customer_count)], limit=1).results
    assert [result.items[0].item for result in results] == [str(basket[4]) for basket in baskets]


def test_user_items_and_batch_agree():
    model, history = create_group_model(), generate_histories()["u1"][:7]
    by_user = list_items(model, user="u1")
    assert all(item.startswith("g1-") and item not in history for item in by_user)
    results = recommend(
        model, queries=[{"user": "u1"}, {"items": [*history, "new"]}, {"user": "nobody"}]
    ).results
    assert [[entry.item for entry in result.items] for result in results[:2]] == [by_user, by_user]
    assert [result.unknown_terms for result in results] == [[], ["new"], ["nobody"]]
    assert [result.personalized for result in results] == [True, True, False]
    assert recommend(model, queries=[]).results == []


def test_filters_restrict_items():
    model, history = create_group_model(), generate_histories()["u1"][:7]
    ranked = list_items(model, user="u1", limit=1000)
    assert len(ranked) == GROUP_COUNT * GROUP_SIZE - 7
    assert list_items(model, user="u1", exclude=[*ranked[:2], "new"]) == ranked[2:12]
    assert list_items(model, user="u1", candidates=[ranked[200], "new", history[0], ranked[3]]) == [
        ranked[3],
        ranked[200],
    ]
    assert list_items(model, user="u1", candidates=[]) == []
    assert set(history) < set(list_items(model, user="u1", exclude_seen=False, limit=GROUP_SIZE))


def test_history_without_neighbors_gets_items_with_most_users():
    model = create_model(["a\ttea", "b\ttea", "c\ttea", "a\tjam", "b\tjam", "d\tsalt\t500"])
    for fields in [{"user": "nobody"}, {"items": []}, {"user": "d"}]:
        result = recommend(model, limit=2, **fields)
        assert ([entry.item for entry in result.items], result.personalized) == (["tea", "jam"], False)
    assert list_items(pairs.PairModel.create(PairSettings()), user="a") == []


def test_write_counts_before_refinement():
    records = [{"left": f"new{user}", "right": ["novel", "sequel"]} for user in range(3)]
    model = restore_model(create_group_model().learn([*records, {"left": "fan", "right": ["g4-0", "g4-1"]}]))
    assert model.staleness > 0
    assert all(item.startswith("g4-") for item in list_items(model, user="fan"))
    assert list_items(model, items=["novel"], limit=1) == ["sequel"]


def test_new_best_seller_outranks_its_rare_companions():
    records = [
        {"left": f"new{user}", "right": ["novel", "sequel", f"extra{user % 30}"]} for user in range(900)
    ]
    assert list_items(create_group_model().learn(records), items=["novel"], limit=1) == ["sequel"]


def test_refinement_retains_writes_made_while_it_ran():
    def add_user(model, user):
        return model.learn([{"left": user, "right": ["novel", "sequel", "g0-0"]}])

    source = add_user(create_group_model(), "a")
    refinement, model = source.compute_refinement(), source
    for user in "bcdef":
        model = add_user(model, user)
    refined = model.apply_refinement(refinement)
    assert len(refined.recommender.graph.layers) == 2
    assert np.allclose(compute_dense_graph(refined), compute_dense_graph(model.settled()), atol=1e-6)
    assert np.allclose(refined.item_scorer.degrees, refined.word_frequencies)


def test_uninformative_counts_do_not_change_recommendations():
    rng = np.random.default_rng(2)
    histories = {user: items[:7] for user, items in generate_histories().items()}
    lines = [
        f"{user}\t{item}\t{rng.zipf(1.3) % 10**6 + 1}" for user, items in histories.items() for item in items
    ]
    model = create_model(lines, rank=16)
    assert model.recommender.weights.count_exponent == 0
    assert np.allclose(compute_dense_graph(model), compute_dense_graph(create_group_model()))
    results = recommend(model, queries=[{"user": user} for user in histories]).results
    assert all(
        entry.item.startswith(f"g{user % GROUP_COUNT}-")
        for user, result in enumerate(results)
        for entry in result.items
    )


def test_informative_counts_weigh_history():
    rng, lines = np.random.default_rng(3), []
    for user, items in generate_histories().items():
        lines += [f"{user}\t{item}\t200" for item in items[:4]]
        lines += [f"{user}\tg{rng.integers(GROUP_COUNT)}-{rng.integers(GROUP_SIZE)}" for _ in range(4)]
    recommender = create_model(lines, rank=16).recommender
    assert recommender.fitted_changes
    assert recommender.weights.count_exponent > 0


def test_repeated_item_weighs_more_in_history():
    model = create_model(["a\ttea", "a\tlemon", "b\tbread", "b\tjam"])
    for favorite, expected in [("tea", "lemon"), ("bread", "jam")]:
        assert list_items(model, items=["tea", "bread", favorite], limit=1) == [expected]


def test_running_recall_ranks_pairs_before_learning_them():
    model, histories = create_group_model(), dict(list(generate_histories().items())[:100])
    assert model.recommender.weights != ScoringWeights()
    popular = list_items(model, items=[], limit=20)
    expected_hits = np.sum(
        [
            (
                1,
                items[7] in list_items(model, user=user),
                items[7] in [item for item in popular if item not in items[:7]][:10],
            )
            for user, items in histories.items()
        ],
        axis=0,
    )
    repeats = [f"u200\t{generate_histories()['u200'][0]}"]
    updated = model.learn([*(f"{user}\t{items[7]}" for user, items in histories.items()), *repeats])
    assert np.allclose(
        updated.recommender.hits, np.multiply(model.recommender.hits, np.exp(-100 / 2000)) + expected_hits
    )
    recall = restore_model(updated).get_progress().running_recall
    assert recall.recommend > 0.5 > 0.1 > recall.popular


def test_model_without_stored_recommender_recommends():
    model = create_group_model()
    scalar_state, parts = model.to_state()
    scalar_state = {key: value for key, value in scalar_state.items() if key != "recommender"}
    parts = {role: part for role, part in parts.items() if not role.startswith("item_")}
    restored = pairs.PairModel.from_state(model.settings, ModelState(scalar_state, parts)).learn(
        ["fan\tg4-0"]
    )
    assert all(item.startswith("g4-") for item in list_items(restored, user="fan"))


def test_corrupt_graph_is_rebuilt():
    model = create_group_model()
    scalar_state, parts = model.to_state()
    state = CorruptState(
        scalar_state, {role: parts[role] for role in parts.keys() - {"item_graph/0"}}, {"item_graph/0": {}}
    )
    assert model.describe_data_loss(model.settings, state) is None
    rebuilt = model.rebuild_derived_state(model.settings, state, keep_in_memory)
    assert np.allclose(compute_dense_graph(rebuilt), compute_dense_graph(model))


@pytest.mark.parametrize(
    "fields",
    [{}, {"user": "a", "items": []}, {"queries": [{}]}, {"queries": [{"user": "a"}] * 101, "limit": 10_000}],
)
def test_invalid_query_is_rejected(fields):
    with pytest.raises(ValidationError):
        RecommendQuery(**fields)


def test_unweighted_model_rejects_recommendations():
    with pytest.raises(InvalidInputError) as error:
        recommend(create_model(["a\tb"], weighting="none", store=False), user="a")
    assert error.value.code == "not_stored"


def delete_pairs(model, *patterns):
    return model.apply_batches([DeletionBatch.from_patterns(patterns).to_part()])


def test_erasure_removes_links_of_deleted_user():
    model = create_group_model()
    for item in "abc":
        model = model.learn([f"deleted\t{item}", f"other-{item}\t{item}"])
    assert list_items(model, items=["a"])[:2] == ["b", "c"]
    erased = restore_model(delete_pairs(model, PairPattern(left="deleted")).erase_removed())
    assert not recommend(erased, items=["a"]).personalized


def test_refinement_started_before_erasure_does_not_restore_links():
    model = create_group_model().learn(["x\ta", "x\tb", "y\tb"])
    refinement = model.compute_refinement()
    erased = restore_model(delete_pairs(model, PairPattern("x", "b")).erase_removed())
    refined = erased.apply_refinement(refinement)
    assert refined.fit is refinement.fit
    assert not recommend(refined, items=["a"]).personalized


def test_repeats_in_long_history_do_not_raise_popularity():
    model = create_group_model().learn([{"left": "crawler", "right": list(range(1100))}])
    repeated = model.learn(["crawler\t7"]).learn(["crawler\t7"])
    assert np.array_equal(repeated.item_scorer.degrees, model.item_scorer.degrees)


def test_graph_with_selected_rows_equals_those_rows_of_complete_graph():
    model = create_group_model()
    table, item_count = model.counts.read_distance_rows(1), model.right.size
    needs_row = np.arange(item_count) % 3 == 0
    complete, selected = (build_base_layer(table, item_count, mask) for mask in (None, needs_row))
    expected, actual = (to_scipy(get_neighbor_rows(layer), item_count) for layer in (complete, selected))
    assert np.array_equal(actual.toarray(), expected.toarray() * needs_row[:, None])
    assert np.array_equal(selected["degrees"], complete["degrees"])
