"""Similarity, ranking and paging."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from eigenstream.kernels import relevance
from eigenstream.kernels.candidates import merge_rankings
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.candidates import Candidates, list_candidate_depths
from eigenstream.schemas.queries import SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora, reference

TEXTS = corpora.generate_texts(250, vocabulary=400, topics=6, length=8)
TICKETS = {
    "badge": "The badge reader at the gate is slow",
    "screen": "A screen flickers in the lobby",
    "mail": "Mail bounces when the attachment is large",
    "calendar": "The calendar shows the wrong week",
}


def train_model(records, **settings):
    return DocumentModel.create(DocumentSettings(**settings)).learn(records).settled()


def train_tickets(**settings):
    return train_model([{"id": name, "text": text} for name, text in TICKETS.items()], **settings)


@cache
def get_model():
    records = [record | {"group": int(record["id"]) % 7} for record in corpora.to_documents(TEXTS)]
    return train_model(records, rank=12, language=None, tolerance=1e-5)


def find_hits(model, query, **options):
    return documents.search(model, SearchQuery(query=query, **options)).hits


def test_query_by_id_is_ranked_by_kernel_cosine():
    matrix = reference.build_weighted_matrix(TEXTS)[1]
    latent = matrix @ np.linalg.svd(matrix, full_matrices=False)[2][:12].T
    kernel = latent @ latent.T + 3 * matrix @ matrix.T
    expected = kernel[5] / np.sqrt(kernel[5, 5] * kernel.diagonal())
    hits = find_hits(get_model(), {"id": "5"})
    assert [int(hit.id) for hit in hits] == np.argsort(-expected)[1:11].tolist()
    assert [hit.score for hit in hits] == [hit.similarity for hit in hits]
    np.testing.assert_allclose([hit.similarity for hit in hits], np.sort(expected)[-2:-12:-1], atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"latent_weight": 0}, {"latent_weight": 1}, {"filter": {"group": 2}}, {"offset": 60}]
)
def test_similarity_is_symmetric_and_independent_of_options(options):
    [hit] = find_hits(get_model(), TEXTS[5], limit=1, **{"offset": 1} | options)
    reverse_hits = find_hits(get_model(), {"id": hit.id}, limit=250, min_score=-1)
    assert hit.similarity == pytest.approx({hit.id: hit.similarity for hit in reverse_hits}["5"], abs=1e-6)


@pytest.mark.parametrize("language", [None, "english"])
def test_poor_best_match_has_low_score_and_similarity(language):
    model, query = train_tickets(language=language), "The ceiling in the lobby collapsed onto the piano"
    hit = find_hits(model, query)[0]
    assert (hit.id, hit.score) == ("screen", pytest.approx(hit.similarity))
    assert hit.similarity < 0.5
    assert find_hits(model, query, min_similarity=0.5) == []


def test_only_equal_text_has_similarity_one():
    [hit] = find_hits(get_model(), TEXTS[9], min_similarity=1)
    assert (hit.id, hit.score) == ("9", pytest.approx(1))
    assert find_hits(get_model(), f"{TEXTS[9]} 40404", limit=1)[0].similarity < 0.97


def test_copies_are_similar_when_every_term_weighs_zero():
    model = train_model(corpora.to_documents(["disk full"] * 2))
    assert [(hit.id, hit.similarity) for hit in find_hits(model, {"id": "0"})] == [("1", 1)]


def test_min_similarity_applies_before_limit():
    all_hits = find_hits(get_model(), "w3 w40", limit=50)
    threshold = sorted(hit.similarity for hit in all_hits)[-6]
    expected_ids = [hit.id for hit in all_hits if hit.similarity >= threshold][:5]
    assert expected_ids != [hit.id for hit in all_hits[:5]]
    assert [
        hit.id for hit in find_hits(get_model(), "w3 w40", limit=5, min_similarity=threshold)
    ] == expected_ids


def test_rank_by_overrides_default_of_each_form_of_query():
    by_text = find_hits(get_model(), TEXTS[5], rank_by="similarity", offset=1)
    assert [hit.id for hit in by_text] == [hit.id for hit in find_hits(get_model(), {"id": "5"})]
    by_relevance = find_hits(get_model(), {"id": "5"}, rank_by="relevance")
    assert by_relevance[-1].score != pytest.approx(by_relevance[-1].similarity)
    with pytest.raises(ValidationError, match="latent_weight"):
        SearchQuery(query="w1", rank_by="similarity", latent_weight=1)


def test_explanation_sums_to_similarity():
    for hit in find_hits(get_model(), {"id": "5"}, explain=True):
        assert hit.explanation.latent + hit.explanation.lexical == pytest.approx(hit.similarity, abs=1e-5)


def test_stop_words_only_separate_other_matches():
    texts = ["vitamin b", "vitamin a", "a cold", "to be or not to be"]
    model = train_model(corpora.to_documents(texts), language="english")
    assert [hit.id for hit in find_hits(model, "vitamin a")] == ["1", "0"]
    assert [hit.id for hit in find_hits(model, "not to be")] == ["3"]
    assert find_hits(model, "a zeppelin") == []


def test_score_moves_towards_scores_of_similar_matches():
    angles = np.array([0, 0.2, 0.6, -0.6, 0.9])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    lexical_scores = np.array([1, 0, 0, 0, 0.01], np.float32)
    matches = np.array([[0, 4]]), lexical_scores[[0, 4]][None], np.ones(2, np.float32)
    directions = relevance.expand_queries(vectors[:1], vectors, *matches)
    scores = relevance.compute_relevance(
        directions, vectors, np.array([0, 5]), np.arange(5), lexical_scores, *matches
    )
    # Documents 2 and 3 have equal blends, but the weak match 4 is a neighbor only of document 2.
    assert scores[0] == 1
    assert scores[3] > scores[2] + 0.05


def test_search_uses_whole_basis_until_a_lower_rank_is_learned():
    model = get_model()
    changed = DocumentModel.from_state(model.settings.model_copy(update={"rank": 5}), model.to_state())
    assert find_hits(changed, TEXTS[7]) == find_hits(model, TEXTS[7])


def test_vectors_cached_for_one_basis_are_not_used_for_another():
    model, positions = get_model(), np.array([7, -1, 0])
    index = model.corpus.search_index
    for basis in (model.basis, train_model(TEXTS[:50], rank=12, language=None).basis):
        expected = basis.project_to_unit_vectors(index.get_rows(positions))
        index.project_rows(positions[:1], basis)
        np.testing.assert_array_equal(index.project_rows(positions, basis), expected)


def test_copies_tie_in_order_of_arrival():
    model = get_model().learn([{"id": f"copy{index}", "text": TEXTS[7]} for index in range(130)])
    hits = [hit for offset in (0, 45, 90) for hit in find_hits(model, TEXTS[7], offset=offset, limit=45)]
    assert [hit.id for hit in hits[:131]] == ["7", *(f"copy{index}" for index in range(130))]


@given(st.integers(0, 500), st.integers(20, 130), st.integers(0, 2**32))
def test_pages_partition_documents_whatever_the_candidate_order(size, limit, seed):
    rng = np.random.default_rng(seed)
    rankings, scores = [rng.permutation(size), rng.permutation(size)], rng.random(size, np.float32)
    positions = []
    for offset in range(0, size, limit):
        depth = list_candidate_depths(offset + limit)[-1]
        candidates = Candidates(
            *merge_rankings(*(ranking[None, :depth] for ranking in rankings), np.array([-1]), 1)
        )
        candidate_scores = scores[candidates.positions]
        page = candidates.select_pages(candidate_scores, 0, offset, limit)
        assert (np.diff(candidate_scores[page]) <= 0).all()
        positions += candidates.positions[page].tolist()
    assert sorted(positions) == list(range(size))
