"""Schemas for writing, editing and reading documents."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from eigenstream.schemas import SCHEMA_CONFIG
from eigenstream.schemas.fields import (
    Features,
    Id,
    RequestModel,
    Terms,
    Text,
    VersionedResponse,
)
from eigenstream.schemas.filters import Filter

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
MAX_DELETED_IDS = 1_000_000
SOURCE_NAME = r"[A-Za-z0-9_-]{1,64}"


def encode_metadata(metadata: Any) -> bytes:
    """Encode ``metadata`` as compact JSON. Raise ``ValueError`` if JSON or UTF-8 cannot represent it."""
    try:
        return _encode_json(metadata).encode()
    except UnicodeError as error:
        raise ValueError("metadata contains a lone surrogate, which is not valid Unicode") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(
            "metadata contains NaN or an infinite number, or is nested too deeply; send null instead"
        ) from error


def _validate_flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("This option is true or false; send a field of that name inside metadata")
    return value


DocumentFlag = Annotated[bool, BeforeValidator(_validate_flag)]
"""No value is coerced, so that a data frame's row number ``index`` cannot hide a document from search."""


class Content(BaseModel):
    """The terms of a document, in one of three forms."""

    model_config = SCHEMA_CONFIG

    text: Text | None = None
    """Normalised, case-folded and split into terms."""
    tokens: Terms | None = None
    """Terms, taken verbatim."""
    features: Features | None = None
    """Terms with their counts."""

    @property
    def form_count(self) -> int:
        return (self.text is not None) + (self.tokens is not None) + (self.features is not None)


class Document(Content):
    """One record of a write. Fields other than these go into its metadata."""

    model_config = ConfigDict(extra="allow")

    id: Id | None = None
    """Sending an id again replaces its document. If omitted, an id is generated."""
    metadata: dict[str, Any] | None = None
    learn: DocumentFlag = True
    """Whether it counts towards the weights and the basis."""
    index: DocumentFlag = True
    """Whether search can return it."""

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if self.form_count != 1:
            field_names = ", ".join(sorted(self.model_fields_set)) or "no fields"
            raise ValueError(
                f"A document needs exactly one of text, tokens and features; it has {field_names:.200}"
            )
        return self

    def encode_metadata(self) -> bytes:
        """Encode ``metadata`` and the extra fields as one JSON object; empty bytes if there are none."""
        merged = self.__pydantic_extra__
        if merged and self.metadata:
            for field in merged.keys() & self.metadata.keys():
                if merged[field] != self.metadata[field]:
                    raise ValueError(
                        f"{field!r:.60} differs between the record and its metadata; send one value"
                    )
            merged = merged | self.metadata
        merged = merged or self.metadata
        return encode_metadata(merged) if merged else b""


class Deletion(RequestModel):
    ids: Annotated[list[Id], Field(max_length=MAX_DELETED_IDS, fail_fast=True)] | None = None
    filter: Filter | None = None
    dry_run: bool = False
    """Only count the documents that queries see now and that would be deleted."""

    @model_validator(mode="after")
    def _validate_selection(self) -> Self:
        if (self.ids is None) == (self.filter is None) or self.filter == {}:
            raise ValueError(
                "A deletion needs either ids or a filter that is not empty; DELETE the model to remove all"
            )
        encode_metadata(self.filter)
        return self


class DeletionPreview(VersionedResponse):
    """The response to a deletion with `dry_run`."""

    matched: int
    missing_ids: list[str]
    """Those of `ids` that no document has."""


class Amendment(RequestModel):
    metadata: dict[str, Any]

    @model_validator(mode="after")
    def _validate_storable(self) -> Self:
        Document.model_validate_json(b'{"text": "", "metadata": %b}' % encode_metadata(self.metadata))
        return self


class WriteOptions(RequestModel):
    wait: bool = False
    """Respond with 200 once the write is visible to queries."""


class RecordWriteOptions(WriteOptions):
    source: Annotated[str, StringConstraints(pattern=f"^{SOURCE_NAME}$")] | None = None
    """A name for this writer, under which the model records the last `batch` that it has."""
    batch: int = Field(0, ge=0, lt=2**63)
    """The number of this request. It must increase from one request of the `source` to the next."""


class StoredDocument(VersionedResponse):
    """A document as it was sent. Of text, tokens and features, the two not sent are null."""

    id: str
    text: str | None = None
    tokens: list[str] | None = None
    features: dict[str, float] | None = None
    metadata: dict[str, Any]
