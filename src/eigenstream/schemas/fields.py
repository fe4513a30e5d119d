"""Field types and limits that requests share."""

from itertools import islice
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    StringConstraints,
    model_validator,
)
from pydantic_core import ErrorDetails

from eigenstream.schemas import SCHEMA_CONFIG

MODEL_NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
MAX_RANK = 1024
MAX_RESULTS = 10_000
MAX_ID_CHARACTERS = 1024
MAX_TERM_CHARACTERS = 8192
MAX_FEATURE = 1e15
MIN_FEATURE = 1e-20
"""A feature value of smaller magnitude is treated as 0."""
MAX_RECORD_CHARACTERS = 32 << 20
MAX_JSON_CHARACTERS = 256 << 20
MAX_QUERY_BYTES = 64 << 20
_MAX_FIELDS = 100


def convert_int_to_str(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _convert_exact_to_int(count: float) -> int | float:
    return int(count) if count == int(count) and count < 2**53 else count


# A length constraint also makes pydantic reject lone surrogates, which UTF-8 cannot encode.
Text = Annotated[str, StringConstraints(max_length=MAX_RECORD_CHARACTERS)]
Term = Annotated[str, StringConstraints(min_length=1, max_length=MAX_TERM_CHARACTERS)]
Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_CHARACTERS),
    BeforeValidator(convert_int_to_str, json_schema_input_type=str | int),
]
Symbol = Annotated[Term, BeforeValidator(convert_int_to_str, json_schema_input_type=str | int)]
Feature = Annotated[float, Strict(), Field(ge=-MAX_FEATURE, le=MAX_FEATURE, allow_inf_nan=False)]
# ``fail_fast``: a report of millions of errors would be far larger than the input.
Terms = Annotated[list[Term], Field(fail_fast=True)]
Features = Annotated[dict[Term, Feature], Field(fail_fast=True)]
Amount = Annotated[int | float, AfterValidator(_convert_exact_to_int)]
"""A possibly fractional count. An integral one is serialised as 3, not 3.0."""
Limit = Annotated[int, Field(ge=1, le=MAX_RESULTS)]


class RequestModel(BaseModel):
    """The base of settings and queries, which reject unknown fields."""

    model_config = SCHEMA_CONFIG | ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _truncate_fields(cls, fields: Any) -> Any:
        """Bound the number of validation errors. With ``_MAX_FIELDS`` fields, the request still fails."""
        has_too_many = isinstance(fields, dict) and len(fields) > _MAX_FIELDS
        return dict(islice(fields.items(), _MAX_FIELDS)) if has_too_many else fields


class ResponseModel(BaseModel):
    """The base of response bodies."""

    model_config = SCHEMA_CONFIG | ConfigDict(json_schema_serialization_defaults_required=True)


class VersionedResponse(ResponseModel):
    version: int = 0
    """The version of the model that produced the whole response."""


def explain_validation_error(error: ErrorDetails) -> tuple[str | None, str]:
    """Return the dotted path of the invalid field, if any, and a message with its value and the rule."""
    field = (
        ".".join(f"{segment!s:.100}" for segment in error["loc"]).encode(errors="backslashreplace").decode()
    )
    message = error["msg"].removeprefix("Value error, ")[:500]
    if error["type"] == "extra_forbidden":
        return field, f"{field} is not a known field; remove it or check its spelling"
    if error["type"] == "string_unicode":
        message = "The text contains a lone surrogate, which is not valid Unicode"
    if not field:
        return None, message
    value = error["input"]
    value_clause = f" is {value!r:.60}" if isinstance(value, str | int | float) else ""
    return field, f"{field}{value_clause}: {message}"
