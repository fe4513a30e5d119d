"""Queries at the limits of docs/limits.md, each in the most costly form that is known."""

from benchmarks.limit_requests import (
    DOCUMENT_COUNT,
    LONG_DOCUMENT_BYTES,
    MARGIN,
    MAX_CONTEXT_SYMBOLS,
    MAX_DEEP_HISTORIES,
    MAX_INPUTS,
    MAX_LISTS,
    MAX_OBJECTS,
    MAX_PREDICTIONS,
    MAX_RESULTS,
    RETURNED_REPEATS,
    SIMILARITY_SIDE,
    STORED_REPEATS,
    WORD_COUNT,
    WORDS,
    LimitRequest,
    build_distinct_trigrams,
    build_features,
    build_largest_objects,
    build_nested_filter,
    build_query_texts,
    build_text,
    repeat_words,
)
from eigenstream.app.request_body.json_parsing import MAX_JSON_VALUES
from eigenstream.models.ngrams.prediction import MAX_ADAPTED_CONTEXTS
from eigenstream.models.ngrams.queries import MAX_ADAPTED_CHARACTERS
from eigenstream.models.ngrams.text import MAX_QUERY_TEXT_BYTES
from eigenstream.schemas import fields, filters, queries, recommendations

QUERIES = {
    "project-inputs": LimitRequest(
        "documents/project", lambda: {"inputs": repeat_words(MAX_INPUTS)}, b"],[", MAX_INPUTS - 1
    ),
    "project-body": LimitRequest(
        "documents/project", lambda: {"inputs": build_query_texts(MAX_INPUTS)}, b"],[", MAX_INPUTS - 1
    ),
    "project-tokens": LimitRequest(
        "documents/project",
        lambda: {"inputs": [{"tokens": ["w1"] * (MAX_JSON_VALUES - MARGIN)}]},
        b'"vectors":[[',
        1,
    ),
    "project-features": LimitRequest(
        "documents/project",
        lambda: {"inputs": [{"features": features} for features in build_largest_objects()]},
        b"],[",
        MAX_OBJECTS - 1,
    ),
    "stored-documents": LimitRequest(
        "documents/project",
        lambda: {"inputs": [{"id": "long"}] * STORED_REPEATS},
        b"],[",
        STORED_REPEATS - 1,
    ),
    "returned-documents": LimitRequest(
        "documents/search",
        lambda: {
            "queries": ["w1"] * (RETURNED_REPEATS - 1),
            "filter": {"number": {"$exists": False}},
            "max_text_length": LONG_DOCUMENT_BYTES,
            "snippet_length": 0,
        },
        b'"id":"long"',
        RETURNED_REPEATS - 1,
    ),
    "similarities": LimitRequest(
        "documents/similarity", lambda: {"a": WORDS[:SIMILARITY_SIDE]}, b"],[", SIMILARITY_SIDE - 1
    ),
    "components": LimitRequest(
        f"documents/components?limit={queries.MAX_SIMILARITIES // WORD_COUNT}&terms={WORD_COUNT}",
        None,
        b'"singular_value"',
        queries.MAX_SIMILARITIES // WORD_COUNT,
    ),
    "hits": LimitRequest(
        "documents/search",
        lambda: {
            "queries": WORDS[: queries.MAX_HITS // MAX_RESULTS],
            "limit": MAX_RESULTS,
            "min_score": -1,
        },
        b'"snippet"',
        queries.MAX_HITS,
    ),
    "search-queries": LimitRequest(
        "documents/search",
        lambda: {"queries": repeat_words(MAX_INPUTS), "limit": 1, "snippet_length": 0},
        b'"hits"',
        MAX_INPUTS,
    ),
    "search-body": LimitRequest(
        "documents/search", lambda: {"queries": build_query_texts(2)}, b'"snippet"', 20
    ),
    "filter": LimitRequest(
        "documents/search", lambda: {"query": "w1", "filter": build_nested_filter()}, b'"snippet"', 10
    ),
    "filter-names": LimitRequest(
        "documents/search",
        lambda: {"query": "w1", "filter": {"k" * filters.MAX_NAME_CHARACTERS: 1}},
        b'"hits":[]',
        1,
    ),
    "list": LimitRequest(f"documents/documents?limit={MAX_RESULTS}", None, b'"id"', MAX_RESULTS),
    "trends": LimitRequest(
        "documents/trends", lambda: {"recent": DOCUMENT_COUNT // 2, "limit": 20}, b'"topics"', 1
    ),
    "response-size": LimitRequest(
        "controls/search",
        lambda: {
            "queries": ["w1"] * (RETURNED_REPEATS - 1),
            "max_text_length": LONG_DOCUMENT_BYTES,
            "snippet_length": 0,
        },
    ),
    "neighbors": LimitRequest(
        "documents/neighbors", lambda: {"term": "w1", "limit": MAX_RESULTS}, b'"score"', MAX_RESULTS
    ),
    "map": LimitRequest(f"documents/map?limit={MAX_RESULTS}&dimensions=32", None, b'"id"', MAX_RESULTS),
    "embeddings": LimitRequest(
        "/v1/embeddings",
        lambda: {"model": "documents@live", "input": build_query_texts(MAX_RESULTS)},
        b'"index"',
        MAX_RESULTS,
    ),
    "rerank": LimitRequest(
        "/v2/rerank",
        lambda: {"model": "documents", "query": "w1", "documents": build_query_texts(MAX_RESULTS)},
        b'"index"',
        MAX_RESULTS,
    ),
    "score-inputs": LimitRequest(
        "ngrams/score",
        lambda: {"inputs": [[word] for word in repeat_words(MAX_LISTS)]},
        b'"log10_probability"',
        MAX_LISTS,
    ),
    "score-body": LimitRequest(
        "ngrams/score",
        lambda: {"inputs": ["a " * (MAX_QUERY_TEXT_BYTES // 8)] * 4},
        b'"log10_probability"',
        4,
    ),
    "score-adapt": LimitRequest(
        "ngrams/score",
        lambda: {"inputs": ["a " * (MAX_ADAPTED_CHARACTERS // 2 - 1)], "adapt": True},
        b'"log10_probability"',
        1,
    ),
    "score-deep": LimitRequest(
        "ngrams/score",
        lambda: {"inputs": build_distinct_trigrams(MAX_DEEP_HISTORIES), "method": "low_rank_deep"},
        b'"perplexity_without_oov"',
        1,
    ),
    "history": LimitRequest(
        "ngrams/probability",
        lambda: {
            "pairs": [{"left": word, "right": word} for word in WORDS[:MAX_ADAPTED_CONTEXTS]],
            "history": build_text(MAX_QUERY_TEXT_BYTES - MARGIN),
        },
        b",",
        MAX_ADAPTED_CONTEXTS,
    ),
    "probability-body": LimitRequest(
        "ngrams/probability",
        lambda: {"pairs": [{"left": "a " * (MAX_QUERY_TEXT_BYTES // 8 - MARGIN), "right": "a"}] * 4},
        b",",
        4,
    ),
    "per-token": LimitRequest(
        "ngrams/score",
        lambda: {"inputs": [repeat_words(MAX_PREDICTIONS - 1)], "per_token": True},
        b'"order"',
        MAX_PREDICTIONS,
    ),
    "probability": LimitRequest(
        "ngrams/probability",
        lambda: {"pairs": [{"left": [word], "right": word} for word in repeat_words(MAX_LISTS // 2)]},
        b",",
        MAX_LISTS // 2,
    ),
    "next": LimitRequest(
        "ngrams/next",
        lambda: {"limit": MAX_PREDICTIONS, "exclude": [f"x{index}" for index in range(MAX_PREDICTIONS)]},
        b'"token":"w1"',
        1,
    ),
    "recommend": LimitRequest(
        "pairs/recommend",
        lambda: {"queries": [{"user": word} for word in repeat_words(recommendations.MAX_QUERIES)]},
        b'"item"',
        MAX_PREDICTIONS,
    ),
    "recommend-limit": LimitRequest(
        "pairs/recommend",
        lambda: {
            "queries": [{"user": word} for word in WORDS[: MAX_PREDICTIONS // MAX_RESULTS]],
            "limit": MAX_RESULTS,
        },
        b'"item"',
        MAX_PREDICTIONS,
    ),
    "recommend-items": LimitRequest(
        "pairs/recommend",
        lambda: {"items": repeat_words(MAX_PREDICTIONS), "exclude_seen": False},
        b'"item"',
        10,
    ),
    "pair-context": LimitRequest(
        "pairs/next", lambda: {"context": WORDS[:MAX_CONTEXT_SYMBOLS]}, b'"token"', 10
    ),
    "symbols": LimitRequest(f"pairs/symbols?limit={MAX_RESULTS}", None, b'"symbol"', MAX_RESULTS),
    "invalid-body": LimitRequest(
        "ngrams/score", lambda: {"inputs": [*repeat_words(MAX_PREDICTIONS - 1), None]}
    ),
    "too-many-values": LimitRequest("ngrams/score", lambda: {"inputs": [[]] * MAX_JSON_VALUES}),
    "too-many-members": LimitRequest(
        "documents/project", lambda: {"inputs": [{"features": build_features(MAX_JSON_VALUES - MARGIN)}]}
    ),
    "too-large-body": LimitRequest("documents/project", lambda: " " * (fields.MAX_QUERY_BYTES + 1)),
    "long-word": LimitRequest(
        "documents/project", lambda: {"inputs": ["w" * (fields.MAX_RECORD_CHARACTERS)]}, b'"vectors":[[', 1
    ),
    "combining-marks": LimitRequest(
        "documents/project",
        lambda: {"inputs": ["w" + "\u0301\u0323" * (fields.MAX_QUERY_BYTES // 12 - MARGIN)]},
        b'"vectors":[[',
        1,
    ),
}
