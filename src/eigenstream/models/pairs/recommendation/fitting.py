"""Fitting of the scoring weights to pairs that are held out of a copy of the table."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import BoolArray, Float64Array, Float64Matrix, Int32Array, Int64Array
from eigenstream.kernels.svd import CancellationCheck
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.gate import minimize_loss
from eigenstream.models.pairs.recommendation.graph import select_entries
from eigenstream.models.pairs.recommendation.recall import CUTOFF, HitCounts, count_hits
from eigenstream.models.pairs.recommendation.scorer import (
    MAX_WEIGHT,
    ItemScorer,
    Ranking,
    ScoringWeights,
    take_rows,
)

_HELD_OUT_FRACTION = 0.1
_MAX_USERS = 4096
_MAX_USER_ENTRIES = 1 << 15
_MIN_HELD_OUT_PAIRS = 400
_MAX_RECALL_PAIRS = 512
_CANDIDATE_COUNT = 20
_L2_PENALTY = 3.0
"""Applies to the distance from the default weights, against a loss that is summed over users."""
_MIN_EXPONENTS = (0.0, -MAX_WEIGHT)
"""Holding a pair out lowers its item's degree, which among equal degrees would favor a negative exponent."""
_INITIAL_SHARPNESS = 2.0


class Fold(NamedTuple):
    """A table without some entries of ``users``, and those entries with a row for each of them."""

    training: CountRows
    users: Int64Array
    held_out: CountRows

    def get_histories(self, rows: Int64Array | Int32Array) -> CountRows:
        """Return the remaining entries of ``users[rows]``."""
        return take_rows(self.training, self.users[rows])

    def mark_history_items(self, item_count: int) -> BoolArray:
        """Return whether each item is among the remaining entries of ``users``."""
        return np.bincount(take_rows(self.training, self.users).columns, minlength=item_count) > 0

    def rank_items(self, scorer: ItemScorer, rows: Int64Array, limit: int) -> tuple[Ranking, Float64Matrix]:
        """Return the ranking for ``users[rows]``, and the gain of each item in it: 0 unless held out."""
        ranking = scorer.rank_items(self.get_histories(rows), limit, scorer.degrees > 0)
        held_out = take_rows(self.held_out, rows)
        held_out_keys = held_out.row_indices.astype(np.int64) << 32 | held_out.columns
        is_hit = np.isin(np.arange(len(rows))[:, None] << 32 | ranking.items, held_out_keys)
        return ranking, is_hit / np.sqrt(np.diff(held_out.indptr))[:, None]


class _Examples(NamedTuple):
    """The candidates of users who have a held-out item among them. The last two axes are those."""

    terms: Any
    """The four terms of the score that the gains and ``graph_weight`` multiply."""
    log_factors: Any
    targets: Any
    """The weight of a held-out item, and otherwise 0."""


def create_fold(table: CountRows, rng: np.random.Generator) -> Fold | None:
    """Hold out entries of a sample of the users in ``table``. Return None if that gives too few."""
    lengths = np.diff(table.indptr)
    users = rng.permutation(np.flatnonzero((lengths > 1) & (lengths <= _MAX_USER_ENTRIES)))[:_MAX_USERS]
    users = np.sort(users[lengths[users].cumsum() <= _MAX_USER_ENTRIES])
    is_sampled = np.zeros(len(lengths), np.bool_)
    is_sampled[users] = True
    is_held_out = is_sampled.repeat(lengths)
    is_held_out[is_held_out] = rng.random(lengths[users].sum()) < _HELD_OUT_FRACTION
    if is_held_out.sum() < _MIN_HELD_OUT_PAIRS:
        return None
    held_out = select_entries(table, is_held_out)
    users = np.flatnonzero(np.diff(held_out.indptr))
    return Fold(select_entries(table, ~is_held_out), users, take_rows(held_out, users))


def _collect_examples(scorer: ItemScorer, fold: Fold, rows: Int64Array) -> _Examples:
    histories = fold.get_histories(rows)
    ranking, gains = fold.rank_items(scorer, rows, _CANDIDATE_COUNT)
    is_useful = ranking.is_personalized & gains.any(axis=1)
    candidates = ranking.items[is_useful]
    filtered = scorer.project_histories(histories)[is_useful, None] * scorer.gain_terms.astype(np.float32)
    vectors = scorer.item_vectors[candidates, : scorer.rank]
    low_rank_terms = (filtered @ vectors.mT).swapaxes(0, 1)
    is_filled = candidates >= 0
    scores = np.where(is_filled, ranking.scores[is_useful], 0)
    graph_term = scorer.extract_graph_term(candidates, scores, low_rank_terms)
    terms = np.concatenate([low_rank_terms, graph_term[None]], dtype=np.float32)
    # Scores grow with the history, so each user's are standardized. An empty slot scores 0.
    spreads = np.std(scores, axis=1, keepdims=True, where=is_filled)
    terms *= np.divide(is_filled, spreads, np.zeros(candidates.shape, np.float32), where=spreads > 0)
    return _Examples(terms, scorer.log_item_factors[:, candidates], gains[is_useful])


def _minimize_ranking_loss(examples: _Examples) -> ScoringWeights:
    """Minimize the cross-entropy of a softmax over ``sharpness · asinh(score)``."""
    terms, log_factors = (values.reshape(len(values), -1).astype(np.float32) for values in examples[:2])
    targets = examples.targets.astype(np.float32)
    target_totals = targets.sum(axis=1, keepdims=True)
    initial = np.array([*ScoringWeights()[:6], _INITIAL_SHARPNESS])

    def compute_loss(offsets: Float64Array) -> tuple[float, Float64Array]:
        term_weights, exponents, sharpness = np.split((initial + offsets).astype(np.float32), [4, 6])
        multipliers = np.exp((exponents @ log_factors).clip(-20, 20))
        scores = term_weights @ terms * multipliers
        hypotenuses = np.sqrt(1 + scores * scores)
        compressed = np.copysign(np.log(np.abs(scores) + hypotenuses), scores)
        logits = (sharpness * compressed).reshape(targets.shape)
        logits -= logits.max(axis=1, keepdims=True)
        totals = (odds := np.exp(logits)).sum(axis=1, keepdims=True)
        loss = (target_totals * np.log(totals)).sum(dtype=float) - (targets * logits).sum(dtype=float)
        errors = (odds * (target_totals / totals) - targets).ravel()
        score_errors = errors * sharpness / hypotenuses
        gradients = terms @ (score_errors * multipliers), log_factors @ (score_errors * scores)
        return float(loss), np.concatenate([*gradients, [errors @ compressed]], dtype=float)

    *weights, sharpness = (initial + minimize_loss(compute_loss, len(initial), _L2_PENALTY)).tolist()
    if sharpness <= 0:
        return ScoringWeights()
    # Scaling the four linear weights together does not change a ranking.
    linear_weights = np.divide(weights[:4], max(np.abs(weights[:4]).max(), 1))
    return ScoringWeights(
        *linear_weights.tolist(), *np.clip(weights[4:], _MIN_EXPONENTS, MAX_WEIGHT).tolist()
    )


def _compute_discounted_gains(scorer: ItemScorer, fold: Fold) -> Float64Array:
    discounts = 1 / np.log2(np.arange(CUTOFF) + 2)
    blocks = scorer.split_blocks(len(fold.users))
    return np.concatenate([fold.rank_items(scorer, rows, CUTOFF)[1] @ discounts for rows in blocks])


def _select_count_weighting(scorer: ItemScorer, fold: Fold) -> ItemScorer:
    """Return ``scorer`` if weighting histories by counts gains two standard errors, and else one without."""
    unweighted = replace(scorer, weights=scorer.weights._replace(count_exponent=0.0))
    differences = _compute_discounted_gains(scorer, fold) - _compute_discounted_gains(unweighted, fold)
    return scorer if differences.sum() >= 2 * np.linalg.norm(differences) else unweighted


def fit_weights(
    scorer: ItemScorer, fold: Fold, rng: np.random.Generator, check_cancelled: CancellationCheck
) -> tuple[ScoringWeights, HitCounts]:
    """Return the weights that best rank ``fold.held_out``, and their hits on a sample of it.

    ``scorer`` has the default weights, and has learned only ``fold.training``.
    """
    if (fold.training.counts > 1).any():
        scorer = _select_count_weighting(scorer, fold)

    def collect_block(rows: Int64Array) -> _Examples:
        check_cancelled()
        return _collect_examples(scorer, fold, rows)

    blocks = parallel_map(collect_block, scorer.split_blocks(len(fold.users)))
    examples = _Examples(*(np.concatenate(field, axis=-2) for field in zip(*blocks, strict=True)))
    weights = _minimize_ranking_loss(examples)._replace(count_exponent=scorer.weights.count_exponent)
    entries = rng.permutation(len(fold.held_out.columns))[:_MAX_RECALL_PAIRS]
    histories = fold.get_histories(fold.held_out.row_indices[entries])
    return weights, count_hits(replace(scorer, weights=weights), histories, fold.held_out.columns[entries])
