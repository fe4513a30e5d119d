"""Split UTF-8 text into tokens as they are written, and count the terms that the tokens expand to.

A token is a symbol, or a compound: one or more connected words, with any prefix (``.NET``) or suffix
(``C++``). Hangul and the scripts that are written without spaces give character bigrams instead. A Han
character, the first syllable of a Hangul word and an isolated character are also tokens.
"""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.characters import SPACE_BYTE
from eigenstream.kernels.jit import (
    BoolArray,
    ByteArray,
    Float64Array,
    Int32Array,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.string_table import StringArray, grow_hash_table, intern_spans
from eigenstream.kernels.token_classes import (
    AT_BYTE,
    DIGIT,
    DOT_BYTE,
    HAN,
    HANGUL,
    HASH_BYTE,
    LOWER,
    MARK,
    PLUS_BYTE,
    REGIONAL_INDICATOR,
    SEPARATOR,
    SYMBOL,
    TOKEN_CLASSES,
    UNSPACED,
    UPPER,
    find_next_word,
    find_word_end,
    read_class,
    skip_classes,
)

MAX_COMPOUND_BYTES = 256
"""A compound ends with the word that takes it above this length."""
_TOKEN_BATCH_SIZE = 1 << 9
_PARENTHESIS_BYTE, _QUOTE_BYTE = b'("'


class TokenStream(NamedTuple):
    """The tokens of each document in order, as CSR rows of indices into the distinct ``tokens``."""

    tokens: StringArray
    indptr: Int64Array
    token_indices: Int32Array
    starts: Int64Array
    """The byte offset of each occurrence, if that was requested."""


@inline_kernel
def _find_compound_end(text: ByteArray, start: int, stop: int, classes: ByteArray) -> int:
    """Return the end of the connected words at ``start``, with a suffix of ``+``, ``++`` or ``#``."""
    end = find_word_end(text, start, stop, classes)
    while end < stop and text[np.uint64(end)] != SPACE_BYTE and end - start <= MAX_COMPOUND_BYTES:
        next_start = find_next_word(text, end, stop, classes)
        if next_start < 0:
            if text[end] == PLUS_BYTE:
                return end + 2 if end + 1 < stop and text[end + 1] == PLUS_BYTE else end + 1
            return end + 1 if text[end] == HASH_BYTE else end
        end = find_word_end(text, next_start, stop, classes)
    return end


@inline_kernel
def _is_prefix(text: ByteArray, offset: int, first: int, stop: int, classes: ByteArray) -> bool:
    """Return whether ``offset`` in ``text[first:stop]`` has a ``.``, ``#`` or ``@`` that begins a name."""
    byte = text[np.uint64(offset)]
    if byte not in (DOT_BYTE, HASH_BYTE, AT_BYTE):
        return False
    previous = text[offset - 1] if offset > first else SPACE_BYTE
    is_initial = previous <= SPACE_BYTE or previous in (_PARENTHESIS_BYTE, _QUOTE_BYTE)
    return is_initial and LOWER <= read_class(text, offset + 1, stop, classes)[0] <= UPPER


@kernel
def _split_tokens(
    text: ByteArray,
    first: int,
    offset: int,
    stop: int,
    bigram_end: int,
    classes: ByteArray,
    spans: Out[Int64Array],
) -> tuple[int, int, int]:
    """Overwrite ``spans`` with (start, stop) pairs of the tokens of ``text[first:stop]``, from ``offset`` on.

    Returns the token count, the offset at which to resume, and ``bigram_end``: the end of the last bigram.
    """
    cursor = 0
    while offset < stop and cursor + 4 <= len(spans):
        start = offset
        character_class, offset = read_class(text, start, stop, classes)
        if character_class == SEPARATOR:
            continue
        if DIGIT <= character_class <= UPPER:
            offset = _find_compound_end(text, start, stop, classes)
        elif character_class >= UNSPACED:
            offset = skip_classes(text, offset, stop, classes, MARK, MARK)
            next_class, next_offset = read_class(text, offset, stop, classes)
            is_initial, is_final = bigram_end != offset, next_class < UNSPACED
            if character_class == HAN or (is_initial and (is_final or character_class == HANGUL)):
                spans[cursor], spans[cursor + 1] = start, offset
                cursor += 2
            if not is_final:
                bigram_end = skip_classes(text, next_offset, stop, classes, MARK, MARK)
                spans[cursor], spans[cursor + 1] = start, bigram_end
                cursor += 2
            continue
        elif character_class == REGIONAL_INDICATOR:
            next_class, next_offset = read_class(text, offset, stop, classes)
            offset = next_offset if next_class == REGIONAL_INDICATOR else offset
        elif _is_prefix(text, start, first, stop, classes):
            offset = _find_compound_end(text, offset, stop, classes)
        elif character_class != SYMBOL:
            continue
        spans[np.uint64(cursor)], spans[np.uint64(cursor + 1)] = start, offset
        cursor += 2
        offset += offset < stop and text[np.uint64(offset)] == SPACE_BYTE
    return cursor // 2, offset, bigram_end


@kernel
def _build_stream(
    document_offsets: Int64Array, text: ByteArray, classes: ByteArray, with_starts: bool
) -> tuple[Int64Array, ByteArray, Int64Array, Int32Array, Int64Array]:
    """Return the arrays of ``TokenStream`` for the documents at ``document_offsets`` in ``text``."""
    # Allocated for the worst case. Pages that are never written use no memory.
    offsets, data = np.empty(len(text) + 1, np.int64), np.empty(3 * len(text), np.uint8)
    token_indices, starts = np.empty(len(text), np.int32), np.empty(len(text) * with_starts, np.int64)
    indptr, slots = np.zeros(len(document_offsets), np.int64), np.zeros(4 * _TOKEN_BATCH_SIZE, np.int64)
    spans = np.empty(2 * _TOKEN_BATCH_SIZE, np.int64)
    offsets[0] = token_count = length = 0
    for document in range(len(indptr) - 1):
        first, stop = document_offsets[document], document_offsets[document + 1]
        offset, bigram_end = first, -1
        while offset < stop:
            count, offset, bigram_end = _split_tokens(text, first, offset, stop, bigram_end, classes, spans)
            if 2 * (token_count + count) > len(slots):
                slots = grow_hash_table(slots)
            out = token_indices[length : length + count]
            token_count = intern_spans(text, spans, slots, offsets, data, token_count, out)
            for i in range(count * with_starts):
                starts[length + i] = spans[2 * i]
            length += count
        indptr[document + 1] = length
    token_data = data[: offsets[token_count]].copy()
    return offsets[: token_count + 1].copy(), token_data, indptr, token_indices[:length], starts[:length]


def split_documents(documents: StringArray, *, with_starts: bool = False) -> TokenStream:
    """Return the tokens of ``documents``, which must be valid UTF-8, in O(bytes)."""
    offsets, data, indptr, token_indices, starts = _build_stream(*documents, TOKEN_CLASSES, with_starts)
    return TokenStream(StringArray(offsets, data), indptr, token_indices, starts)


@kernel
def renumber_tokens(
    indptr: Int64Array, token_indices: Int32Array, token_map: Int32Array, is_upper_case: BoolArray
) -> Int32Array:
    """Return ``token_map[token_indices]``, plus ``len(is_upper_case)`` for a token in upper-case text.

    That is a token with a neighbor in its row, which ``is_upper_case`` marks along with each neighbor.
    """
    mapped = np.empty(len(token_indices), np.int32)
    for position in range(len(mapped)):
        mapped[position] = token_map[np.uint32(token_indices[position])]
    for row in range(len(indptr) - 1):
        first, last = indptr[row], indptr[row + 1] - 1
        for position in range(first, last + (first < last)):
            if (
                is_upper_case[np.uint32(mapped[np.uint64(position)])]
                and is_upper_case[token_map[token_indices[max(position - 1, first)]]]
                and is_upper_case[token_map[token_indices[min(position + 1, last)]]]
            ):
                mapped[position] += len(is_upper_case)
    return mapped


@kernel
def count_expansions(
    indptr: Int64Array,
    token_indices: Int32Array,
    term_indptr: Int64Array,
    term_indices: Int32Array,
    term_count: int,
) -> tuple[Int64Array, Int32Array, Float64Array]:
    """Return CSR rows of term counts for the rows (``indptr``, ``token_indices``), in O(term occurrences).

    Token ``t`` expands to ``term_indices[term_indptr[t] : term_indptr[t + 1]]``, each below ``term_count``.
    """
    capacity = 1
    for token in token_indices:
        capacity += term_indptr[np.uint32(token + 1)] - term_indptr[np.uint32(token)]
    columns, counts = np.empty(capacity, np.int32), np.empty(capacity)
    row_offsets, row_counts = np.zeros(len(indptr), np.int64), np.zeros(term_count, np.uint32)
    nonzero_count = np.uint64(0)
    for row in range(len(indptr) - 1):
        for position in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            token = np.uint32(token_indices[position])
            for entry in range(np.uint64(term_indptr[token]), np.uint64(term_indptr[token + np.uint32(1)])):
                # Whether a term is new in its row is unpredictable, so it is appended without a branch.
                term = np.uint32(term_indices[entry])
                columns[nonzero_count] = term
                nonzero_count += np.uint64(row_counts[term] == 0)
                row_counts[term] += 1
        row_offsets[row + 1] = nonzero_count
        for entry in range(np.uint64(row_offsets[row]), nonzero_count):
            term = np.uint32(columns[entry])
            counts[entry], row_counts[term] = row_counts[term], 0
    return row_offsets, columns[:nonzero_count], counts[:nonzero_count]
