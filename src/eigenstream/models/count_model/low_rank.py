"""Predictions from the factors: the reconstruction of a context's row at each distance, clipped at 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenstream.kernels import clipped, dense
from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.csr import CsrMatrix, invert_indices, map_indices, remap_and_scale, sum_by_group
from eigenstream.kernels.jit import (
    Float32Matrix,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Matrix,
)
from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.factors import Factors, WeightedTable
from eigenstream.models.parts import ArrayCache, Part

_SHRINKAGE = 0.6
"""The fraction removed from the last singular value, which is mostly noise. Larger ones lose less."""
_sum_caches: ArrayCache[Float64Matrix] = ArrayCache()
"""1 + each row sum computed on demand, or 0. Pages of zeros use no memory until they are written."""


def shrink_values(basis: Basis) -> Float64Array:
    """Return the singular values that predictions use. A basis of less than full rank has no noise."""
    values = basis.singular_values
    return values * (1 - _SHRINKAGE * np.square(values[-1] / values)) if len(values) == basis.rank else values


@dataclass(frozen=True)
class LowRankPredictor:
    """The factors at each distance, scaled for prediction. A ``distance_index`` is the distance minus 1.

    A row sum costs O(words · rank), so only the most frequent words are covered, and the sums are cached.
    """

    part: Part

    @classmethod
    def from_factors(
        cls,
        counts: KneserNeyCounts,
        tables: Sequence[WeightedTable],
        factors_by_distance: Sequence[Factors],
        covered_words: Int32Array,
    ) -> "LowRankPredictor":
        """Build a predictor over ``covered_words`` that has no precomputed row sums."""
        depth, context_count = len(factors_by_distance), counts.context_count
        padded_rank = round_up_to_lanes(max(factors.left.effective_rank for factors in factors_by_distance))
        left = np.zeros((depth, context_count, padded_rank), np.float32)
        right = np.zeros((depth, len(covered_words), padded_rank), np.float32)
        weights = np.zeros((depth, len(covered_words)))
        log_totals = np.zeros((depth, context_count), np.float32)
        for index, (table, factors) in enumerate(zip(tables, factors_by_distance, strict=True)):
            values, word_rows = shrink_values(factors.left), factors.right.get_term_rows(covered_words)
            row_scales = 1 / (table.row_weights * table.row_totals)
            dense.copy_scaled(
                factors.left.term_vectors.astype(np.float32, copy=False),
                factors.left.get_term_rows(np.arange(context_count)),
                sum_by_group(table.left.terms, row_scales, context_count),
                values,
                left[index],
            )
            weights[index] = np.append(table.column_weights, 1)[word_rows]
            vectors = factors.right.term_vectors.astype(np.float32, copy=False)
            dense.copy_scaled(vectors, word_rows, 1 / weights[index], np.ones(len(values)), right[index])
            log_totals[index, table.left.terms] = np.log1p(table.row_totals)
        return cls(
            {
                "left": left,
                "right": right,
                "weights": weights[0],
                "contexts_by_frequency": np.argsort(-log_totals, axis=1, kind="stable"),
                "sums": np.where(log_totals > 0, np.nan, 0),
                "words": covered_words,
                "columns": invert_indices(covered_words, counts.word_count),
            }
        )

    def precompute_row_sums(self, max_entries: int) -> "LowRankPredictor":
        """Return the predictor to store, with the row sums of the most frequent contexts.

        At most ``max_entries`` entries are summed at each distance. Other sums are computed on first use.
        """
        part = {**self.part, "sums": self.part["sums"].copy()}
        context_limit = max_entries // max(len(self.covered_words), 1)
        for index, contexts in enumerate(part.pop("contexts_by_frequency")[:, :context_limit]):
            part["sums"][index, contexts] = self._compute_row_sums(index, contexts)
        return LowRankPredictor(part)

    @property
    def covered_words(self) -> Int32Array:
        """The ids of the words that are predicted, in ascending order."""
        return self.part["words"]

    def find_columns(self, words: Int32Array) -> Int32Array:
        """Return the index in ``covered_words`` of each of ``words``, or −1."""
        return map_indices(self.part["columns"], words)

    def _compute_row_sums(self, distance_index: int, contexts: Int64Array) -> Float64Array:
        left, right = self.part["left"][distance_index], self.part["right"][distance_index]
        return clipped.compute_row_sums(left, contexts, right)

    @cached_property
    def _sum_cache(self) -> Float64Matrix:
        sums = self.part["sums"]
        return _sum_caches.get_value(sums, lambda: np.zeros(sums.shape), self.part["right"])

    def get_row_sums(self, history: Int32Matrix) -> Float64Matrix:
        """Return the sum of the clipped row at each distance, which is near 1 if the factors fit the row."""
        sums, is_complete = clipped.read_cached_sums(self.part["sums"], self._sum_cache, history)
        if is_complete:
            return sums
        for index, contexts in enumerate(history):
            missing = np.unique(contexts[sums[index] < 0]).astype(np.int64)
            self._sum_cache[index, missing] = 1 + self._compute_row_sums(index, missing)
        return clipped.read_cached_sums(self.part["sums"], self._sum_cache, history)[0]

    @cached_property
    def _stacked_sides(self) -> list[Float32Matrix]:
        sides = self.part["left"], self.part["right"]
        return [side.reshape(len(side) * side.shape[1], side.shape[2]) for side in sides]

    def compute_entries(self, history: Int32Matrix, words: Int32Array) -> Float64Matrix:
        """Return the entry for each of ``words`` at each distance, or −1 for a word that is not covered."""
        left, right = self._stacked_sides
        return clipped.compute_entries(left, history, right, self.part["columns"], words)

    def get_left_rows(self, distance_index: int, contexts: Int32Array) -> Float32Matrix:
        """Return the vector of each of ``contexts``. One that the factors lack has zeros."""
        left = self.part["left"][distance_index]
        is_known = (contexts >= 0) & (contexts < len(left))
        return left[contexts * is_known] * is_known[:, None]

    def compute_rows(self, distance_index: int, contexts: Int32Array, scales: Float64Array) -> Matrix:
        """Return scaled, clipped rows over the covered words."""
        return self._reconstruct_rows(distance_index, self.get_left_rows(distance_index, contexts), scales)

    def fold_in_rows(self, counts: CountRows, scales: Float64Array) -> Matrix:
        """Return ``compute_rows`` for ``counts`` that were not decomposed, by the factors at distance 1."""
        rows = CsrMatrix(counts.indptr, counts.columns, counts.counts.astype(np.float32))
        covered_rows, _ = remap_and_scale(
            rows, self.part["columns"], np.square(self.part["weights"]), normalize=False
        )
        return self._reconstruct_rows(0, multiply_sparse_dense(covered_rows, self.part["right"][0]), scales)

    def _reconstruct_rows(self, distance_index: int, left: Matrix, scales: Float64Array) -> Matrix:
        rows = np.multiply(left, scales[:, None], dtype=np.float32) @ self.part["right"][distance_index].T
        return np.maximum(rows, 0, out=rows)
