"""Split tokens into fragments: the spans of a token that become terms.

The fragments of a compound are its words and their camel-case parts, each pair of adjacent words within
a name or a number, each group of words at each precedence of connector, its dotted numbers, and the whole.
There are O(words) of them.
"""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.jit import ByteArray, Int32Array, Int64Array, Out, inline_kernel, kernel
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.token_classes import (
    COMMA,
    DIGIT,
    DOT,
    HYPHEN,
    LOWER,
    MARK,
    SLASH,
    TOKEN_CLASSES,
    UNDERSCORE,
    UPPER,
    ends_with_digit,
    find_next_word,
    find_word_end,
    read_class,
    skip_classes,
)

NON_ASCII, IDENTIFIER, CAPITALS = 1, 2, 4
"""Flags of a fragment. An ``IDENTIFIER`` has a digit or connector. ``CAPITALS`` is upper case only."""
_MAX_CAMEL_CASE_BYTES = 64
"""A longer word is encoded data rather than a name."""
_MAX_JOINED_BYTES = 32
"""Nobody types a longer compound without its connectors."""
_MIN_DIGIT_GROUP_BYTES = 3
_FRAGMENTS_PER_BYTE = 4
_A_BYTE, _CASE_BIT = ord("A"), 32


class Fragments(NamedTuple):
    """The fragments of each token, as CSR rows."""

    indptr: Int64Array
    starts: Int64Array
    """With ``stops``, the byte range of each fragment in the data of the tokens."""
    stops: Int64Array
    spellings: StringArray
    """ASCII letters are in lower case, and omitted connectors are absent."""
    flags: ByteArray


@inline_kernel
def _append_span(spans: Out[Int64Array], count: int, start: int, stop: int, last_omitted: int) -> int:
    """Append a fragment that is spelled without the connectors up to the class ``last_omitted``."""
    spans[3 * count], spans[3 * count + 1], spans[3 * count + 2] = start, stop, last_omitted
    return count + 1


@inline_kernel
def _append_camel_case_parts(
    text: ByteArray, start: int, stop: int, classes: ByteArray, spans: Out[Int64Array], count: int
) -> int:
    """Append the parts of a word such as ``parseHTTPResponse``. ``URLs`` is one part."""
    part_start = start
    previous_class, offset = read_class(text, start, stop, classes)
    while offset < stop:
        character_class, next_offset = read_class(text, offset, stop, classes)
        if character_class == UPPER:
            second_class, third_offset = read_class(text, next_offset, stop, classes)
            starts_word = second_class == LOWER and read_class(text, third_offset, stop, classes)[0] == LOWER
            if previous_class == LOWER or starts_word:
                count, part_start = _append_span(spans, count, part_start, offset, HYPHEN), offset
        previous_class = previous_class if character_class == MARK else character_class
        offset = next_offset
    return count if part_start == start else _append_span(spans, count, part_start, stop, HYPHEN)


@inline_kernel
def _append_groups(
    text: ByteArray, start: int, stop: int, classes: ByteArray, level: int, spans: Out[Int64Array], count: int
) -> int:
    """Append each longest run of words whose connectors have at most the class ``level``."""
    group_start, is_new = start, False
    while start >= 0:
        end = find_word_end(text, start, stop, classes)
        start = find_next_word(text, end, stop, classes)
        connector = max(read_class(text, end, stop, classes)[0], UNDERSCORE)
        if start < 0 or connector > level:
            count = _append_span(spans, count, group_start, end, HYPHEN) if is_new else count
            group_start, is_new = start, False
        else:
            is_new |= connector == level
    return count


@inline_kernel
def _append_dotted_numbers(
    text: ByteArray, offset: int, stop: int, classes: ByteArray, spans: Out[Int64Array], count: int
) -> int:
    """Append each version or address, such as the ``3.1.2`` of ``app-v3.1.2.jar``."""
    while offset < stop:
        start = offset
        end = first_end = skip_classes(text, start, stop, classes, DIGIT, DIGIT)
        while end > start:
            connector, next_start = read_class(text, end, stop, classes)
            if connector != DOT or read_class(text, next_start, stop, classes)[0] != DIGIT:
                break
            end = skip_classes(text, next_start, stop, classes, DIGIT, DIGIT)
        count = _append_span(spans, count, start, end, HYPHEN) if end > first_end else count
        offset = read_class(text, end, stop, classes)[1]
    return count


@kernel
def _append_compound(
    text: ByteArray, start: int, stop: int, classes: ByteArray, spans: Out[Int64Array], count: int
) -> int:
    """Append the fragments of the compound ``text[start:stop]``, and return the new ``count``."""
    first_start = word_start = skip_classes(text, start, stop, classes, COMMA, SLASH)
    previous_start = word_end = -1
    while word_start >= 0:
        connector = read_class(text, word_end, stop, classes)[0] if previous_start >= 0 else SLASH
        is_number = read_class(text, word_start, stop, classes)[0] == DIGIT
        word_end = find_word_end(text, word_start, stop, classes)
        count = _append_span(spans, count, word_start, word_end, HYPHEN)
        if word_end - word_start <= _MAX_CAMEL_CASE_BYTES:
            count = _append_camel_case_parts(text, word_start, word_end, classes, spans, count)
        # Pairs along a path, such as "orgapache", would make all stack traces similar.
        if connector < DOT or (connector == DOT and is_number):
            count = _append_span(spans, count, previous_start, word_end, SLASH)
        elif start < first_start == word_start:
            count = _append_span(spans, count, start, word_end, HYPHEN)
        previous_start, word_start = word_start, find_next_word(text, word_end, stop, classes)
    if word_end < stop:
        count = _append_span(spans, count, previous_start, stop, HYPHEN)
    if previous_start > first_start:
        for level in (UNDERSCORE, DOT, SLASH):
            count = _append_groups(text, first_start, word_end, classes, level, spans, count)
        count = _append_dotted_numbers(text, first_start, word_end, classes, spans, count)
        if word_end - first_start <= _MAX_JOINED_BYTES:
            count = _append_span(spans, count, first_start, word_end, SLASH)
    return count


@kernel
def _grow_array(array: Int64Array, size: int) -> Int64Array:
    grown = np.empty(size, np.int64)
    for index in range(len(array)):
        grown[index] = array[index]
    return grown


@kernel
def _find_spans(offsets: Int64Array, text: ByteArray, classes: ByteArray) -> tuple[Int64Array, Int64Array]:
    """Return CSR rows with a (start, stop, last omitted class) triple for each fragment of each token."""
    indptr, spans = np.zeros(len(offsets), np.int64), np.empty(6 * len(offsets), np.int64)
    count = 0
    for token in range(len(offsets) - 1):
        start, stop = offsets[token], offsets[token + 1]
        required_size = 3 * (count + _FRAGMENTS_PER_BYTE * (stop - start))
        if required_size > len(spans):
            spans = _grow_array(spans, 2 * required_size)
        first_class, second_offset = read_class(text, start, stop, classes)
        is_simple = skip_classes(text, second_offset, stop, classes, MARK, LOWER) == stop
        if not COMMA <= first_class <= UPPER or (is_simple and first_class >= DIGIT):
            count = _append_span(spans, count, start, stop, HYPHEN)
        else:
            count = _append_compound(text, start, stop, classes, spans, count)
        indptr[token + 1] = count
    return indptr, spans[: 3 * count]


@inline_kernel
def _separates_numbers(text: ByteArray, start: int, end: int, stop: int, classes: ByteArray) -> bool:
    """Return whether the connector ``text[start:end]`` is significant: in ``1.5``, not in ``555-0100``."""
    digit_bytes = skip_classes(text, end, stop, classes, DIGIT, DIGIT) - end
    if not (digit_bytes and ends_with_digit(text, start, classes)):
        return False
    return read_class(text, start, stop, classes)[0] > HYPHEN or digit_bytes < _MIN_DIGIT_GROUP_BYTES


@kernel
def _spell_spans(
    text: ByteArray, spans: Int64Array, classes: ByteArray
) -> tuple[Int64Array, ByteArray, ByteArray]:
    """Return the ``spellings`` and ``flags`` of ``Fragments`` for the triples in ``spans``."""
    flags = np.zeros(len(spans) // 3, np.uint8)
    capacity = 0
    for fragment in range(len(flags)):
        capacity += spans[3 * fragment + 1] - spans[3 * fragment]
    offsets, data, length = np.zeros(len(flags) + 1, np.int64), np.empty(capacity, np.uint8), 0
    for fragment in range(len(flags)):
        offset, stop, last_omitted = spans[3 * fragment], spans[3 * fragment + 1], spans[3 * fragment + 2]
        bits = upper_count = lower_count = 0
        while offset < stop:
            start = offset
            character_class, offset = read_class(text, start, stop, classes)
            if COMMA <= character_class <= SLASH:
                if character_class <= last_omitted and not _separates_numbers(
                    text, start, offset, stop, classes
                ):
                    continue
                bits |= IDENTIFIER
            upper_count += character_class == UPPER
            lower_count += character_class == LOWER
            bits |= NON_ASCII * (offset > start + 1) | IDENTIFIER * (character_class == DIGIT)
            for position in range(start, offset):
                byte = text[np.uint64(position)]
                data[np.uint64(length)] = byte | _CASE_BIT * (np.uint8(byte - _A_BYTE) < 26)
                length += 1
        flags[fragment] = bits | CAPITALS * (upper_count > 0 and not lower_count)
        offsets[fragment + 1] = length
    return offsets, data[:length], flags


def split_fragments(tokens: StringArray) -> Fragments:
    """Return the fragments of ``tokens``, which ``split_documents`` found, in O(bytes)."""
    indptr, spans = _find_spans(*tokens, TOKEN_CLASSES)
    offsets, data, flags = _spell_spans(tokens.data, spans, TOKEN_CLASSES)
    return Fragments(indptr, spans[::3], spans[1::3], StringArray(offsets, data), flags)


@kernel
def collect_terms(
    indptr: Int64Array, term_indices: Int32Array, variant_indices: Int32Array, term_count: int
) -> tuple[Int64Array, Int32Array, Int64Array]:
    """Return CSR rows of each token's distinct terms, and the first fragment that gives each.

    ``indptr`` delimits the fragments of each token. A fragment has an entry in ``term_indices`` and one in
    ``variant_indices``, both below ``term_count``.
    """
    offsets, last_token = np.zeros(len(indptr), np.int64), np.full(term_count, -1)
    terms, fragments = np.empty(2 * indptr[-1], np.int32), np.empty(2 * indptr[-1], np.int64)
    count = 0
    for token in range(len(indptr) - 1):
        for fragment in range(indptr[token], indptr[token + 1]):
            for term in (term_indices[fragment], variant_indices[fragment]):
                if last_token[term] != token:
                    last_token[term], terms[count], fragments[count] = token, term, fragment
                    count += 1
        offsets[token + 1] = count
    return offsets, terms[:count], fragments[:count]
