"""The terms that the analyzer derives from text, and what they let a search find."""

import unicodedata
from collections import Counter
from itertools import product
from string import ascii_lowercase

import numpy as np
import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.string_table import MAX_TERM_BYTES, StringArray
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.terms import LANGUAGES_THAT_CHANGE_INITIALS, TermExtractor, stem_words
from eigenstream.schemas.queries import ComponentsQuery, NeighborsQuery, ProjectQuery, SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support.models import round_trip
from tests.support.mutations import FUZZ_SCALE

PLAIN = TermExtractor(None, frozenset())
ENGLISH = TermExtractor("english", frozenset(["it", "is", "the", "several"]))


def count_texts(extractor, *texts):
    terms, indptr, columns, counts = extractor.count_terms(StringArray.from_texts(texts))
    entries = list(zip(map(terms.text, columns), counts.tolist(), strict=True))
    return [dict(entries[indptr[row] : indptr[row + 1]]) for row in range(len(texts))]


def build_model(texts, **settings):
    records = [{"id": text, "text": text} for text in texts]
    return DocumentModel.create(DocumentSettings(**settings)).learn(records)


def search_hits(model, query, **options):
    return documents.search(model, SearchQuery(query=query, **options)).hits


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain words, 12.", "plain words 12"),
        ("E_NO_DISK", "e no disk eno nodisk e_no_disk enodisk"),
        ("Hi-Fi", "hi fi hifi"),
        ("Vue.js", "vue js vuejs vue.js"),
        ("v4.0.7", "v4 0 7 v4.0 0.7 v4.0.7 4.0.7"),
        ("jo@mail.org", "jo mail org mail.org jo@mail.org jomailorg"),
        ("std::map", "std map stdmap std::map"),
        ("parseHTTPDate URLs", "parsehttpdate parse http date urls"),
        ("g++ F# .NET", "g g++ f f# net .net"),
        ("2,500 1,2 555-0199 3-1", "2 500 2500 1 555 0199 5550199 3 3-1"),
        ("wait...what--no", "wait what no"),
        ("Brand® 9€ 🚀👍🏽 🇳🇴 ─", "brand ® 9 € 🚀 👍 🇳🇴"),
        ("ＶＰＮ Straße İzmir hy\xadphen", "vpn strasse izmir hyphen"),
        ("Åre Łuk cœur", "åre are łuk luk cœur coeur"),
        ("किताब がき мой", "किताब がき мой"),
        ("打印机 iPad壊れた", "打 打印 印 印机 机 ipad i pad 壊 壊れ れた"),
        ("학교에서", "학 학교 교에 에서"),
    ],
)
def test_text_gives_its_words_parts_and_wholes(text, expected):
    assert set(count_texts(PLAIN, text)[0]) == set(expected.split())


@pytest.mark.parametrize("text", ["déjà-vu", "학교에서", "ガイド", "Ёлка"])
def test_decomposed_text_has_the_same_terms(text):
    assert count_texts(PLAIN, unicodedata.normalize("NFD", text)) == count_texts(PLAIN, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("several severe e-mails", "several sever e mail email"),
        ("max.retries", "max retri maxretri max.retries"),
        ("call IT today", "call it IT today"),
        ("IT", "it IT"),
        ("IT IS THE END", "it is the end"),
    ],
)
def test_stop_words_and_identifiers_are_not_stemmed(text, expected):
    assert set(count_texts(ENGLISH, text)[0]) == set(expected.split())


def test_offsets_are_those_of_the_written_characters():
    text = "😀 Große Hi-Fi-Boxen"
    terms, columns, starts, stops = PLAIN.locate_terms(text)
    spans = {
        terms.text(column): text[start:stop]
        for column, start, stop in zip(columns, starts, stops, strict=True)
    }
    assert (spans["grosse"], spans["hifi"], spans["boxen"]) == ("Große", "Hi-Fi", "Boxen")


def test_any_text_has_equal_terms_alone_in_a_batch_and_when_located():
    pieces = [*"aZ7 .-_,:+#@/$\n\0é\u0301\u200d\u3164ـ漢あ한😀🇩\ufdfa．", "IT", "IT ", "Abc", "000", "x" * 70]
    for seed in range(150 * FUZZ_SCALE):
        rng = np.random.default_rng(seed)
        alphabet = rng.integers(len(pieces), size=rng.choice([2, 4, 30]))
        texts = ["".join(pieces[index] for index in rng.choice(alphabet, size)) for size in (1, 0, 7, 600)]
        for text, counts in zip(texts, count_texts(ENGLISH, *texts), strict=True):
            terms, columns, starts, stops = ENGLISH.locate_terms(text)
            assert Counter(map(terms.text, columns)) == counts, seed
            assert all(counts), seed
            assert ((starts >= 0) & (starts < stops) & (stops <= len(text))).all(), seed


def list_occurrences(extractor, text, terms=None):
    terms, *arrays = extractor.locate_terms(text, terms)
    return [(terms.text(column), start, stop) for column, start, stop in zip(*arrays, strict=True)]


@pytest.mark.parametrize("language", [None, "english", "irish"])
def test_selected_terms_have_the_occurrences_that_they_have_among_all(language):
    extractor, rng = TermExtractor(language, ENGLISH.stop_words), np.random.default_rng(0)
    pieces = [*"   aI-.é", "IT ", "IS ", "Dying ", "the ", "bhfuil ", "getURLs", "x2"]
    for _ in range(40 * FUZZ_SCALE):
        text = "".join(rng.choice(pieces, 30))
        occurrences = list_occurrences(extractor, text)
        selected_terms = {term for term, _, _ in occurrences[:: rng.integers(5, 30)]}
        assert list_occurrences(extractor, text, StringArray.from_texts(selected_terms)) == [
            occurrence for occurrence in occurrences if occurrence[0] in selected_terms
        ]


def test_only_listed_stemmers_change_initials():
    words = [f"{a}{b}{suffix}" for a, b in product(ascii_lowercase, repeat=2) for suffix in ("", "s", "ando")]
    assert {
        language
        for language in Stemmer.algorithms()
        if any(stem[0] != word[0] for stem, word in zip(stem_words(words, language), words, strict=True))
    } == LANGUAGES_THAT_CHANGE_INITIALS


def test_short_phrase_has_equal_terms_alone_and_in_a_batch():
    rng = np.random.default_rng(0)
    pieces = [*"    I'\"(),.:;!?", "running", "It", "is", "a"]
    texts = ["".join(rng.choice(pieces, rng.integers(1, 6))) for _ in range(500 * FUZZ_SCALE)]
    assert [count_texts(ENGLISH, text)[0] for text in texts] == count_texts(ENGLISH, *texts)


def test_large_batch_has_the_counts_of_its_documents():
    texts = [f"IT said k{index % 900}.v{index % 7} IT IS é{index} " * 20 for index in range(2000)]
    assert count_texts(ENGLISH, *texts)[::333] == count_texts(ENGLISH, *texts[::333])


def test_word_that_expands_when_folded_is_truncated():
    [counts] = count_texts(PLAIN, "\ufdfa" * MAX_TERM_BYTES)
    assert max(len(term.encode()) for term in counts) <= MAX_TERM_BYTES


@pytest.mark.parametrize("language", [None, "english"])
@pytest.mark.parametrize(
    ("query", "expected", "other"),
    [
        ("E_DISK_FULL", "The nightly backup of the archive stops with E_DISK_FULL", "E_DISK_BUSY disk full"),
        ("F#", "A primer on F#", "A primer on F"),
        ("1.4.2", "Release v1.4.2 is out", "Release 2.4.1 is out"),
        ("1.4.2", "The new release of the server is 1.4.2", "Release 1.4.20"),
        ("10.1.0.7", "Cannot reach 10.1.0.7:443", "Cannot reach 10.0.1.7"),
        ("vuejs", "Vue.js fails to mount", "Vue fails to mount"),
        ("log-in", "The login page is slow", "The page is slow"),
        ("io.retry.limit", "We set app.core.io.retry.limit to five today", "io.retry, retry.limit, limit"),
        ("android 9", "Android 9 hangs", "Android 8 hangs"),
        ("to be or not to be", "To be or not to be", "It has to work"),
        ("🔥", "The server is on 🔥", "The server is down"),
        ("résumé", "Send a résumé", "Send a resume"),
    ],
)
def test_exact_spelling_ranks_strictly_first(query, expected, other, language):
    first, *rest = search_hits(build_model([other, expected, "Order more paper"], language=language), query)
    assert first.id == expected
    assert all(hit.score < first.score for hit in rest)


def test_acronym_outranks_the_stop_word():
    model = build_model(
        ["it is what it is, and it works", "Ask the IT team about laptops"], language="english"
    )
    assert search_hits(model, "IT")[0].id == "Ask the IT team about laptops"


def test_explanation_includes_the_bonus_of_a_literal_match():
    model = build_model(["set a.b.max.size to ten", "max.size of a b", "other text"])
    for hit in search_hits(model, "b.max.size", explain=True):
        assert hit.explanation.latent + hit.explanation.lexical == pytest.approx(hit.score, abs=1e-4)


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        ("french", "les données", "donnees"),
        ("spanish", "la canción", "cancion"),
        ("russian", "зелёная ёлка", "елка"),
        ("greek", "καλή μέρα", "ΜΕΡΑ"),
        ("turkish", "KAPI açık", "kapı"),
        ("arabic", "كِتَاب أَحْمَد", "احمد"),
        (None, "שָׁלוֹם", "שלום"),
        (None, "đường phố", "duong"),
        (None, "الغرفة ٤٢", "42"),
        (None, "학교에서 만나요", "학교"),
    ],
)
def test_query_as_typed_finds_the_written_word(language, text, query):
    hits = search_hits(build_model([text, "other"], language=language), query, correct_spelling=False)
    assert hits[0].id == text


def list_basis_terms(model):
    return set(model.corpus.vocabulary.get_terms(model.basis.terms))


def test_stop_word_is_indexed_but_outside_the_basis():
    model = build_model(["the cat", "a dog"], language="english")
    assert list_basis_terms(model) == {"cat", "dog"}
    assert documents.get_term_statistics(model, "the").documents == 1
    projections = documents.project_inputs(model, ProjectQuery(inputs=["cat", "the cat, which"]))
    assert projections.novelty[0] == pytest.approx(projections.novelty[1])


def test_model_of_only_stop_words_is_searchable():
    assert search_hits(build_model(["to be", "the who"], language="english"), "who")[0].id == "the who"


def test_tokens_and_features_are_verbatim_even_if_they_are_stop_words():
    records = [{"tokens": ["the", "Hi-Fi"]}, "The cats of Rome", {"features": {"a": 2}}]
    model = round_trip(DocumentModel.create(DocumentSettings(language="english")).learn(records))
    assert list_basis_terms(model.learn(["a cat"])) == {"the", "Hi-Fi", "a", "cat", "rome"}


def test_components_and_neighbors_show_the_commonest_written_form():
    texts = ["directory of the café", "directory listing", "directories in Paris", "Paris café"]
    model = build_model(texts, language="english")
    [component] = documents.list_components(model, ComponentsQuery(limit=1, terms=9)).components
    assert sorted(loading.text for loading in component.terms) == ["Paris", "café", "directory", "listing"]
    assert {loading.text: loading.term for loading in component.terms}["directory"] == "directori"
    neighbors = documents.find_neighbors(model, NeighborsQuery(term="Cafés")).neighbors
    assert sorted(neighbor.text for neighbor in neighbors) == ["Paris", "directory", "listing"]


def test_component_has_the_requested_number_of_distinct_texts():
    model = build_model(["menú.día menú.día sopa", "other"], language=None)
    for component in documents.list_components(model, ComponentsQuery(terms=3)).components:
        assert len({loading.text for loading in component.terms}) == len(component.terms) == 3


def test_written_form_of_a_replaced_document_is_not_shown():
    model = build_model([f"filler{index} directory" for index in range(9)], language="english")
    model = model.learn([{"id": "x", "text": "Directories " * 50}]).learn([{"id": "x", "text": "other"}])
    neighbors = documents.find_neighbors(model, NeighborsQuery(term="filler1", limit=20)).neighbors
    assert {neighbor.term: neighbor.text for neighbor in neighbors}["directori"] == "directory"


@given(
    st.lists(st.sampled_from(["It", "it", "several", "runs", "Running"]) | st.text("aeisyzA", max_size=45))
)
def test_text_has_the_same_terms_alone_and_in_a_batch(words):
    text = " ".join(words)
    for extractor in (PLAIN, ENGLISH):
        assert count_texts(extractor, text) == count_texts(extractor, text, "")[:1]
