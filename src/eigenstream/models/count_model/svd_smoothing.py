"""The thesis's language models: the raw counts, their low-rank reconstruction, or both, plus δ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import Int32Array, Int32Matrix, Matrix
from eigenstream.models.count_model.histories import map_history_blocks
from eigenstream.models.count_model.mixture import EventScores
from eigenstream.schemas.predictions import PredictionQuery


@dataclass(frozen=True)
class SvdSmoother:
    """A predictor that computes each row on demand, in O(words · dimensions), and caches none."""

    query: PredictionQuery
    word_count: int
    rank: int
    read_counts: Callable[[Int32Matrix], CountRows]
    """Returns the raw counts of some histories."""
    compute_left_rows: Callable[[Int32Matrix, CountRows], Matrix]
    """Returns the rows of UΣ for some histories and their raw counts."""
    right_vectors: Matrix
    """V, with a row for each word that was known when it was computed."""

    def __post_init__(self) -> None:
        if (self.query.dimensions or 0) > self.rank:
            raise InvalidInputError(
                f"dimensions {self.query.dimensions} is above the model's rank of {self.rank}; "
                "request fewer dimensions",
                param="dimensions",
            )

    def _compute_rows(self, history: Int32Matrix) -> tuple[Matrix, Matrix, CountRows]:
        """Return the rows before δ is added, the reconstruction's contribution to them, and the counts."""
        counts, query = self.read_counts(history), self.query
        reconstruction = np.zeros((history.shape[1], self.word_count))
        if query.method != "additive":
            left = self.compute_left_rows(history, counts)[:, : query.dimensions]
            right = self.right_vectors[:, : query.dimensions]
            reconstruction[:, : len(right)] = left @ right.T
            reconstruction *= reconstruction >= query.cutoff
        if query.method == "svd":
            return reconstruction, reconstruction, counts
        reconstruction *= query.weight
        rows, observed = reconstruction.copy(), (counts.row_indices, counts.columns)
        if query.method == "svd_max":
            reconstruction[observed] *= reconstruction[observed] > counts.counts
            rows[observed] = np.maximum(rows[observed], counts.counts)
        else:
            rows[observed] += counts.counts
        return rows, reconstruction, counts

    def _compute_totals(self, rows: Matrix) -> Matrix:
        # The class of unseen words also receives δ.
        return rows.sum(axis=1) + self.query.delta * (self.word_count + 1)

    def compute_distributions(self, history: Int32Matrix) -> Matrix:
        rows = self._compute_rows(history)[0]
        return (rows + self.query.delta) / self._compute_totals(rows)[:, None]

    def score_events(self, history: Int32Matrix, words: Int32Array) -> EventScores:
        scores = EventScores(np.empty(len(words)), np.zeros(len(words), np.int64), np.zeros(len(words)))

        def score_block(histories: Int32Matrix, event_indices: Int32Array, row_indices: Int32Array) -> None:
            rows, reconstruction, counts = self._compute_rows(histories)
            is_known = words[event_indices] >= 0
            known_events, known_rows = event_indices[is_known], row_indices[is_known]
            known_words = words[known_events]
            numerators = np.full(len(event_indices), self.query.delta)
            numerators[is_known] += rows[known_rows, known_words]
            scores.probabilities[event_indices] = numerators / self._compute_totals(rows)[row_indices]
            scores.low_rank_shares[known_events] = (
                reconstruction[known_rows, known_words] / numerators[is_known]
            )
            is_observed = np.isin(
                known_rows * self.word_count + known_words,
                counts.row_indices * np.int64(self.word_count) + counts.columns,
            )
            scores.orders[known_events] = 1 + is_observed * (histories[:, known_rows] >= 0).sum(axis=0)

        map_history_blocks(score_block, history, np.arange(len(words)), self.word_count)
        return scores
