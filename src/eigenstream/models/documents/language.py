"""Detect the language of a model's text, for the setting ``language: "auto"``."""

from collections.abc import Sequence

import numpy as np
import pycld2
import regex
import Stemmer

from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import BoolArray
from eigenstream.models.documents.compressed_strings import StoredStrings, get_byte_count, read_substring

_EXCERPT_COUNT, _EXCERPT_BYTES = 128, 256
_MIN_PERCENT_TO_ADOPT, _MIN_PERCENT_TO_RETAIN = 80, 60
"""The gap keeps a corpus near the threshold from being reindexed again and again."""
_NON_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")


def sample_text(sources: Sequence[tuple[StoredStrings, BoolArray]]) -> str:
    """Return excerpts at even intervals of the texts that the masks in ``sources`` select, or all if few."""
    text_sizes = [np.diff(texts.offsets) * is_selected for texts, is_selected in sources]
    stride = sum(int(sizes.sum()) for sizes in text_sizes) // _EXCERPT_COUNT
    excerpts: list[bytes] = []
    position = 0
    for (texts, _), sizes in zip(sources, text_sizes, strict=True):
        if stride <= _EXCERPT_BYTES:
            selected = texts.take(np.flatnonzero(sizes))
            excerpts += map(selected.get_bytes, range(selected.size))
            continue
        offsets = lengths_to_offsets(sizes)
        for offset in range(-position % stride, offsets[-1], stride):
            row = int(offsets.searchsorted(offset, "right")) - 1
            start = max(0, min(offset - offsets.item(row), get_byte_count(texts, row) - _EXCERPT_BYTES))
            excerpts.append(read_substring(texts, row, start, _EXCERPT_BYTES))
        position += offsets[-1]
    return b" ".join(excerpts).decode(errors="ignore")


def detect_language(text: str, current_language: str | None) -> str | None:
    """Return the stemmer's name for the language of ``text``, or None if it is mixed, unclear or has none."""
    # The detector rejects control characters, and reads only letters.
    is_reliable, _, languages = pycld2.detect(_NON_LETTERS.sub(" ", text), isPlainText=True)
    name, _, percent, _ = languages[0]
    language: str = name.lower()
    min_percent = _MIN_PERCENT_TO_RETAIN if language == current_language else _MIN_PERCENT_TO_ADOPT
    return language if is_reliable and percent >= min_percent and language in Stemmer.algorithms() else None
