"""Adaptation to a document, and the floor that keeps known words above unseen ones."""

import numpy as np
import pytest
from pydantic import ValidationError

from eigenstream.kernels.text_cache import WINDOW_SIZE
from eigenstream.models import ngrams
from eigenstream.models.ngrams import NgramModel
from eigenstream.schemas.predictions import NextQuery, ProbabilityQuery, ScoreQuery, SentenceList
from eigenstream.schemas.settings import NgramSettings
from tests.support import corpora
from tests.support.models import round_trip_and_validate

METHODS = ["kneser_ney", "low_rank", "low_rank_deep"]


def generate_documents(sentences, seed):
    """Return ``sentences``, where each run of 20 mentions one of 300 names in every sentence."""
    names = np.random.default_rng(seed).integers(300, size=len(sentences) // 20 + 1)
    return [[*sentence, f"name{names[index // 20]}"] for index, sentence in enumerate(sentences)]


SENTENCES = corpora.generate_sentences(3600, words=400)
TRAINING, HELD_OUT = generate_documents(SENTENCES[:3000], 0), generate_documents(SENTENCES[3000:], 1)


@pytest.fixture(scope="module")
def model():
    model = NgramModel.create(NgramSettings(rank=16)).learn(corpora.to_token_records(TRAINING)).settled()
    assert model.tuning.gate
    assert model.adapter.gate
    return round_trip_and_validate(model)


def compute_probabilities(model, context, words, **options):
    pairs = [{"left": context, "right": word} for word in words]
    return ngrams.compute_probability(model, ProbabilityQuery(pairs=pairs, **options)).probabilities


def score_document(model, sentences, **options):
    query = ScoreQuery(inputs=[{"sentences": sentences}], per_token=True, **options)
    return ngrams.score_inputs(model, query).results[0]


def test_fitted_weights_beat_the_prior_ones_which_beat_no_adaptation(model):
    untuned = NgramModel.from_state(model.settings, model.to_state())
    untuned.__dict__["adapter"] = type(model.adapter)(model.adapter.mixture)
    fitted, prior = (score_document(version, HELD_OUT, adapt=True) for version in (model, untuned))
    assert fitted.perplexity < prior.perplexity < score_document(model, HELD_OUT).perplexity


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sentence_count", [None, 0, 30])
def test_distribution_sums_to_one(model, method, sentence_count):
    history = None if sentence_count is None else {"sentences": [*HELD_OUT[:sentence_count], ["novel"]]}
    options = {"method": method, "history": history}
    candidates = ngrams.next_tokens(
        model, NextQuery(context=HELD_OUT[30][:2], limit=10**4, **options)
    ).candidates
    [unseen] = compute_probabilities(model, HELD_OUT[30][:2], ["unseen"], **options)
    assert sum(candidate.probability for candidate in candidates) + unseen == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("sentence_count", [0, 25, len(HELD_OUT) - 1])
def test_history_gives_the_probabilities_of_the_scored_document(model, sentence_count):
    assert sum(map(len, HELD_OUT)) > WINDOW_SIZE
    earlier, sentence = HELD_OUT[:sentence_count], [*HELD_OUT[sentence_count], "novel", "novel"]
    scores = score_document(model, [*earlier, sentence], adapt=True).per_token[-len(sentence) - 1 : -1]
    pairs = [{"left": sentence[:index], "right": word} for index, word in enumerate(sentence)]
    query = ProbabilityQuery(pairs=pairs, history={"sentences": earlier})
    expected = [10**score.log10_probability for score in scores]
    assert ngrams.compute_probability(model, query).probabilities == pytest.approx(expected, rel=1e-3)


def test_inputs_are_separate_documents(model):
    documents = [SentenceList(sentences=HELD_OUT[start : start + 7]) for start in range(0, 140, 7)]
    separate = [ngrams.score_texts(model, [document], adapt=True).totals[0] for document in documents]
    assert ngrams.score_texts(model, documents, adapt=True).totals == pytest.approx(separate, rel=1e-5)


def test_sentences_without_adapt_score_as_separate_inputs(model):
    expected = ngrams.score_texts(model, HELD_OUT).totals.sum()
    assert score_document(model, HELD_OUT).log10_probability == pytest.approx(expected)


@pytest.mark.parametrize("records", [[], ["Meet me at noon."]], ids=["empty", "tiny"])
def test_word_of_the_history_is_suggested_as_it_was_typed(records):
    model = NgramModel.create(NgramSettings(rank=2)).learn(records)
    query = NextQuery(typed="Meet zo", history="I wrote to Zoltán yesterday.")
    assert [candidate.text for candidate in ngrams.next_tokens(model, query).candidates] == ["Zoltán"]
    assert ngrams.next_tokens(model, NextQuery(typed="Meet zo")).candidates == []


def test_history_restores_no_other_deleted_word():
    model = NgramModel.create(NgramSettings(rank=2)).learn(["a b", "zone", "zoo"]).delete(["zone", "zoo"])
    candidates = ngrams.next_tokens(model, NextQuery(prefix="z", history="zoo")).candidates
    assert [candidate.token for candidate in candidates] == ["zoo"]


def test_thesis_method_rejects_adaptation():
    with pytest.raises(ValidationError):
        ScoreQuery(inputs=[], adapt=True, method="additive")


@pytest.mark.parametrize("method", METHODS)
def test_every_known_word_is_more_probable_than_an_unseen_one(model, method):
    for sentence in HELD_OUT[:20]:
        candidates = ngrams.next_tokens(
            model, NextQuery(context=sentence[:3], limit=10**4, method=method)
        ).candidates
        assert [candidates[-1].probability] >= compute_probabilities(
            model, sentence[:3], ["unseen"], method=method
        )
