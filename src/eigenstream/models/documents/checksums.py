"""A checksum for each stored document, so that one corrupt byte does not lose its whole segment."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.errors import CorruptionError
from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import BoolArray, Int64Array
from eigenstream.kernels.string_hash import hash_strings
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.models.documents.compressed_strings import BLOCK_BYTES, decompress_block
from eigenstream.models.documents.packing import MAX_COMPRESSED_BODY_BYTES
from eigenstream.models.parts import Part

_MULTIPLIER = np.uint32(0x9E3779B1)
"""Odd, so that multiplying by it loses no bit."""


class StoredDocuments(NamedTuple):
    """The primary data of a segment, from which a reindex derives everything else."""

    batch: DocumentBatch
    sequence: Int64Array
    insertion_clock: Int64Array
    """The corpus's clock when each document was learned."""

    def take(self, rows: Int64Array) -> "StoredDocuments":
        return StoredDocuments(self.batch.take(rows), self.sequence[rows], self.insertion_clock[rows])

    def compute_checksums(self) -> NDArray[np.uint32]:
        """Return a checksum of each document. The formula is part of the stored format."""
        batch = self.batch
        hashes = [hash_strings(*strings) for strings in (batch.ids, batch.bodies, batch.metadata)]
        counters = [self.sequence, self.sequence >> 32, self.insertion_clock, self.insertion_clock >> 32]
        checksums = np.zeros(batch.size, np.uint32)
        for field in (*hashes, batch.flags.astype(np.int64), *counters):
            checksums = (checksums + field.astype(np.uint32)) * _MULTIPLIER
        return checksums


def _read_bounded_strings(name: str, part: Part, row_count: int) -> StringArray:
    """Read the strings ``name`` without trusting their offsets. One with impossible bounds is empty."""
    offsets, data = _get_array(part, f"{name}_offsets", np.int64, row_count + 1), part[name]
    if data.dtype != np.uint8 or data.ndim != 1:
        raise ValueError(
            f"array {name!r} has dtype {data.dtype} and shape {data.shape}, expected a uint8 vector"
        )
    starts, stops = offsets[:-1], offsets[1:]
    is_bounded: BoolArray = (starts >= 0) & (starts <= stops) & (stops <= len(data))
    slices = [data[start:stop] for start, stop in zip(starts[is_bounded], stops[is_bounded], strict=True)]
    return StringArray(lengths_to_offsets((stops - starts) * is_bounded), np.concatenate([data[:0], *slices]))


def _read_bodies(part: Part, row_count: int) -> StringArray:
    """Read the bodies of ``part`` without trusting them. A block that is corrupt reads as zeros."""
    if "bodies" in part:
        return _read_bounded_strings("bodies", part, row_count)
    blocks = _read_bounded_strings("bodies_blocks", part, part["bodies_blocks_offsets"].size - 1)
    data = bytearray(min(blocks.size * BLOCK_BYTES, MAX_COMPRESSED_BODY_BYTES))
    for index, start in enumerate(range(0, len(data), BLOCK_BYTES)):
        with suppress(CorruptionError):
            block = decompress_block(blocks, index)
            data[start : start + len(block)] = block
    return _read_bounded_strings("bodies", {**part, "bodies": np.frombuffer(data, np.uint8)}, row_count)


def _get_array(part: Part, name: str, dtype: type, length: int) -> NDArray[np.int64]:
    array = part[name]
    if array.dtype != dtype or array.shape != (length,):
        raise ValueError(
            f"array {name!r} has dtype {array.dtype} and shape {array.shape}, "
            f"expected {np.dtype(dtype)} and ({length},)"
        )
    return array


def read_unverified(part: Part) -> tuple[StoredDocuments, BoolArray] | None:
    """Return the documents of a ``data`` part that failed verification, and which of them are intact.

    Return None if the part's header is corrupt, or if it is of format 1, which has no checksums.
    """
    try:
        row_count = part["checksums"].size
        ids, metadata = (_read_bounded_strings(name, part, row_count) for name in ("ids", "metadata"))
        bodies = _read_bodies(part, row_count)
        flags = _get_array(part, "flags", np.uint8, row_count).view(np.uint8)
        sequence, insertion_clock = (
            _get_array(part, name, np.int64, row_count) for name in ("sequence", "born")
        )
        expected_checksums = _get_array(part, "checksums", np.uint32, row_count)
    except (KeyError, ValueError):
        return None
    documents = StoredDocuments(DocumentBatch(ids, bodies, metadata, flags), sequence, insertion_clock)
    return documents, documents.compute_checksums() == expected_checksums
