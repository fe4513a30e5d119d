"""Embed and rerank texts that a documents model does not store."""

import base64
import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.kernels.jit import Float64Array
from eigenstream.models import documents, spectrum
from eigenstream.models.documents import DocumentModel
from eigenstream.models.row_blocks import RowBlocks, build_response, iter_blocks
from eigenstream.schemas import embeddings
from eigenstream.schemas.queries import Input, ProjectQuery, SearchQuery, SearchResult, SimilarityQuery


def _create_fallback_vector(text: str, dimensions: int) -> Float64Array:
    """Return a unit vector for a ``text`` whose projection is zero, of which a vector store's cosine is NaN.

    Its signs are a hash of ``text``, so unrelated texts do not match each other. It lies in the weaker half
    of the components, where other texts have the least weight.
    """
    count = (dimensions + 1) // 2
    digest = np.frombuffer(hashlib.shake_128(text.encode()).digest(count), np.uint8)
    return np.pad(np.where(digest & 1, 1, -1) / np.sqrt(count), (dimensions - count, 0))


def embed_texts(model: DocumentModel, query: embeddings.EmbeddingsQuery) -> embeddings.Embeddings:
    """Return unit-length projections, because clients of this API use dot products as cosines."""
    project_query = ProjectQuery(
        inputs=[Input(text=text) for text in query.input], dimensions=query.dimensions
    )
    projections = documents.project_inputs(model, project_query).vectors
    unit_vectors = np.concatenate(
        [spectrum.normalize_rows(np.array(block)).astype("<f4") for block in iter_blocks(projections)]
    )
    for index in np.flatnonzero(~unit_vectors.any(axis=1)):
        unit_vectors[index] = _create_fallback_vector(query.input[index], unit_vectors.shape[1])
    is_base64 = query.encoding_format == "base64"

    def build_rows(block: slice) -> list[dict[str, Any]]:
        return [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.tobytes()).decode() if is_base64 else vector.tolist(),
            }
            for index, vector in enumerate(unit_vectors[block], block.start)
        ]

    data = RowBlocks(len(unit_vectors), unit_vectors.shape[1], build_rows)
    word_count = sum(len(text.split()) for text in query.input)
    usage = embeddings.Usage(prompt_tokens=word_count, total_tokens=word_count)
    return build_response(embeddings.Embeddings, model=query.model, data=data, usage=usage)


def _compute_lexical_scores(model: DocumentModel, query: Input, texts: list[str]) -> Float64Array:
    """Return ``BM25 / max BM25`` from a temporary index, so that terms unknown to ``model`` also count."""
    index_model = DocumentModel.create(model.settings.model_copy(update={"store": True}))
    index_model = replace(
        index_model, corpus=replace(index_model.corpus, analyzer=model.corpus.analyzer.pin_language())
    ).learn({"id": index, "text": text, "learn": False} for index, text in enumerate(texts))
    result = documents.search(
        index_model,
        SearchQuery(
            query=query,
            limit=len(texts),
            latent_weight=0,
            correct_spelling=False,
            max_text_length=0,
            snippet_length=0,
        ),
    )
    assert isinstance(result, SearchResult)
    scores = np.zeros(len(texts))
    for hit in result.hits:
        scores[int(hit.id)] = hit.score
    return scores


def rerank_documents(model: DocumentModel, query: embeddings.RerankQuery) -> embeddings.Reranked:
    """Rank ``query.documents`` by ``w · max(cosine, 0) + (1 − w) · BM25 / max BM25``."""
    texts = query.documents
    query_input = Input(text=query.query)
    latent_weight = query.latent_weight
    if max_tokens := query.max_tokens_per_doc:
        texts = [" ".join(text.split(maxsplit=max_tokens)[:max_tokens]) for text in texts]
    similarity_query = SimilarityQuery(a=[query_input], b=[Input(text=text) for text in texts])
    [[cosines]] = map(
        np.array, iter_blocks(documents.compute_similarity(model, similarity_query).similarities)
    )
    scores = (
        latent_weight * cosines.clip(min=0)
        + (1 - latent_weight) * _compute_lexical_scores(model, query_input, texts)
    ).clip(0, 1)
    order = np.argsort(-scores, kind="stable")[: query.top_n].tolist()
    results = [embeddings.Relevance(index=index, relevance_score=scores[index]) for index in order]
    for result in results if query.return_documents else ():
        result.document = embeddings.RankedDocument(text=query.documents[result.index])
    return embeddings.Reranked(results=results)
