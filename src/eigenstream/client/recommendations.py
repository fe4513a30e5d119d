"""The methods of a model handle that recommend items."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from eigenstream.client.handle import ModelHandle
from eigenstream.schemas.recommendations import RecommendationBatch, Recommendations
from eigenstream.schemas.symbols import SymbolList

Symbol = str | int
Symbols = Symbol | Iterable[Symbol]


class RecommendOptions(TypedDict, total=False):
    limit: int
    exclude_seen: bool
    exclude: Symbols | None
    candidates: Symbols | None


def list_symbols(symbols: Symbols | None) -> list[Symbol] | None:
    """Return ``symbols`` as a list, unless it is None. A single string is one symbol."""
    if symbols is None:
        return None
    return list(symbols) if isinstance(symbols, Iterable) and not isinstance(symbols, str) else [symbols]


def _convert_options(options: RecommendOptions) -> dict[str, Any]:
    exclude, candidates = list_symbols(options.get("exclude")), list_symbols(options.get("candidates"))
    return {**options, "exclude": exclude, "candidates": candidates}


def _convert_query(query: Symbols | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(query, Mapping):
        return query
    return (
        {"user": query}
        if isinstance(query, str) or not isinstance(query, Iterable)
        else {"items": list(query)}
    )


class RecommendationMethods(ModelHandle):
    """The recommendation methods of ``RemoteModel``."""

    def recommend(
        self, user: Symbol | None = None, *, items: Symbols | None = None, **options: Unpack[RecommendOptions]
    ) -> Recommendations:
        """Return the best items for the stored history of ``user``, or for a list of ``items``."""
        return self._post_query(
            Recommendations, "/recommend", user=user, items=list_symbols(items), **_convert_options(options)
        )

    def recommend_many(
        self, queries: Iterable[Symbols | Mapping[str, Any]], **options: Unpack[RecommendOptions]
    ) -> RecommendationBatch:
        """Recommend for each of ``queries``: a user, a list of items, or a mapping with user or items."""
        batch = list(map(_convert_query, [queries] if isinstance(queries, str | Mapping) else queries))
        return self._post_query(RecommendationBatch, "/recommend", queries=batch, **_convert_options(options))

    def find_symbols(
        self, prefix: str = "", *, side: Literal["left", "right"] = "left", limit: int = 10
    ) -> SymbolList:
        """Return the most frequent users (``side`` left) or items (right) that start with ``prefix``."""
        return self._get_resource(SymbolList, "/symbols", prefix=prefix, side=side, limit=limit)
