"""Snippets, highlights and the bound on a hit's text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, snippets
from eigenstream.schemas.queries import SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora


def find_hits(records, query, **options):
    model = DocumentModel.create(DocumentSettings(language="english")).learn(records)
    return documents.search(model, SearchQuery(query=query, **options)).hits


def get_highlighted_words(hit):
    return [hit.snippet[start:stop] for start, stop in hit.highlights]


@pytest.mark.parametrize(
    ("text", "query", "expected_words"),
    [
        ("🔥 Größe: the <b>Scanners</b> and the scanner", "the scanner", ["Scanners", "scanner"]),
        ("ﬁle E_DISK_FULL on disk", "e_disk_full", ["E_DISK_FULL", "disk"]),
        ("昨日東京都に行った", "東京", ["東京"]),
    ],
)
def test_highlights_cover_words_as_written(text, query, expected_words):
    [hit] = find_hits([text, "unrelated"], query)
    assert (hit.snippet, get_highlighted_words(hit)) == (text, expected_words)


def test_snippet_is_passage_with_most_distinct_terms():
    filler = "lorem ipsum dolor " * 40
    [hit] = find_hits([f"disk disk disk {filler} the disk quota {filler} quota", "other"], "disk quota")
    assert get_highlighted_words(hit) == ["disk", "quota"]
    assert 200 < len(hit.snippet) <= 240
    assert f" {hit.snippet} " in hit.text


words = st.sampled_from(["ink", "naïve", "🙂", "jam", "x" * 40, "\n"])


@given(
    st.lists(st.lists(words, max_size=20).map(" ".join), min_size=1, max_size=4),
    st.integers(3, 60),
    st.integers(0, 9),
)
def test_snippet_and_text_are_bounded_parts_of_document(texts, snippet_length, max_text_length):
    options = {"snippet_length": snippet_length, "max_text_length": max_text_length}
    for hit in find_hits(corpora.to_documents(texts), "ink", min_score=-1, **options):
        text = texts[int(hit.id)]
        assert (hit.text, hit.text_truncated) == (text[:max_text_length], len(text) > max_text_length)
        assert hit.snippet in text
        assert len(hit.snippet) <= snippet_length
        assert bool(hit.highlights) == ("ink" in text)
        assert all("ink".startswith(word) for word in get_highlighted_words(hit))


@pytest.mark.parametrize("filler", ["disk é ", "語"])
def test_long_text_is_truncated_and_has_snippet_from_its_end(filler):
    text = filler * snippets.BLOCK_BYTES + " quota"
    [hit] = find_hits([{"text": text, "long": True}, "disk", "disk"], "disk quota", filter={"long": True})
    assert (hit.text, hit.text_truncated) == (text[:100_000], True)
    assert get_highlighted_words(hit)[-1] == "quota"


def test_snippet_is_start_of_text_past_analysis_limit(monkeypatch):
    monkeypatch.setattr(snippets, "MAX_ANALYZED_BYTES", snippets.BLOCK_BYTES)
    [hit] = find_hits(["start " + "disk " * snippets.BLOCK_BYTES + "quota", "other"], "quota")
    assert (hit.snippet[:10], hit.highlights) == ("start disk", [])


def test_tokens_and_zero_length_have_no_snippet():
    hits = find_hits([{"tokens": ["ink"]}, "jam"], "ink") + find_hits(["ink", "jam"], "ink", snippet_length=0)
    assert [(hit.snippet, hit.highlights) for hit in hits] == [(None, [])] * 2
