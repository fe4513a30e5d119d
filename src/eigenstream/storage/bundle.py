"""Named arrays in one contiguous buffer that is read without copying: a part file, or a log entry.

The layout is the magic ``EIGS``, the format and the header's length (little-endian uint32), a JSON
header ``{name: [dtype, shape, offset]}``, then the arrays in C order. The header and each array are
padded to 64 bytes, and offsets count from the end of the header. The last 8 bytes are the XXH3-64,
big-endian, of all the rest.
"""

import io
import json
import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from eigenstream.errors import CorruptionError
from eigenstream.storage.migrations import validate_format

Array = NDArray[Any]
Arrays = Mapping[str, Array]

_MAGIC = b"EIGS"
_FORMAT = 1
_PREFIX = struct.Struct("<4sII")
_ALIGNMENT = 64
_CHECKSUM_BYTES = 8
_READ_CHUNK_BYTES, _WRITE_CHUNK_BYTES = 1 << 18, 1 << 22
_MALFORMED_HEADER_ERRORS = (ValueError, TypeError, AttributeError, OverflowError, SyntaxError)


def _compute_padding(size: int) -> int:
    return -size % _ALIGNMENT


def _encode_header(arrays: Arrays) -> bytes:
    layout, offset = {}, 0
    for name, array in arrays.items():
        layout[name] = [array.dtype.str, array.shape, offset]
        offset += array.nbytes + _compute_padding(array.nbytes)
    header = msgspec.json.encode(layout)
    header += b" " * _compute_padding(_PREFIX.size + len(header))
    return _PREFIX.pack(_MAGIC, _FORMAT, len(header)) + header


def count_bytes(arrays: Arrays) -> int:
    """Return the size of the bundle of ``arrays``."""
    data_bytes = sum(array.nbytes + _compute_padding(array.nbytes) for array in arrays.values())
    return len(_encode_header(arrays)) + data_bytes + _CHECKSUM_BYTES


def _iter_row_ranges(array: Array) -> Iterator[Array]:
    """Yield a large ``array`` in ranges of rows, since it may compute them only as they are read."""
    if array.nbytes <= _WRITE_CHUNK_BYTES:
        yield array
        return
    row_count = max(len(array) * _WRITE_CHUNK_BYTES // array.nbytes, 1)
    for start in range(0, len(array), row_count):
        yield array[start : start + row_count]


def _iter_content(arrays: Arrays) -> Iterator[bytes | memoryview]:
    yield _encode_header(arrays)
    for array in arrays.values():
        if size := array.nbytes:
            for rows in _iter_row_ranges(array):
                yield np.ascontiguousarray(rows).data.cast("B")
            yield bytes(_compute_padding(size))


def iter_chunks(arrays: Arrays) -> Iterator[bytes | memoryview]:
    """Yield the bytes of the bundle in order, without copying the arrays."""
    checksum = xxh3_64()
    for chunk in _iter_content(arrays):
        checksum.update(chunk)
        yield chunk
    yield checksum.digest()


def pack_arrays(arrays: Arrays) -> bytes:
    return b"".join(iter_chunks(arrays))


def get_header_size(buffer: bytes | mmap.mmap) -> int:
    """Return the size of the JSON header that ``unpack_arrays`` would parse."""
    return _PREFIX.unpack_from(buffer)[2] if len(buffer) >= _PREFIX.size else 0


def has_array(buffer: bytes, name: str) -> bool:
    """Return whether the header of an unverified bundle lists the array ``name``."""
    return msgspec.json.encode(name) in buffer[: _PREFIX.size + get_header_size(buffer)]


def verify_checksum(source: BinaryIO | mmap.mmap, origin: str) -> None:
    """Read ``source`` in small chunks, and raise ``CorruptionError`` if its checksum does not match."""
    source.seek(0, io.SEEK_END)
    remaining_bytes = source.tell() - _PREFIX.size - _CHECKSUM_BYTES
    source.seek(0)
    prefix = source.read(_PREFIX.size)
    if remaining_bytes < 0 or not prefix.startswith(_MAGIC):
        raise CorruptionError(origin, "is corrupt (it is truncated, or lacks the magic number)")
    checksum = xxh3_64(prefix)
    while chunk := source.read(min(remaining_bytes, _READ_CHUNK_BYTES)):
        checksum.update(chunk)
        remaining_bytes -= len(chunk)
    stored_format = _PREFIX.unpack(prefix)[1]
    if source.read(_CHECKSUM_BYTES) != checksum.digest():
        format_hint = "" if stored_format == _FORMAT else f", and it claims format {stored_format}"
        raise CorruptionError(origin, f"is corrupt (its checksum does not match{format_hint})")
    validate_format(origin, stored_format, _FORMAT)


def has_valid_checksum(buffer: mmap.mmap) -> bool:
    """Return whether a mapped bundle matches its checksum. It does not move the file position."""
    with memoryview(buffer) as view:
        return xxh3_64(view[:-_CHECKSUM_BYTES]).digest() == view[-_CHECKSUM_BYTES:]


def _read_layout(buffer: bytes | mmap.mmap) -> tuple[dict[str, Any], int]:
    """Return the header, and the offset from which its offsets count."""
    data_start = _PREFIX.size + get_header_size(buffer)
    return json.loads(buffer[_PREFIX.size : data_start]), data_start


def _view_array(
    buffer: bytes | mmap.mmap, data_start: int, dtype: str, shape: list[int], offset: int
) -> Array:
    return np.frombuffer(buffer, dtype, math.prod(shape), data_start + offset).reshape(shape)


def view_arrays(buffer: bytes | mmap.mmap, origin: str) -> dict[str, Array]:
    """Return read-only views of the arrays in a verified bundle. Only its header is read."""
    try:
        layout, data_start = _read_layout(buffer)
        return {name: _view_array(buffer, data_start, *entry) for name, entry in layout.items()}
    except ValueError as error:
        raise CorruptionError(origin, f"is corrupt ({error})") from error


def view_unverified(buffer: bytes | mmap.mmap) -> dict[str, Array]:
    """Return those arrays of a corrupt or truncated bundle that its header still locates."""
    arrays = {}
    with suppress(*_MALFORMED_HEADER_ERRORS):
        layout, data_start = _read_layout(buffer)
        for name, entry in layout.items():
            with suppress(*_MALFORMED_HEADER_ERRORS):
                arrays[name] = _view_array(buffer, data_start, *entry)
    return arrays


def unpack_arrays(buffer: bytes | mmap.mmap, origin: str) -> dict[str, NDArray[Any]]:
    """Verify a bundle and return its arrays. ``origin`` names it in errors."""
    verify_checksum(buffer if isinstance(buffer, mmap.mmap) else io.BytesIO(buffer), origin)
    return view_arrays(buffer, origin)
