"""Where a word of an n-gram model ends, and whether the point after it ends a sentence.

The *plain* rules apply to folded text. The *written* rules apply to text as it was written, and add
hyphens, joiners and abbreviations. Both are part of the stored format.
"""

import numpy as np

from eigenstream.kernels.characters import (
    CLASSES,
    MARK,
    SPACE,
    SPACE_BYTE,
    STOP,
    WIDE_STOP,
    WORD,
    decode_code_point,
    find_run_end,
)
from eigenstream.kernels.jit import BoolArray, ByteArray, Int64Array, inline_kernel
from eigenstream.kernels.string_hash import hash_bytes
from eigenstream.kernels.string_table import probe_slot, unpack_index
from eigenstream.kernels.token_classes import DIGIT, LOWER, UPPER, read_class

APOSTROPHE, COMMA, POINT = b"',."
_CONNECTORS = tuple(map(ord, "-_’\u2010\u2011\u05be\u00b7"))


def _build_written_classes() -> ByteArray:
    classes = CLASSES.copy()
    for characters, character_class in [
        ("\xad\u200c\u200d\u2060\uff9e\uff9f", MARK),
        ("…‥", STOP),
        ("｡", WIDE_STOP),
    ]:
        classes[list(map(ord, characters))] = character_class
    return classes


WRITTEN_CLASSES = _build_written_classes()
"""``CLASSES`` for text that is not normalised, in which an invisible joiner continues a word."""


@inline_kernel
def _is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@inline_kernel
def _is_single_letter(text: ByteArray, offset: int, stop: int, cases: ByteArray) -> bool:
    """Return whether the word at ``offset`` has exactly one letter."""
    first_class, offset = read_class(text, offset, stop, cases)
    return LOWER <= first_class <= UPPER and not DIGIT <= read_class(text, offset, stop, cases)[0] <= UPPER


@inline_kernel
def find_word_end(
    text: ByteArray,
    start: int,
    offset: int,
    stop: int,
    is_written: bool,
    classes: ByteArray,
    cases: ByteArray,
) -> tuple[int, bool]:
    """Return the end of the word whose first character is ``text[start:offset]``.

    Also return whether it consists of initials, such as ``e.g``. ``cases`` is ``TOKEN_CLASSES``.
    """
    has_initials = False
    while True:
        offset = find_run_end(text, offset, stop, classes, True)
        if offset + 1 >= stop or text[np.uint64(offset)] == SPACE_BYTE:
            return offset, has_initials
        code_point, next_start = decode_code_point(text, offset)
        if code_point == APOSTROPHE or (is_written and code_point in _CONNECTORS):
            continues_word = next_start < stop and classes[decode_code_point(text, next_start)[0]] == WORD
        elif code_point in (POINT, COMMA) and _is_digit(text[offset - 1]):
            continues_word = _is_digit(text[next_start])
        else:
            continues_word = (
                is_written
                and code_point == POINT
                and _is_single_letter(text, start, stop, cases)
                and _is_single_letter(text, next_start, stop, cases)
            )
            has_initials |= continues_word
        if not continues_word:
            return offset, has_initials
        start = offset = next_start


@inline_kernel
def is_abbreviation(
    text: ByteArray,
    start: int,
    point: int,
    stop: int,
    is_cased: bool,
    classes: ByteArray,
    cases: ByteArray,
    slots: Int64Array,
    offsets: Int64Array,
    data: ByteArray,
    is_certain: BoolArray,
) -> bool:
    """Return whether the word ``text[start:point]`` is abbreviated by the point that follows it.

    ``slots``, ``offsets`` and ``data`` are a hash table of abbreviations. One that is not ``is_certain`` can
    also be a word. It counts if its sentence ``is_cased``, and it is one letter or no capital follows.
    """
    slot = probe_slot(slots, offsets, data, text, start, point, hash_bytes(text, start, point))
    index = unpack_index(slots[slot])
    if index < 0 or is_certain[index] or not is_cased:
        return index >= 0 and is_certain[index]
    offset = point + 1
    while offset < stop and classes[decode_code_point(text, offset)[0]] == SPACE:
        offset = decode_code_point(text, offset)[1]
    next_class = read_class(text, offset, stop, cases)[0]
    return next_class in (DIGIT, LOWER) or _is_single_letter(text, start, stop, cases)
