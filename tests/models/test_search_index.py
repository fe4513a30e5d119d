"""Search in a corpus that is large enough for the scan to be approximate, and has several segments."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from eigenstream.kernels import thread_pool
from eigenstream.kernels.array_table import ArrayTable
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, search_index, search_query
from eigenstream.schemas.queries import SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora

TEXTS = corpora.generate_texts(4000, length=12)
QUERIES = [" ".join(text.split()[:4]) for text in TEXTS[:10]]


@pytest.fixture(scope="module")
def model():
    records = [record | {"group": int(record["id"]) % 50} for record in corpora.to_documents(TEXTS)]
    model = DocumentModel.create(DocumentSettings(rank=100, language=None))
    for start, stop in [(0, 2500), (2500, 3500), (3500, 4000)]:
        model = model.learn(records[start:stop])
    model = model.settled()
    assert len(model.corpus.segments) > 1
    assert model.basis is model.index_basis
    return model


def find_scores(model, query, **options):
    hits = documents.search(model, SearchQuery(query=query, snippet_length=0, **options)).hits
    return {int(hit.id): hit.score for hit in hits}


@pytest.mark.parametrize("group", [None, 7])
def test_latent_hits_are_those_of_a_full_scan(model, group):
    vectors = np.vstack(
        [model.basis.project_to_unit_vectors(segment.rows) for segment in model.corpus.segments]
    )
    for source in range(10):
        cosines = vectors @ vectors[source]
        allowed = [i for i in np.argsort(-cosines) if i != source and group in (None, i % 50)]
        condition = None if group is None else {"group": group}
        scores = find_scores(model, {"id": str(source)}, latent_weight=1, filter=condition, min_score=-1)
        assert scores == pytest.approx({index: cosines[index] for index in allowed[:10]}, abs=1e-5)


@pytest.mark.parametrize("latent_weight", [None, 1])
def test_pages_do_not_overlap_although_deeper_scans_find_more(model, latent_weight):
    for query in QUERIES:
        options = {"limit": 50, "latent_weight": latent_weight, "min_score": -1}
        pages = [find_scores(model, query, offset=offset, **options) for offset in (0, 50, 100)]
        assert len(set().union(*pages)) == 150


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"latent_weight": 1},
        {"latent_weight": 0.5, "explain": True},
        {"filter": {"group": 7}, "offset": 3},
    ],
)
def test_batch_gives_the_results_of_single_queries(model, options, monkeypatch):
    inputs = [*QUERIES[:4], {"id": "5"}, {"id": "3999"}, "zeppelin", "", QUERIES[0]]
    expected = [documents.search(model, SearchQuery(query=item, **options)).hits for item in inputs]
    monkeypatch.setattr(search_query, "choose_batch_size", lambda model, depth: 3)
    monkeypatch.setattr(thread_pool, "choose_thread_count", lambda work: 1 + (work > 1 << 16))
    results = documents.search(model, SearchQuery(queries=inputs, **options)).results
    assert [ranking.hits for ranking in results] == expected
    assert [len(hits) for hits in expected] == [10] * 6 + [0, 0, 10]


def test_quantized_vectors_hardly_change_relevance(model, monkeypatch):
    quantized = [find_scores(model, query) for query in QUERIES]
    monkeypatch.setattr(search_index, "_MAX_SMALL_SIZE", len(TEXTS))
    for query, scores in zip(QUERIES, quantized, strict=True):
        exact = find_scores(model, query, limit=20)
        assert scores == pytest.approx({index: exact[index] for index in scores}, abs=0.002)


def test_segments_split_between_threads_give_the_same_hits(model, monkeypatch):
    expected = [find_scores(model, query) for query in QUERIES]
    monkeypatch.setattr(thread_pool, "choose_thread_count", lambda work: 3)
    for query, scores in zip(QUERIES, expected, strict=True):
        assert find_scores(model, query) == pytest.approx(scores)


def test_concurrent_first_queries_read_the_table_that_the_index_retains(model, monkeypatch):
    index, barrier = search_index.SearchIndex(model.corpus.segments), Barrier(2, timeout=60)

    def build_table_concurrently(rows):
        barrier.wait()
        return ArrayTable(rows)

    monkeypatch.setattr(search_index, "ArrayTable", build_table_concurrently)
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(lambda _: index.vector_addresses, range(2))
    assert first is second is index.vector_addresses
