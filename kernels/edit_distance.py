"""The edit distance from one word to every string of an array."""

import numpy as np

from eigenstream.kernels.characters import decode_code_point
from eigenstream.kernels.jit import (
    ByteArray,
    Float64Array,
    Int32Array,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)

_SUFFIX_COST = 0.25


@inline_kernel
def _count_initial_edits(data: ByteArray, start: int, stop: int, word: Int32Array) -> int:
    """Return a lower bound on the cost of ``data[start:stop]``, from its first two characters."""
    first, offset = decode_code_point(data, start)
    if first == word[0]:
        return 0
    second = decode_code_point(data, offset)[0] if offset < stop else -1
    return 2 if first == word[1] or second in (word[0], word[1], word[2]) else 3


@inline_kernel
def _fill_table(
    data: ByteArray, offset: int, stop: int, word: Int32Array, max_edits: int, table: Out[Int32Array]
) -> int:
    """Compute the distances from ``data[offset:stop]`` to each prefix of ``word``, in three rotating rows.

    Returns the offset in ``table`` of the last row, or −1 once an earlier one is above ``max_edits``.
    """
    width = len(word) + 1
    older, previous, current, last_code_point = 0, width, 2 * width, -1
    for column in range(width):
        table[previous + column] = column
    while offset < stop:
        code_point, offset = decode_code_point(data, offset)
        table[current] = row_minimum = table[previous] + 1
        for column in range(1, width):
            distance = min(table[previous + column], table[current + column - 1]) + 1
            distance = min(distance, table[previous + column - 1] + (word[column - 1] != code_point))
            if column > 1 and word[column - 2] == code_point and word[column - 1] == last_code_point:
                distance = min(distance, table[older + column - 2] + 1)
            table[current + column], row_minimum = distance, min(row_minimum, distance)
        if row_minimum > max_edits and offset < stop:
            return -1
        older, previous, current, last_code_point = previous, current, older, code_point
    return previous


@kernel
def compute_edit_costs(
    offsets: Int64Array, data: ByteArray, word: Int32Array, max_edits: int, is_stem: bool
) -> Float64Array:
    """Return the cost of editing each UTF-8 string into ``word``, or infinity if above ``max_edits``.

    An insertion, deletion, substitution or adjacent transposition costs 1, and a different first letter 1
    more. With ``is_stem`` a string need only match a prefix of ``word``, at a small cost for each further
    letter, and its own last letter may exceed ``max_edits``. ``word`` must have at least three code points.
    """
    costs, table = np.full(len(offsets) - 1, np.inf), np.empty(3 * (len(word) + 1), np.int32)
    for index in range(len(costs)):
        start, stop = offsets[index], offsets[index + 1]
        initial_edits = _count_initial_edits(data, start, stop, word) if start < stop else max_edits + 1
        if initial_edits > max_edits:
            continue
        penalty = int(initial_edits > 0)
        row = _fill_table(data, start, stop, word, max_edits - penalty, table)
        if row < 0:
            continue
        for length in range(len(word) // 2 if is_stem else len(word), len(word) + 1):
            if table[row + length] + penalty <= max_edits + is_stem:
                cost = table[row + length] + penalty + _SUFFIX_COST * (len(word) - length)
                costs[index] = min(costs[index], cost)
    return costs
