"""Score the candidates of a batch of queries from their term counts, on the live basis."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels import relevance
from eigenstream.kernels.integer_table import deduplicate_integers
from eigenstream.kernels.jit import Float32Array, Float32Matrix, Int64Array
from eigenstream.models.documents.candidates import Candidates
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.search_query import QueryBatch, ScoringMethod
from eigenstream.models.documents.similarity import KernelRows
from eigenstream.schemas.queries import SearchQuery

SCORE_EPSILON = 1e-5
"""A smaller score, or difference of scores, may be rounding error."""
_BELOW_ANY_SCORE = -2


class RankingScores(NamedTuple):
    values: Float32Array
    """One for each candidate, before scaling."""
    directions: Float32Matrix
    """Each query's vector, whose product with a document's unit vector gives its unweighted latent score."""


class Pages(NamedTuple):
    """The page of each query of a batch, as pairs of a query and a position in the order of the response."""

    query_indices: Int64Array
    positions: Int64Array
    scores: RankingScores


class Rescorer:
    """The scores and similarities of pairs of an index into ``batch`` and a position."""

    def __init__(self, model: DocumentModel, batch: QueryBatch) -> None:
        self.model, self.batch, self._index = model, batch, model.corpus.search_index

    def compute_vectors(self, positions: Int64Array) -> Float32Matrix:
        """Return the unit vectors of the documents on the live basis, and zeros for −1.

        For relevance, the stored ones serve if they are on that basis. They change a cosine by about 0.001.
        In a small corpus unrelated documents score exactly 0, and that error would make them hits.
        """
        model, index = self.model, self._index
        if (
            self.batch.method is ScoringMethod.RELEVANCE
            and not index.is_small
            and model.basis is model.index_basis
        ):
            return index.get_vectors(positions, model.basis.effective_rank)
        return index.project_rows(positions, model.basis)

    def _compute_similarities(self, query_indices: Int64Array, positions: Int64Array) -> Float32Array:
        distinct_positions, rows = deduplicate_integers(positions)
        kernel_rows = KernelRows.from_rows(
            self.model, self.batch.rows, self._index.get_rows(distinct_positions)
        )
        return kernel_rows.compute_similarities(query_indices, rows + self.batch.rows.row_count)

    def _compute_scores(self, query_indices: Int64Array, positions: Int64Array) -> RankingScores:
        """Return the values by which the pairs are ranked. ``query_indices`` must ascend."""
        batch = self.batch
        if batch.method is ScoringMethod.SIMILARITY:
            return RankingScores(self._compute_similarities(query_indices, positions), batch.directions)
        if batch.method is ScoringMethod.RELEVANCE:
            return self._compute_relevance(query_indices, positions)
        distinct_positions, rows = deduplicate_integers(positions)
        values = relevance.compute_cosines(
            batch.directions, self.compute_vectors(distinct_positions), query_indices, rows
        )
        if (weight := batch.latent_weight) < 1:
            values = weight * values + (1 - weight) * batch.matches.get_scores(query_indices, positions)
        return RankingScores(values, batch.directions)

    def _compute_relevance(self, query_indices: Int64Array, positions: Int64Array) -> RankingScores:
        basis, matches = self.model.basis, self.batch.matches
        # A filter can exclude the best matches from the candidates, and they are needed nevertheless.
        neighbors = matches.best.positions[:, : relevance.NEIGHBOR_COUNT]
        distinct_positions, rows = deduplicate_integers(np.concatenate((positions, neighbors.ravel())))
        vectors = self.compute_vectors(distinct_positions)
        weights = relevance.compute_component_weights(basis.singular_values, self.model.settings.rank)
        feedback = rows[len(positions) :].reshape(neighbors.shape), matches.best.scores, weights
        directions = relevance.expand_queries(self.batch.directions, vectors, *feedback)
        values = relevance.compute_relevance(
            directions,
            vectors,
            query_indices.searchsorted(np.arange(len(directions) + 1)),
            rows[: len(positions)],
            matches.get_scores(query_indices, positions),
            *feedback,
        )
        return RankingScores(values, directions)

    def select_pages(self, candidates: Candidates, query: SearchQuery) -> Pages:
        """Score ``candidates``, and return the pages of ``query``, before ``min_score`` applies."""
        query_indices, positions, _ = candidates
        values, directions = self._compute_scores(query_indices, positions)
        if query.min_similarity:
            values[self._compute_similarities(query_indices, positions) < query.min_similarity] = -np.inf
        min_value = SCORE_EPSILON if query.min_score is None else _BELOW_ANY_SCORE
        pages = candidates.select_pages(values, min_value, query.offset, query.limit)
        return Pages(query_indices[pages], positions[pages], RankingScores(values[pages], directions))

    def compute_similarities_and_scales(
        self, query_indices: Int64Array, positions: Int64Array
    ) -> tuple[list[float], list[float]]:
        """Return the pairs' similarities, and each query's factor that turns ranking values into scores.

        Relevance gives the best lexical match 1, however poor it is. Scaled, it scores its similarity.
        """
        query_count = len(self.batch.directions)
        if self.batch.method is not ScoringMethod.RELEVANCE:
            return self._compute_similarities(query_indices, positions).tolist(), [1.0] * query_count
        best_positions = self.batch.matches.best.positions[:, 0]
        similarities = self._compute_similarities(
            np.concatenate((np.arange(query_count), query_indices)),
            np.concatenate((best_positions, positions)),
        ).tolist()
        scales = [
            max(similarity, SCORE_EPSILON) if position >= 0 else 1.0
            for similarity, position in zip(similarities, best_positions.tolist(), strict=False)
        ]
        return similarities[query_count:], scales
