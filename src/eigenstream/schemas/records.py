"""Schemas of the records of pair and n-gram models."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Discriminator, Field, PlainValidator, Strict, Tag, model_validator
from pydantic.json_schema import SkipJsonSchema

from eigenstream.schemas import SCHEMA_CONFIG
from eigenstream.schemas.fields import (
    MAX_FEATURE,
    Features,
    RequestModel,
    Symbol,
    Term,
    Terms,
    Text,
)

_DELETION_LIMITS = Field(min_length=1, max_length=100_000, fail_fast=True)
_TAG_BY_TYPE = {str: "symbol", int: "number", dict: "features", list: "symbols"}


def _get_side_tag(side: Any) -> str | None:
    return _TAG_BY_TYPE.get(type(side)) if side or side == 0 else None


_INVALID_SIDE_MESSAGE = "A side is a symbol, or an object of features with their values, and is not empty"
_IntegerSymbol = Annotated[str, PlainValidator(lambda number: str(number), json_schema_input_type=int)]
_SingleSide = (
    Annotated[Term, Tag("symbol")]
    | Annotated[_IntegerSymbol, Tag("number")]
    | Annotated[Features, Tag("features")]
)
PairSide = Annotated[
    _SingleSide,
    Discriminator(_get_side_tag, custom_error_type="side", custom_error_message=_INVALID_SIDE_MESSAGE),
]
"""A symbol stays a string, which is several times faster to validate and encode than a one-entry mapping."""
RightSide = Annotated[
    _SingleSide | Annotated[list[Symbol], Field(fail_fast=True), Tag("symbols")],
    Discriminator(
        _get_side_tag,
        custom_error_type="side",
        custom_error_message=f"{_INVALID_SIDE_MESSAGE}. The right side may also be a list of symbols",
    ),
]
PairCount = Annotated[float, Strict(), Field(ge=0, le=MAX_FEATURE, allow_inf_nan=False)]


class Pair(BaseModel):
    """Adds `count · left · rightᵀ` to the table. Symbols are opaque: never split or folded."""

    model_config = RequestModel.model_config

    left: PairSide
    right: RightSide
    """A list, such as a user's history or a basket, is the same as one record for each of its symbols."""
    count: PairCount = 1


class SymbolPair(RequestModel):
    left: Symbol
    right: Symbol


class PairDeletion(RequestModel):
    """Removes whole entries of the table, whatever their counts. Unknown symbols are ignored."""

    left: Annotated[list[Symbol], _DELETION_LIMITS] | None = None
    """Users, with all of their pairs."""
    right: Annotated[list[Symbol], _DELETION_LIMITS] | None = None
    """Items, with all of their pairs."""
    pairs: Annotated[list[SymbolPair], _DELETION_LIMITS] | None = None

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if [self.left, self.right, self.pairs].count(None) != 2:
            raise ValueError("A deletion has exactly one of left, right and pairs")
        return self


class Sentences(BaseModel):
    """One record of a language model's text. Other fields are ignored."""

    model_config = SCHEMA_CONFIG

    text: Text | None = None
    """Case-folded, split into sentences, and then into the model's units."""
    tokens: Terms | None = None
    """One sentence, taken verbatim."""
    count: SkipJsonSchema[Any] = Field(None, exclude=True)
    """Ignored as other fields are, unless it is negative: that is an attempt to delete."""

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if (self.text is None) == (self.tokens is None):
            raise ValueError("A record of sentences needs exactly one of text and tokens")
        if isinstance(self.count, int | float) and self.count < 0:
            raise ValueError(
                f"count is {self.count}; to subtract a record, send it without count to /sentences/delete"
            )
        return self
