"""The probability of a word as a weighted sum of experts, each a distribution over the known words.

The experts are the unigram, the discounted counts for each longer context, those for each skip, and the
low-rank rows at each distance. Interpolated Kneser-Ney is one choice of weights for the first two
groups. A gate adjusts the weights using features of the context's counts.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eigenstream.kernels import experts, kneser_ney
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.experts import LOW_RANK_FLOOR
from eigenstream.kernels.jit import (
    Float32Matrix,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Int64Matrix,
    Matrix,
)
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.gate import Gate
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.count_model.table import CountTable

SCORE_BLOCK_SIZE = 1 << 14
"""The number of events that are scored together, chosen to fit in the CPU cache."""


class ExpertOutputs(NamedTuple):
    """The experts' values for some contexts and one word after each, with a column for each context."""

    history: Int32Matrix
    row_statistics: Float64Matrix
    """Three rows for each table with an expert: the total, the discounted total, the back-off fraction."""
    low_rank_sums: Float64Matrix
    """The sum of the low-rank row at each distance."""
    prior_weights: Float64Matrix
    """Each expert's weight before the gate."""
    unknown_probabilities: Float64Array
    """The back-off probability of an unseen word, which the gate does not change."""
    probabilities: Float64Matrix
    """The probability of the word under each expert."""

    @property
    def discounted_totals(self) -> Float64Matrix:
        return self.row_statistics[1::3]

    @property
    def gate_features(self) -> Float32Matrix:
        return experts.compute_gate_features(self.row_statistics, self.low_rank_sums)


class EventScores(NamedTuple):
    probabilities: Float64Array
    orders: Int64Array
    """The length of the longest matching n-gram, or 0 for an unknown word."""
    low_rank_shares: Float64Array


class Smoothing(NamedTuple):
    """How a mixture departs from Kneser-Ney outside the gate. The defaults do not."""

    floor: float = 0
    """Times the back-off probability of an unseen word, this is added to every known word.

    Without it, the gate can leave a rare word below an unseen one.
    """
    unknown: float = 1
    """The share of that probability that an unseen word gets."""
    singleton_discount: float = 0
    """The fraction of a discounted count of 1 that is discounted as well."""


@dataclass(frozen=True)
class Mixture:
    """A mixture of experts. Without ``low_rank`` it is interpolated modified Kneser-Ney."""

    counts: KneserNeyCounts
    low_rank: LowRankPredictor | None = None
    gate: Gate | None = None
    smoothing: Smoothing = field(default_factory=Smoothing)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached properties from a copy or pickle, in which ``_layers`` would be dangling."""
        return Mixture, (self.counts, self.low_rank, self.gate, self.smoothing)

    @cached_property
    def _expert_tables(self) -> list[tuple[CountTable, slice]]:
        """Each table that has an expert, with the rows of a history that form its context."""
        levels = [(table, slice(length)) for length, table in enumerate(self.counts.levels[1:], 1)]
        skips = [(table, slice(index, index + 1)) for index, table in enumerate(self.counts.skips, 1)]
        return levels + skips if self.low_rank else levels

    @cached_property
    def _discounts(self) -> Float64Matrix:
        discounts = np.array([table.discounts for table, _ in self._expert_tables])
        discounts[:, 0] += self.smoothing.singleton_discount * (1 - discounts[:, 0])
        return discounts

    @cached_property
    def _layers(self) -> tuple[Int64Matrix, Int64Array]:
        """The addresses of the layers of those tables, and the offset of each table among them."""
        addresses = [table.layer_addresses for table, _ in self._expert_tables]
        return np.vstack(addresses), lengths_to_offsets(list(map(len, addresses)))

    def _compute_unigram(self, words: Int32Array) -> Float64Array:
        """Return the unigram expert's probabilities, without the uniform part that the floor replaces."""
        return self.counts.compute_unigram(words, 1 - self.smoothing.floor)

    @cached_property
    def _full_unigram(self) -> Float64Array:
        return self._compute_unigram(self.counts.word_ids)

    @cached_property
    def covered_unigram(self) -> Float64Array:
        """The unigram probability of each word that ``low_rank`` covers."""
        assert self.low_rank is not None
        return self._compute_unigram(self.low_rank.covered_words)

    @cached_property
    def _covered_mass(self) -> float:
        return float(self.covered_unigram.sum())

    def evaluate_experts(self, history: Int32Matrix, words: Int32Array) -> ExpertOutputs:
        """Evaluate every expert, in O(order · (log nnz + rank)) a context.

        An entry of −1 in ``words`` is an unknown word, or requests only the values of the context.
        """
        depth, event_count = history.shape
        expert_count = 3 * depth if self.low_rank else 1 + depth
        statistics = np.empty((3 * len(self._discounts), event_count))
        prior_weights, probabilities = np.empty((2, expert_count, event_count))
        probabilities[0] = self._compute_unigram(words)
        kneser_ney.read_contexts(
            *self._layers, self._discounts, history, words, statistics, probabilities[1:]
        )
        unknown = kneser_ney.interpolate_levels(
            statistics, self._discounts, depth, self.counts.unknown_probability, prior_weights, probabilities
        )
        if self.low_rank is None:
            sums = statistics[:0]
        else:
            sums = self.low_rank.get_row_sums(history)
            entries = self.low_rank.compute_entries(history, words)
            experts.add_low_rank(statistics, sums, entries, self._covered_mass, prior_weights, probabilities)
        return ExpertOutputs(history, statistics, sums, prior_weights, unknown, probabilities)

    def compute_reserved_mass(self, outputs: ExpertOutputs) -> Float64Array:
        """Return the total of the floors and the probability of an unseen word, for each context."""
        word_count = self.counts.levels[0].nonzero_count
        return outputs.unknown_probabilities * (self.smoothing.floor * word_count + self.smoothing.unknown)

    def compute_weights(self, outputs: ExpertOutputs) -> Float64Matrix:
        """Return each expert's weight. The weights and the reserved mass sum to 1."""
        if self.gate is None:
            return outputs.prior_weights
        return self.gate.compute_weights(
            outputs.prior_weights, outputs.gate_features, self.compute_reserved_mass(outputs)
        )

    def compute_floors(self, history: Int32Matrix) -> Float64Array:
        """Return the part of every known word's probability that comes from no expert, for each history."""
        unknown_words = np.full(history.shape[1], -1, np.int32)
        ungated = Mixture(self.counts, smoothing=self.smoothing._replace(unknown=1))
        return self.smoothing.floor * ungated.score_events(history, unknown_words).probabilities

    def score_events(self, history: Int32Matrix, words: Int32Array) -> EventScores:
        """Score each of ``words`` after its column of ``history``, in parallel blocks."""
        depth, event_count = history.shape
        scores = EventScores(np.empty(event_count), np.empty(event_count, np.int64), np.empty(event_count))

        def score_block(start: int) -> None:
            block = slice(start, start + SCORE_BLOCK_SIZE)
            outputs = self.evaluate_experts(np.ascontiguousarray(history[:, block]), words[block])
            weights = self.compute_weights(outputs)
            out = scores.probabilities[block], scores.orders[block], scores.low_rank_shares[block]
            experts.mix_experts(
                weights,
                outputs.probabilities,
                outputs.unknown_probabilities,
                words[block],
                depth,
                self.smoothing.floor,
                self.smoothing.unknown,
                *out,
            )

        parallel_map(score_block, range(0, event_count, SCORE_BLOCK_SIZE))
        return scores

    def compute_distributions(self, history: Int32Matrix) -> Matrix:
        """Return a row of probabilities over all known words for each column of ``history``."""
        outputs = self.evaluate_experts(history, np.full(history.shape[1], -1, np.int32))
        weights = self.compute_weights(outputs)
        out = np.outer(weights[0] + weights[1 + len(self._expert_tables) :].sum(axis=0), self._full_unigram)
        if self.low_rank:
            dense_rows = self._mix_dense_experts(outputs, weights, self.compute_low_rank_rows(outputs), float)
            for row, covered_values in zip(out, dense_rows, strict=True):
                row[self.low_rank.covered_words] = covered_values
        if self.smoothing.floor:
            out += np.outer(self.smoothing.floor * outputs.unknown_probabilities, self._full_unigram > 0)
        return self._add_count_experts(out, outputs, weights, self.counts.word_ids)

    def compute_low_rank_rows(self, outputs: ExpertOutputs) -> list[Matrix]:
        """Return the normalized rows over the covered words at each distance, without their floor."""
        assert self.low_rank is not None
        scales = self._covered_mass / (outputs.low_rank_sums + LOW_RANK_FLOOR)
        return [
            self.low_rank.compute_rows(index, contexts, scales[index])
            for index, contexts in enumerate(outputs.history)
        ]

    def compute_covered_distributions(
        self, outputs: ExpertOutputs, weights: Float64Matrix, low_rank_rows: list[Matrix]
    ) -> Matrix:
        """Return the covered words' columns of ``compute_distributions`` without the floor, in float32."""
        assert self.low_rank is not None
        out = self._mix_dense_experts(outputs, weights, low_rank_rows, np.float32)
        return self._add_count_experts(out, outputs, weights, self.low_rank.part["columns"])

    def _mix_dense_experts(
        self, outputs: ExpertOutputs, weights: Float64Matrix, low_rank_rows: list[Matrix], dtype: DTypeLike
    ) -> Matrix:
        """Return the weighted sum of the unigram and the low-rank experts over the covered words."""
        low_rank_weights = weights[-len(low_rank_rows) :]
        floor_weights = (low_rank_weights * LOW_RANK_FLOOR / (outputs.low_rank_sums + LOW_RANK_FLOOR)).sum(
            axis=0
        )
        out = np.outer((weights[0] + floor_weights).astype(dtype), self.covered_unigram.astype(dtype))
        for weight, rows in zip(low_rank_weights, low_rank_rows, strict=True):
            experts.add_scaled(rows, weight, out)
        return out

    def _add_count_experts(
        self, out: Matrix, outputs: ExpertOutputs, weights: Float64Matrix, word_columns: Int32Array
    ) -> Matrix:
        """Add the weighted, discounted counts to ``out``. ``word_columns`` maps a word id to its column."""
        for index, (table, history_rows) in enumerate(self._expert_tables):
            scales = weights[1 + index] / outputs.discounted_totals[index]
            rows = table.read_rows(hash_histories(outputs.history[history_rows]))
            kneser_ney.add_rows(*rows, self._discounts[index], scales, word_columns, out)
        return out
