"""Low-rank rows of a pair model that are computed from its live counts, when a query needs them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from eigenstream.kernels.association import apply_signed_power
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.csr import CsrMatrix, invert_indices, remap_and_scale
from eigenstream.kernels.dense import pad_columns
from eigenstream.kernels.jit import BoolArray, Float64Array, Float64Matrix, Int32Array, Int32Matrix, Matrix
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.factors import compute_marginal_weights
from eigenstream.models.count_model.low_rank import LowRankPredictor, shrink_values

if TYPE_CHECKING:
    from eigenstream.models.pairs.model import PairModel


@dataclass(frozen=True)
class FoldedLowRank(LowRankPredictor):
    """A predictor whose row of U Σ for a left symbol is ``a V``, where a is its current row of the table.

    The array ``left`` starts as zeros, which use no memory, and receives each row on first use.
    """

    counts: KneserNeyCounts
    power: float
    shrinkage: Float64Array
    """The fraction of each singular value that predictions use."""

    @classmethod
    def from_model(cls, model: "PairModel", refined: LowRankPredictor) -> "FoldedLowRank | None":
        """Return the predictor on the live factors of ``model``, or None if they have no vectors.

        While no steps are taken, the words and weights are those of ``refined``.
        """
        counts, basis = model.counts, model.factors.right
        if not basis.effective_rank:
            return None
        if (live := model.stepped_live).is_tracking:
            words = counts.select_frequent_words(model.MAX_COVERED_WORDS)
            totals = live.read_marginals("right", words.astype(np.int64))[0]
            weights = compute_marginal_weights(totals, model.count_power)
        else:
            words, weights = refined.covered_words, refined.part["weights"]
        rows = basis.get_term_rows(words)
        vectors = basis.term_vectors[rows, : basis.effective_rank] * (rows >= 0)[:, None]
        right = pad_columns(vectors / weights[:, None].astype(vectors.dtype), np.float32)
        part = {
            "left": np.zeros((1, counts.context_count, right.shape[1]), np.float32),
            "right": right[None],
            "weights": weights,
            "sums": np.full((1, counts.context_count), np.nan),
            "words": words,
            "columns": invert_indices(words, counts.word_count),
        }
        return cls(part, counts, model.count_power or 1, shrink_values(basis) / basis.singular_values)

    @cached_property
    def _is_folded(self) -> BoolArray:
        return np.zeros(self.counts.context_count, np.bool_)

    def _fold_in_contexts(self, contexts: Int32Array) -> None:
        contexts = contexts[(contexts >= 0) & (contexts < self.counts.context_count)]
        if not len(contexts := np.unique(contexts[~self._is_folded[contexts]])):
            return
        rows = self.counts.levels[1].read_rows(hash_histories(contexts[None]))
        values, max_value, totals, _ = apply_signed_power(rows, self.power, self.counts.word_count)
        covered_rows, _ = remap_and_scale(
            CsrMatrix(rows.indptr, rows.columns, values),
            self.part["columns"],
            np.square(self.part["weights"]),
            normalize=False,
        )
        projections = multiply_sparse_dense(covered_rows, self.part["right"][0])[:, : len(self.shrinkage)]
        scales = np.divide(max_value, totals, out=np.zeros(len(totals)), where=totals > 0)
        self.part["left"][0, contexts, : len(self.shrinkage)] = projections * np.outer(scales, self.shrinkage)
        self._is_folded[contexts] = True

    def get_row_sums(self, history: Int32Matrix) -> Float64Matrix:
        self._fold_in_contexts(history[0])
        return super().get_row_sums(history)

    def compute_entries(self, history: Int32Matrix, words: Int32Array) -> Float64Matrix:
        self._fold_in_contexts(history[0])
        return super().compute_entries(history, words)

    def compute_rows(self, distance_index: int, contexts: Int32Array, scales: Float64Array) -> Matrix:
        self._fold_in_contexts(contexts)
        return super().compute_rows(distance_index, contexts, scales)
