"""Convert between a ``StringArray`` and Python strings without newlines, in one call of the codec."""

from collections.abc import Sequence

import numpy as np

from eigenstream.kernels.jit import ByteArray, Int64Array, kernel
from eigenstream.kernels.string_table import StringArray

_NEWLINE_BYTE = ord("\n")


@kernel
def _join_lines(offsets: Int64Array, data: ByteArray, indices: Int64Array) -> ByteArray:
    """Return the strings at the distinct ``indices``, each followed by a newline."""
    lines, length = np.empty(len(data) + len(indices), np.uint8), 0
    for index in indices:
        for position in range(offsets[index], offsets[index + 1]):
            lines[np.uint64(length)] = data[np.uint64(position)]
            length += 1
        lines[length] = _NEWLINE_BYTE
        length += 1
    return lines[:length]


@kernel
def _split_lines(lines: ByteArray) -> tuple[Int64Array, ByteArray]:
    """Return the offsets and data of the strings in ``lines``, each of which ends in a newline."""
    offsets, data = np.empty(len(lines) + 1, np.int64), np.empty(len(lines), np.uint8)
    offsets[0] = count = length = 0
    for byte in lines:
        data[np.uint64(length)] = byte
        length += byte != _NEWLINE_BYTE
        offsets[np.uint64(count + 1)] = length
        count += byte == _NEWLINE_BYTE
    return offsets[: count + 1], data[:length]


def decode_strings(strings: StringArray, indices: Int64Array) -> list[str]:
    """Return the ``strings`` at the distinct ``indices``."""
    return _join_lines(*strings, indices).tobytes().decode().split("\n")[:-1]


def encode_strings(texts: Sequence[str]) -> StringArray:
    """Return ``texts`` as an array."""
    return StringArray(*_split_lines(np.frombuffer("\n".join([*texts, ""]).encode(), np.uint8)))
