"""Schemas compatible with OpenAI's embeddings API and Cohere's rerank API."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from eigenstream.errors import IncompatibleRequestError
from eigenstream.schemas import reports
from eigenstream.schemas.fields import MAX_RESULTS, RequestModel, ResponseModel, Text, VersionedResponse

Texts = Annotated[list[Text], Field(min_length=1, max_length=MAX_RESULTS, fail_fast=True)]


def _parse_texts(value: Any) -> Any:
    """Wrap a single string in a list, and reject token ids."""
    if isinstance(value, list) and value:
        first_element = value[0][0] if isinstance(value[0], list) and value[0] else value[0]
        if type(first_element) is int:
            raise IncompatibleRequestError(
                "input contains token ids, which only another model's tokeniser can read; send strings. "
                "With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False",
                param="input",
                code="token_ids",
            )
    return [value] if isinstance(value, str) else value


class EmbeddingsQuery(RequestModel):
    model: Text
    """`name@snapshot`, or `name@live` for vectors that will not be stored."""
    input: Annotated[Texts, BeforeValidator(_parse_texts, json_schema_input_type=str | Texts)]
    encoding_format: Literal["float", "base64"] | None = None
    """`base64` is of little-endian float32. By default, `float`."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Keep only this many leading components."""
    user: str | None = None
    """Ignored."""


class Embedding(ResponseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str
    """Of unit length. A text with no known word gets a pseudorandom direction among the weaker components."""


class Usage(ResponseModel):
    """Counted in whitespace-separated words."""

    prompt_tokens: int
    total_tokens: int


class Embeddings(VersionedResponse):
    object: Literal["list"] = "list"
    model: str
    data: list[Embedding]
    usage: Usage


class ListedModel(ResponseModel):
    id: str
    """A value for `model`: a model's name, `name@live` or `name@snapshot`."""
    object: Literal["model"] = "model"
    created: int = 0
    """Always 0."""
    owned_by: str = "eigenstream"


class Descriptions(reports.Descriptions):
    """The models, also in the form that OpenAI's clients read."""

    object: Literal["list"] = "list"
    data: list[ListedModel]


class RerankQuery(RequestModel):
    model: Text
    """`name` or `name@snapshot`."""
    query: Text
    documents: Texts
    top_n: Annotated[int, Field(ge=1)] | None = None
    """By default, all."""
    max_tokens_per_doc: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Truncate each document to this many whitespace-separated words. By default, all."""
    latent_weight: float = Field(0.5, ge=0, le=1)
    """1 ranks by latent cosine alone, 0 by BM25 among these documents alone."""
    return_documents: bool | None = None
    """Repeat each document's text in its result."""
    priority: int | None = None
    """Ignored."""


class RankedDocument(ResponseModel):
    text: str


class Relevance(ResponseModel):
    index: int
    relevance_score: float
    """From 0 to 1."""
    document: RankedDocument | None = Field(None, exclude_if=lambda document: document is None)
    """Only with `return_documents`."""


class Reranked(VersionedResponse):
    results: list[Relevance]
    """Best first. Equal scores keep the order of the request."""
