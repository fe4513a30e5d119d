"""The stop words that a new model stores."""

from functools import cache

from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.parts import Part

_EXTRA_ENGLISH_STOP_WORDS = """
    cannot could may might must ought shall would
    another anybody anyone anything anywhere either else elsewhere every everybody everyone everything
    everywhere least less many much neither nobody none nothing nowhere others several somebody someone
    something somewhere us whatever whenever wherever whether whichever whoever whose
    across along amid among amongst around behind beside besides beyond despite except onto per since
    throughout toward towards upon via within without
    almost already also although always even ever hence however indeed instead meanwhile moreover never
    nevertheless often otherwise perhaps quite rather sometimes still therefore though thus unless whereas yet
    one two three four five six seven eight nine ten
    first second third next last former latter
"""
"""Modals, pronouns, prepositions, connectives and numerals that the usual list leaves out."""


@cache
def load_default_stop_words(language: str) -> Part:
    """Return the installed stop words of ``language``, which may be none."""
    # Imported here because the import is slow, and only a worker needs it.
    from bm25s import stopwords

    if language == "english":
        words = {*stopwords.STOPWORDS_EN_PLUS, *_EXTRA_ENGLISH_STOP_WORDS.split()}
    else:
        words = set(map(fold_text, getattr(stopwords, f"STOPWORDS_{language.upper()}", ())))
    return StringArray.from_texts(sorted(words)).to_arrays("words")
