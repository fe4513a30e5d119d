"""The candidates of a search, which the index selects, and the pages of them in order of final score."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.candidates import DEPTH_PER_HIT, merge_rankings, select_pages
from eigenstream.kernels.jit import Float32Array, Float32Matrix, Int64Array
from eigenstream.kernels.relevance import FEEDBACK_COUNT, compute_component_weights, expand_queries
from eigenstream.kernels.top_k import TopKHeap
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.scan import CorpusScanner
from eigenstream.models.documents.search_query import QueryBatch, ScoringMethod
from eigenstream.schemas.queries import SearchQuery

_MIN_DEPTH = 100
_QUANTIZATION_MARGIN = 0.01
"""At any rank, over three standard deviations of the error in the difference of two quantized cosines."""
_MIN_DRIFT_TO_OVERSAMPLE = 0.04
"""Once this fraction of the corpus is newer than the index basis, a search takes more candidates."""
_MIN_LEXICAL_WEIGHT = 0.01
"""In the scan of a purely latent search, which has lexical scores only if the stored vectors are stale."""


def list_candidate_depths(hit_count: int) -> list[int]:
    """Return how many candidates each source supplies for each range of the first ``hit_count`` hits."""
    depths = [_MIN_DEPTH]
    while depths[-1] < DEPTH_PER_HIT * hit_count:
        depths.append(2 * depths[-1])
    return depths


class Candidates(NamedTuple):
    """Distinct pairs of a query of a batch and a document, in order of query."""

    query_indices: Int64Array
    positions: Int64Array
    ranks: Int64Array
    """The best rank of each position in any source."""

    def select_pages(self, scores: Float32Array, min_score: float, offset: int, limit: int) -> Int64Array:
        """Return the indices of each query's page, by descending score and then position."""
        offset = min(offset, len(scores))
        depths = np.array(list_candidate_depths(offset + limit))
        return select_pages(*self, scores, min_score, depths, offset, limit)


class CandidateSelector:
    """Selects the candidates for the page of ``query``. ``has_sources`` is whether any input is an id."""

    def __init__(
        self, model: DocumentModel, scanner: CorpusScanner, query: SearchQuery, has_sources: bool
    ) -> None:
        self._model, self._scanner, self._query = model, scanner, query
        self._oversampling = 1 if model.index_drift < _MIN_DRIFT_TO_OVERSAMPLE else 2
        # A query by id matches its source document, which is then excluded, so it needs one more candidate.
        self._hit_count = query.offset + query.limit + has_sources
        self.depths = sorted(
            {
                min(self._oversampling * depth + has_sources, scanner.index.size or 1)
                for depth in list_candidate_depths(query.offset + query.limit)
            }
        )
        """The size of each scan. A deeper one finds more rows, which must not change the earlier pages."""

    def _compute_scan_directions(self, batch: QueryBatch) -> Float32Matrix:
        """Return the vectors on the index basis whose products with stored ones estimate latent scores."""
        basis, directions = self._model.index_basis, batch.directions
        if basis is not self._model.basis:
            directions = basis.project_to_unit_vectors(batch.rows)
        if batch.method is ScoringMethod.RELEVANCE:
            positions = batch.matches.best.positions[:, :FEEDBACK_COUNT]
            directions = expand_queries(
                directions,
                self._scanner.index.get_vectors(positions.ravel(), basis.effective_rank),
                np.arange(positions.size).reshape(positions.shape),
                batch.matches.best.scores,
                compute_component_weights(basis.singular_values, self._model.settings.rank),
            )
        return batch.latent_weight * directions

    def _drop_outscored(self, scan: TopKHeap) -> None:
        """Remove from ``scan`` the positions that cannot be on the page once their scores are exact."""
        last_estimates = scan.scores[:, : self._hit_count][:, -1:]
        scan.positions[scan.scores < last_estimates - _QUANTIZATION_MARGIN] = -1

    def select_candidates(self, batch: QueryBatch) -> Candidates:
        """Merge the scans of the stored vectors with as many lexical matches."""
        model, scanner = self._model, self._scanner
        directions = self._compute_scan_directions(batch)
        lexical_weight = 1 - batch.latent_weight or _MIN_LEXICAL_WEIGHT
        scans = [
            scanner.find_nearest(directions, batch.matches, lexical_weight, depth) for depth in self.depths
        ]
        if (
            batch.method is ScoringMethod.BLEND
            and model.basis is model.index_basis
            and not self._query.min_similarity
        ):
            # The scan has estimated the final scores, lexical part included.
            matches = np.zeros((len(directions), 0), np.int64)
            if len(scans) == 1:
                self._drop_outscored(scans[0])
        else:
            matches = scanner.find_allowed_matches(batch.matches)
        nearest = np.concatenate([scan.positions for scan in scans], axis=1)
        if not (has_evidence := np.logical_or.reduce(batch.directions, axis=1)).all():
            if batch.latent_weight < 1:
                has_evidence |= batch.matches.best.positions[:, 0] >= 0
            nearest, matches = (
                np.where(has_evidence[:, None], ranking, -1) for ranking in (nearest, matches)
            )
        return Candidates(*merge_rankings(nearest, matches, batch.source_positions, self._oversampling))
