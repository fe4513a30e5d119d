"""The queries that ``interfaces`` times, each with a small and a large input."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from eigenstream.schemas import embeddings, maps, predictions, queries, recommendations, symbols, trends


class QueryRoute(NamedTuple):
    operation: str
    query_class: type
    path: str
    """After the model's path, unless it is absolute."""
    method: str = "POST"


class TimedQuery(NamedTuple):
    label: str
    route: QueryRoute
    fields: dict[str, Any]
    call_client: Callable
    """Takes the client's handle of the model."""
    command: tuple | None = None
    """The command, and its arguments after the model's name."""


_TYPED_TEXT = "one of th"
_SEARCH = QueryRoute("search", queries.SearchQuery, "search")
_LIST = QueryRoute("documents", queries.DocumentListQuery, "documents", "GET")
_PROJECT = QueryRoute("project", queries.ProjectQuery, "project")
_SIMILARITY = QueryRoute("similarity", queries.SimilarityQuery, "similarity")
_NEIGHBORS = QueryRoute("neighbors", queries.NeighborsQuery, "neighbors")
_COMPONENTS = QueryRoute("components", queries.ComponentsQuery, "components", "GET")
_TRENDS = QueryRoute("trends", trends.TrendsQuery, "trends")
_MAP = QueryRoute("map", maps.MapQuery, "map", "GET")
_EMBEDDINGS = QueryRoute("embeddings", embeddings.EmbeddingsQuery, "/v1/embeddings")
_RERANK = QueryRoute("rerank", embeddings.RerankQuery, "/v2/rerank")
_SCORE = QueryRoute("score", predictions.ScoreQuery, "score")
_PROBABILITY = QueryRoute("probability", predictions.ProbabilityQuery, "probability")
_NEXT = QueryRoute("next", predictions.NextQuery, "next")
_RECOMMEND = QueryRoute("recommend", recommendations.RecommendQuery, "recommend")
_SYMBOLS = QueryRoute("symbols", symbols.SymbolsQuery, "symbols", "GET")


def _format_options(fields):
    """Return the command-line options that have the names and values of ``fields``."""
    return tuple(
        f"--{name}"
        if value is True
        else f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in fields.items()
    )


def _describe_uniform_query(label, route, method_name, command=None, argument=None, **options):
    """Describe a query whose ``options`` have the same names in every interface.

    ``argument`` is the name and value of a field that the client and the command take by position.
    """
    fields = dict([argument] if argument else ())
    return TimedQuery(
        label,
        route,
        fields | options,
        lambda handle: getattr(handle, method_name)(*fields.values(), **options),
        command and (command, *_format_options(options), "--", *fields.values()),
    )


def iter_document_queries(corpus, size, _):
    describe = _describe_uniform_query
    [phrase], texts, limit = corpus.sample_phrases(1), corpus.sample_texts(size), max(size, 10)
    query, term, hits = ("query", phrase), ("term", "people"), f"{limit:,} hits"
    yield describe(f"Search, {hits}", _SEARCH, "search", "search", query, limit=limit)
    yield describe(f"Explained search, {hits}", _SEARCH, "search", "search", query, limit=limit, explain=True)
    condition = {"number": {"$gte": len(corpus.texts) // 2}}
    yield describe(
        f"Filtered search, {hits}", _SEARCH, "search", "search", query, limit=limit, filter=condition
    )
    yield TimedQuery(
        f"Similar, {hits}",
        _SEARCH,
        {"query": {"id": "0"}, "limit": limit},
        lambda handle: handle.similar("0", limit=limit),
        ("similar", "0", f"--limit={limit}"),
    )
    yield describe(
        f"Search, a batch of {size:,}", _SEARCH, "search_many", None, ("queries", corpus.sample_phrases(size))
    )
    yield describe(f"List {limit:,} documents", _LIST, "list_documents", "list", limit=limit)
    yield describe(f"Project, a batch of {size:,}", _PROJECT, "project", None, ("inputs", texts))
    yield describe(f"Similarities, {size:,} × {size:,}", _SIMILARITY, "similarity", None, ("a", texts))
    yield describe(f"Neighbours, {limit:,} terms", _NEIGHBORS, "neighbors", "neighbors", term, limit=limit)
    yield describe(f"Components, {limit:,} terms each", _COMPONENTS, "components", "components", terms=limit)
    recent = max(size // 2, 50)
    yield describe(f"Trends in {recent:,} documents", _TRENDS, "trends", "trends", recent=recent)
    yield describe(f"Map of {limit:,} documents", _MAP, "map", limit=limit)
    yield TimedQuery(
        f"Embeddings, a batch of {size:,}",
        _EMBEDDINGS,
        {"input": texts},
        lambda handle: handle.at("live").embed(texts),
    )
    candidates = corpus.sample_texts(limit)
    yield describe(f"Rerank {limit:,} texts", _RERANK, "rerank", None, query, documents=candidates)


def iter_ngram_queries(corpus, size, directory):
    describe = _describe_uniform_query
    phrases, path, limit = corpus.sample_phrases(size), directory / "phrases.txt", max(size, 10)
    path.write_text("\n".join(phrases))
    for label, options in [("Score", {}), ("Score with `adapt`", {"adapt": True})]:
        query = describe(
            f"{label}, a batch of {size:,}", _SCORE, "score", None, ("inputs", phrases), **options
        )
        yield query._replace(command=("score", "--file", path, *_format_options(options)))
    yield TimedQuery(
        f"Probability, a batch of {size:,}",
        _PROBABILITY,
        {"pairs": [{"left": phrase, "right": "the"} for phrase in phrases]},
        lambda handle: handle.probability((phrase, "the") for phrase in phrases),
    )
    context, history = ("context", phrases[0]), " ".join(phrases)
    yield describe(f"Next, {limit:,} words", _NEXT, "next", "next", context, limit=limit)
    typed = describe(f"Next for typed text, {limit:,} words", _NEXT, "next", typed=_TYPED_TEXT, limit=limit)
    yield typed._replace(command=("next", "--typed", f"--limit={limit}", _TYPED_TEXT))
    label = f"Next with a `history` of {size:,} × 8 words"
    yield describe(label, _NEXT, "next", "next", context, history=history)


def iter_pair_queries(corpus, size, _):
    describe, limit = _describe_uniform_query, max(size, 10)
    words = [phrase.split()[0] for phrase in corpus.sample_phrases(size)]
    yield describe(
        f"Recommend {limit:,} items", _RECOMMEND, "recommend", "recommend", user="the", limit=limit
    )
    basket = describe(f"Recommend for a basket of {size:,}", _RECOMMEND, "recommend", items=words)
    yield basket._replace(command=("recommend", "--", *words))
    users = ("queries", [{"user": word} for word in words])
    yield describe(f"Recommend, a batch of {size:,}", _RECOMMEND, "recommend_many", None, users)
    yield describe(f"List {limit:,} symbols", _SYMBOLS, "find_symbols", limit=limit)
