"""Measure a JSON text without parsing it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.jit import ByteArray, Int64Array, Out, kernel

_QUOTE, _BACKSLASH, _COMMA, _COLON, _ARRAY_START, _ARRAY_END, _OBJECT_START, _OBJECT_END = b'"\\,:[]{}'
_MAX_DEPTH = 1024
"""Deeper objects share one counter. No parser accepts them."""


class JsonSize(NamedTuple):
    value_count: int
    """The number of commas, arrays and objects."""
    max_element_values: int
    """The same for the largest element, if the text is an array, and otherwise for the whole text."""
    max_element_members: int
    """The number of members of all objects, in the element that has the most."""
    max_object_members: int


@kernel
def _scan_chunk(chunk: ByteArray, state: Out[Int64Array], member_counts: Out[Int64Array]) -> None:
    """Advance ``state`` over ``chunk`` in O(n). ``member_counts`` has an entry for each open container."""
    value_count, max_element_values, max_element_members, max_object_members = state[:4]
    element_values, element_members, depth, is_array, in_string, is_escaped = state[4:]
    for byte in chunk:
        if in_string:
            in_string = int(is_escaped != 0 or byte != _QUOTE)
            is_escaped = int(is_escaped == 0 and byte == _BACKSLASH)
        elif byte == _QUOTE:
            in_string = 1
        elif byte == _COLON:
            level = min(depth, _MAX_DEPTH)
            member_counts[level] += 1
            element_members += 1
            max_object_members = max(max_object_members, member_counts[level])
            max_element_members = max(max_element_members, element_members)
        elif byte in (_ARRAY_END, _OBJECT_END):
            depth = max(depth - 1, 0)
        elif byte in (_COMMA, _ARRAY_START, _OBJECT_START):
            if byte != _COMMA:
                is_array = int(byte == _ARRAY_START) if depth == 0 else is_array
                depth += 1
                member_counts[min(depth, _MAX_DEPTH)] = 0
            value_count += 1
            element_values += 1
            if is_array and depth == 1:
                element_values = element_members = 0
            max_element_values = max(max_element_values, element_values)
    state[:4] = value_count, max_element_values, max_element_members, max_object_members
    state[4:] = element_values, element_members, depth, is_array, in_string, is_escaped


def measure_json(chunks: Iterable[bytes]) -> JsonSize:
    """Measure the UTF-8 text that ``chunks`` make up, which need not be valid JSON."""
    state, member_counts = np.zeros(10, np.int64), np.zeros(_MAX_DEPTH + 1, np.int64)
    for chunk in chunks:
        _scan_chunk(np.frombuffer(chunk, np.uint8), state, member_counts)
    return JsonSize(*state[: len(JsonSize._fields)].tolist())
