"""How often each word was written in each way, so that it can be shown in its commonest form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenstream.kernels.csr import invert_indices, sum_by_group
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.string_hash import hash_strings
from eigenstream.models.count_model.decay import find_expired
from eigenstream.models.count_model.table import ROUNDING_FRACTION
from eigenstream.models.ngrams.tokenizer import TokenizedText
from eigenstream.models.parts import Part, list_numbered_parts
from eigenstream.models.vocabulary import Vocabulary

INNER_COUNT, INITIAL_COUNT, TERM_ID = range(3)
"""The statistics of a spelling: its counts within and at the start of a sentence, and its word."""
_INITIAL_WEIGHT = 1e-6
"""A capital at the start of a sentence says nothing about the word, so it decides only a tie."""


@dataclass(frozen=True)
class SpellingTable:
    """The spellings that differ from their term. The term's other occurrences were written as the term."""

    vocabulary: Vocabulary

    @classmethod
    def from_parts(cls, parts: Mapping[str, Part], terms: Vocabulary) -> "SpellingTable":
        """Return the stored table, whose counts decay as those of ``terms`` do."""
        layers = tuple(list_numbered_parts(parts, "spellings"))
        return cls(Vocabulary(TERM_ID + 1, layers, terms.half_life, TERM_ID, terms.clock))

    def add_text(
        self, text: TokenizedText, term_ids: Int32Array, weights: Float64Array, elapsed: float = 0
    ) -> "SpellingTable":
        """Add the sentences of ``text``, whose terms have ``term_ids``. Their ``weights`` can be negative."""
        vocabulary, size = self.vocabulary.advance_clock(elapsed), text.terms.size
        if text.spellings is text.terms:
            return SpellingTable(vocabulary)
        offsets = text.sentence_offsets
        totals = sum_by_group(text.tokens, weights.repeat(np.diff(offsets)), size)
        initial = sum_by_group(text.tokens[offsets[:-1]], weights, size)
        rows = np.flatnonzero((hash_strings(*text.spellings) != hash_strings(*text.terms)) & (totals != 0))
        rows = rows[(totals[rows] > 0) | (vocabulary.find_ids(text.spellings.take(rows)) >= 0)]
        if not len(rows):
            return SpellingTable(vocabulary)
        ids, new_spellings = vocabulary.assign_ids(text.spellings.take(rows))
        counts = vocabulary.get_totals(ids)[:TERM_ID] + np.array([totals - initial, initial])[:, rows]
        # The rounding error of decayed weights must not retain a deleted spelling.
        counts[counts <= ROUNDING_FRACTION * np.abs(totals[rows])] = 0
        statistics = np.vstack([counts, term_ids[rows]])
        return SpellingTable(vocabulary.update_totals(new_spellings, ids, statistics))

    def select_terms(self, is_retained: BoolArray) -> "SpellingTable":
        """Return the spellings still in use of the terms that ``is_retained`` marks, which are renumbered."""
        statistics = self._statistics.copy()
        new_ids = invert_indices(np.flatnonzero(is_retained), len(is_retained))
        statistics[TERM_ID] = new_ids[self._term_ids]
        counts = statistics[:TERM_ID].sum(axis=0)
        is_used = (statistics[TERM_ID] >= 0) & (counts > 0) & ~find_expired(counts)
        return SpellingTable(self.vocabulary.select_terms(is_used, statistics))

    @cached_property
    def _statistics(self) -> Matrix:
        return self.vocabulary.get_all_totals()

    @cached_property
    def _term_ids(self) -> Int32Array:
        return self._statistics[TERM_ID].astype(np.int32)

    def find_written_forms(
        self, terms: Vocabulary, term_ids: Int64Array, starts_sentence: bool = False
    ) -> list[str]:
        """Return the commonest form of each of ``term_ids``, within a sentence or at its start."""
        positions = invert_indices(distinct_ids := np.unique(term_ids), terms.size)[self._term_ids]
        spelling_ids = np.flatnonzero(positions >= 0)
        positions, (inner, initial) = positions[spelling_ids], self._statistics[:TERM_ID, spelling_ids]
        plain_counts = terms.get_totals(distinct_ids.astype(np.int32))[0] - sum_by_group(
            positions, inner + initial, len(distinct_ids)
        )
        if starts_sentence:
            scores = inner + initial + (initial > 0) * plain_counts[positions]
        else:
            scores = inner + _INITIAL_WEIGHT * initial
        winners = np.flatnonzero(scores > plain_counts[positions])
        winners = winners[np.argsort(scores[winners], kind="stable")]
        forms = dict(
            zip(
                distinct_ids[positions[winners]].tolist(),
                self.vocabulary.get_terms(spelling_ids[winners]),
                strict=True,
            )
        )
        return [forms.get(*entry) for entry in zip(term_ids.tolist(), terms.get_terms(term_ids), strict=True)]
