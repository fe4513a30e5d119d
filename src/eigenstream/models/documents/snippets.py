"""Find the passage of each hit that matches the query best, and the matches within it."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.jit import Float64Array
from eigenstream.kernels.passages import find_best_windows, merge_highlights
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.batch import VERBATIM
from eigenstream.models.documents.compressed_strings import StoredStrings, get_byte_count, read_substring
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.segment import Segment

BLOCK_BYTES = 128 << 10
"""A longer text is analyzed in blocks, until one has the heaviest query term that the text contains."""
MAX_ANALYZED_BYTES = 512 << 20
"""The limit for one request. Past it, a snippet is the start of its text."""
_HITS_PER_BATCH = 64
_BLOCK_BOUNDARY = re.compile(rb".{0,200}?(?=\s|\Z)|[\x80-\xbf]*", re.DOTALL)
"""Matches up to nearby whitespace or the end, or else to the end of a UTF-8 character."""
_LOOKAHEAD_BYTES = 256
"""More than ``_BLOCK_BOUNDARY`` reads."""
_FIRST_WORD, _LAST_WORD = re.compile(r"\S{0,30}\s+"), re.compile(r"\s+\S{0,30}\Z")


class Snippet(NamedTuple):
    text: str | None
    highlights: list[tuple[int, int]]


class HighlightedTerms(NamedTuple):
    terms: StringArray
    weights: Float64Array


def _iter_blocks(bodies: StoredStrings, row: int, block_bytes: int) -> Iterator[str]:
    start = 0
    while text := read_substring(bodies, row, start, block_bytes + _LOOKAHEAD_BYTES):
        boundary = _BLOCK_BOUNDARY.match(text, min(block_bytes, len(text)))
        assert boundary
        yield text[: boundary.end()].decode()
        start += boundary.end()


def _expand_window(text: str, first: int, last: int, length: int) -> tuple[int, int]:
    """Return a range of at most ``length`` characters around ``first:last``, without partial words."""
    last = min(last, first + length)
    start = max(min((first + last - length) // 2, len(text) - length), 0)
    stop = min(start + length, len(text))
    if start and (word := _FIRST_WORD.match(text, start - 1, first)):
        start = word.end()
    if stop < len(text) and (word := _LAST_WORD.search(text, max(last, stop - 30), stop + 1)):
        stop = word.start()
    return start, stop


class SnippetBuilder:
    """The snippets of one request, each of at most ``length`` characters."""

    def __init__(self, corpus: Corpus, length: int) -> None:
        self._corpus, self._length, self._remaining_bytes = corpus, length, MAX_ANALYZED_BYTES

    def build_snippets(
        self,
        locations: Sequence[tuple[Segment, int]],
        whole_texts: Sequence[str | None],
        query: HighlightedTerms,
    ) -> Iterator[Snippet]:
        """Yield a snippet for each of ``locations``. Its text is None for tokens and features.

        ``whole_texts`` has the texts that the caller has read, so that they are not decompressed again.
        """
        blocks = (
            self._select_block(*location, text, query)
            for location, text in zip(locations, whole_texts, strict=True)
        )
        while batch := list(islice(blocks, _HITS_PER_BATCH)):
            yield from self._cut_passages(batch, query)

    def _select_block(
        self, segment: Segment, row: int, whole_text: str | None, query: HighlightedTerms
    ) -> str | None:
        """Return the part of the text in ``row`` from which its snippet is cut."""
        _, bodies, _, flags = segment.documents.batch
        if flags.item(row) & VERBATIM:
            return None
        if get_byte_count(bodies, row) <= BLOCK_BYTES and self._remaining_bytes > 0:
            return whole_text or bodies.get_bytes(row).decode()
        corpus, row_term_ids = self._corpus, segment.packed_rows.take_rows(np.array([row])).columns
        weights = query.weights * np.isin(corpus.vocabulary.find_ids(query.terms), row_term_ids)
        if self._remaining_bytes > 0 and weights.any():
            heaviest_term = query.terms.take(np.array([weights.argmax()]))
            for block in _iter_blocks(bodies, row, BLOCK_BYTES):
                if self._remaining_bytes <= 0:
                    break
                self._remaining_bytes -= BLOCK_BYTES
                if len(corpus.analyzer.locate_terms(block, heaviest_term).columns):
                    return block
        return next(_iter_blocks(bodies, row, 4 * self._length + 1), "")

    def _cut_passages(self, blocks: list[str | None], query: HighlightedTerms) -> list[Snippet]:
        if not any(blocks):
            return [Snippet(block, []) for block in blocks]
        # One call of the analyzer for all blocks saves its fixed cost, and stems each word once.
        texts = [block or "" for block in blocks]
        joined_text, offsets = (
            "\n".join(texts),
            list(accumulate((len(text) + 1 for text in texts), initial=0)),
        )
        self._remaining_bytes -= len(joined_text)
        _, columns, starts, stops = self._corpus.analyzer.locate_terms(joined_text, query.terms)
        windows = find_best_windows(
            starts.searchsorted(offsets), starts, stops, columns, query.weights, self._length
        )
        ranges = [
            _expand_window(text, first - offset, last - offset, self._length)
            for text, offset, (first, last) in zip(texts, offsets, windows.tolist(), strict=False)
        ]
        highlights = merge_highlights(starts, stops, np.array(offsets[:-1]), np.array(ranges))
        snippets = [
            Snippet(block and block[start:stop], [])
            for block, (start, stop) in zip(blocks, ranges, strict=True)
        ]
        for index, start, stop in highlights.tolist():
            snippets[index].highlights.append((start, stop))
        return snippets
