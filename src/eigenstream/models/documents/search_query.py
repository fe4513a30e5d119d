"""Prepare the queries of a search in batches: their directions, and every document's BM25 score."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import Float32Array, Float32Matrix, Int64Array
from eigenstream.kernels.query_weights import compute_query_weights
from eigenstream.kernels.relevance import LATENT_WEIGHT
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.documents.inputs import MAX_TYPED_LENGTH, ResolvedInputs
from eigenstream.models.documents.literal_matches import promote_literal_matches
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.scan import CorpusScanner, LexicalMatches, WeightedTerms
from eigenstream.models.documents.snippets import HighlightedTerms
from eigenstream.models.documents.spelling import list_unknown_words
from eigenstream.models.documents.statistics import find_used_terms
from eigenstream.schemas.queries import SearchQuery

_MAX_SCORES_PER_BATCH = 1 << 22
_MAX_ENTRIES_PER_BATCH = 1 << 21
"""Bounds the memory for the terms and vectors of a batch's candidates."""


class ScoringMethod(Enum):
    RELEVANCE = auto()
    BLEND = auto()
    """The plain blend of a given ``latent_weight``."""
    SIMILARITY = auto()


class QueryBatch(NamedTuple):
    """Queries with the same ``method``. Each array has a row or an entry for each query."""

    method: ScoringMethod
    latent_weight: float
    rows: CsrMatrix
    """The local weights, over term ids."""
    directions: Float32Matrix
    """The unit vectors on the live basis."""
    matches: LexicalMatches
    source_positions: Int64Array
    """The position of the stored document that is the query, or −1."""


def choose_batch_size(model: DocumentModel, depth: int) -> int:
    """Return how many queries can be rescored together, if each takes ``depth`` candidates from a source."""
    candidate_size = model.corpus.search_index.mean_row_size + model.settings.rank
    return int(_MAX_ENTRIES_PER_BATCH / (depth * candidate_size)) or 1


class QueryPreparer:
    """The ``inputs`` of ``query``, with the BM25 weights of their terms."""

    def __init__(
        self, model: DocumentModel, scanner: CorpusScanner, inputs: ResolvedInputs, query: SearchQuery
    ) -> None:
        self._model, self._scanner, self._inputs, self._query = model, scanner, inputs, query
        self._latent_weight = LATENT_WEIGHT if query.latent_weight is None else query.latent_weight
        # A purely latent search also takes lexical candidates while the stored vectors lack the newest terms.
        self._is_lexical = self._latent_weight < 1 or model.index_basis is not model.basis
        totals = model.corpus.vocabulary.get_totals(inputs.term_ids)
        self._is_known = find_used_terms(totals)[inputs.columns]
        self._weights, self._is_optional, self._posting_counts = compute_query_weights(
            inputs.indptr,
            inputs.columns,
            inputs.counts,
            totals,
            inputs.is_stop_word,
            model.corpus.totals.indexed_count,
            query.latent_weight is None,
        )
        self._source_positions = np.full(len(inputs.items), -1)
        for index, (segment_index, row) in inputs.locations.items():
            self._source_positions[index] = scanner.index.offsets[segment_index] + row

    def _get_entries(self, index: int) -> slice:
        return slice(self._inputs.indptr.item(index), self._inputs.indptr.item(index + 1))

    def get_terms(self, index: int) -> WeightedTerms:
        entries = self._get_entries(index)
        return WeightedTerms(
            self._inputs.rows.columns[entries], self._weights[entries], self._is_optional[entries]
        )

    def get_highlighted_terms(self, index: int) -> HighlightedTerms:
        entries = self._get_entries(index)
        is_highlighted = (self._weights[entries] > 0) & ~self._is_optional[entries]
        columns = self._inputs.columns[entries][is_highlighted].astype(np.int64)
        return HighlightedTerms(self._inputs.terms.take(columns), self._weights[entries][is_highlighted])

    def list_unknown_terms(self, index: int) -> list[str]:
        """Return the terms of query ``index`` that no document has, as words if it was typed."""
        corpus, entries, text = self._model.corpus, self._get_entries(index), self._inputs.items[index].text
        if not len(columns := self._inputs.columns[entries][~self._is_known[entries]]):
            return []
        # Tokeniser 1 gives no offsets, and the current rules would report parts that it never indexed.
        if text and len(text) <= MAX_TYPED_LENGTH and not corpus.analyzer.is_legacy:
            return list_unknown_words(corpus, text)
        return list(map(self._inputs.terms.text, columns.tolist()))

    def _choose_method(self, index: int) -> ScoringMethod:
        if self._query.latent_weight is not None:
            return ScoringMethod.BLEND
        rank_by = self._query.rank_by
        is_by_similarity = index in self._inputs.locations if rank_by is None else rank_by == "similarity"
        return ScoringMethod.SIMILARITY if is_by_similarity else ScoringMethod.RELEVANCE

    def _score_terms(self, index: int, method: ScoringMethod, out: Float32Array) -> None:
        """Add the BM25 scores of query ``index`` to ``out``. Its source document does not match."""
        check_cancelled()
        self._scanner.add_bm25_scores(self.get_terms(index), self._posting_counts.item(index), out)
        if index in self._inputs.locations:
            out[self._source_positions[index]] = 0
        if method is ScoringMethod.RELEVANCE and (text := self._inputs.items[index].text):
            promote_literal_matches(self._model.corpus, self._scanner, text, out)

    def _prepare_batch(self, indices: range, method: ScoringMethod, depth: int) -> QueryBatch:
        if self._is_lexical:
            scores = np.zeros((len(indices), self._scanner.padded_size), np.float32)
            for row, index in enumerate(indices):
                self._score_terms(index, method, scores[row])
            matches = self._scanner.find_best_matches(scores, depth)
        else:
            matches = LexicalMatches.create_empty(len(indices))
        rows = self._inputs.rows.slice_rows(indices.start, indices.stop)
        directions = self._model.basis.project_to_unit_vectors(rows)
        source_positions = self._source_positions[indices.start : indices.stop]
        return QueryBatch(method, self._latent_weight, rows, directions, matches, source_positions)

    def iter_batches(self, depth: int) -> Iterator[tuple[range, QueryBatch]]:
        """Yield consecutive batches with ``depth`` best matches for each query, and the queries' indices."""
        max_size = choose_batch_size(self._model, depth)
        if self._is_lexical:
            max_size = min(max_size, _MAX_SCORES_PER_BATCH // self._scanner.padded_size or 1)
        stop = 0
        for method, group in groupby(range(len(self._inputs.items)), self._choose_method):
            start, stop = stop, stop + len(list(group))
            for first in range(start, stop, max_size):
                check_cancelled()
                indices = range(first, min(first + max_size, stop))
                yield indices, self._prepare_batch(indices, method, depth)
