"""Spelling corrections of search queries."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from eigenstream.kernels.edit_distance import compute_edit_costs
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel
from eigenstream.schemas.queries import SearchQuery
from eigenstream.schemas.settings import DocumentSettings

TEXTS = [
    "The connection to the university times out",
    "Monitor flickers with error E_NO_SIGNAL 40412",
    "The mouse needs a new cable",
    "Another cable is broken",
    "Cabin booking: café, клавиатура",
    "My e-mail doesn't load, and I can't log in",
]


def build_model(language):
    records = [{"id": index, "text": text} for index, text in enumerate(TEXTS)]
    return DocumentModel.create(DocumentSettings(language=language)).learn(records)


def run_search(model, **query):
    return documents.search(model, SearchQuery(**query))


@pytest.mark.parametrize("language", [None, "english"])
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("monitr", "monitor"),
        ("Connectoin", "connection"),
        ("unvierstiy", "university"),
        ("clickers", "flickers"),
        ("cabie", "cable"),
        ("emial", "email"),
        ("клавитура", "клавиатура"),
    ],
)
def test_misspelt_word_is_searched_as_the_known_one(language, typed, expected):
    model = build_model(language)
    result = run_search(model, query=f"new {typed}, {typed}")
    assert (result.corrections, result.unknown_terms) == ({typed: expected}, [])
    assert result.hits == run_search(model, query=f"new {expected}, {expected}").hits


@pytest.mark.parametrize(
    "query",
    ["40413", "E_NO_SIGNEL", "MONITR", "monitr2", "monitr.conf", "newMonitr", "cafe", "nev", "house",
     "timber", {"tokens": ["monitr"]}],
)  # fmt: skip
def test_identifiers_numbers_known_and_distant_words_are_not_corrected(query):
    assert run_search(build_model("english"), query=query).corrections == {}


@pytest.mark.parametrize("query", ["cant", "doesnt"])
def test_contraction_without_its_apostrophe_is_not_corrected(query):
    assert run_search(build_model("english"), query=query).corrections == {}


def test_each_query_has_its_own_corrections_unless_they_are_disabled():
    model = build_model("english")
    results = run_search(model, queries=["mouse", "monitr"]).results
    assert [result.corrections for result in results] == [{}, {"monitr": "monitor"}]
    result = run_search(model, query="monitr", correct_spelling=False)
    assert (result.hits, result.corrections, result.unknown_terms) == ([], {}, ["monitr"])


def test_word_of_a_replaced_document_is_not_suggested():
    model = build_model("english").learn([{"id": 1, "text": "solved"}])
    assert run_search(model, query="monitr").corrections == {}


@cache
def compute_distance(left, right):
    if not (left and right):
        return len(left + right)
    distances = [
        compute_distance(left[1:], right) + 1,
        compute_distance(left, right[1:]) + 1,
        compute_distance(left[1:], right[1:]) + (left[0] != right[0]),
    ]
    if len(left) > 1 and left[:2] == right[1::-1]:
        distances.append(compute_distance(left[2:], right[2:]) + 1)
    return min(distances)


@pytest.mark.parametrize("max_edits", [1, 2])
def test_edit_costs_match_the_recursive_definition(max_edits):
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("abé"), rng.integers(1, 7))) for _ in range(300)]
    for word in [string for string in strings if len(string) > 2][:10]:
        costs = np.array([compute_distance(string, word) + (string[0] != word[0]) for string in strings])
        code_points = np.array(list(map(ord, word)), np.int32)
        actual = compute_edit_costs(*StringArray.from_texts(strings), code_points, max_edits, False)
        assert actual.tolist() == np.where(costs <= max_edits, costs, np.inf).tolist()


def test_unknown_terms_are_words_and_not_stems_or_joined_forms():
    result = run_search(build_model("english"), query="Whose Zebras, mouse-cable \u3164 or égouts_cable?")
    assert result.unknown_terms == ["zebras", "égouts"]


def test_tokeniser_1_does_not_report_the_parts_of_a_known_word_as_unknown():
    model = DocumentModel.create(DocumentSettings(language=None))
    corpus = replace(model.corpus, analyzer=replace(model.corpus.analyzer, version="1"))
    model = replace(model, corpus=corpus).learn(["parseDate fails", "other"])
    assert run_search(model, query="parseDate zebra").unknown_terms == ["zebra"]
