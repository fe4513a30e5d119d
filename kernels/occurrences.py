"""Locate the terms of a text, given its tokens and the terms that those expand to."""

import numpy as np

from eigenstream.kernels.jit import (
    BoolArray,
    ByteArray,
    Int32Array,
    Int64Array,
    Int64Matrix,
    inline_kernel,
    kernel,
)

_LOWER_A_BYTE, _UPPER_A_BYTE, _CASE_BIT, _FIRST_NON_ASCII_BYTE = ord("a"), ord("A"), 32, 128


@inline_kernel
def _is_letter(byte: int, first_letter: int) -> bool:
    return bool(np.uint8(byte - first_letter) < 26)


@kernel
def _mark_initials(offsets: Int64Array, data: ByteArray) -> BoolArray:
    """Return which bytes can begin a fragment that gives one of the terms (``offsets``, ``data``)."""
    is_initial, has_acronym = np.zeros(256, np.bool_), False
    for term in range(len(offsets) - 1):
        if offsets[term] < offsets[term + 1]:
            is_initial[data[offsets[term]]] = True
            has_acronym |= _is_letter(data[offsets[term]], _UPPER_A_BYTE)
    # Whether a word is an acronym depends on the case of its neighbors, so those are needed as well.
    for byte in range(_UPPER_A_BYTE, _UPPER_A_BYTE + 26):
        is_initial[byte] = has_acronym or is_initial[byte | _CASE_BIT]
    is_initial[_FIRST_NON_ASCII_BYTE:] = True
    return is_initial


@kernel
def drop_other_tokens(
    offsets: Int64Array, data: ByteArray, term_offsets: Int64Array, term_data: ByteArray
) -> tuple[Int64Array, ByteArray, Int32Array]:
    """Return the tokens that may give one of the terms, and each token's index among them, in O(bytes).

    The others become the empty token at index 0. The term of an ASCII fragment must have its initial.
    """
    is_initial = _mark_initials(term_offsets, term_data)
    new_offsets, new_data = np.zeros(len(offsets) + 1, np.int64), np.empty(len(data), np.uint8)
    token_map, count = np.zeros(len(offsets) - 1, np.int32), 1
    for token in range(len(token_map)):
        start, stop, is_retained, follows_letter = offsets[token], offsets[token + 1], False, False
        for byte in data[start:stop]:
            # No fragment begins at a lower-case letter that follows a letter.
            is_retained |= is_initial[byte] & ~(follows_letter & _is_letter(byte, _LOWER_A_BYTE))
            follows_letter = _is_letter(byte | _CASE_BIT, _LOWER_A_BYTE)
        if is_retained:
            for p in range(stop - start):
                new_data[new_offsets[count] + p] = data[start + p]
            token_map[token], new_offsets[count + 1] = count, new_offsets[count] + stop - start
            count += 1
    return new_offsets[: count + 1], new_data[: new_offsets[count]], token_map


@kernel
def locate_occurrences(
    text: ByteArray,
    token_starts: Int64Array,
    token_rows: Int32Array,
    indptr: Int64Array,
    columns: Int32Array,
    starts: Int64Array,
    stops: Int64Array,
) -> Int64Matrix:
    """Return the column, the start and the stop (3, n) of the terms of ``text``, in order of start.

    The token at byte ``token_starts[i]`` has the entries of row ``token_rows[i]`` of ``indptr``, each with a
    range of bytes within the token. A column of −1 is omitted. The result counts characters, not bytes.
    """
    character_counts, count = np.zeros(len(text) + 1, np.int32), 0
    for offset, byte in enumerate(text):
        count += byte >> 6 != 0b10
        character_counts[offset + 1] = count
    count = 0
    for row in token_rows:
        for entry in range(indptr[row], indptr[row + 1]):
            count += columns[entry] >= 0
    out, count = np.empty((3, count), np.int64), 0
    for token, row in enumerate(token_rows):
        for entry in range(indptr[row], indptr[row + 1]):
            if columns[entry] < 0:
                continue
            # Only the terms of one token can be out of order, so an insertion sort is cheap.
            start, index = character_counts[token_starts[token] + starts[entry]], count
            while index and out[1, index - 1] > start:
                for field in range(3):
                    out[field, index] = out[field, index - 1]
                index -= 1
            out[0, index], out[1, index] = columns[entry], start
            out[2, index] = character_counts[token_starts[token] + stops[entry]]
            count += 1
    return out
