"""Segmentation of UTF-8 text into sentences, and of sentences into words or characters.

A sentence ends at a blank line, or at a sentence terminal that is followed by a space, optionally after
closing quotes. A word is a run of letters, digits and marks, which ``word_rules`` can extend. In scripts that
are written without spaces, each character is a word. In character mode every character is a token, and a run
of white space within a sentence is one space.
"""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.characters import (
    CLASSES,
    SPACE,
    SPACE_BYTE,
    STOP,
    UNSPACED,
    WIDE_STOP,
    WORD,
    decode_code_point,
    find_run_end,
    fold_documents,
)
from eigenstream.kernels.csr import concatenate_offsets
from eigenstream.kernels.jit import (
    BoolArray,
    ByteArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.string_table import StringArray, grow_hash_table, intern_spans, merge_string_tables
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.kernels.token_classes import TOKEN_CLASSES, UPPER
from eigenstream.kernels.tokenise import TERM_BATCH_SIZE, split_verbatim
from eigenstream.kernels.word_rules import COMMA, POINT, WRITTEN_CLASSES, find_word_end, is_abbreviation

_BEFORE_TEXT, _AFTER_TOKEN, _AFTER_SPACE, _AFTER_NEWLINE, _AFTER_STOP, _AFTER_WIDE_STOP, _AFTER_SENTENCE = (
    range(7)
)
"""Tokeniser states, by what has followed the last token. Comparisons rely on their order."""
_COLON, _SEMICOLON, _LINE_FEED, _CARRIAGE_RETURN = b":;\n\r"
_MAX_SPAN_STEP = 4
"""One character adds at most two pairs to the spans."""
_MAX_INITIAL_SLOT_COUNT = 1 << 15
_PADDING = np.array([SPACE_BYTE], np.uint8)


class TokenizedSentences(NamedTuple):
    """Documents as token sequences.

    A token is an index into ``terms``; 0, the empty term, ends a sentence.
    """

    terms: StringArray
    indptr: Int64Array
    """The offset of each document in ``tokens``."""
    tokens: Int32Array


class Abbreviations(NamedTuple):
    """The hash table that ``word_rules.is_abbreviation`` reads."""

    slots: Int64Array
    offsets: Int64Array
    data: ByteArray
    is_certain: BoolArray


_NO_ABBREVIATIONS = Abbreviations(
    np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.uint8), np.zeros(0, np.bool_)
)


@inline_kernel
def _split_tokens(
    text: ByteArray,
    offset: int,
    stop: int,
    state: int,
    is_cased: bool,
    by_character: bool,
    classes: ByteArray,
    cases: ByteArray,
    slots: Int64Array,
    offsets: Int64Array,
    data: ByteArray,
    is_certain: BoolArray,
    spans: Out[Int64Array],
    cursor: int,
) -> tuple[int, int, int, bool]:
    """Write (start, stop) pairs of tokens to ``spans[cursor:]``, until it is full or the text is at ``stop``.

    Returns the new cursor, and what is needed to resume: the offset, the state, and whether the sentence
    began with a capital. ``text`` must end in ``_PADDING``. With ``Abbreviations``, the written rules apply.
    """
    is_written = len(slots) > 0
    while offset < stop and cursor + _MAX_SPAN_STEP <= len(spans):
        start = offset
        code_point, offset = decode_code_point(text, offset)
        character_class = classes[np.uint64(code_point)]
        if character_class == SPACE:
            is_newline = code_point == _LINE_FEED or (
                code_point == _CARRIAGE_RETURN and text[offset] != _LINE_FEED
            )
            if state >= _AFTER_STOP or (state == _AFTER_NEWLINE and is_newline):
                state = _AFTER_SENTENCE
            elif state != _BEFORE_TEXT:
                state = max(state, _AFTER_NEWLINE if is_newline else _AFTER_SPACE)
            continue
        if by_character or character_class >= WORD:
            if (
                state == _AFTER_SENTENCE
                or (character_class >= WORD and state == _AFTER_WIDE_STOP)
                or (character_class >= UNSPACED and state == _AFTER_STOP)
            ):
                spans[cursor], spans[cursor + 1], cursor, state = 0, 0, cursor + 2, _BEFORE_TEXT
            elif by_character and state in (_AFTER_SPACE, _AFTER_NEWLINE):
                spans[cursor], spans[cursor + 1], cursor = len(text) - 1, len(text), cursor + 2
            if state == _BEFORE_TEXT:
                is_cased = cases[np.uint64(code_point)] == UPPER
            has_initials = False
            if character_class == WORD and not by_character:
                offset, has_initials = find_word_end(text, start, offset, stop, is_written, classes, cases)
            else:
                offset = find_run_end(text, offset, stop, classes, False)
            spans[cursor], spans[cursor + 1], cursor = start, offset, cursor + 2
            if text[np.uint64(offset)] == POINT and is_written and offset < stop:
                offset += has_initials or is_abbreviation(
                    text, start, offset, stop, is_cased, classes, cases, slots, offsets, data, is_certain
                )
            state = state if character_class < WORD and state >= _AFTER_STOP else _AFTER_TOKEN
        if character_class < WORD and _BEFORE_TEXT < state < _AFTER_SENTENCE:
            if character_class in (STOP, WIDE_STOP):
                state = max(state, _AFTER_STOP if character_class == STOP else _AFTER_WIDE_STOP)
            elif state < _AFTER_STOP or code_point in (COMMA, _COLON, _SEMICOLON):
                state = _AFTER_TOKEN
    return cursor, offset, state, is_cased


@kernel
def _tokenise_documents(
    starts: Int64Array,
    text: ByteArray,
    verbatim: BoolArray,
    by_character: bool,
    classes: ByteArray,
    cases: ByteArray,
    abbreviation_slots: Int64Array,
    abbreviation_offsets: Int64Array,
    abbreviation_data: ByteArray,
    is_certain: BoolArray,
) -> tuple[Int64Array, ByteArray, Int64Array, Int32Array]:
    """Return the arrays of ``TokenizedSentences`` for the documents at the offsets ``starts``."""
    # Allocated for the worst case. Pages that are never written use no memory.
    capacity = 2 * len(text) + len(verbatim) + 2
    offsets = np.empty(capacity, np.int64)
    data = np.empty(len(text), np.uint8)
    tokens = np.empty(capacity, np.int32)
    indptr, slot_count = np.zeros(len(starts), np.int64), 4 * TERM_BATCH_SIZE
    while 4 * slot_count < len(text) and slot_count < _MAX_INITIAL_SLOT_COUNT:
        slot_count *= 2
    slots, spans = np.zeros(slot_count, np.int64), np.zeros(2 * TERM_BATCH_SIZE, np.int64)
    offsets[0] = token_count = document = 0
    term_count = intern_spans(text, spans, slots, offsets, data, 0, tokens[:1])
    offset, state, is_cased = starts[0], _BEFORE_TEXT, False
    while document < len(verbatim):
        # A batch of spans covers many short documents, because each call of ``intern_spans`` has a cost.
        cursor = 0
        while document < len(verbatim) and cursor + _MAX_SPAN_STEP <= len(spans):
            stop = starts[document + 1]
            if offset >= stop:
                if verbatim[document] or state != _BEFORE_TEXT:
                    spans[cursor], spans[cursor + 1], cursor = 0, 0, cursor + 2
                document, offset, state = document + 1, stop, _BEFORE_TEXT
                indptr[document] = token_count + cursor // 2
            elif verbatim[document]:
                span_count, offset = split_verbatim(text, offset, stop, spans[cursor:])
                cursor += 2 * span_count
            else:
                cursor, offset, state, is_cased = _split_tokens(
                    text,
                    offset,
                    stop,
                    state,
                    is_cased,
                    by_character,
                    classes,
                    cases,
                    abbreviation_slots,
                    abbreviation_offsets,
                    abbreviation_data,
                    is_certain,
                    spans,
                    cursor,
                )
        if 2 * term_count + cursor > len(slots):
            slots = grow_hash_table(slots)
        batch_tokens = tokens[token_count : token_count + cursor // 2]
        term_count = intern_spans(text, spans, slots, offsets, data, term_count, batch_tokens)
        token_count += len(batch_tokens)
    return offsets[: term_count + 1].copy(), data[: offsets[term_count]].copy(), indptr, tokens[:token_count]


def _split_serially(
    documents: StringArray, verbatim: BoolArray, by_character: bool, abbreviations: Abbreviations | None
) -> TokenizedSentences:
    starts, text = documents if abbreviations else fold_documents(documents, verbatim)
    offsets, data, indptr, tokens = _tokenise_documents(
        starts,
        np.concatenate((text, _PADDING)),
        verbatim,
        by_character,
        WRITTEN_CLASSES if abbreviations else CLASSES,
        TOKEN_CLASSES,
        *abbreviations or _NO_ABBREVIATIONS,
    )
    return TokenizedSentences(StringArray(offsets, data), indptr, tokens)


def split_sentences(
    documents: StringArray,
    verbatim: BoolArray,
    by_character: bool,
    abbreviations: Abbreviations | None = None,
) -> TokenizedSentences:
    """Tokenise each document into words, or characters if ``by_character``, in O(bytes) and in parallel.

    A document is valid UTF-8, which is segmented, unless its ``verbatim`` flag is set. Then it is one
    sentence, whose tokens each end in ``TERMINATOR``. Text is folded first and split by the plain rules, or
    with ``abbreviations`` is split by the written rules and not folded.
    """
    if len(index_ranges := documents.split_for_threads()) == 1:
        return _split_serially(documents, verbatim, by_character, abbreviations)
    parts = parallel_map(
        lambda index_range: _split_serially(
            documents.slice_strings(index_range), verbatim[index_range], by_character, abbreviations
        ),
        index_ranges,
    )
    terms, indptr, tokens = zip(*parts, strict=True)
    merged_terms, merged_tokens = merge_string_tables(terms, tokens)
    return TokenizedSentences(merged_terms, concatenate_offsets(indptr), merged_tokens)


@kernel
def hash_sentences(term_hashes: Int64Array, tokens: Int32Array) -> Int64Array:
    """Return a 63-bit hash of each sentence in ``tokens``, in O(len(tokens)). It is stored."""
    sentence_count = 0
    for token in tokens:
        sentence_count += token == 0
    hashes, sentence, state = np.empty(sentence_count, np.int64), 0, np.uint64(0)
    for token in tokens:
        state = (state ^ np.uint64(term_hashes[np.uint32(token)])) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
        if token == 0:
            hashes[sentence], sentence, state = state >> np.uint64(1), sentence + 1, np.uint64(0)
    return hashes


@kernel
def _fill_histories(words: Int32Array, unmarked_starts: Int64Array, history: Out[Int32Matrix]) -> None:
    """Overwrite ``history`` (depth, n), in O(depth · n). See ``build_histories``."""
    first_row = history[0]
    first_row[:1] = 0
    for i in range(len(words) - 1):
        first_row[i + 1] = words[i]
    for start in unmarked_starts:
        first_row[start : start + 1] = -1
    for distance in range(1, len(history)):
        previous_row, row = history[distance - 1], history[distance]
        row[:1] = -1
        for i in range(len(words) - 1):
            row[i + 1] = previous_row[i] if words[i] else -1


def build_histories(words: Int32Array, depth: int, unmarked_starts: Int64Array) -> Int32Matrix:
    """Return the ``depth`` predecessors (depth, n) of each of ``words``, which form complete sentences.

    The token 0 that ends a sentence also marks the start of the next, except at the indices
    ``unmarked_starts``. Positions before the start are −1.
    """
    history = np.empty((depth, len(words)), np.int32)
    _fill_histories(words, unmarked_starts, history)
    return history
