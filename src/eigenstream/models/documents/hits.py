"""Turn the pages of a search into hits, with their stored fields, snippets and explanations."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.kernels.jit import Int64Array
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.excerpts import read_excerpt
from eigenstream.models.documents.explanation import ScoreExplainer
from eigenstream.models.documents.inputs import ReadBudget
from eigenstream.models.documents.rescoring import Pages, Rescorer
from eigenstream.models.documents.scan import CorpusScanner
from eigenstream.models.documents.search_query import QueryPreparer
from eigenstream.models.documents.snippets import SnippetBuilder
from eigenstream.schemas.queries import Hit, SearchQuery


class HitBuilder:
    """The hits of one request, which share its limits on the bytes that are read and analyzed."""

    def __init__(
        self, corpus: Corpus, scanner: CorpusScanner, preparer: QueryPreparer, query: SearchQuery
    ) -> None:
        self._scanner, self._preparer, self._query = scanner, preparer, query
        self._budget, self._snippet_builder = (
            ReadBudget("limit"),
            SnippetBuilder(corpus, query.snippet_length),
        )

    def _read_fields(self, input_index: int, positions: Int64Array) -> list[dict[str, Any]]:
        """Return the fields of each hit that derive from its stored document."""
        locations, excerpts = self._scanner.index.locate_positions(positions), []
        for segment, row in locations:
            excerpt, byte_count = read_excerpt(segment, row, self._query.max_text_length)
            self._budget.count_bytes(byte_count)
            excerpt["snippet"], excerpt["highlights"] = None, []
            excerpts.append(excerpt)
        if self._query.snippet_length:
            whole_texts = [None if excerpt["text_truncated"] else excerpt["text"] for excerpt in excerpts]
            terms = self._preparer.get_highlighted_terms(input_index)
            snippets = self._snippet_builder.build_snippets(locations, whole_texts, terms)
            for excerpt, snippet in zip(excerpts, snippets, strict=True):
                self._budget.count_bytes(len(snippet.text or ""))
                excerpt["snippet"], excerpt["highlights"] = snippet
        return excerpts

    def iter_hits(self, input_indices: range, rescorer: Rescorer, pages: Pages) -> Iterator[list[Hit]]:
        """Yield the hits of each of ``input_indices``, which are those of the batch of ``rescorer``."""
        min_score = -np.inf if self._query.min_score is None else self._query.min_score
        similarities, scales = rescorer.compute_similarities_and_scales(pages.query_indices, pages.positions)
        bounds = pages.query_indices.searchsorted(np.arange(len(scales) + 1)).tolist()
        for query_index, (start, stop) in enumerate(pairwise(bounds)):
            check_cancelled()
            input_index, scale = input_indices[query_index], scales[query_index]
            values = [
                value for value in pages.scores.values[start:stop].tolist() if scale * value >= min_score
            ]
            positions = pages.positions[start : start + len(values)]
            hits = [
                Hit(**fields, score=scale * values[rank], similarity=similarities[start + rank])
                for rank, fields in enumerate(self._read_fields(input_index, positions))
            ]
            if self._query.explain:
                terms, direction = self._preparer.get_terms(input_index), pages.scores.directions[query_index]
                explainer = ScoreExplainer(rescorer, self._scanner, query_index, terms, direction, scale)
                for hit, position, value in zip(hits, positions.tolist(), values, strict=True):
                    hit.explanation = explainer.explain_score(position, value)
            yield hits
