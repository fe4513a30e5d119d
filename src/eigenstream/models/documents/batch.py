"""Documents as columnar arrays, the form in which the log stores them."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from eigenstream.kernels import string_table
from eigenstream.kernels.csr import concatenate_offsets, lengths_to_offsets
from eigenstream.kernels.jit import BoolArray, ByteArray, Float64Array, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.kernels.tokenise import TermCounts, count_terms, encode_verbatim_tokens
from eigenstream.models.parts import Part
from eigenstream.schemas.documents import Content
from eigenstream.schemas.fields import MIN_FEATURE

LEARN, INDEX, VERBATIM = 1, 2, 4
"""Bits of a document's flags. A verbatim body is the JSON of its tokens or features."""
DELETE, DELETE_WHERE, PATCH = 8, 16, 32
"""Flags of records that are not documents. Their metadata is empty, a filter and a patch, respectively."""


class DocumentRecord(NamedTuple):
    """One validated document, deletion or patch."""

    id: str | None
    body: bytes
    metadata: bytes
    flags: int


def encode_content(content: Content) -> tuple[bytes, int]:
    """Return the stored body of ``content``, and its ``VERBATIM`` flag or 0."""
    if content.text is not None:
        return content.text.encode(), 0
    return to_json(content.features if content.tokens is None else content.tokens), VERBATIM


def decode_content(body: bytes, flags: int) -> dict[str, Any]:
    """Return ``body`` as the field that was sent. This inverts ``encode_content``."""
    if not flags & VERBATIM:
        return {"text": body.decode()}
    terms = json.loads(body)
    return {"tokens" if isinstance(terms, list) else "features": terms}


class DocumentBatch(NamedTuple):
    ids: StringArray
    bodies: StringArray
    metadata: StringArray
    flags: ByteArray

    @classmethod
    def from_records(cls, records: Sequence[DocumentRecord]) -> "DocumentBatch":
        """Pack ``records``, each of which must have an id."""
        ids, bodies, metadata, flags = zip(*records, strict=True) if records else ((), (), (), ())
        return cls(
            StringArray.from_texts(ids),
            StringArray.from_bytes(bodies),
            StringArray.from_bytes(metadata),
            np.array(flags, np.uint8),
        )

    @classmethod
    def from_part(cls, part: Part) -> "DocumentBatch":
        ids, bodies, metadata = (
            StringArray.from_arrays(name, part) for name in ("ids", "bodies", "metadata")
        )
        return cls(ids, bodies, metadata, part["flags"])

    @classmethod
    def concatenate(cls, batches: Sequence["DocumentBatch"]) -> "DocumentBatch":
        ids, bodies, metadata, flags = zip(*batches, strict=True)
        return cls(
            StringArray.concatenate(ids),
            StringArray.concatenate(bodies),
            StringArray.concatenate(metadata),
            np.concatenate(flags),
        )

    def to_part(self) -> Part:
        texts = (
            self.ids.to_arrays("ids") | self.bodies.to_arrays("bodies") | self.metadata.to_arrays("metadata")
        )
        return texts | {"flags": self.flags}

    @property
    def size(self) -> int:
        return len(self.flags)

    def take(self, rows: Int64Array) -> "DocumentBatch":
        if np.array_equal(rows, np.arange(self.size)):
            return self
        return DocumentBatch(
            self.ids.take(rows), self.bodies.take(rows), self.metadata.take(rows), self.flags[rows]
        )

    def find_last_occurrences(self) -> Int64Array:
        """Return the sorted rows of the documents that no later row with the same id replaces."""
        first_rows = string_table.build_hash_table(self.ids)[1]
        last_rows = np.full(self.size, -1)
        np.maximum.at(last_rows, first_rows, np.arange(self.size))
        return np.sort(last_rows[last_rows >= 0])

    def drop_bodies(self) -> "DocumentBatch":
        return self._replace(bodies=StringArray(np.zeros(self.size + 1, np.int64), np.zeros(0, np.uint8)))


def _encode_verbatim_bodies(
    bodies: StringArray, is_verbatim: BoolArray
) -> tuple[StringArray, Float64Array, Int64Array]:
    """Return ``bodies`` in the tokeniser's input format, the verbatim terms' values, and their offsets."""
    if not np.count_nonzero(is_verbatim):
        return bodies, np.zeros(0), np.zeros(bodies.size + 1, np.int64)
    texts = [bodies.get_bytes(row) for row in range(bodies.size)]
    lengths = np.zeros(bodies.size, np.int64)
    values: list[float] = []
    for row in np.flatnonzero(is_verbatim):
        terms = json.loads(texts[row])
        if isinstance(terms, dict):
            terms = {term: value for term, value in terms.items() if abs(value) >= MIN_FEATURE}
        values += terms.values() if isinstance(terms, dict) else [1] * len(terms)
        texts[row], lengths[row] = encode_verbatim_tokens(terms), len(terms)
    return StringArray.from_bytes(texts), np.array(values, np.float64), lengths_to_offsets(lengths)


def count_body_terms(bodies: StringArray, flags: ByteArray) -> TermCounts:
    """Return the term counts of each of ``bodies``, using several threads if they are large."""
    is_verbatim = flags & VERBATIM > 0
    texts, values, value_offsets = _encode_verbatim_bodies(bodies, is_verbatim)

    def count_chunk(chunk: slice) -> TermCounts:
        return count_terms(
            texts.slice_strings(chunk), is_verbatim[chunk], values[value_offsets[chunk.start] :]
        )

    chunks = parallel_map(count_chunk, texts.split_for_threads())
    if len(chunks) == 1:
        return chunks[0]
    terms, indptr, columns, counts = zip(*chunks, strict=True)
    merged_terms, merged_columns = string_table.merge_string_tables(terms, columns)
    return TermCounts(merged_terms, concatenate_offsets(indptr), merged_columns, np.concatenate(counts))
