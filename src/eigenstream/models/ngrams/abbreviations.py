"""The abbreviations of 38 languages, from the Moses tokeniser's lists, as a hash table."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

from eigenstream.kernels.string_table import StringArray, build_hash_table
from eigenstream.models.parts import Part

_NUMERIC_MARKER = "#NUMERIC_ONLY#"
_CONSONANTS = re.compile("[b-df-hj-np-tv-xz]{2,}", re.IGNORECASE)


def _iter_entries() -> Iterator[str]:
    # Only the first write to a model needs the package, which is slow to import.
    from sacremoses.corpus import NonbreakingPrefixes

    prefixes = NonbreakingPrefixes()
    for language in sorted(set(prefixes.available_langs.values())):
        yield from prefixes.words(language)


@cache
def load_abbreviations() -> Part:
    """Return the installed lists. An entry is ``certain`` if it is unlikely to be a word of another language.

    That holds for a capitalised one, for one of a script without case, and for one that has no vowel.
    """
    is_certain: dict[str, bool] = {}
    case_variants: list[str] = []
    for entry in _iter_entries():
        if (word := entry.split()[0]).isdigit():
            continue
        is_unlike_word = (word.istitle() or word.lower() == word.upper()) and _NUMERIC_MARKER not in entry
        is_certain[word] = is_certain.get(word, True) and is_unlike_word
        if _CONSONANTS.fullmatch(word) and not word.isupper():
            case_variants += word.lower(), word.title()
    is_certain |= dict.fromkeys(case_variants, True)
    words = StringArray.from_texts(is_certain)
    arrays = {"slots": build_hash_table(words)[0], "certain": np.array(list(is_certain.values()))}
    return words.to_arrays("words") | arrays
