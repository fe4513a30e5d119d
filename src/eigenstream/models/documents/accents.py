"""The spelling of a word as it is typed without accents, derived from Unicode's character data."""

import unicodedata
from functools import cache

import regex

_ALPHABET_LIMIT = 0x2000
"""The accents, modified Latin letters and decimal digits of modern scripts are below this code point."""
_NUKTA_CLASS, _POINT_CLASSES, _FIRST_POSITIONAL_CLASS = 7, range(10, 37), 200
"""Canonical combining classes of optional marks. Vowel signs, viramas and kana voicing have others."""
_LATIN_LETTER_NAME = regex.compile(r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]{1,2})(?: WITH .*)?")
_ARABIC_VARIANTS = {"ـ": "", "ٱ": "ا", "ة": "ه", "ى": "ي", "ی": "ي", "ک": "ك"}
"""Letters that writers and keyboards interchange, although Unicode gives them no decomposition."""
_SEPARATE_LETTERS = "йў"
"""Letters that decompose, but are never typed as their base letter."""


def _is_accent(character: str) -> bool:
    mark_class = unicodedata.combining(character)
    return mark_class == _NUKTA_CLASS or mark_class in _POINT_CLASSES or mark_class >= _FIRST_POSITIONAL_CLASS


def _simplify_character(character: str) -> str:
    if character in _SEPARATE_LETTERS:
        return character
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if match := _LATIN_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
        return match[1].lower()
    decomposed = unicodedata.normalize("NFD", character)
    base = "".join(_ARABIC_VARIANTS.get(part, part) for part in decomposed if not _is_accent(part))
    return unicodedata.normalize("NFC", base)


@cache
def _build_translation_table() -> list[str]:
    return [_simplify_character(chr(code_point)) for code_point in range(_ALPHABET_LIMIT)]


def remove_accents(text: str) -> str:
    """Return the folded ``text`` without accents and vowel points, and with ASCII digits."""
    return text if text.isascii() else text.translate(_build_translation_table())
