"""Schemas of probability queries and their responses."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from eigenstream.schemas.fields import (
    RequestModel,
    ResponseModel,
    Symbol,
    Text,
    VersionedResponse,
    convert_int_to_str,
)
from eigenstream.schemas.queries import Input

MAX_PREDICTIONS = 1_000_000
"""The maximum number of pairs, inputs, candidates or scored tokens in one request."""

CountMethod = Literal["low_rank", "low_rank_deep", "kneser_ney"]
ThesisMethod = Literal["additive", "svd", "svd_add", "svd_max"]
_THESIS_OPTIONS = ("delta", "weight", "cutoff", "dimensions")
_THESIS_METHODS = get_args(ThesisMethod)
_TEXT_ADAPTER: TypeAdapter[str] = TypeAdapter(Text)


def _parse_context(value: Any) -> str | Input:
    """Parse a context. A string is not wrapped in ``Input``, which would take longer than scoring it."""
    if type(value) in (str, int):
        return _TEXT_ADAPTER.validate_python(str(value))
    if isinstance(value, list):
        value = {"tokens": list(map(convert_int_to_str, value))}
    return Input.model_validate(value)


Context = Annotated[
    str | Input,
    PlainValidator(_parse_context, json_schema_input_type=str | int | list[Symbol] | Input),
    PlainSerializer(lambda context: context),
]


class SentenceList(RequestModel):
    """One document that is already split."""

    sentences: Annotated[list[Annotated[list[Symbol], Field(fail_fast=True)]], Field(fail_fast=True)]
    """Each sentence's tokens, taken verbatim."""


def _parse_document(value: Any) -> str | Input | SentenceList:
    if isinstance(value, SentenceList) or (isinstance(value, dict) and "sentences" in value):
        return SentenceList.model_validate(value)
    return _parse_context(value)


DocumentInput = Annotated[
    str | Input | SentenceList,
    PlainValidator(_parse_document, json_schema_input_type=str | int | list[Symbol] | Input | SentenceList),
    PlainSerializer(lambda document: document),
]
History = Annotated[
    DocumentInput | None,
    Field(description="For n-grams: the earlier text of the same document, to adapt to. It may be empty."),
]


class PredictionQuery(RequestModel):
    method: Literal[CountMethod, ThesisMethod] = "low_rank"
    """`low_rank_deep` has lower perplexity and is far slower. `kneser_ney` leaves the low-rank part out."""
    bos: bool = True
    """For n-grams: whether an input or context begins at the start of a sentence."""
    delta: float = Field(0.001, ge=1e-30, le=1e15)
    """For the thesis's methods: the pseudocount added to every entry."""
    weight: float = Field(1, ge=0, le=1e15)
    """The weight of the reconstruction relative to the counts."""
    cutoff: float = Field(1e-6, ge=0, le=1e15)
    """A reconstructed count below this is 0."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Reconstruct from only this many leading triplets."""

    @property
    def uses_thesis_method(self) -> bool:
        return self.method in _THESIS_METHODS

    @model_validator(mode="after")
    def _validate_method_options(self) -> Self:
        set_options = sorted(self.model_fields_set.intersection(_THESIS_OPTIONS))
        fields = type(self).model_fields
        changed = [name for name in set_options if getattr(self, name) != fields[name].default]
        if changed and not self.uses_thesis_method:
            raise ValueError(f"{changed[0]} is for additive, svd, svd_add and svd_max, not {self.method}")
        if self.uses_thesis_method and (
            getattr(self, "adapt", False) or getattr(self, "history", None) is not None
        ):
            raise ValueError(
                f"adapt and history are not for {self.method}; use low_rank, low_rank_deep or kneser_ney"
            )
        return self


class AskedPair(RequestModel):
    left: Context
    right: Symbol | None
    """Null is the end of a sentence."""


class ProbabilityQuery(PredictionQuery):
    pairs: Annotated[list[AskedPair], Field(max_length=MAX_PREDICTIONS, fail_fast=True)]
    history: History = None


class Probabilities(VersionedResponse):
    probabilities: list[float]
    """Of right given left. An unseen word gets the probability of all unseen words together."""


class ScoreQuery(PredictionQuery):
    inputs: Annotated[list[DocumentInput], Field(max_length=MAX_PREDICTIONS, fail_fast=True)]
    adapt: bool = False
    """Whether to predict each token also from the earlier text of its input, which rewards repetition."""
    eos: bool = True
    """Whether to score the end of each input's last sentence."""
    per_token: bool = False


class TokenScore(ResponseModel):
    token: str | None
    """Null is the end of a sentence."""
    log10_probability: float
    order: int
    """The length of the longest n-gram that matched. 0 for an unknown word."""
    oov: bool
    low_rank_share: float
    """The fraction of the mixture's probability that came from the low-rank experts."""


class InputScore(ResponseModel):
    log10_probability: float
    tokens: int
    """The number of scored tokens, including ends of sentences."""
    oov: int
    perplexity: float | None
    """Null if there are no tokens."""
    per_token: list[TokenScore] | None


class Scored(VersionedResponse):
    results: list[InputScore]
    perplexity: float | None
    perplexity_without_oov: float | None
    tokens: int
    oov: int


class NextQuery(PredictionQuery):
    context: Context = Input(tokens=[])
    """For pairs, a left symbol or several, whose predictions are averaged."""
    prefix: Annotated[str, Field(max_length=10_000)] = ""
    """Only tokens that start with this."""
    typed: Text | None = None
    """For n-grams, instead of `context` and `prefix`: the text as typed, with any unfinished word."""
    history: History = None
    exclude: Annotated[tuple[Symbol | None, ...], Field(max_length=MAX_PREDICTIONS, fail_fast=True)] = ()
    limit: int = Field(10, ge=1, le=MAX_PREDICTIONS)
    rank_by: Literal["probability", "lift"] = "probability"
    """Lift is the probability divided by the token's relative frequency, which discounts frequent tokens."""

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if self.typed is not None and (self.prefix or self.context not in ("", Input(tokens=[]))):
            raise ValueError("typed replaces context and prefix; send it without them")
        return self


class Candidate(ResponseModel):
    token: str | None
    """Null is the end of a sentence."""
    text: str | None
    """The token's commonest written form."""
    probability: float
    lift: float | None
    """Null unless `rank_by` is `lift`."""
    replacement: str | None = Field(None, exclude_if=lambda replacement: replacement is None)
    """With `typed`: what to put in place of `unfinished`, which is `text` after any space that it needs."""


class Candidates(VersionedResponse):
    candidates: list[Candidate]
    unknown_terms: list[str]
    """The terms of the context that the model has not seen on the left side."""
    unfinished: str | None = Field(None, exclude_if=lambda unfinished: unfinished is None)
    """With `typed`: its end that the candidates complete, which is empty between words."""
