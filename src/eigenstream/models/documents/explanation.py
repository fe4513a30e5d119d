"""Attribute a document's search score to its terms."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import Float32Array, Float64Array, Matrix
from eigenstream.kernels.ranking import find_indices
from eigenstream.kernels.relevance import compute_score_floor
from eigenstream.models.documents.rescoring import SCORE_EPSILON, Rescorer
from eigenstream.models.documents.scan import CorpusScanner, WeightedTerms
from eigenstream.models.documents.search_query import ScoringMethod
from eigenstream.models.documents.similarity import KernelRows
from eigenstream.schemas.queries import Contribution, Explanation

_MAX_EXPLAINED_TERMS = 10


class ScoreExplainer(NamedTuple):
    """Explains the scores of the query at ``query_index`` in the batch of ``rescorer``."""

    rescorer: Rescorer
    scanner: CorpusScanner
    query_index: int
    terms: WeightedTerms
    direction: Float32Array
    """The query's row of ``RankingScores.directions``."""
    scale: float

    def _compute_term_vectors(self, row: CsrMatrix) -> Matrix:
        """Return the latent vector of each entry of ``row``. Their sum is the row's, before normalization."""
        entries = row._replace(indptr=np.arange(len(row.columns) + 1))
        directions, norms = self.rescorer.model.basis.project_rows(entries)
        return directions * norms[:, None]

    def _split_similarity(self, row: CsrMatrix) -> tuple[Float64Array, Float64Array]:
        """Return the latent and the lexical contribution of each entry of ``row`` to its similarity."""
        query = self.rescorer.batch.rows.slice_rows(self.query_index, self.query_index + 1)
        pair = KernelRows.from_rows(self.rescorer.model, query, row)
        query_values, values = np.split(pair.values, [query.nonzero_count])
        query_indices = find_indices(self.terms.term_ids, row.columns)
        latent_scores = self._compute_term_vectors(row) @ pair.latent[0] / pair.lengths[1]
        return latent_scores, values * np.append(query_values, 0)[query_indices]

    def _split_lexical_score(self, row: CsrMatrix, position: int, total: float) -> Float64Array:
        """Split ``total`` among the entries of ``row``, in proportion to their BM25 scores."""
        scores, query_indices = np.zeros(len(row.columns)), find_indices(self.terms.term_ids, row.columns)
        for entry in np.flatnonzero(query_indices >= 0).tolist() if total else ():
            weight = self.terms.weights.item(query_indices[entry])
            scores[entry] = self.scanner.compute_term_score(position, row.columns.item(entry), weight)
        # A literal identifier scores more than its terms, and stop words alone score nothing.
        return scores * total / (scores.sum() or 1)

    def _split_blend(self, row: CsrMatrix, position: int, value: float) -> tuple[Float64Array, Float64Array]:
        """Return the latent and the lexical contribution of each entry of ``row`` to its ``value``."""
        batch, positions = self.rescorer.batch, np.array([position])
        lexical_score = (
            batch.matches.get_scores(np.array([self.query_index]), positions).item()
            if batch.latent_weight < 1
            else 0
        )
        if (
            batch.method is ScoringMethod.RELEVANCE
            and value < compute_score_floor(lexical_score) + SCORE_EPSILON
        ):
            return np.zeros(len(row.columns)), self._split_lexical_score(row, position, value)
        lexical_scores = self._split_lexical_score(row, position, (1 - batch.latent_weight) * lexical_score)
        [vector], term_vectors = self.rescorer.compute_vectors(positions), self._compute_term_vectors(row)
        # Smoothing is not linear in the terms. Each gets the same part of its effect as of the vector.
        direction = batch.latent_weight * self.direction
        remainder = value - lexical_scores.sum() - vector @ direction
        norm = term_vectors.sum(axis=0) @ vector
        return term_vectors @ (direction + remainder * vector) / (norm or np.inf), lexical_scores

    def explain_score(self, position: int, value: float) -> Explanation:
        """Split the score ``scale · value`` of the document at ``position`` into per-term contributions."""
        row = self.scanner.index.get_rows(np.array([position]))
        latent_scores, lexical_scores = (
            self._split_similarity(row)
            if self.rescorer.batch.method is ScoringMethod.SIMILARITY
            else self._split_blend(row, position, value)
        )
        scores = self.scale * (latent_scores + lexical_scores)
        top_entries = np.argsort(-scores, kind="stable")[:_MAX_EXPLAINED_TERMS]
        top_terms = self.rescorer.model.corpus.vocabulary.get_terms(row.columns[top_entries].astype(np.int64))
        return Explanation(
            latent=self.scale * latent_scores.sum(),
            lexical=self.scale * lexical_scores.sum(),
            terms=[
                Contribution(term=term, score=score)
                for term, score in zip(top_terms, scores[top_entries], strict=True)
            ],
        )
