"""The scoring rule: a filter on the leading singular vectors, plus the item graph for the remainder.

For a history x, scaled as a row of the association matrix, item j scores

    m_j · (Σ_k gain_k (x · V_k) V_jk + weight · Σ_i x_i G_ij),  m_j = (degree_j + 8)^p · norm_j^q

where G is the Gram matrix of the items. This approximates the ridge autoencoder ``G (G + ridge I)⁻¹``.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.csr import CsrMatrix, take_ragged
from eigenstream.kernels.item_scores import add_neighbor_scores, push_top_items
from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float32Matrix,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
)
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.kernels.top_k import TopKHeap
from eigenstream.models.pairs.recommendation.factors import ItemFactors
from eigenstream.models.pairs.recommendation.graph import (
    DEGREE_DAMPING,
    ItemGraph,
    compute_strengths,
    get_neighbor_rows,
)

MAX_WEIGHT = 1.0
"""Bounds the magnitude of the ``ScoringWeights``, so that scores are finite in float32."""
_RIDGE_FACTOR = 5
"""The ridge, as a multiple of the mean eigenvalue of G."""
_MIN_RIDGE = 1e-6
_NORM_DAMPING = 0.1
_POPULARITY_PRIOR = 1e-6
"""The weight of an item's fraction of all degrees, which orders the items that nothing else separates."""
_MAX_BLOCK_SCORES = 1 << 22
_MAX_BLOCK_SIZE = 256


class ScoringWeights(NamedTuple):
    """The constants of the scoring rule. The defaults serve until there are enough pairs to fit them."""

    ridge_gain: float = 1.0
    linear_gain: float = -0.45
    constant_gain: float = -0.05
    graph_weight: float = 0.55
    degree_exponent: float = 0.3
    norm_exponent: float = 0.0
    count_exponent: float = 0.25
    """An item of a history weighs its count to this power, if the count is above 1."""


class Ranking(NamedTuple):
    """A row for each history, best item first."""

    items: Int64Matrix
    """−1 where too few items are allowed."""
    scores: Float32Matrix
    is_personalized: BoolArray


def take_rows(table: CountRows, rows: Int64Array | Int32Array) -> CountRows:
    return CountRows(*take_ragged(table.indptr, rows.astype(np.int64), table.columns, table.counts))


@dataclass(frozen=True)
class ItemScorer:
    """The scoring rule for one version of a model. A history is a row of counts over item ids."""

    graph: ItemGraph
    item_count: int
    factors: ItemFactors
    weights: ScoringWeights

    @cached_property
    def degrees(self) -> Float64Array:
        return self.graph.compute_degrees(self.item_count)

    @cached_property
    def popularity(self) -> Float32Array:
        """Each item's fraction of all degrees."""
        return (self.degrees / (self.degrees.sum() or 1)).astype(np.float32)

    @cached_property
    def _item_weights(self) -> Float32Array:
        return ((self.degrees + DEGREE_DAMPING) ** -0.5).astype(np.float32)

    @property
    def rank(self) -> int:
        return len(self.factors.eigenvalues)

    @cached_property
    def item_vectors(self) -> Float32Matrix:
        """V with a row for each item id, which is zero for an item that is newer than the factors."""
        vectors = self.factors.vectors
        new_item_count = self.item_count - len(vectors)
        return np.pad(vectors, [(0, new_item_count), (0, 0)]) if new_item_count else vectors

    @cached_property
    def _spectrum(self) -> tuple[Float64Array, float, float]:
        """The eigenvalues, the ridge, and the slope of the filter below the smallest eigenvalue."""
        eigenvalues, ridge = self.factors.eigenvalues, _RIDGE_FACTOR * self.factors.mean_eigenvalue[0]
        return eigenvalues, ridge, 1 / max(ridge + eigenvalues.min(initial=1), _MIN_RIDGE)

    @cached_property
    def gain_terms(self) -> Float64Matrix:
        """A row of gains for each of the first three ``ScoringWeights``."""
        eigenvalues, ridge, slope = self._spectrum
        return np.array([eigenvalues / (eigenvalues + ridge), slope * eigenvalues, np.ones(len(eigenvalues))])

    @cached_property
    def log_item_factors(self) -> Float64Matrix:
        """The logarithms that the two exponents multiply, centered on the typical interaction."""
        eigenvalues = self._spectrum[0].astype(np.float32)
        vectors = self.item_vectors[:, : self.rank]
        norms = np.sqrt(np.square(vectors) @ eigenvalues)
        relative_norms = norms / (norms @ self.popularity or 1)
        logarithms = np.log([self.degrees + DEGREE_DAMPING, relative_norms + _NORM_DAMPING])
        return logarithms - (logarithms @ self.popularity)[:, None]

    @cached_property
    def _multipliers(self) -> Float32Array:
        exponents = self.weights.degree_exponent, self.weights.norm_exponent
        return np.exp(exponents @ self.log_item_factors).astype(np.float32)

    @cached_property
    def _output_vectors(self) -> Float32Matrix:
        """The rows of V times their multipliers, and a last column with the popularity prior."""
        vectors = self.item_vectors[:, : self.rank] * self._multipliers[:, None]
        return np.column_stack([vectors, _POPULARITY_PRIOR * self.popularity])

    @cached_property
    def _graph_scale(self) -> Float32Array:
        return (
            np.float32(self.weights.graph_weight * self._spectrum[2]) * self._item_weights * self._multipliers
        )

    def split_blocks(self, history_count: int) -> list[Int64Array]:
        """Return the indices of ``history_count`` histories, in blocks that one call can score."""
        size = min(max(_MAX_BLOCK_SCORES // max(self.item_count, 1), 1), _MAX_BLOCK_SIZE)
        return np.split(np.arange(history_count), range(size, history_count, size))

    def _weight_histories(self, histories: CountRows, item_weight_power: int) -> CsrMatrix:
        counts, item_weights = histories.counts, self._item_weights[histories.columns]
        strengths = compute_strengths(counts) * counts.clip(min=1) ** self.weights.count_exponent
        values = strengths.astype(np.float32) * item_weights**item_weight_power
        return CsrMatrix(histories.indptr, histories.columns, values)

    def project_histories(self, histories: CountRows) -> Float32Matrix:
        """Return ``x V`` for each of ``histories``."""
        projections = multiply_sparse_dense(self._weight_histories(histories, 1), self.item_vectors)
        return projections[:, : self.rank]

    def _add_graph_scores(self, histories: CountRows, scores: Float32Matrix) -> BoolArray:
        """Add the sparse term to ``scores``. Return whether each history reaches a score that is not −∞."""
        # One item weight belongs to x, and the other to the row of G.
        inputs = self._weight_histories(histories, 2)
        has_neighbor = np.zeros(len(scores), np.bool_)
        for layer in self.graph.layers:
            add_neighbor_scores(
                *inputs, layer["items"], *get_neighbor_rows(layer), self._graph_scale, scores, has_neighbor
            )
        return has_neighbor

    def extract_graph_term(self, items: Int64Matrix, scores: Float32Matrix, low_rank_terms: Any) -> Any:
        """Return the term of the ``scores`` of ``items`` that ``graph_weight`` multiplies.

        ``low_rank_terms`` has the term that each of the three gains multiplies, in the shape of ``items``.
        """
        unscaled = (scores - _POPULARITY_PRIOR * self.popularity[items]) / self._multipliers[items]
        return (unscaled - np.tensordot(self.weights[:3], low_rank_terms, 1)) / self.weights.graph_weight

    def rank_items(
        self, histories: CountRows, limit: int, is_allowed: BoolArray, exclude_seen: bool = True
    ) -> Ranking:
        """Return the ``limit`` best allowed items for each history, in O(item_count · rank + its length).

        A history whose items occur with no other gets the most popular items.
        """
        inputs = np.ones((len(histories.indptr) - 1, self.rank + 1), np.float32)
        inputs[:, :-1] = self.project_histories(histories) * (self.weights[:3] @ self.gain_terms)
        scores = inputs @ self._output_vectors.T
        if exclude_seen:
            scores[histories.row_indices, histories.columns] = -np.inf
        is_personalized = self._add_graph_scores(histories, scores)
        scores[~is_personalized] = np.where(np.isinf(scores[~is_personalized]), -np.inf, self.popularity)
        heap = TopKHeap.create_empty(-np.inf, len(scores), limit)
        push_top_items(scores, is_allowed, *heap)
        heap = heap.merge_sorted()
        return Ranking(heap.positions, heap.scores, is_personalized)
