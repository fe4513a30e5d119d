"""Unicode character classes, UTF-8 decoding and text normalisation."""

import unicodedata
from typing import Any

import numpy as np
import regex
from llvmlite import ir
from numba import types
from numba.core.cgutils import false_bit

from eigenstream.kernels.jit import BoolArray, ByteArray, Int64Array, inline_kernel, kernel
from eigenstream.kernels.simd_float import LANES, define_intrinsic, emit_vector_pointer
from eigenstream.kernels.string_table import StringArray

OTHER, SPACE, STOP, WIDE_STOP, MARK, WORD, UNSPACED, HAN = range(8)
"""Character classes.

``STOP`` ends a sentence if a space follows, and ``WIDE_STOP`` always does. The classes from ``WORD`` on are
letters or digits. ``UNSPACED`` and ``HAN`` are of scripts that are written without spaces.
"""
SPACE_BYTE = ord(" ")
_FOLD_TABLE_SIZE, _NOT_IN_TABLE = 0x2100, 0xFF
_JAMO = range(0x1100, 0x1200)
"""Hangul jamo, the only letters that compose with the preceding one."""


def _build_class_table() -> ByteArray:
    all_characters = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    classes = np.full(len(all_characters), OTHER, np.uint8)
    for run in regex.finditer(r"([\p{L}\p{N}]+)|\p{M}+", all_characters):
        classes[run.start() : run.end()] = WORD if run[1] else MARK
    unspaced = r"(\p{Han}+)|[\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}--\p{Han}]+"
    for run in regex.finditer(unspaced, all_characters, regex.VERSION1):
        span = classes[run.start() : run.end()]
        span[span == WORD] = HAN if run[1] else UNSPACED
    for pattern, character_class in [(r"\s", SPACE), (r"\p{Sentence_Terminal}", STOP), ("。", WIDE_STOP)]:
        classes[[match.start() for match in regex.finditer(pattern, all_characters)]] = character_class
    return classes


CLASSES = _build_class_table()
"""The character class of each code point."""
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
"""Normalisation sorts a run of marks in quadratic time. No language has more than a few in a row."""


def fold_text(text: str) -> str:
    """Normalise ``text``, so that variants in case, Unicode composition or apostrophe become equal."""
    # A soft hyphen is invisible inside a word, and the Turkish İ folds to an i with a second dot.
    cleaned = text.replace("\xad", "").replace("’", "'")
    if not unicodedata.is_normalized("NFKC", cleaned):
        cleaned = unicodedata.normalize("NFKC", _EXCESS_MARKS.sub(r"\1", cleaned))
    return cleaned.casefold().replace("i\u0307", "i")


@inline_kernel
def decode_code_point(text: ByteArray, offset: int) -> tuple[int, int]:
    """Return the code point at ``offset`` in UTF-8 ``text``, and the offset of the next one."""
    code_point = int(text[np.uint64(offset)])
    if code_point < 0x80:
        return code_point, offset + 1
    size = 2 if code_point < 0xE0 else 3 if code_point < 0xF0 else 4
    code_point &= 0x7F >> size
    for p in range(offset + 1, offset + size):
        code_point = (code_point << 6) | (text[p] & 0x3F)
    return code_point, offset + size


@define_intrinsic
def _count_ascii_letters(_: Any, text: Any, offset: Any) -> Any:
    """Count the leading bytes from a to z among the ``LANES`` bytes at ``offset``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chunk = builder.load(emit_vector_pointer(context, builder, signature.args[0], *args), align=1)
        lowest, letter_range = (
            ir.Constant(chunk.type, [byte] * LANES) for byte in (ord("a"), ord("z") - ord("a"))
        )
        is_non_letter = builder.icmp_unsigned(">", builder.sub(chunk, lowest), letter_range)
        return builder.zext(
            builder.cttz(builder.bitcast(is_non_letter, ir.IntType(LANES)), false_bit), args[1].type
        )

    return types.intp(text, types.intp), emit_ir


@inline_kernel
def find_run_end(text: ByteArray, offset: int, stop: int, classes: ByteArray, include_letters: bool) -> int:
    """Return the end of the combining marks at ``offset``, at most ``stop``.

    With ``include_letters``, the run also includes characters of the class ``WORD``.
    """
    if include_letters and offset + LANES < len(text):
        # A byte-by-byte loop would mispredict the branch at the end of nearly every word.
        offset = min(offset + _count_ascii_letters(text, offset), stop)
        if text[np.uint64(offset)] == SPACE_BYTE:
            return offset
    while offset < stop:
        code_point, next_offset = decode_code_point(text, offset)
        character_class = classes[np.uint64(code_point)]
        if not (character_class == MARK or (character_class == WORD and include_letters)):
            break
        offset = next_offset
    return offset


def _build_fold_table() -> ByteArray:
    """Return four bytes for each code point below ``_FOLD_TABLE_SIZE``: a length, then the folded UTF-8.

    The length is ``_NOT_IN_TABLE`` if the folded form is longer, or may depend on adjacent characters.
    """
    table = bytearray()
    for code_point in range(_FOLD_TABLE_SIZE):
        folded = fold_text(chr(code_point)).encode()
        is_context_free = (
            len(folded) <= len(chr(code_point).encode())
            and CLASSES[code_point] != MARK
            and code_point not in _JAMO
        )
        table += bytes([len(folded), *folded] if is_context_free else [_NOT_IN_TABLE]).ljust(4)
    return np.frombuffer(table, np.uint8)


_FOLD_TABLE = _build_fold_table()


@inline_kernel
def _is_caseless_syllable(code_point: int) -> bool:
    """Return whether ``code_point`` is a common Han, Hangul or kana letter, which folding does not change."""
    return (
        0x4E00 <= code_point <= 0x9FFF
        or 0xAC00 <= code_point <= 0xD7A3
        or 0x3041 <= code_point <= 0x3096
        or 0x30A1 <= code_point <= 0x30FC
    )


@kernel
def _fold_with_table(
    starts: Int64Array, text: ByteArray, verbatim: BoolArray, table: ByteArray
) -> tuple[Int64Array, ByteArray, Int64Array]:
    """Fold the documents one character at a time, in O(bytes).

    Returns their offsets and data, and the indices of the documents that need ``fold_text`` instead.
    """
    offsets = np.zeros(len(starts), np.int64)
    out = np.empty(starts[-1] - starts[0], np.uint8)
    fallback_indices, fallback_count = np.empty(len(verbatim), np.int64), 0
    for document in range(len(verbatim)):
        source, target = text[starts[document] : starts[document + 1]], out[offsets[document] :]
        case_bit = np.uint8(0 if verbatim[document] else 32)
        combined_bits = np.uint8(0)
        out_length = len(source)
        for offset in range(len(source)):
            combined_bits |= source[offset]
            target[offset] = source[offset] | np.uint8(case_bit * (np.uint8(source[offset] - 65) < 26))
        if case_bit and combined_bits >= 0x80:
            offset = out_length = 0
            while offset < len(source):
                code_point, offset = decode_code_point(source, offset)
                if _is_caseless_syllable(code_point):
                    for byte in range(offset - 3, offset):
                        target[np.uint64(out_length)] = source[byte]
                        out_length += 1
                    continue
                if code_point >= _FOLD_TABLE_SIZE or table[4 * code_point] == _NOT_IN_TABLE:
                    fallback_indices[fallback_count] = document
                    fallback_count += 1
                    break
                for byte in range(table[4 * code_point]):
                    target[np.uint64(out_length)] = table[np.uint64(4 * code_point + 1 + byte)]
                    out_length += 1
        offsets[document + 1] = offsets[document] + out_length
    return offsets, out[: offsets[-1]], fallback_indices[:fallback_count]


def fold_documents(documents: StringArray, verbatim: BoolArray) -> StringArray:
    """Apply ``fold_text`` to each of ``documents`` whose ``verbatim`` flag is false."""
    offsets, data, fallback_indices = _fold_with_table(*documents, verbatim, _FOLD_TABLE)
    if not len(fallback_indices):
        return StringArray(offsets, data)
    fallbacks = StringArray.from_texts(
        fold_text(documents.text(index)) for index in fallback_indices.tolist()
    )
    order = np.arange(documents.size)
    order[fallback_indices] = documents.size + np.arange(fallbacks.size)
    return StringArray.concatenate([StringArray(offsets, data), fallbacks]).take(order)
