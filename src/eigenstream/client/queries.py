"""The query methods of a model handle. Options have the names and defaults of the HTTP API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

from eigenstream.client.connection import encode_json
from eigenstream.client.handle import ModelHandle, drop_none_values, encode_path_segment
from eigenstream.conversion.records import convert_input, convert_inputs, convert_pair_inputs
from eigenstream.schemas import embeddings, maps, predictions, queries
from eigenstream.schemas.documents import StoredDocument
from eigenstream.schemas.trends import Trends

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    ResultArray = NDArray[np.float64]

QueryInput = str | int | Sequence[str] | Mapping[str, Any]
"""A text or symbol, a list of tokens, or a mapping with one of text, tokens, features and id."""
Side = Literal["left", "right"]


class SearchOptions(TypedDict, total=False):
    limit: int
    offset: int
    filter: Mapping[str, Any] | None
    min_score: float | None
    latent_weight: float | None
    min_similarity: float | None
    rank_by: Literal["relevance", "similarity"] | None
    max_text_length: int
    snippet_length: int
    explain: bool
    correct_spelling: bool


class ListOptions(TypedDict, total=False):
    limit: int
    filter: Mapping[str, Any] | None
    max_text_length: int


class MethodOptions(TypedDict, total=False):
    method: predictions.CountMethod | predictions.ThesisMethod
    bos: bool
    delta: float
    weight: float
    cutoff: float
    dimensions: int


class Projection(NamedTuple):
    vectors: ResultArray
    """One row per input."""
    novelty: ResultArray
    version: int
    """The model version. Vectors from different versions are not comparable."""


def _to_array(values: Sequence[Any]) -> ResultArray:
    import numpy as np

    return np.array(values, np.float64)


class QueryMethods(ModelHandle):
    """The query methods of ``RemoteModel``."""

    def search(self, query: QueryInput, **options: Unpack[SearchOptions]) -> queries.SearchResult:
        return self._post_query(queries.SearchResult, "/search", query=convert_input(query), **options)

    def search_many(
        self, inputs: Iterable[QueryInput], **options: Unpack[SearchOptions]
    ) -> queries.SearchResults:
        return self._post_query(queries.SearchResults, "/search", queries=convert_inputs(inputs), **options)

    def similar(self, id: str | int, **options: Unpack[SearchOptions]) -> queries.SearchResult:
        """Return the documents most similar to the stored document ``id``, excluding itself."""
        return self.search({"id": id}, **options)

    def document(self, id: str | int) -> StoredDocument:
        return self._get_resource(StoredDocument, f"/documents/{encode_path_segment(id)}")

    def list_documents(
        self, cursor: str | None = None, **options: Unpack[ListOptions]
    ) -> queries.DocumentList:
        """Return one page of documents. Pass its ``next_cursor`` as ``cursor`` for the next."""
        parameters = drop_none_values(cursor=cursor, **options)
        if "filter" in parameters:
            parameters["filter"] = encode_json(parameters["filter"]).decode()
        return self._get_resource(queries.DocumentList, "/documents", **parameters)

    def iter_documents(
        self, cursor: str | None = None, **options: Unpack[ListOptions]
    ) -> Iterator[queries.DocumentExcerpt]:
        """Yield every document that passes ``filter``, fetching ``limit`` at a time."""
        page = self.list_documents(cursor, **options)
        yield from page.documents
        while page.next_cursor:
            page = self.list_documents(page.next_cursor, **options)
            yield from page.documents

    def term(self, term: str) -> queries.TermStatistics:
        return self._get_resource(queries.TermStatistics, f"/terms/{encode_path_segment(term)}")

    def project(
        self, inputs: Iterable[QueryInput], *, dimensions: int | None = None, side: Side | None = None
    ) -> Projection:
        response = self._post_query(
            queries.Projections, "/project", inputs=convert_inputs(inputs), dimensions=dimensions, side=side
        )
        return Projection(_to_array(response.vectors), _to_array(response.novelty), response.version)

    def similarity(
        self,
        a: Iterable[QueryInput],
        b: Iterable[QueryInput] | None = None,
        *,
        side: Side | None = None,
        singular_value_exponent: float | None = None,
    ) -> ResultArray:
        """Return latent cosines, with rows for ``a`` and columns for ``b``, which defaults to ``a``."""
        columns = None if b is None else convert_inputs(b, "b")
        response = self._post_query(
            queries.Similarities,
            "/similarity",
            a=convert_inputs(a, "a"),
            b=columns,
            side=side,
            singular_value_exponent=singular_value_exponent,
        )
        return _to_array(response.similarities)

    def neighbors(
        self,
        term: str | int,
        *,
        limit: int = 10,
        side: Side | None = None,
        singular_value_exponent: float | None = None,
    ) -> queries.Neighbors:
        return self._post_query(
            queries.Neighbors,
            "/neighbors",
            term=term,
            limit=limit,
            side=side,
            singular_value_exponent=singular_value_exponent,
        )

    def components(self, *, limit: int = 10, terms: int = 10) -> queries.Components | queries.PairComponents:
        response = self._connection.send_request(
            "GET", f"{self._path}/components", params={"limit": limit, "terms": terms}
        )
        if any("left" in component for component in response.json()["components"]):
            return self._connection.parse_json(queries.PairComponents, response.content)
        return self._connection.parse_json(queries.Components, response.content)

    def map(self, *, limit: int = 1000, dimensions: int = 3) -> maps.DocumentMap:
        """Return a uniform sample of the documents, projected onto the leading components."""
        return self._get_resource(maps.DocumentMap, "/map", limit=limit, dimensions=dimensions)

    def trends(
        self, *, recent: int | None = None, filter: Mapping[str, Any] | None = None, limit: int = 5
    ) -> Trends:
        """Return the topics that are stronger in the ``recent`` documents, or those that pass ``filter``."""
        return self._post_query(Trends, "/trends", recent=recent, filter=filter, limit=limit)

    def probability(
        self,
        pairs: Iterable[tuple[QueryInput, str | int | None]],
        *,
        history: QueryInput | None = None,
        **options: Unpack[MethodOptions],
    ) -> ResultArray:
        """Return P(right | left) for each ``(left, right)``. A right of None is the end of a sentence."""
        pair_objects = convert_pair_inputs(pairs)
        response = self._post_query(
            predictions.Probabilities, "/probability", pairs=pair_objects, history=history, **options
        )
        return _to_array(response.probabilities)

    def score(
        self,
        inputs: Iterable[QueryInput],
        *,
        eos: bool = True,
        per_token: bool = False,
        adapt: bool = False,
        **options: Unpack[MethodOptions],
    ) -> predictions.Scored:
        return self._post_query(
            predictions.Scored,
            "/score",
            inputs=convert_inputs(inputs),
            eos=eos,
            per_token=per_token,
            adapt=adapt,
            **options,
        )

    def next(
        self,
        context: QueryInput = (),
        *,
        prefix: str = "",
        typed: str | None = None,
        history: QueryInput | None = None,
        exclude: int | Iterable[str | int | None] = (),
        limit: int = 10,
        rank_by: Literal["probability", "lift"] = "probability",
        **options: Unpack[MethodOptions],
    ) -> predictions.Candidates:
        """Return the most probable next words or right symbols, or completions of ``prefix``.

        ``typed`` is raw text, in place of ``context`` and ``prefix``. ``history`` is earlier text.
        """
        excluded_tokens = [exclude] if isinstance(exclude, str | int | Integral) else list(exclude)
        query = drop_none_values(
            context=context,
            prefix=prefix,
            typed=typed,
            history=history,
            exclude=excluded_tokens,
            limit=limit,
            rank_by=rank_by,
        )
        return self._post_query(predictions.Candidates, "/next", **query, **options)

    def embed(self, texts: Iterable[str], *, dimensions: int | None = None) -> ResultArray:
        """Return unit vectors that can be stored. The handle must refer to a snapshot."""
        query = drop_none_values(model=self.name, input=convert_inputs(texts, "texts"), dimensions=dimensions)
        response = self._connection.fetch_json(embeddings.Embeddings, "POST", "/v1/embeddings", query)
        return _to_array([item.embedding for item in response.data])

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_n: int | None = None,
        max_tokens_per_doc: int | None = None,
        latent_weight: float | None = None,
    ) -> embeddings.Reranked:
        """Rank ``documents`` against ``query``. The model neither stores nor learns them."""
        options = drop_none_values(
            top_n=top_n, max_tokens_per_doc=max_tokens_per_doc, latent_weight=latent_weight
        )
        body = {
            "model": self.name,
            "query": query,
            "documents": convert_inputs(documents, "documents"),
        } | options
        return self._connection.fetch_json(embeddings.Reranked, "POST", "/v2/rerank", body)
