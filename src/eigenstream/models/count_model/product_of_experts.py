"""The ``low_rank_deep`` method: the mixture times a product of experts, normalized for each history.

A mixture is a disjunction of contexts. A product is a conjunction: a word is likely if it fits the last
word, the word before that, and the longer history at the same time. The product redistributes
probability among the covered words, and changes neither their floor nor the probability of other words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.csr import sum_by_group
from eigenstream.kernels.experts import sample_columns
from eigenstream.kernels.jit import Float64Array, Int32Array, Int32Matrix, Int64Array, Matrix
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.gate import minimize_loss
from eigenstream.models.count_model.histories import map_history_blocks, split_row_blocks
from eigenstream.models.count_model.mixture import EventScores, Mixture

_LIFT_FLOOR = 0.3
_HISTORY_COUNT_POWER = 0.5
_MIN_TRAINING_EVENTS = 200
_MAX_TRAINING_EVENTS = 4096
_MAX_TRAINING_ENTRIES = 1 << 26
_SINGLE_CONTEXT_REDUCTION = 4
"""With one symbol of context there are only nine exponents, which need fewer events."""
_NEGATIVE_SAMPLE_COUNT = 63
_L2_PENALTY = 15.0
_FLOAT32_TINY = np.finfo(np.float32).tiny


class _ExpertRows(NamedTuple):
    """The experts' distributions over the covered words, with a row for each history."""

    mixture_probabilities: Matrix
    predictions: list[Matrix]
    """The low-rank rows at each distance, then those of the last two words together."""
    unigram: Matrix
    history_features: Matrix
    """The inputs of a history's exponents: 1, its back-off weight, and the logarithms of its counts."""

    def generate_log_factors(self) -> Iterator[Matrix]:
        """Yield the logarithm of each expert in the product. This overwrites ``predictions``."""
        yield np.log(self.mixture_probabilities + _FLOAT32_TINY)
        yield np.log(self.unigram)
        for prediction in self.predictions:
            prediction /= self.unigram
            prediction += _LIFT_FLOOR
            yield np.log(prediction, out=prediction)


def _compute_expert_rows(mixture: Mixture, history: Int32Matrix) -> _ExpertRows:
    assert mixture.low_rank is not None
    depth, history_count = history.shape
    outputs = mixture.evaluate_experts(history, np.full(history_count, -1, np.int32))
    weights = mixture.compute_weights(outputs)
    predictions = mixture.compute_low_rank_rows(outputs)
    probabilities = mixture.compute_covered_distributions(outputs, weights, predictions)
    if depth >= 2:
        rows = mixture.counts.levels[2].read_rows(hash_histories(history[:2]))
        rows = rows._replace(counts=rows.counts.clip(0) ** _HISTORY_COUNT_POWER)
        totals = sum_by_group(rows.row_indices, rows.counts, history_count)
        predictions.append(mixture.low_rank.fold_in_rows(rows, 1 / totals.clip(1)))
    unigram = mixture.covered_unigram[None].astype(np.float32) + _FLOAT32_TINY
    backoff_weights = 1 - weights[1 : 1 + depth].sum(axis=0)
    log_totals = np.log10(outputs.discounted_totals[: min(depth, 2)]).clip(0, 4)
    features = np.vstack([np.ones_like(backoff_weights), backoff_weights, log_totals]).T
    return _ExpertRows(probabilities, predictions, unigram, features)


def _scale_above_floor(probabilities: Matrix, floors: Matrix, multipliers: Matrix) -> Matrix:
    return floors + (probabilities - floors).clip(0) * multipliers


@dataclass(frozen=True)
class ProductOfExperts:
    """A predictor that costs O(covered words · rank · order) for each history."""

    mixture: Mixture
    exponents: Matrix
    """A row for each expert in the product, and a column for each history feature."""

    def _compute_multipliers(self, history: Int32Matrix) -> Matrix:
        """Return the factor by which the product scales the mixture's probability of each covered word."""
        rows = _compute_expert_rows(self.mixture, np.ascontiguousarray(history))
        multipliers = np.zeros_like(rows.mixture_probabilities)
        exponents = self.exponents @ rows.history_features.T
        for exponent, log_factor in zip(exponents, rows.generate_log_factors(), strict=True):
            multipliers += exponent.astype(np.float32)[:, None] * log_factor
        multipliers -= multipliers.max(axis=1, keepdims=True)
        np.exp(multipliers.clip(-60, out=multipliers), out=multipliers)
        old_mass = rows.mixture_probabilities.sum(axis=1)
        new_mass = (rows.mixture_probabilities * multipliers).sum(axis=1)
        multipliers *= np.divide(old_mass, new_mass, np.ones_like(new_mass), where=new_mass > 0)[:, None]
        return multipliers

    def score_events(self, history: Int32Matrix, words: Int32Array) -> EventScores:
        assert self.mixture.low_rank is not None
        scores = self.mixture.score_events(history, words)
        columns, floors = self.mixture.low_rank.find_columns(words), self.mixture.compute_floors(history)

        def rescale_block(histories: Int32Matrix, event_indices: Int64Array, rows: Int64Array) -> None:
            multipliers = self._compute_multipliers(histories)[rows, columns[event_indices]]
            scores.probabilities[event_indices] = _scale_above_floor(
                scores.probabilities[event_indices], floors[event_indices], multipliers
            )

        covered_events = np.flatnonzero(columns >= 0)
        map_history_blocks(rescale_block, history, covered_events, len(self.mixture.covered_unigram))
        return scores

    def compute_distributions(self, history: Int32Matrix) -> Matrix:
        assert self.mixture.low_rank is not None
        distributions = self.mixture.compute_distributions(history)
        covered_words, floors = self.mixture.low_rank.covered_words, self.mixture.compute_floors(history)
        distributions[:, covered_words] = _scale_above_floor(
            distributions[:, covered_words], floors[:, None], self._compute_multipliers(history)
        )
        return distributions


def _compute_candidate_features(mixture: Mixture, events: Events, uniform_draws: Matrix) -> Matrix:
    """Return the features of each event's true word and then of its negative samples.

    The shape is (events, candidate words, experts, history features).
    """
    assert mixture.low_rank is not None
    rows = _compute_expert_rows(mixture, events.history)
    negatives = sample_columns(rows.mixture_probabilities, uniform_draws)
    columns = np.column_stack([mixture.low_rank.find_columns(events.words), negatives])
    probabilities, *predictions = (
        np.take_along_axis(matrix, columns, 1) for matrix in (rows.mixture_probabilities, *rows.predictions)
    )
    candidates = _ExpertRows(probabilities, predictions, rows.unigram[0, columns], rows.history_features)
    log_factors = np.stack(list(candidates.generate_log_factors()), -1)
    return log_factors[..., None] * rows.history_features[:, None, None].astype(np.float32)


def _discount_floors(mixture: Mixture, events: Events) -> Events:
    """Weight each of ``events`` by the fraction of its probability that the product can change."""
    probabilities = mixture.score_events(events.history, events.words).probabilities
    return events._replace(
        weights=events.weights * (1 - mixture.compute_floors(events.history) / probabilities)
    )


def fit_exponents(folds: Sequence[tuple[Mixture, Events]], rng: np.random.Generator) -> Matrix | None:
    """Fit the exponents by sampled softmax on the held-out events of ``folds``. Return None for too few."""
    tasks = []
    for mixture, events in folds:
        assert mixture.low_rank is not None
        covered_count = len(mixture.covered_unigram)
        event_limit = min(_MAX_TRAINING_EVENTS, _MAX_TRAINING_ENTRIES // max(covered_count, 1)) // len(folds)
        if mixture.counts.depth == 1:
            event_limit //= _SINGLE_CONTEXT_REDUCTION
        covered_events = np.flatnonzero(mixture.low_rank.find_columns(events.words) >= 0)
        selected = _discount_floors(mixture, events.take(rng.permutation(covered_events)[:event_limit]))
        for block in split_row_blocks(len(selected.words), covered_count):
            uniform_draws = rng.random((len(selected.words[block]), _NEGATIVE_SAMPLE_COUNT))
            tasks.append((mixture, selected.take(block), uniform_draws))
    if sum(len(events.words) for _, events, _ in tasks) < _MIN_TRAINING_EVENTS:
        return None
    features = np.concatenate(
        parallel_map(lambda task: _compute_candidate_features(*task), tasks), dtype=np.float32
    )
    features -= features[:, :1]
    design_matrix = features.reshape(-1, features[0, 0].size)
    weights = np.concatenate([events.weights for _, events, _ in tasks])

    def compute_loss(theta: Float64Array) -> tuple[float, Float64Array]:
        logits = (design_matrix @ theta.astype(np.float32)).reshape(features.shape[:2])
        max_logits = logits.max(axis=1)
        odds = np.exp(logits - max_logits[:, None])
        totals = odds.sum(axis=1)
        odds *= (weights / totals)[:, None]
        return weights @ (max_logits + np.log(totals)), odds.ravel() @ design_matrix

    return minimize_loss(compute_loss, design_matrix.shape[1], _L2_PENALTY).reshape(features.shape[2:])
