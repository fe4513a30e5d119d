"""Schemas of vector queries and their responses."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, Json, model_validator

from eigenstream.schemas.documents import Content
from eigenstream.schemas.fields import (
    MAX_QUERY_BYTES,
    Amount,
    Id,
    Limit,
    RequestModel,
    ResponseModel,
    Symbol,
    VersionedResponse,
)
from eigenstream.schemas.filters import Filter

MAX_SIMILARITIES = 4_000_000
"""The maximum number of similarities in one response."""
MAX_HITS = 100_000
DEFAULT_MAX_TEXT_LENGTH = 100_000
MAX_INPUTS = 50_000
MAX_COORDINATES = 12_800_000
MAX_STORED_BYTES = 256 << 20
"""The maximum total size of the documents that one query returns, counting repeats."""
MAX_REFERENCED_BYTES = MAX_QUERY_BYTES
"""The same for those that it references by id, which are analyzed as if they were in its body."""

Side = Annotated[
    Literal["left", "right"] | None, Field(description="For pairs and n-grams. By default, left.")
]


MaxTextLength = Annotated[
    int,
    Field(ge=0, description="A longer `text` is cut to this many characters, and marked `text_truncated`."),
]
SingularValueExponent = Annotated[
    Annotated[float, Field(ge=-1, le=2)] | None,
    Field(
        description="For pairs and n-grams: scale each component by its singular value to this power. "
        "1 gives UΣ. By default, a ridge filter scales them."
    ),
]


class Input(Content, RequestModel):
    """A query input: new content, or the id of a stored document."""

    id: Id | None = None

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if self.form_count + (self.id is not None) != 1:
            raise ValueError("An input is a string, or has exactly one of text, tokens, features and id")
        return self


def _parse_input(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError('A list is not one input; send {"tokens": [...]} if it contains tokens')
    return {"text": str(value)} if type(value) in (str, int) else value


AnyInput = Annotated[Input, BeforeValidator(_parse_input, json_schema_input_type=str | Input)]
Inputs = Annotated[list[AnyInput], Field(max_length=MAX_INPUTS, fail_fast=True)]


class ProjectQuery(RequestModel):
    inputs: Inputs
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Keep only this many leading components."""
    side: Side = None


class Projections(VersionedResponse):
    vectors: list[list[float]]
    """Uᵀd for each weighted row d. Zero past the effective rank."""
    novelty: list[float]
    """The fraction of each row's squared length that lies outside the basis."""


class SimilarityQuery(RequestModel):
    a: Inputs
    b: Inputs | None = None
    """By default, `a`."""
    side: Side = None
    singular_value_exponent: SingularValueExponent = None

    @model_validator(mode="after")
    def _validate_response_size(self) -> Self:
        similarity_count = len(self.a) * len(self.a if self.b is None else self.b)
        if similarity_count > MAX_SIMILARITIES:
            raise ValueError(
                f"{similarity_count} similarities is above the limit of {MAX_SIMILARITIES}; send fewer inputs"
            )
        return self


class Similarities(VersionedResponse):
    similarities: list[list[float]]
    """Latent cosines, a row for each of `a`. 0 where a vector is zero."""


class SearchQuery(RequestModel):
    query: AnyInput | None = None
    queries: Inputs | None = None
    limit: Limit = 10
    offset: int = Field(0, ge=0)
    min_score: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """By default, any score above zero."""
    min_similarity: Annotated[float, Field(ge=0, le=1)] | None = None
    """Omit hits with a lower `similarity`."""
    rank_by: Literal["relevance", "similarity"] | None = None
    """By default `relevance`, but `similarity` for a query by id without a `latent_weight`."""
    latent_weight: Annotated[float, Field(ge=0, le=1)] | None = None
    """Makes relevance a plain blend: 1 ranks by latent cosine alone, and 0 by BM25 alone."""
    filter: Filter | None = None
    """Only documents whose metadata matches it are ranked."""
    explain: bool = False
    snippet_length: int = Field(240, ge=0, le=10_000)
    """The most characters in a `snippet`. 0 omits snippets, which is faster."""
    correct_spelling: bool = True
    """Search an unknown word as the known one that is one or two edits from it."""
    max_text_length: MaxTextLength = DEFAULT_MAX_TEXT_LENGTH

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if (self.query is None) == (self.queries is None):
            raise ValueError("A search needs exactly one of query and queries")
        if (hit_count := len(self.queries or ()) * self.limit) > MAX_HITS:
            raise ValueError(f"{hit_count} hits is above the limit of {MAX_HITS}; send fewer queries")
        if self.rank_by == "similarity" and self.latent_weight is not None:
            raise ValueError("latent_weight has no effect when rank_by is similarity; remove one of them")
        return self


class Contribution(ResponseModel):
    term: str
    score: float


class Explanation(ResponseModel):
    latent: float
    lexical: float
    """The two parts of the score."""
    terms: list[Contribution]
    """The document's ten largest contributions. Those of all its terms sum to the score."""


class DocumentExcerpt(ResponseModel):
    id: str
    metadata: dict[str, Any]
    text: str | None
    """Null for a document of tokens or features."""
    text_truncated: bool


class Hit(DocumentExcerpt):
    score: float
    """What the hits are ranked by. It compares the hits of one query."""
    similarity: float
    """From 0 to 1, with the same meaning for every query and filter. It is 1 only for the same terms."""
    snippet: str | None
    """The passage of the text that matches best, as plain text. Null for tokens and features."""
    highlights: list[tuple[int, int]]
    """The `[start, end]` of each match in `snippet`, in Unicode code points, with `end` exclusive."""
    explanation: Explanation | None = Field(None, exclude_if=lambda value: value is None)


class Ranking(ResponseModel):
    hits: list[Hit]
    unknown_terms: list[str]
    """Terms of the query that no document has."""
    corrections: dict[str, str]
    """Each misspelt word of the query, and the word that was searched instead."""


class FilteredResponse(VersionedResponse):
    unknown_fields: list[str]
    """Fields of the filter that no document has."""
    nearest_fields: dict[str, str]
    """For an unknown field, the existing field with the nearest name, if one is near."""


class SearchResult(Ranking, FilteredResponse):
    """The response to `query`."""


class SearchResults(FilteredResponse):
    """The response to `queries`."""

    results: list[Ranking]


class DocumentListQuery(RequestModel):
    limit: Limit = 100
    cursor: Annotated[str, Field(pattern="^[0-9]{1,18}$")] | None = None
    """The `next_cursor` of the previous page."""
    filter: Json[Filter] | None = None
    """A filter, as JSON. Only documents whose metadata matches it are listed."""
    max_text_length: MaxTextLength = DEFAULT_MAX_TEXT_LENGTH


class DocumentList(FilteredResponse):
    documents: list[DocumentExcerpt]
    """In the order in which they were last written."""
    next_cursor: str | None
    """Null on the last page."""
    total: int
    """How many documents match the filter, over all pages."""


class NeighborsQuery(RequestModel):
    term: Symbol
    limit: Limit = 10
    side: Side = None
    singular_value_exponent: SingularValueExponent = None


class Neighbor(ResponseModel):
    term: str
    text: str
    """The term's commonest written form."""
    score: float


class Neighbors(VersionedResponse):
    neighbors: list[Neighbor]
    """By cosine between rows of U, with scaled components."""


class ComponentsQuery(RequestModel):
    limit: int = Field(10, ge=1)
    terms: int = Field(10, ge=0)


class Loading(ResponseModel):
    term: str | None
    """Null for the marker at the start (left) or end (right) of a sentence."""
    text: str | None
    """The term's commonest written form."""
    weight: float


class Component(ResponseModel):
    singular_value: float
    terms: list[Loading]
    """The loadings of greatest magnitude, with their signs."""


class Components(VersionedResponse):
    components: list[Component]


class PairComponent(ResponseModel):
    singular_value: float
    left: list[Loading]
    right: list[Loading]


class PairComponents(VersionedResponse):
    components: list[PairComponent]


class ExportQuery(RequestModel):
    format: Literal["npz", "word2vec", "arpa", "archive"]
    """`arpa` is the Kneser-Ney part of an n-gram model, without its low-rank part."""
    side: Side = None
    singular_value_exponent: SingularValueExponent = None

    @model_validator(mode="before")
    @classmethod
    def _default_to_empty_format(cls, fields: Any) -> Any:
        """Turn a missing ``format`` into an invalid one, whose error lists the choices."""
        return {"format": ""} | fields if isinstance(fields, dict) else fields

    @model_validator(mode="after")
    def _validate_side(self) -> Self:
        if self.side and self.format != "word2vec":
            raise ValueError(f"side is for word2vec, and {self.format} has no choice of side; remove it")
        if self.singular_value_exponent is not None and self.format != "word2vec":
            raise ValueError(f"singular_value_exponent is for word2vec, not {self.format}; remove it")
        return self


class ConvergenceQuery(RequestModel):
    wait: float = Field(0, ge=0, le=86_400)
    """The timeout, in seconds, to wait until all accepted writes are applied and refined."""


class TermStatistics(VersionedResponse):
    """Live statistics over the documents that are learned."""

    term: str
    count: float
    documents: Amount
    entropy: float
    """The entropy of the term's distribution over documents, in nats."""
    global_weight: float
