"""Score all the documents of a corpus, across its segments."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels import bm25
from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float32Matrix,
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Matrix,
)
from eigenstream.kernels.simd_block import BLOCK_SIZE
from eigenstream.kernels.thread_pool import parallel_map, split_range
from eigenstream.kernels.top_k import TopKHeap, find_top_positive
from eigenstream.kernels.vector_scan import find_nearest_rows
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.filters import match_segment
from eigenstream.models.documents.search_index import concatenate_masks
from eigenstream.models.documents.vector_index import get_rotation

_TINY = np.finfo(np.float32).tiny
_WORK_PER_POSTING, _WORK_PER_ROW = 2, 2
"""Low enough that one query uses several threads only if each then has about half a millisecond of work."""
_WORK_PER_QUERY = 1 << 16
"""The part of a scan's cost that does not depend on the number of rows."""


class WeightedTerms(NamedTuple):
    """The terms of one query."""

    term_ids: Int32Array
    weights: Float64Array
    """The factor of each term's BM25 score."""
    is_optional: BoolArray
    """Such a term counts only in documents that match another, and is not highlighted."""


class LexicalMatches(NamedTuple):
    """The BM25 scores of a batch of queries. Each array has a row or an entry for each query."""

    raw_scores: Float32Matrix
    """By position. The rows are empty if the search is purely latent."""
    max_scores: Float32Array
    """The divisors that turn ``raw_scores`` into lexical scores, which are from 0 to 1."""
    best: TopKHeap
    """The best matches and their lexical scores, regardless of the filter."""

    @classmethod
    def create_empty(cls, query_count: int) -> "LexicalMatches":
        scores = np.zeros((query_count, 0), np.float32)
        return cls(scores, np.ones(query_count, np.float32), TopKHeap(scores, scores.astype(np.int64)))

    def get_scores(self, query_indices: Int64Array, positions: Int64Array) -> Float32Array:
        """Return the lexical score of each pair of a query and a position."""
        return self.raw_scores[query_indices, positions] / self.max_scores[query_indices]


class CorpusScanner:
    """The positions of ``corpus.search_index`` that are searchable and meet the filter ``condition``."""

    def __init__(self, corpus: Corpus, condition: Mapping[str, Any] | None = None) -> None:
        self._corpus, self.index = corpus, corpus.search_index
        self.padded_size = self.index.size + BLOCK_SIZE
        """The length of an array of scores by position."""
        self._allowed_mask = self.index.searchable_mask
        if condition:
            masks = [match_segment(segment, condition) for segment in corpus.segments]
            self._allowed_mask = self._allowed_mask & concatenate_masks(masks)

    def find_best_matches(self, raw_scores: Float32Matrix, limit: int) -> LexicalMatches:
        """Return the BM25 ``raw_scores`` with the ``limit`` best matches of each query."""
        scores, positions = find_top_positive(raw_scores, self.index.searchable_mask, limit)
        max_scores = np.maximum(scores[:, 0], _TINY)
        scores /= max_scores[:, None]
        return LexicalMatches(raw_scores, max_scores, TopKHeap(scores, positions))

    def find_allowed_matches(self, matches: LexicalMatches) -> Int64Matrix:
        """Return as many positions as ``matches.best`` has, but the best of those that pass the filter."""
        if self._allowed_mask is self.index.searchable_mask or not matches.raw_scores.size:
            return matches.best.positions
        return find_top_positive(matches.raw_scores, self._allowed_mask, matches.best.positions.shape[1])[1]

    def find_nearest(
        self, queries: Float32Matrix, matches: LexicalMatches, lexical_weight: float, limit: int
    ) -> TopKHeap:
        """Return each query's best allowed positions by ``query · vector + lexical_weight · lexical``."""
        index, rotation = self.index, get_rotation(queries.shape[1])
        addresses, scales = index.vector_addresses, lexical_weight / matches.max_scores

        def scan_segments(rows: slice, segments: slice) -> TopKHeap:
            offsets = index.offsets[segments.start : segments.stop + 1]
            query_arrays = queries[rows], matches.raw_scores[rows], scales[rows]
            return TopKHeap(
                *find_nearest_rows(
                    addresses[segments], offsets, self._allowed_mask, rotation, *query_arrays, limit
                )
            )

        def scan_for_queries(rows: slice) -> TopKHeap:
            heaps = parallel_map(
                partial(scan_segments, rows), index.split_segments(_WORK_PER_ROW * index.size)
            )
            return TopKHeap.merge_sorted(*heaps) if len(heaps) > 1 else heaps[0]

        work = (_WORK_PER_QUERY + _WORK_PER_ROW * index.size) * (len(queries) - 1)
        heaps = parallel_map(scan_for_queries, split_range(len(queries), work))
        return TopKHeap(*map(np.concatenate, zip(*heaps, strict=True))) if len(heaps) > 1 else heaps[0]

    def add_bm25_scores(self, terms: WeightedTerms, posting_count: int, out: Float32Array) -> None:
        """Add the BM25 score of each position to ``out``. ``posting_count`` estimates the work."""

        def score_segments(segments: slice) -> None:
            offsets = self.index.offsets[segments.start : segments.stop + 1]
            bm25.add_bm25(addresses[segments], offsets, self._mean_length, *terms, out)

        if posting_count:
            addresses = self.index.postings_addresses
            parallel_map(score_segments, self.index.split_segments(_WORK_PER_POSTING * posting_count))

    def compute_term_score(self, position: int, term_id: int, weight: float) -> float:
        """Return the BM25 contribution of ``term_id``, which the document at ``position`` must contain."""
        [(segment, row)] = self.index.locate_positions(np.array([position]))
        _, columns, counts = segment.documents.read_counts(np.array([row]))
        count, length = abs(float(counts[columns == term_id][0])), segment.documents.lengths.item(row)
        return weight * bm25.compute_term_score(count, length, self._mean_length)

    @property
    def _mean_length(self) -> float:
        totals = self._corpus.totals
        return max(totals.indexed_length / totals.indexed_count, float(_TINY))
