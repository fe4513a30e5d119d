"""Tokenisation of UTF-8 text into terms, and term counting.

A word is a letter or digit followed by any letters, digits and combining marks. Scripts that are written
without spaces give character bigrams instead, and each Han character is also a term. An isolated character
is a term in any script.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.characters import (
    CLASSES,
    OTHER,
    UNSPACED,
    WORD,
    decode_code_point,
    find_run_end,
    fold_documents,
)
from eigenstream.kernels.jit import BoolArray, ByteArray, Float64Array, Int32Array, Int64Array, Out, kernel
from eigenstream.kernels.string_table import StringArray, grow_hash_table, intern_spans

TERMINATOR = 0xFF
"""The byte that ends each term of a verbatim document. It never occurs in UTF-8."""
TERM_BATCH_SIZE = 1 << 9


def encode_verbatim_tokens(terms: Iterable[str]) -> bytes:
    """Encode ``terms`` as a verbatim document: each in UTF-8, followed by ``TERMINATOR``."""
    return bytes([TERMINATOR]).join([*map(str.encode, terms), b""])


class TermCounts(NamedTuple):
    """CSR rows of term counts. A column is an index into ``terms``, which is in order of first occurrence."""

    terms: StringArray
    indptr: Int64Array
    columns: Int32Array
    counts: Float64Array


@kernel
def _split_terms(
    text: ByteArray, offset: int, stop: int, bigram_end: int, classes: ByteArray, spans: Out[Int64Array]
) -> tuple[int, int, int]:
    """Overwrite ``spans`` with (start, stop) pairs of terms, until it is full or the text reaches ``stop``.

    Returns the term count, the offset at which to resume, and ``bigram_end``: the end of the last bigram.
    """
    span_cursor = 0
    while offset < stop and span_cursor + 4 <= len(spans):
        start = offset
        code_point, offset = decode_code_point(text, offset)
        character_class = classes[np.uint64(code_point)]
        if character_class < WORD:
            continue
        next_offset = offset = find_run_end(text, offset, stop, classes, character_class == WORD)
        next_class = OTHER
        if character_class >= UNSPACED and offset < stop:
            code_point, next_offset = decode_code_point(text, offset)
            next_class = classes[np.uint64(code_point)]
        if character_class != UNSPACED or (next_class < UNSPACED and bigram_end != offset):
            spans[span_cursor], spans[span_cursor + 1] = start, offset
            span_cursor += 2
        if next_class >= UNSPACED:
            bigram_end = find_run_end(text, next_offset, stop, classes, False)
            spans[span_cursor], spans[span_cursor + 1] = start, bigram_end
            span_cursor += 2
    return span_cursor // 2, offset, bigram_end


@kernel
def split_verbatim(text: ByteArray, offset: int, stop: int, spans: Out[Int64Array]) -> tuple[int, int]:
    """Overwrite ``spans`` with (start, stop) pairs of terms that each end in ``TERMINATOR``.

    Returns the term count and the offset at which to resume.
    """
    span_cursor = 0
    while offset < stop and span_cursor < len(spans):
        spans[span_cursor] = offset
        while text[offset] != TERMINATOR:
            offset += 1
        spans[span_cursor + 1] = offset
        span_cursor, offset = span_cursor + 2, offset + 1
    return span_cursor // 2, offset


@kernel
def _count_terms(
    starts: Int64Array, text: ByteArray, verbatim: BoolArray, values: Float64Array, classes: ByteArray
) -> tuple[Int64Array, ByteArray, Int64Array, Int32Array, Float64Array]:
    """Return the arrays of ``TermCounts`` for the folded documents at the offsets ``starts`` in ``text``."""
    # Allocated for the worst case. Pages that are never written use no memory.
    capacity = 2 * len(text) // 3 + len(verbatim) + 1
    offsets, data = np.empty(capacity + 1, np.int64), np.empty(3 * len(text), np.uint8)
    columns = np.empty(capacity, np.int32)
    counts = np.empty(capacity)
    entry_by_term = np.empty(capacity, np.int64)
    indptr, slots = np.zeros(len(starts), np.int64), np.zeros(4 * TERM_BATCH_SIZE, np.int64)
    spans, term_ids = np.empty(2 * TERM_BATCH_SIZE, np.int64), np.empty(TERM_BATCH_SIZE, np.int32)
    offsets[0] = term_count = nonzero_count = value_index = 0
    for document in range(len(verbatim)):
        offset, stop, bigram_end = starts[document], starts[document + 1], -1
        while offset < stop:
            if verbatim[document]:
                span_count, offset = split_verbatim(text, offset, stop, spans)
            else:
                span_count, offset, bigram_end = _split_terms(text, offset, stop, bigram_end, classes, spans)
            if 2 * (term_count + span_count) > len(slots):
                slots = grow_hash_table(slots)
            old_term_count = term_count
            term_count = intern_spans(text, spans, slots, offsets, data, term_count, term_ids[:span_count])
            entry_by_term[old_term_count:term_count] = -1
            for term_id in term_ids[:span_count]:
                term = np.uint32(term_id)
                if entry_by_term[term] < indptr[document]:
                    entry_by_term[term] = nonzero_count
                    columns[nonzero_count] = term_id
                    counts[nonzero_count] = 0
                    nonzero_count += 1
                counts[np.uint64(entry_by_term[term])] += values[value_index] if verbatim[document] else 1.0
                value_index += verbatim[document]
        indptr[document + 1] = nonzero_count
    return (
        offsets[: term_count + 1].copy(),
        data[: offsets[term_count]].copy(),
        indptr,
        columns[:nonzero_count],
        counts[:nonzero_count],
    )


def count_terms(documents: StringArray, verbatim: BoolArray, values: Float64Array) -> TermCounts:
    """Count the terms of each document, in O(bytes).

    A document is valid UTF-8, which is folded and tokenised, unless its ``verbatim`` flag is set. Then each
    of its terms ends in ``TERMINATOR``, and takes the next of ``values`` as its count.
    """
    offsets, data, indptr, columns, counts = _count_terms(
        *fold_documents(documents, verbatim), verbatim, values, CLASSES
    )
    return TermCounts(StringArray(offsets, data), indptr, columns, counts)
