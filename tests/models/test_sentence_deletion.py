"""Deleting sentences leaves the model of those that remain."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_aggregation import Events
from eigenstream.models import ngrams
from eigenstream.models.count_model.tuning import MAX_HELD_OUT_EVENTS
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.ngrams.sample import update_sample
from eigenstream.schemas.predictions import NextQuery, PredictionQuery
from eigenstream.schemas.settings import NgramSettings
from tests.support.models import round_trip_and_validate

WORDS = ["ink", "Ink", "jam", "Dr.", "Moss", "tray.", "e-mail", "IPAD"]
RECORDS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).flatmap(
    lambda words: st.sampled_from([" ".join(words), {"tokens": words}])
)


def create_model(records, **options):
    return NgramModel.create(NgramSettings(rank=2, **options)).learn(records)


def score_exactly(model, texts):
    return ngrams.score_texts(model, texts, PredictionQuery(method="kneser_ney")).log10_probabilities


@settings(max_examples=15)
@given(st.lists(st.tuples(RECORDS, st.integers(-4, 8)), min_size=1, max_size=8), st.integers(2, 4))
def test_kneser_ney_equals_a_fresh_model_of_the_surviving_sentences(operations, order):
    model, surviving = create_model(["ink jam"], order=order), ["ink jam"]
    for record, index in operations:
        model = model.learn([record])
        surviving.append(record)
        if 0 <= index < len(surviving):
            model = model.delete([surviving.pop(index)])
    fresh, texts = create_model(surviving, order=order), [" ".join(WORDS), WORDS, "jam ink Moss"]
    for version in (model, round_trip_and_validate(model.erase_removed())):
        np.testing.assert_allclose(score_exactly(version, texts), score_exactly(fresh, texts), rtol=1e-9)
        assert version.observations == fresh.observations


@pytest.mark.parametrize(
    "records",
    [["a b c e"], ["a b c d", "a b c d"], ["a b c d", "never sent"], ["a b"]],
    ids=["made of sent trigrams", "more often than sent", "beside a sent one", "a prefix"],
)
def test_deleting_what_was_never_sent_is_an_error(records):
    with pytest.raises(InvalidInputError) as raised:
        create_model(["a b c d", "x b c e"]).delete(records)
    assert raised.value.code == "sentence_not_found"


def test_model_without_sentence_index_checks_the_ngrams():
    model = replace(create_model(["a b c", "a b d"]), sentence_index=None)
    expected = score_exactly(create_model(["a b d"]), ["a b c d"])
    np.testing.assert_allclose(score_exactly(model.delete(["a b c"]), ["a b c d"]), expected)
    with pytest.raises(InvalidInputError):
        model.delete(["a b c", "a b c"])


def test_deleted_words_and_spellings_leave_every_part():
    secret = "The INK of Xylophonist."
    model = create_model(["The ink is dry.", secret, "The ink is wet."] * 2).settled()
    model = model.delete([secret] * 2).erase_removed()
    stored = b"".join(array.tobytes() for part in model.to_state().parts.values() for array in part.values())
    assert b"ylophonist" not in stored
    assert model.spellings.vocabulary.get_terms(np.arange(model.spellings.vocabulary.size)) == ["The"]
    assert len(model.sample["words"]) == 20
    assert ngrams.next_tokens(model, NextQuery(limit=1)).candidates[0].text == "The"


def test_decayed_sentence_is_subtracted_at_its_present_weight():
    later = ["a b d", "c b a"] * 3
    model = create_model(["a b c"], half_life=4).learn(later).delete(["a b c"])
    expected = score_exactly(create_model(later, half_life=4), ["a b d c b a"])
    np.testing.assert_allclose(score_exactly(model, ["a b d c b a"]), expected)


def test_sample_loses_a_deleted_sentence_whose_ngrams_others_share():
    surviving = ["my pin is ten", "hunt for water", "chunter on"]
    model = create_model([surviving[0], "my pin is hunter", *surviving], unit="character", order=2)
    model = model.delete(["my pin is hunter", surviving[0]])
    terms = model.vocabulary.get_terms(model.sample["words"].astype(np.int64))
    assert "".join(term or "|" for term in terms) == "my pin is ten|hunt for water|chunter on|"


def test_sample_loses_the_fragments_of_a_deleted_sentence():
    model = create_model(["a b c d", "x y", "d a b c d", "a b c d x"], order=2)
    # A run can begin or end within a sentence.
    sample = {name: array[..., 1:].copy() for name, array in model.sample.items()}
    model = replace(model, sample=sample).delete(["a b c d"])
    assert model.vocabulary.get_terms(model.sample["words"][:3].astype(np.int64)) == ["x", "y", ""]


def test_sample_is_bounded_when_deletions_repeat_stream_positions():
    words, sample = np.zeros(MAX_HELD_OUT_EVENTS // 2, np.int32), None
    for _ in range(3):
        sample = update_sample(sample, Events(words[None], words, np.ones(len(words))), start=0, seed=0)
    assert len(sample["words"]) == MAX_HELD_OUT_EVENTS


def test_arpa_export_equals_that_of_a_fresh_model():
    model = create_model(["a b c", "b secret"]).delete(["b secret"])
    assert list(ngrams.export_arpa(model)) == list(ngrams.export_arpa(create_model(["a b c"])))


@pytest.mark.parametrize("half_life", [None, 4])
def test_deleting_everything_leaves_an_empty_model(half_life):
    model = create_model(["a b c", "b d"], half_life=half_life).delete(["b d", "a b c"])
    expected = ngrams.next_tokens(create_model([]), NextQuery()).candidates
    assert list(ngrams.next_tokens(model, NextQuery()).candidates) == list(expected)
    with pytest.raises(InvalidInputError) as raised:
        ngrams.export_arpa(model)
    assert raised.value.code == "model_empty"


@pytest.mark.parametrize("half_life", [3, 5, 7, 11])
def test_decayed_spelling_is_erased_despite_rounding(half_life):
    model = create_model(["an INK pad", "ink"], half_life=half_life).learn(["ink"] * 3).learn(["ink"] * 2)
    assert model.delete(["an INK pad"]).erase_removed().spellings.vocabulary.size == 0


@pytest.mark.parametrize("has_index", [True, False])
def test_deleting_an_empty_text_changes_nothing(has_index):
    model = create_model(["a b"])
    model = model if has_index else replace(model, sentence_index=None)
    assert model.delete(["", "..."]).counts is model.counts
