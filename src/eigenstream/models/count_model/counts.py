"""The counts of modified Kneser-Ney at every order, updated exactly as events arrive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from eigenstream.kernels import count_aggregation, kneser_ney
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import CountRows, hash_histories
from eigenstream.kernels.csr import sum_by_group
from eigenstream.kernels.jit import Float64Array, Int32Array, Int32Matrix
from eigenstream.models.count_model.table import ROUNDING_FRACTION, CountTable
from eigenstream.models.parts import ModelState, Part, list_numbered_parts

_EMPTY_CONTEXT_KEY = np.zeros(1, np.int64)


def omit_defaults(**scalars: Any) -> dict[str, Any]:
    """Return the ``scalars`` that are set. The others are not stored, as in format 1."""
    return {name: value for name, value in scalars.items() if value}


@dataclass(frozen=True)
class KneserNeyCounts:
    levels: tuple[CountTable, ...]
    """By context length. The last has raw counts, and each other the continuation counts of the next."""
    skips: tuple[CountTable, ...]
    """By distance, from 2: the number of distinct n-grams in which a word is that far after another."""
    context_count: int = 0
    """The number of ids that can occur in a history."""
    word_count: int = 0
    """The number of ids that can be predicted."""
    has_tombstones: bool = False
    """Whether events have been removed since the tables were built. Some ids may then be unused."""
    generation: int = 0
    """The number of times that the tables have been rebuilt. Layers are valid within one generation."""

    @classmethod
    def from_state(
        cls, order: int, scalar_state: Mapping[str, Any], parts: Mapping[str, Part]
    ) -> "KneserNeyCounts":
        tables = [
            CountTable(tuple(list_numbered_parts(parts, f"table{index}"))) for index in range(2 * order - 2)
        ]
        return cls(
            tuple(tables[:order]),
            tuple(tables[order:]),
            scalar_state.get("contexts", 0),
            scalar_state.get("words", 0),
            scalar_state.get("tombstones", False),
            scalar_state.get("generation", 0),
        )

    def to_state(self) -> ModelState:
        parts = {
            f"table{table_index}/{layer_index}": layer
            for table_index, table in enumerate(self.tables)
            for layer_index, layer in enumerate(table.layers)
        }
        scalar_state = omit_defaults(tombstones=self.has_tombstones, generation=self.generation)
        return ModelState({"contexts": self.context_count, "words": self.word_count, **scalar_state}, parts)

    @property
    def depth(self) -> int:
        """The length of the longest context."""
        return len(self.levels) - 1

    @property
    def tables(self) -> tuple[CountTable, ...]:
        return self.levels + self.skips

    @property
    def nonzero_count(self) -> int:
        return sum(table.nonzero_count for table in self.tables)

    @cached_property
    def word_ids(self) -> Int32Array:
        return np.arange(self.word_count, dtype=np.int32)

    def replace_tables(self, tables: Sequence[CountTable]) -> "KneserNeyCounts":
        level_count = len(self.levels)
        return replace(self, levels=tuple(tables[:level_count]), skips=tuple(tables[level_count:]))

    def rebase_tables(self, base_layers: Sequence[Part | None]) -> "KneserNeyCounts":
        """Return the counts with each table rebased on the corresponding entry of ``base_layers``."""
        return self.replace_tables(
            [table.rebase_layers(layer) for table, layer in zip(self.tables, base_layers, strict=True)]
        )

    def add_events(self, events: Events) -> "KneserNeyCounts":
        """Return the counts with ``events`` added. Weights and the resulting counts may be negative."""
        return self._apply_events(events, is_clamped=False)

    def subtract_events(self, events: Events) -> "KneserNeyCounts":
        """Return the counts as if ``events`` had not been added. An entry stops at 0 and then disappears."""
        subtracted = self._apply_events(events._replace(weights=-events.weights), is_clamped=True)
        return replace(subtracted, has_tombstones=True)

    def rebuild_tables(self, events: Events, context_count: int, word_count: int) -> "KneserNeyCounts":
        """Return the next generation of the counts, which has only ``events``."""
        empty = self.replace_tables([CountTable()] * len(self.tables))
        rebuilt = KneserNeyCounts(empty.levels, empty.skips, context_count, word_count)
        return replace(rebuilt.add_events(events), generation=self.generation + 1)

    def _apply_events(self, events: Events, is_clamped: bool) -> "KneserNeyCounts":
        levels, skips = list(self.levels), list(self.skips)
        # An event near the start of a sentence has a short history, and is counted at that length.
        short_events = events.take(np.flatnonzero(events.history[-1] < 0))
        history_lengths, pending = (short_events.history >= 0).sum(axis=0), events
        for depth in range(self.depth, 0, -1):
            levels[depth], continuations = levels[depth].add_events(
                pending._replace(history=pending.history[:depth]), is_clamped
            )
            entering = short_events.take(history_lengths == depth - 1)
            pending = Events.concatenate(
                [*continuations, entering._replace(history=entering.history[:depth])]
            )
            if depth >= 2:
                skip_events = pending._replace(history=pending.history[-1:])
                skips[depth - 2], _ = skips[depth - 2].add_events(skip_events, is_clamped)
        levels[0], _ = levels[0].add_events(pending._replace(history=pending.history[:0]), is_clamped)
        context_count = max(self.context_count, int(events.history.max(initial=-1)) + 1)
        word_count = max(self.word_count, int(events.words.max(initial=-1)) + 1)
        return replace(
            self, levels=tuple(levels), skips=tuple(skips), context_count=context_count, word_count=word_count
        )

    def list_events(self) -> Events:
        """Return each distinct event with its raw count. ``rebuild_tables`` is the inverse.

        A table stores only the hashes of its contexts, so they are enumerated from the order below.
        """
        contexts, events = np.arange(self.context_count, dtype=np.int32)[None], []
        for depth, level in enumerate(self.levels[1:], 1):
            rows = level.read_rows(hash_histories(contexts))
            history = contexts.take(rows.row_indices, axis=1)
            padded = np.pad(history, [(0, self.depth - depth), (0, 0)], constant_values=-1)
            entries = Events(padded, rows.columns, rows.counts)
            if depth == self.depth:
                events.append(entries)
            else:
                # Id 0 is the sentence boundary: nothing precedes it in a history, or follows it as a word.
                events.append(entries.take(history[-1] == 0))
                contexts = np.vstack([rows.columns, history]).compress(rows.columns != 0, axis=1)
        return Events.concatenate(events)

    def read_raw_counts(self, history: Int32Matrix, words: Int32Array) -> Float64Array:
        """Return the raw count of each of ``words`` after its history, as for ``read_raw_rows``."""
        history_lengths, counts = (history >= 0).sum(axis=0), np.zeros(len(words))
        for depth, level in enumerate(self.levels[1:], 1):
            is_raw = (history_lengths == depth) & ((history[depth - 1] == 0) | (depth == self.depth))
            level.read_entries(np.where(is_raw, hash_histories(history[:depth]), -1), words, counts)
        return counts

    def clamp_events(self, events: Events) -> Events:
        """Return the distinct ``events`` that the counts contain, each weighing at most its raw count."""
        columns, indices = np.unique(np.vstack([events.words, events.history]), axis=1, return_inverse=True)
        words, history = columns[0].copy(), columns[1:].copy()
        counts = self.read_raw_counts(history, words)
        weights = sum_by_group(indices.ravel(), events.weights, len(words))
        weights = np.where(weights >= (1 - ROUNDING_FRACTION) * counts, counts, weights)
        return Events(history, words, weights).take(weights != 0)

    def read_context_totals(self, contexts: Int32Array) -> Float64Array:
        """Return the total of the row at distance 1 of each of ``contexts``."""
        return self.levels[1].read_summaries(hash_histories(contexts[None]))[:, 0]

    def read_distance_rows(self, distance: int) -> CountRows:
        """Return the table of one-word contexts at ``distance`` (from 1), with a row for each context id."""
        table = self.levels[1] if distance == 1 else self.skips[distance - 2]
        return table.read_rows(hash_histories(np.arange(self.context_count, dtype=np.int32)[None]))

    def read_raw_rows(self, history: Int32Matrix) -> CountRows:
        """Return the raw count of each word after each history that is complete or starts a sentence."""
        history_lengths = (history >= 0).cumprod(axis=0).sum(axis=0)
        rows = self.levels[-1].read_rows(hash_histories(history))
        for depth in range(1, self.depth):
            starts_sentence = (history_lengths == depth) & (history[depth - 1] == 0)
            keys = np.where(starts_sentence, hash_histories(history[:depth]), -1)
            rows = count_aggregation.merge_older_rows(
                rows, self.levels[depth].read_rows(keys), np.arange(len(keys))
            )
        return rows

    def read_continuation_counts(self, words: Int32Array) -> Float64Array:
        """Return the number of distinct words that each of ``words`` has followed."""
        return self.levels[0].read_single_row(words)

    def select_frequent_words(self, limit: int) -> Int32Array:
        """Return the sorted ids of the ``limit`` words with the highest nonzero continuation counts."""
        counts = self.read_continuation_counts(self.word_ids)
        selected = np.argsort(-counts, kind="stable")[: min(limit, np.count_nonzero(counts))]
        return np.sort(selected).astype(np.int32)

    @cached_property
    def _unigram_summary(self) -> tuple[float, float]:
        """The total of the lowest level, and the fraction of it that backs off to the uniform."""
        total, *class_sizes = self.levels[0].read_summaries(_EMPTY_CONTEXT_KEY)[0]
        return (total, self.levels[0].discounts @ class_sizes / total) if total > 0 else (1, 1)

    @cached_property
    def unknown_probability(self) -> float:
        """The unigram probability of the class of all unseen words."""
        return self._unigram_summary[1] / ((self.levels[0].nonzero_count or self.word_count) + 1)

    def compute_unigram(self, words: Int32Array, uniform_share: float = 1) -> Float64Array:
        """Return the probability of each of ``words`` with no context, given that the word is known.

        ``uniform_share`` scales the part that is equal for all words.
        """
        counts, (total, backoff) = self.read_continuation_counts(words), self._unigram_summary
        known_mass = 1 - backoff + uniform_share * (backoff - self.unknown_probability)
        pseudocount = uniform_share * self.unknown_probability * total
        probabilities = kneser_ney.compute_unigram_probabilities(
            counts, self.levels[0].discounts, pseudocount, 1 / (total * (known_mass or 1))
        )
        if self.has_tombstones and self.levels[0].nonzero_count:
            # An unused id is not a known word.
            probabilities[(counts == 0) & (words >= 0)] = 0
        return probabilities
