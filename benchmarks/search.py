"""Compare search with FAISS and bm25s."""

from contextlib import closing
from itertools import chain

import bm25s
import faiss
import numpy as np

from benchmarks.measurement import time_call
from benchmarks.raw_http import RawConnection
from benchmarks.results import Comparison
from benchmarks.server import load_model, open_stored_model, start_service
from eigenstream.models.documents.candidates import CandidateSelector
from eigenstream.models.documents.inputs import resolve_inputs
from eigenstream.models.documents.rescoring import Rescorer
from eigenstream.models.documents.scan import CorpusScanner, LexicalMatches
from eigenstream.models.documents.search_query import QueryBatch, ScoringMethod, choose_batch_size
from eigenstream.schemas.queries import Input, SearchQuery

_SINGLE_QUERY_COUNT = 200
_BATCH_SIZE = 1000
_LATENT_QUERY = SearchQuery(queries=[], latent_weight=1, min_score=-1)


def embed_texts(model, texts):
    rows = resolve_inputs(model.corpus, [Input(text=text) for text in texts]).rows
    return model.basis.project_to_unit_vectors(rows)


def compute_document_vectors(model):
    """Return the exact unit vector of every position, on the live basis."""
    return np.vstack([model.basis.project_to_unit_vectors(segment.rows) for segment in model.corpus.segments])


def find_latent_top_10(model, queries):
    """Run the two stages of a search with ``latent_weight`` 1, from query vectors to positions."""
    selector, rankings = CandidateSelector(model, CorpusScanner(model.corpus), _LATENT_QUERY, False), []
    batch_size = choose_batch_size(model, selector.depths[-1])
    for start in range(0, len(queries), batch_size):
        directions = queries[start : start + batch_size]
        matches, source_positions = LexicalMatches.create_empty(len(directions)), np.full(len(directions), -1)
        batch = QueryBatch(ScoringMethod.BLEND, 1, None, directions, matches, source_positions)
        pages = Rescorer(model, batch).select_pages(selector.select_candidates(batch), _LATENT_QUERY)
        rankings.append(pages.positions)
    return np.concatenate(rankings).reshape(-1, 10)


def _compare_latent_search(corpus, model, faiss_index, document_vectors):
    """Give both sides query vectors, half from whole documents and half from phrases."""

    texts = zip(corpus.sample_texts(_BATCH_SIZE // 2), corpus.sample_phrases(_BATCH_SIZE // 2), strict=True)
    all_queries = embed_texts(model, chain.from_iterable(texts))
    all_queries = all_queries[all_queries.any(axis=1)]
    for job, batches in [
        ("Latent top 10, singly", all_queries[:_SINGLE_QUERY_COUNT, None]),
        ("Latent top 10, in a batch", all_queries[None]),
    ]:
        queries = np.vstack(batches)
        our_s, positions = time_call(
            lambda batches=batches: [find_latent_top_10(model, batch) for batch in batches]
        )
        peer_s, exact_scores = time_call(
            lambda batches=batches: [faiss_index.search(batch, 10)[0] for batch in batches]
        )
        # Recall compares scores, not positions, so that ties count as correct.
        our_scores = np.einsum("qd,qkd->qk", queries, document_vectors[np.vstack(positions)])
        recall = np.mean(our_scores >= np.vstack(exact_scores)[:, -1:] - 1e-5)
        costs = our_s / len(queries), peer_s / len(queries)
        yield Comparison(job, "FAISS `IndexFlatIP`", *costs, f"recall {recall:.4f}; 1")


def _compare_hybrid_search(corpus, service, api, model, faiss_index):
    """The peers' time excludes projecting the query, merging their results and fetching the texts."""
    phrases = corpus.sample_phrases(_SINGLE_QUERY_COUNT)
    queries = embed_texts(model, phrases)
    bm25_index = bm25s.BM25(k1=1.2, backend="numba")
    bm25_index.index(bm25s.tokenize(corpus.texts, stopwords=None, show_progress=False), show_progress=False)

    def search_with_bm25s():
        for phrase in phrases:
            tokens = bm25s.tokenize(phrase, stopwords=None, return_ids=False, show_progress=False)
            # bm25s rejects a query without tokens, and more threads slow down a single query.
            if tokens[0]:
                bm25_index.retrieve(tokens, k=10, show_progress=False, n_threads=1)

    # The peers are timed separately, because each one's spinning threads would slow the other.
    bm25s_s, _ = time_call(search_with_bm25s)
    faiss_s, _ = time_call(lambda: [faiss_index.search(query, 10) for query in queries[:, None]])
    bodies = [{"query": phrase} for phrase in phrases]
    with closing(RawConnection(service.http.base_url.port, f"{api.path}/search", bodies)) as connection:
        our_s, _ = time_call(lambda: [connection.time_request() for _ in phrases])
    costs = our_s / len(phrases), (bm25s_s + faiss_s) / len(phrases)
    return Comparison("Default search, over HTTP", "FAISS flat + bm25s, in process", *costs)


def compare_search(corpus):
    with start_service() as (service, _):
        api, _ = load_model(service, corpus.ndjson)
        model = open_stored_model(service, api)
        document_vectors = compute_document_vectors(model)
        faiss_index = faiss.IndexFlatIP(document_vectors.shape[1])
        faiss_index.add(document_vectors)
        yield from _compare_latent_search(corpus, model, faiss_index, document_vectors)
        yield _compare_hybrid_search(corpus, service, api, model, faiss_index)


JOBS = {"search": compare_search}
