"""How an n-gram model splits text, writes its words, and completes what is typed."""

import pytest

from eigenstream.models import ngrams
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.ngrams.tokenizer import Tokenizer
from eigenstream.schemas.predictions import NextQuery
from eigenstream.schemas.queries import ComponentsQuery
from eigenstream.schemas.settings import NgramSettings
from tests.support.models import round_trip_and_validate

TEXTS = [
    "Please ask Prof. Moss today.",
    "Book a check-in now.",
    "Die Größe ist falsch.",
    "The tray doesn’t open. The lid of the iPad does.",
    "今日は晴れです。",
]


@pytest.fixture(scope="module")
def model():
    return round_trip_and_validate(NgramModel.create(NgramSettings(rank=4)).learn(TEXTS * 3).settled())


def split_text(*passages):
    text = Tokenizer(by_character=False, has_written_rules=True).split_passages(passages)
    return " ".join(text.spellings.text(token) or "|" for token in text.tokens)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask Dr. Moss. He knows.", "Ask Dr Moss | He knows |"),
        ("ask dr. moss. fix it. thanks", "ask dr moss | fix it | thanks |"),
        ("We like it. They do not.", "We like it | They do not |"),
        ("Das gilt z. B. für Hunde bzw. Katzen. Gut.", "Das gilt z B für Hunde bzw Katzen | Gut |"),
        ("Он живёт в г. Туле, т. е. рядом.", "Он живёт в г Туле т е рядом |"),
        ("Voici Mme. Roux et M. Blanc.", "Voici Mme Roux et M Blanc |"),
        ("See No. 5. No. It is gone.", "See No 5 | No | It is gone |"),
        ("Use one, e.g. this.", "Use one e.g this |"),
        ("Ask Dr.\n\nMoss", "Ask Dr | Moss |"),
        ("A follow-up -- due 2024-01-05 - is late", "A follow-up due 2024-01-05 is late |"),
        ("می\u200cروم max_size", "می\u200cروم max_size |"),
    ],
)
def test_sentences_and_words(text, expected):
    assert split_text(text) == expected


def test_texts_and_tokens_keep_their_order():
    assert split_text("A b.", ["C.", "d"], "E") == "A b | C. d | E |"


@pytest.mark.parametrize(
    ("context", "token", "text"),
    [
        ("Please ask Prof.", "moss", "Moss"),
        ("Book a", "check-in", "check-in"),
        ("Die", "grösse", "Größe"),
        ("The lid of", "the", "the"),
        ("of the", "ipad", "iPad"),
        ("", "the", "The"),
    ],
)
def test_candidate_has_its_commonest_written_form(model, context, token, text):
    [candidate] = ngrams.next_tokens(model, NextQuery(context=context, limit=1)).candidates
    assert (candidate.token, candidate.text) == (token, text)


def test_components_have_written_forms(model):
    [component] = ngrams.list_components(model, ComponentsQuery(limit=1, terms=100)).components
    assert {loading.term: loading.text for loading in component.right}["ipad"] == "iPad"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("The tray doesn't", "The tray doesn’t"),
        ("The tray doesn’", "The tray doesn’t"),
        ("Book a check-", "Book a check-in"),
        ("Die Gro\u0308ß", "Die Größe"),
        ("Please ask Prof.", "Please ask Prof. Moss"),
        ("Please ask ", "Please ask Prof"),
        ("Die Größe,", "Die Größe, ist"),
        ("Book a (", "Book a (check-in"),
        ("今日は晴", "今日は晴れ"),
        ("", "The"),
    ],
)
def test_typed_text_is_completed(model, typed, completed):
    result = ngrams.next_tokens(model, NextQuery(typed=typed, limit=1))
    assert typed.removesuffix(result.unfinished) + result.candidates[0].replacement == completed


def test_typed_characters_get_no_space():
    model = NgramModel.create(NgramSettings(unit="character", rank=2)).learn(["ink jam"])
    assert ngrams.next_tokens(model, NextQuery(typed="in", limit=1)).candidates[0].replacement == "k"


def test_stored_model_keeps_its_abbreviations(model, monkeypatch):
    monkeypatch.setattr("eigenstream.models.ngrams.tokenizer.load_abbreviations", None)
    assert len(ngrams.score_texts(round_trip_and_validate(model), ["Prof. Moss"]).tokens) == 3
