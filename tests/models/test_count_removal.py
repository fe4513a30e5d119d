"""Subtraction of events from count models, and the erasure of symbols that it leaves unused."""

import numpy as np
import pytest

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.sentences import build_histories
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.pairs import PairModel
from eigenstream.schemas.predictions import PredictionQuery
from eigenstream.schemas.settings import NgramSettings, PairSettings
from tests.support import corpora
from tests.support.models import round_trip, round_trip_and_validate

SENTENCES = corpora.generate_sentences(300, words=120)


def find_ids(symbols, texts):
    return symbols.find_ids(StringArray.from_texts(texts))


def build_sentence_events(model, sentences):
    words = find_ids(model.vocabulary, [token for sentence in sentences for token in [*sentence, ""]])
    return Events(
        build_histories(words, model.counts.depth, np.zeros(0, np.int64)), words, np.ones(len(words))
    )


def compute_distributions(model, history, method):
    return model.get_predictor(PredictionQuery(method=method)).compute_distributions(history)


def contains_text(model, text):
    return any(text in array.tobytes() for part in model.to_state().parts.values() for array in part.values())


@pytest.mark.parametrize("order", [2, 4])
def test_subtracted_sentences_leave_the_probabilities_of_a_fresh_model(order):
    empty = NgramModel.create(NgramSettings(order=order, rank=8))
    removed = [["secret", *sentence] for sentence in SENTENCES[:40]]
    model = empty.learn(corpora.to_token_records(removed + SENTENCES[40:])).settled()
    model = round_trip(model.subtract_events(build_sentence_events(model, removed), 40, 40))
    fresh = empty.learn(corpora.to_token_records(SENTENCES[40:]))
    erased = model.erase_removed()

    def score_sentences(scored_model):
        history, words, _ = build_sentence_events(scored_model, SENTENCES[40:60])
        predictor = scored_model.get_predictor(PredictionQuery(method="kneser_ney"))
        return predictor.score_events(history, words).probabilities

    for version in (model, erased):
        round_trip_and_validate(version)
        np.testing.assert_allclose(score_sentences(version), score_sentences(fresh), rtol=1e-12)
        assert find_ids(version.vocabulary, ["secret"]) == [-1]
        assert (version.vocabulary_size, version.observations) == (fresh.vocabulary_size, fresh.observations)
    assert (model.needs_compaction, erased.needs_compaction) == (True, False)
    assert not contains_text(erased, b"secret")


def test_removed_item_has_no_probability_and_the_rest_keep_their_total():
    records = [pair | {"count": 0.7} for pair in corpora.to_bigrams(SENTENCES)]
    model = PairModel.create(PairSettings(rank=8)).learn(records).settled()
    [item] = find_ids(model.right, [records[0]["right"]])
    events = model.counts.list_events()
    events = events.take(events.words == item)
    model = model.subtract_events(events._replace(weights=np.full(len(events.words), np.inf)), 1, 1)
    round_trip_and_validate(model)
    assert item not in model.get_term_basis("right")[0].terms
    history = np.arange(20, dtype=np.int32)[None]
    unknown = model.get_predictor(PredictionQuery()).score_events(history, np.full(20, -1, np.int32))
    distributions = compute_distributions(model, history, "low_rank")
    assert not distributions[:, item].any()
    np.testing.assert_allclose(distributions.sum(axis=1) + unknown.probabilities, 1, atol=1e-5)


def test_model_learns_again_after_all_events_are_subtracted():
    empty = PairModel.create(PairSettings(rank=4))
    model = empty.learn([{"left": "a", "right": "b", "count": 0.1}] * 3)
    late_refinement = model.compute_refinement()
    model = model.subtract_events(model.counts.list_events(), 3, 0.3).settled()
    round_trip_and_validate(model)
    assert (model.get_progress().state, model.vocabulary_size) == ("empty", 0)
    assert model.apply_refinement(late_refinement) is model
    assert model.learn([{"left": "c", "right": "d"}]).settled().get_progress().state == "converged"
