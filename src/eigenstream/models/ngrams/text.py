"""Validate the records of an n-gram model, and encode them for the log."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.jit import BoolArray
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.tokenise import encode_verbatim_tokens
from eigenstream.models.parts import Part
from eigenstream.models.record_encoder import RecordEncoder
from eigenstream.schemas import records
from eigenstream.schemas.predictions import SentenceList
from eigenstream.schemas.queries import Input

Passage = str | Sequence[str]
"""A text, or the tokens of one sentence."""


MAX_QUERY_TEXT_BYTES = 16 << 20
DELETED_BODIES = "deleted_bodies"


class EncodedPassages(NamedTuple):
    bodies: StringArray
    is_verbatim: BoolArray
    """Whether each passage is a list of tokens."""


def get_passage(item: str | Input, param: str) -> Passage:
    """Return the text or tokens of ``item``. An error names the field ``param``."""
    if isinstance(item, str):
        return item
    if (passage := item.tokens if item.text is None else item.text) is None:
        raise InvalidInputError(
            f"{param} has features or an id, which an n-gram model does not accept; send text or tokens",
            param=param,
        )
    return passage


def list_passages(document: str | Input | SentenceList, param: str) -> Sequence[Passage]:
    return document.sentences if isinstance(document, SentenceList) else [get_passage(document, param)]


def encode_passages(passages: Sequence[Passage]) -> EncodedPassages:
    # A list of tokens raises ``TypeError``, which saves a pass over the types of many short texts.
    with suppress(TypeError):
        return EncodedPassages(
            StringArray.from_texts(cast(Sequence[str], passages)), np.zeros(len(passages), np.bool_)
        )
    bodies = [
        passage.encode() if isinstance(passage, str) else encode_verbatim_tokens(passage)
        for passage in passages
    ]
    is_verbatim = np.array([not isinstance(passage, str) for passage in passages], np.bool_)
    return EncodedPassages(StringArray.from_bytes(bodies), is_verbatim)


def encode_query_passages(passages: Sequence[Passage]) -> EncodedPassages:
    """Return ``encode_passages(passages)``, or raise if they are too large for one query."""
    encoded = encode_passages(passages)
    if (byte_count := len(encoded.bodies.data)) > MAX_QUERY_TEXT_BYTES:
        raise InvalidInputError(
            f"the query has {byte_count} bytes of text, above the limit of {MAX_QUERY_TEXT_BYTES}; split it"
        )
    return encoded


def decode_batches(batches: Sequence[Part], name: str = "bodies") -> EncodedPassages:
    """Concatenate the passages that ``batches`` have under ``name``."""
    bodies = StringArray.concatenate([StringArray.from_arrays(name, batch) for batch in batches])
    return EncodedPassages(bodies, np.concatenate([batch["verbatim"] for batch in batches]))


class SentenceDeletion(NamedTuple):
    """The log record that subtracts the sentences of ``passage``."""

    passage: Passage


class SentenceEncoder(RecordEncoder[Passage]):
    record_schema = records.Sentences

    def _convert_record(self, record: records.Sentences) -> Passage:
        return record.tokens or () if record.text is None else record.text

    def encode_batch(self, entries: Sequence[Any]) -> Part:
        """Encode ``entries``, which are either passages or deletions."""
        is_deletion = bool(entries) and isinstance(entries[0], SentenceDeletion)
        bodies, is_verbatim = encode_passages(
            [entry.passage for entry in entries] if is_deletion else entries
        )
        return bodies.to_arrays(DELETED_BODIES if is_deletion else "bodies") | {"verbatim": is_verbatim}
