"""The n-gram model as a library."""

import copy
from functools import cache
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels import clipped, count_aggregation
from eigenstream.models import ngrams, registry
from eigenstream.models.count_model import batch_splitting, mixture
from eigenstream.models.count_model.tuning import LogLosses
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.parts import CorruptState, keep_in_memory
from eigenstream.schemas.predictions import CountMethod, NextQuery, ProbabilityQuery, ScoreQuery
from eigenstream.schemas.queries import NeighborsQuery
from eigenstream.schemas.settings import NgramSettings
from tests.support import corpora
from tests.support.corpora import to_token_records
from tests.support.kneser_ney import START, KneserNey
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip

METHODS = get_args(CountMethod)
TRAIN, TEST = corpora.generate_sentences(2400), corpora.generate_sentences(400, seed=1)

WORDS = st.sampled_from(["a", "b", "c", "d", "<s>", "</s>", "<unk>"])
WRITES = st.lists(st.lists(st.lists(WORDS, max_size=6), min_size=1, max_size=6), min_size=1, max_size=5)


def create_model(**settings):
    return NgramModel.create(NgramSettings(**settings))


def compute_probabilities(model, context, next_words, **options):
    pairs = [{"left": context, "right": word} for word in next_words]
    return ngrams.compute_probability(model, ProbabilityQuery(pairs=pairs, **options)).probabilities


def score_inputs(model, inputs, **options):
    return ngrams.score_inputs(model, ScoreQuery(inputs=inputs, **options))


@cache
def build_versions():
    """Return empty, tiny, fresh, stale (with new words), belatedly refined and fully refined models."""
    fresh = create_model(order=4, rank=12).learn(to_token_records(TRAIN[:600])).settled()
    with_new_words = [[*sentence, f"new{index % 40}"] for index, sentence in enumerate(TRAIN[600:1200])]
    stale = learn_in_batches(150, fresh, to_token_records(with_new_words))
    late = learn_in_batches(400, stale, to_token_records(TRAIN[1200:]))
    late = late.apply_refinement(stale.compute_refinement())
    assert all(model.tuning.gate and model.tuning.exponents is not None for model in (fresh, stale, late))
    return [create_model(), create_model().learn(["red fox"]), fresh, stale, round_trip(late), late.settled()]


@given(WRITES, st.integers(2, 5), st.lists(WORDS, max_size=5), st.booleans())
def test_kneser_ney_matches_reference_for_any_batching(writes, order, context, bos):
    model = create_model(order=order)
    for write in writes:
        model = model.learn(to_token_records(write))
    reference = KneserNey.from_sentences(order, [sentence for write in writes for sentence in write])
    next_words = ["a", "<s>", "</s>", "<unk>", None, "never"]
    expected = [reference.compute_probability([START] * bos + context, word) for word in next_words]
    actual = compute_probabilities(model, context, next_words, method="kneser_ney", bos=bos)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_kneser_ney_matches_reference_after_merges_and_compaction(order):
    earlier = learn_in_batches(37, create_model(order=order), to_token_records(TRAIN[:800]))
    model = learn_in_batches(90, earlier, to_token_records(TRAIN[800:1000]))
    model = model.apply_refinement(earlier.compute_refinement())
    reference, sentences = KneserNey.from_sentences(order, TRAIN[:1000]), TEST[:50] + TRAIN[790:810]
    expected = [
        sum(
            np.log10(reference.compute_probability([START, *sentence[:index]], word))
            for index, word in enumerate([*sentence, None])
        )
        for sentence in sentences
    ]
    results = score_inputs(model, sentences, method="kneser_ney").results
    assert [result.log10_probability for result in results] == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
@given(
    version=st.integers(0, 5),
    context=st.lists(st.sampled_from([*TRAIN[0], "c3w40", "new7", "never"]), max_size=4)
    | st.sampled_from([sentence[:3] for sentence in TRAIN[::50]]),
    bos=st.booleans(),
)
def test_probabilities_sum_to_one_and_match_next_tokens(method, version, context, bos):
    model, options = build_versions()[version], {"method": method, "bos": bos}
    candidates = ngrams.next_tokens(model, NextQuery(context=context, limit=10_000, **options)).candidates
    tokens = [candidate.token for candidate in candidates]
    *known, unknown = compute_probabilities(model, context, [*tokens, "never"], **options)
    assert len(known) == model.vocabulary_size + 1
    assert min(*known, unknown) > 0
    assert sum(known) + unknown == pytest.approx(1, abs=1e-5)
    assert [candidate.probability for candidate in candidates] == pytest.approx(known, rel=1e-3)


def test_probabilities_sum_to_one_with_uncovered_words_and_uncached_sums(monkeypatch):
    monkeypatch.setattr(NgramModel, "MAX_COVERED_WORDS", 100)
    monkeypatch.setattr(NgramModel, "MAX_PRECOMPUTED_ENTRIES", 2000)
    model = create_model(rank=12).learn(to_token_records(TRAIN)).settled()
    all_words = [*{word for sentence in TRAIN for word in sentence}, None, "never"]
    assert np.isnan(model.low_rank.part["sums"]).mean() > 0.9
    for method in METHODS:
        for sentence in TEST[:5]:
            total = sum(compute_probabilities(model, sentence, all_words, method=method))
            assert total == pytest.approx(1, abs=1e-5)


def test_row_sums_are_computed_once_for_versions_with_the_same_factors(monkeypatch):
    monkeypatch.setattr(NgramModel, "MAX_PRECOMPUTED_ENTRIES", 2000)
    model = create_model(rank=12).learn(to_token_records(TRAIN[:600])).settled()
    restored = NgramModel.from_state(model.settings, model.to_state())
    expected = score_inputs(model, TEST).perplexity
    monkeypatch.delattr(clipped, "compute_row_sums")
    assert score_inputs(restored, TEST).perplexity == expected


def test_low_rank_lowers_perplexity_by_reported_ratio():
    model = create_model().learn(to_token_records(TRAIN[:2000])).settled()
    default, deep, baseline = (score_inputs(model, TEST, method=method).perplexity for method in METHODS)
    assert deep < default < 0.92 * baseline
    held_out = model.get_progress().held_out_perplexity
    assert held_out.low_rank / held_out.kneser_ney == pytest.approx(default / baseline, rel=0.05)


def test_deep_method_lowers_perplexity_of_small_model_with_many_rare_words():
    rng = np.random.default_rng(0)
    train, test = (
        [[*sentence, f"rare{rng.zipf(1.05)}"] for sentence in sentences] for sentences in (TRAIN[:200], TEST)
    )
    model = create_model().learn(to_token_records(train)).settled()
    kneser_ney, low_rank, deep = (
        score_inputs(model, test, method=method).perplexity_without_oov
        for method in ("kneser_ney", "low_rank", "low_rank_deep")
    )
    assert deep < low_rank < kneser_ney


def test_running_perplexity_scores_write_before_learning():
    model = create_model().learn(to_token_records(TRAIN)).settled()
    updated = model.learn(to_token_records(TEST[:100])).running_losses
    decayed = model.running_losses.add_with_decay(LogLosses(), score_inputs(model, TEST[:100]).tokens)
    for method in ("low_rank", "kneser_ney"):
        expected = score_inputs(model, TEST[:100], method=method)
        added_loss = getattr(updated, method) - getattr(decayed, method)
        assert np.exp(added_loss / expected.tokens) == pytest.approx(expected.perplexity)


def test_low_rank_is_no_worse_than_kneser_ney_on_random_text():
    noise = np.random.default_rng(0).integers(0, 400, (900, 8)).astype(str).tolist()
    model = create_model().learn(to_token_records(noise[:300])).settled()
    baseline = score_inputs(model, noise[300:], method="kneser_ney")
    assert score_inputs(model, noise[300:]).perplexity <= baseline.perplexity


def test_per_token_reports_matched_order_and_low_rank_share():
    model, prefix = build_versions()[-1], TRAIN[0][:3]
    [result] = score_inputs(model, [[*prefix, "never"]], per_token=True).results
    assert [(score.token, score.order, score.oov) for score in result.per_token] == [
        *zip(prefix, [2, 3, 4], [False] * 3, strict=True),
        ("never", 0, True),
        (None, 1, False),
    ]
    total = sum(score.log10_probability for score in result.per_token)
    assert total == pytest.approx(result.log10_probability)
    assert 0 < result.per_token[2].low_rank_share < 1
    [baseline] = score_inputs(model, [prefix], per_token=True, method="kneser_ney").results
    assert not any(score.low_rank_share for score in baseline.per_token)


def test_score_texts_is_independent_of_block_size(monkeypatch):
    model = build_versions()[4]
    inputs = ["", *map(" ".join, TEST[:20]), "", TEST[20], "never seen", ""]
    response = score_inputs(model, inputs)
    monkeypatch.setattr(mixture, "SCORE_BLOCK_SIZE", 7)
    scores = ngrams.score_texts(model, inputs)
    expected_totals = [score_inputs(model, [passage]).results[0].log10_probability for passage in inputs]
    assert scores.totals == pytest.approx(expected_totals)
    assert scores.perplexity == pytest.approx(response.perplexity)
    assert [(result.tokens, result.oov) for result in response.results[-2:]] == [(3, 2), (0, 0)]


def test_tables_are_independent_of_key_range_count(monkeypatch):
    def build_layers():
        model = learn_in_batches(100, create_model(order=4, rank=4), to_token_records(TRAIN[:500]))
        return [
            {name: array.tolist() for name, array in layer.items()}
            for layer in model.counts.to_state().parts.values()
        ]

    expected, split_key_ranges = build_layers(), count_aggregation.split_key_ranges
    monkeypatch.setattr(count_aggregation, "split_key_ranges", lambda size: split_key_ranges(330 * size))
    assert len(count_aggregation.split_key_ranges(1000)) > len(split_key_ranges(1000))
    assert build_layers() == expected


def test_large_first_write_defers_tuning_to_refinement(monkeypatch):
    monkeypatch.setattr(batch_splitting, "EDGE_CHUNK_SIZE", 200)
    model = create_model(rank=12).learn(to_token_records(TRAIN))
    assert model.factors.right.effective_rank == 12
    assert not model.tuning.event_count
    assert model.settled().tuning.gate


def test_refinement_compacts_tables_after_bulk_load_but_not_after_one_sentence():
    loaded = create_model(rank=4).learn(to_token_records(TRAIN)).learn(to_token_records(TEST[:1])).settled()
    updated = loaded.learn(to_token_records(TEST[1:2])).settled()
    assert [len(model.counts.levels[-1].layers) for model in (loaded, updated)] == [1, 2]


def test_score_query_round_trips_through_json():
    query = ScoreQuery(inputs=["a b", ["a", 1], {"text": "c"}])
    assert ScoreQuery.model_validate_json(query.model_dump_json(warnings="error")) == query


def test_learning_and_scoring_tokenize_identically():
    model = create_model().learn(["The cat's here. It’s 3.5 kg!\n\nA title", "?!"])
    sentences = [["the", "cat's", "here"], ["it's", "3.5", "kg"], ["a", "title"]]
    assert model.observations == 3
    text, empty = score_inputs(model, ["THE cat's here. It's 3.5 kg!\n\nA title", ""]).results
    assert text.log10_probability == pytest.approx(
        sum(result.log10_probability for result in score_inputs(model, sentences).results)
    )
    assert (text.tokens, text.oov, empty.tokens, empty.perplexity) == (11, 0, 0, None)
    [unmarked] = score_inputs(model, ["a title. a title"], bos=False, eos=False, per_token=True).results
    assert [(score.token, score.order) for score in unmarked.per_token] == [
        ("a", 1),
        ("title", 2),
        (None, 3),
        ("a", 2),
        ("title", 3),
    ]


@pytest.mark.parametrize(
    ("unit", "context", "expected"),
    [
        ("word", "Red", "fox"),
        ("word", "red fox. ", "red"),
        ("character", "red ", "f"),
        ("character", "red", " "),
    ],
)
def test_next_token_continues_from_end_of_context(unit, context, expected):
    model = create_model(unit=unit).learn(["red fox"] * 3)
    assert ngrams.next_tokens(model, NextQuery(context=context)).candidates[0].token == expected


def test_probability_matches_score_after_ideographic_full_stop():
    model = create_model(unit="character").learn(["「はい。」そうだ。"] * 5)
    score = score_inputs(model, ["「はい。」"], per_token=True).results[0].per_token[4]
    assert compute_probabilities(model, "「はい。", ["」"]) == pytest.approx([10**score.log10_probability])


def test_probability_folds_right_side_after_text_context():
    model = create_model().learn(["New York is big"])
    assert compute_probabilities(model, "New", ["York"]) == compute_probabilities(model, ["new"], ["york"])


@pytest.mark.parametrize("side", ["left", "right"])
def test_neighbors_are_words_of_same_class(side):
    queries = [NeighborsQuery(term=f"C{word_class}W1", limit=1, side=side) for word_class in range(12)]
    nearest = [ngrams.find_neighbors(build_versions()[-1], query).neighbors[0].term for query in queries]
    assert sum(term.startswith(f"c{word_class}w") for word_class, term in enumerate(nearest)) >= 9


def test_write_size_is_independent_of_table_size():
    sentences = np.random.default_rng(0).integers(0, 5000, (30_000, 12)).astype(str).tolist()
    model = create_model(rank=4).learn(to_token_records(sentences)).settled()
    written_bytes = []
    for sentence in TEST[:100]:
        model, previous = model.learn([{"tokens": sentence}]), model
        written_bytes.append(measure_state_bytes(model, beyond=previous))
    assert np.mean(written_bytes) < measure_state_bytes(model) / 1000
    assert max(len(table.layers) for table in model.counts.tables) <= 15


def mark_corrupt(model, *roles):
    scalar_state, parts = model.to_state()
    assert parts.keys() >= set(roles)
    intact_parts = {role: part for role, part in parts.items() if role not in roles}
    return CorruptState(scalar_state, intact_parts, {role: {} for role in roles})


def validate_as_archive(model):
    return registry.restore_and_validate(model.settings.model_dump(), *round_trip(model).to_state())


def recover_model(model, *corrupt_roles):
    state = mark_corrupt(model, *corrupt_roles)
    assert NgramModel.describe_data_loss(model.settings, state) is None
    return validate_as_archive(NgramModel.rebuild_derived_state(model.settings, state, keep_in_memory))


def test_corrupt_sample_is_discarded_and_tuning_is_retained():
    model = build_versions()[2]
    recovered = recover_model(model, "sample")
    assert (recovered.sample, recovered.get_progress().state) == (None, "converged")
    # Neither a second recovery nor a change of rank has a sample to tune on.
    for version in (recovered, recover_model(recovered, "left"), round_trip(recovered, rank=8).settled()):
        np.testing.assert_equal(dict(version.tuning.part), dict(model.tuning.part))
        assert version.tuning.to_state() == model.tuning.to_state()
    for method in METHODS:
        expected = score_inputs(model, TEST[:50], method=method).perplexity
        assert score_inputs(recovered, TEST[:50], method=method).perplexity == pytest.approx(
            expected, rel=0.01
        )


def test_corrupt_sample_and_tuning_fall_back_to_kneser_ney_until_sample_refills():
    model = build_versions()[2]
    recovered = recover_model(model, "sample", "tuning")
    baseline = score_inputs(model, TEST[:50], method="kneser_ney")
    assert score_inputs(recovered, TEST[:50]).perplexity == baseline.perplexity

    short = validate_as_archive(recovered.learn(to_token_records(TRAIN[600:602])).settled())
    assert len(short.sample["words"]) == short.event_count - model.event_count
    assert not short.tuning.event_count

    refilled = validate_as_archive(short.learn(to_token_records(TRAIN[602:1200])).settled())
    assert refilled.tuning.gate
    assert refilled.tuning.event_count == refilled.event_count


def test_short_sample_does_not_replace_existing_tuning():
    model = build_versions()[2]
    short = recover_model(model, "sample").learn(to_token_records(TRAIN[600:602]))
    assert round_trip(short, rank=8).settled().tuning.to_state() == model.tuning.to_state()


@pytest.mark.parametrize("role", ["spellings/0", "sentences/0", "abbreviations"])
def test_model_deletes_sentences_after_losing_a_text_part(role):
    model = NgramModel.create(NgramSettings(rank=2)).learn(["Ask Dr. Moss.", "The iPad."])
    model = validate_as_archive(recover_model(model, role).delete(["Ask Dr. Moss."]).erase_removed())
    assert (model.observations, model.vocabulary_size) == (1, 2)


def test_corrupt_count_table_is_data_loss():
    model = build_versions()[2]
    assert NgramModel.describe_data_loss(model.settings, mark_corrupt(model, "sample", "table0/0"))


def test_deep_copy_of_queried_model_reads_its_own_counts():
    model, query = create_model().learn(to_token_records(TRAIN[:50])), ScoreQuery(inputs=[" ".join(TRAIN[0])])
    expected = registry.execute_query("m", model, "score", query)
    copied_model = copy.deepcopy(model)
    for table in model.counts.levels:
        for layer in table.layers:
            layer["counts"][:] = 0
    assert registry.execute_query("m", copied_model, "score", query) == expected
