"""Strings that are compressed together in small blocks, so that reading one decompresses little else."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from eigenstream.errors import CorruptionError
from eigenstream.kernels.csr import take_ragged
from eigenstream.kernels.jit import ByteArray, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.thread_pool import parallel_map, split_range
from eigenstream.models.parts import Part

BLOCK_BYTES = 16 << 10
"""The uncompressed size of every block but the last. It is part of the stored format."""
_COMPRESSION_LEVEL = 1
_WORK_PER_BYTE = 16


class _Codec(threading.local):
    """Zstandard's contexts, which are costly to create and cannot be shared by threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_COMPRESSION_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


_codec = _Codec()


def count_blocks(byte_count: int) -> int:
    return -(-byte_count // BLOCK_BYTES)


def decompress_block(blocks: StringArray, index: int) -> bytes:
    """Return the content of the frame at ``index``, or raise ``CorruptionError``."""
    frame = blocks.get_bytes(index)
    try:
        # The decompressor allocates the size that the frame declares, and then enforces it.
        if not 0 < (size := zstandard.frame_content_size(frame)) <= BLOCK_BYTES:
            raise zstandard.ZstdError(f"it declares {size} bytes, expected 1 to {BLOCK_BYTES}")
        return _codec.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise CorruptionError(f"block {index} of stored text", f"is invalid ({error})") from error


@dataclass(frozen=True)
class CompressedStrings:
    """The ``offsets`` of a ``StringArray``, and its data as one Zstandard frame for each ``BLOCK_BYTES``."""

    offsets: Int64Array
    blocks: StringArray

    @classmethod
    def from_strings(cls, strings: StringArray) -> "CompressedStrings":
        data = strings.data.data
        starts = range(0, len(data), BLOCK_BYTES)

        def compress_blocks(indices: slice) -> list[bytes]:
            return [
                _codec.compressor.compress(data[start : start + BLOCK_BYTES]) for start in starts[indices]
            ]

        groups = parallel_map(compress_blocks, split_range(len(starts), _WORK_PER_BYTE * len(data)))
        return cls(strings.offsets, StringArray.from_bytes([block for group in groups for block in group]))

    def to_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return {f"{name}_offsets": self.offsets, **self.blocks.to_arrays(f"{name}_blocks")}

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def _decompress_blocks(self, indices: Iterable[int]) -> bytes:
        blocks, byte_count = [], self.offsets.item(-1)
        for index in indices:
            blocks.append(block := decompress_block(self.blocks, index))
            if len(block) != (expected_size := min(BLOCK_BYTES, byte_count - index * BLOCK_BYTES)):
                raise CorruptionError(
                    f"block {index} of stored text", f"has {len(block)} bytes, expected {expected_size}"
                )
        return b"".join(blocks)

    def read_range(self, start: int, stop: int) -> bytes:
        """Return the bytes from ``start`` to ``stop`` of the concatenated strings."""
        if start == stop:
            return b""
        first_block, offset = divmod(start, BLOCK_BYTES)
        data = self._decompress_blocks(range(first_block, count_blocks(stop)))
        return data[offset : offset + stop - start]

    def get_bytes(self, index: int) -> bytes:
        return self.read_range(self.offsets.item(index), self.offsets.item(index + 1))

    def take(self, indices: Int64Array) -> StringArray:
        """Return the strings at ``indices``. Each block that they touch is decompressed once."""
        starts, stops = self.offsets[indices], self.offsets[indices + 1]
        bound_count = self.blocks.size + 1
        opened_counts = np.bincount(starts // BLOCK_BYTES, minlength=bound_count)
        closed_counts = np.bincount(-(-stops // BLOCK_BYTES), minlength=bound_count)
        block_indices = np.flatnonzero(np.cumsum(opened_counts - closed_counts))
        data = _to_byte_array(self._decompress_blocks(block_indices.tolist()))
        # Each string moves back by the blocks before it that were not read.
        shifts = BLOCK_BYTES * (starts // BLOCK_BYTES - block_indices.searchsorted(starts // BLOCK_BYTES))
        bounds = np.column_stack([starts - shifts, stops - shifts]).ravel()
        return StringArray(*take_ragged(bounds, np.arange(0, len(bounds), 2), data))

    def decompress_all(self) -> StringArray:
        return StringArray(self.offsets, _to_byte_array(self.read_range(0, self.offsets.item(-1))))


StoredStrings = StringArray | CompressedStrings


def _to_byte_array(data: bytes) -> ByteArray:
    return np.frombuffer(data, np.uint8)


def open_strings(name: str, part: Part) -> StoredStrings:
    """Return the strings ``name`` of ``part``, in the form in which they are stored."""
    if name in part:
        return StringArray.from_arrays(name, part)
    return CompressedStrings(part[f"{name}_offsets"], StringArray.from_arrays(f"{name}_blocks", part))


def get_byte_count(strings: StoredStrings, index: int) -> int:
    return strings.offsets.item(index + 1) - strings.offsets.item(index)


def decompress_strings(strings: StoredStrings) -> StringArray:
    return strings if isinstance(strings, StringArray) else strings.decompress_all()


def read_substring(strings: StoredStrings, index: int, offset: int, max_bytes: int) -> bytes:
    """Return up to ``max_bytes`` from ``offset`` in the string at ``index``, without reading the rest."""
    first, end = strings.offsets.item(index), strings.offsets.item(index + 1)
    start, stop = min(first + offset, end), min(first + offset + max_bytes, end)
    if isinstance(strings, StringArray):
        return strings.data[start:stop].tobytes()
    return strings.read_range(start, stop)
