"""The character classes of document text, and the scanning of words and of what connects them."""

import unicodedata
from typing import Any

import numpy as np
import regex
from llvmlite import ir
from numba import types
from numba.core.cgutils import false_bit

from eigenstream.kernels import characters
from eigenstream.kernels.characters import SPACE_BYTE, decode_code_point
from eigenstream.kernels.jit import ByteArray, inline_kernel
from eigenstream.kernels.simd_float import LANES, define_intrinsic, emit_vector_pointer

SEPARATOR, SYMBOL, REGIONAL_INDICATOR, COMMA, HYPHEN, UNDERSCORE, DOT, SLASH = range(8)
"""The classes from ``COMMA`` to ``SLASH`` connect words into a compound, in decreasing precedence."""
MARK, DIGIT, LOWER, UPPER, UNSPACED, HANGUL, HAN = range(8, 15)
"""The classes from ``MARK`` to ``UPPER`` continue a word, and the later ones are split into bigrams.

``LOWER`` includes the letters that have no case.
"""
PLUS_BYTE, HASH_BYTE, DOT_BYTE, AT_BYTE, COLON_BYTE = b"+#.@:"
_CASE_BIT = 32
_CLASS_PATTERNS = {
    SYMBOL: r"[\p{So}\p{Sc}[\p{Sm}--\p{ASCII}]--[\p{Block=Box_Drawing}\p{Block=Block_Elements}\ufffc\ufffd]]",
    REGIONAL_INDICATOR: r"\p{Regional_Indicator}",
    COMMA: ",",
    HYPHEN: r"[\-\u2010\u2011\u05be\u00b7\u200c]",
    UNDERSCORE: r"\p{Pc}",
    DOT: r"\.",
    SLASH: r"[/\\:@&+#]",
    MARK: r"[\xad\u200d\u2060]",
    DIGIT: r"\p{Nd}",
    UPPER: r"[\p{Lu}\p{Lt}]",
    HANGUL: r"[\p{Hangul}&&\p{L}]",
}
_CLASSIFIED_PLANE_SIZE = 0x20000
"""The later planes have only ideographs and marks, whose classes are those of ``characters``."""


def _build_class_table() -> ByteArray:
    class_map = np.full(characters.CLASSES.max() + 1, SEPARATOR, np.uint8)
    class_map[[characters.MARK, characters.WORD]] = MARK, LOWER
    class_map[[characters.UNSPACED, characters.HAN]] = UNSPACED, HAN
    classes = class_map[characters.CLASSES]
    text = np.arange(_CLASSIFIED_PLANE_SIZE, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")

    def assign_class(pattern: str, character_class: int) -> None:
        for run in regex.finditer(f"{pattern}+", text, regex.VERSION1):
            classes[run.start() : run.end()] = character_class

    for character_class, pattern in _CLASS_PATTERNS.items():
        assign_class(pattern, character_class)
    # Text is split before it is normalised, so a compatibility character takes the class of its equivalent.
    for match in regex.finditer(r"\p{NFKC_Quick_Check=No}", text):
        if len(equivalent := unicodedata.normalize("NFKC", match[0])) == 1:
            classes[match.start()] = classes[ord(equivalent)]
    assign_class(r"[\p{Hangul_Syllable_Type=V}\p{Hangul_Syllable_Type=T}]", MARK)
    return classes


TOKEN_CLASSES = _build_class_table()
"""The class of each code point."""


@inline_kernel
def read_class(text: ByteArray, offset: int, stop: int, classes: ByteArray) -> tuple[int, int]:
    """Return the class of the character at ``offset`` and its end. From ``stop`` on it is ``SEPARATOR``."""
    if offset >= stop:
        return SEPARATOR, offset
    code_point, next_offset = decode_code_point(text, offset)
    return int(classes[np.uint64(code_point)]), next_offset


@inline_kernel
def skip_classes(text: ByteArray, offset: int, stop: int, classes: ByteArray, first: int, last: int) -> int:
    """Return the end of the run at ``offset`` of characters with a class from ``first`` to ``last``."""
    while True:
        character_class, next_offset = read_class(text, offset, stop, classes)
        if not first <= character_class <= last:
            return offset
        offset = next_offset


@define_intrinsic
def _count_ascii_letters(_: Any, text: Any, offset: Any) -> Any:
    """Count the leading ASCII letters, of either case, among the ``LANES`` bytes at ``offset``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chunk = builder.load(emit_vector_pointer(context, builder, signature.args[0], *args), align=1)
        case_bit, lowest, letter_range = (
            ir.Constant(chunk.type, [byte] * LANES) for byte in (_CASE_BIT, ord("a"), ord("z") - ord("a"))
        )
        is_other = builder.icmp_unsigned(">", builder.sub(builder.or_(chunk, case_bit), lowest), letter_range)
        return builder.zext(
            builder.cttz(builder.bitcast(is_other, ir.IntType(LANES)), false_bit), args[1].type
        )

    return types.intp(text, types.intp), emit_ir


@inline_kernel
def find_word_end(text: ByteArray, offset: int, stop: int, classes: ByteArray) -> int:
    """Return the end of the letters, digits and marks at ``offset``, at most ``stop``."""
    if offset + LANES < len(text):
        # A byte-by-byte loop would mispredict the branch at the end of nearly every word.
        offset = min(offset + _count_ascii_letters(text, offset), stop)
        if text[np.uint64(offset)] == SPACE_BYTE:
            return offset
    return skip_classes(text, offset, stop, classes, MARK, UPPER)


@inline_kernel
def ends_with_digit(text: ByteArray, offset: int, classes: ByteArray) -> bool:
    """Return whether the character that ends at ``offset`` is a digit."""
    start = offset - 1
    while text[start] >> 6 == 0b10:
        start -= 1
    return read_class(text, start, offset, classes)[0] == DIGIT


@inline_kernel
def find_next_word(text: ByteArray, word_end: int, stop: int, classes: ByteArray) -> int:
    """Return the start of the word that a connector at ``word_end`` attaches, or −1 if there is none.

    A connector is one character, ``::`` or ``__``. A comma connects only a group of thousands.
    """
    connector, start = read_class(text, word_end, stop, classes)
    if not COMMA <= connector <= SLASH:
        return -1
    if connector == COMMA:
        is_group = skip_classes(text, start, stop, classes, DIGIT, DIGIT) == start + 3
        return start if is_group and ends_with_digit(text, word_end, classes) else -1
    is_doubled = start == word_end + 1 and start < stop and text[start] == text[word_end]
    if is_doubled and (connector == UNDERSCORE or text[start] == COLON_BYTE):
        start += 1
    return start if DIGIT <= read_class(text, start, stop, classes)[0] <= UPPER else -1
