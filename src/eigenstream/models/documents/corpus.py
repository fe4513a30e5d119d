"""The documents of a model, as a log-structured list of segments with their statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from eigenstream.errors import InvalidInputError, NotFoundError
from eigenstream.kernels.csr import map_indices
from eigenstream.kernels.jit import BoolArray, Int32Array, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import DOCUMENTS, STATISTIC_COUNT, compute_row_lengths
from eigenstream.kernels.thread_pool import run_in_parallel
from eigenstream.models.documents import weighting
from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.models.documents.batch import LEARN, DocumentBatch
from eigenstream.models.documents.checksums import StoredDocuments
from eigenstream.models.documents.id_index import IdIndex
from eigenstream.models.documents.search_index import SearchIndex
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.segment_documents import CountedDocuments
from eigenstream.models.documents.statistics import (
    CorpusStatistics,
    CorpusTotals,
    find_expired_terms,
)
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import StreamProgress
from eigenstream.models.parts import ModelState, Part, list_numbered_parts, push_level
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas.settings import DocumentSettings

MAX_SEGMENT_BYTES = 64 << 20
_SEGMENT_FAN_IN = 16
_MAX_TRANSIENT_FRACTION = 0.1
_MAX_DELETED_FRACTION = 0.3
"""A segment with a larger fraction of deleted rows is compacted immediately."""
_MIN_RECLAIMED_IDS = 4096
_NONZEROS_PER_RECLAIMED_ID = 16
_WORK_PER_ENTRY = 32


@dataclass(frozen=True)
class Corpus:
    """Segments of documents. With ``store`` false they contain only counts, until those are learned.

    The location of a document is the index of its segment and its row in that segment.
    """

    settings: DocumentSettings
    analyzer: Analyzer
    statistics: CorpusStatistics
    segments: tuple[Segment, ...]
    id_index: IdIndex

    @classmethod
    def create_empty(cls, settings: DocumentSettings, analyzer: Analyzer) -> "Corpus":
        """Return a corpus with no documents, which uses the installed version of ``analyzer``."""
        return cls.from_state(settings, analyzer.to_installed(), {}, {})

    @classmethod
    def from_state(
        cls,
        settings: DocumentSettings,
        analyzer: Analyzer,
        scalar_state: Mapping[str, Any],
        parts: Mapping[str, Part],
    ) -> "Corpus":
        segments = tuple(
            Segment(data, parts.get(f"tombstones/{index}"), parts.get(f"projection/{index}"))
            for index, data in enumerate(list_numbered_parts(parts, "data"))
        )
        totals = CorpusTotals.from_state(scalar_state) if scalar_state else CorpusTotals()
        layers = tuple(list_numbered_parts(parts, "terms"))
        vocabulary = Vocabulary(STATISTIC_COUNT, layers, settings.half_life, DOCUMENTS, totals.clock)
        id_index = IdIndex(tuple(list_numbered_parts(parts, "id_index")))
        return cls(settings, analyzer, CorpusStatistics(vocabulary, totals), segments, id_index)

    def to_state(self) -> ModelState:
        parts = self.vocabulary.to_parts("terms")
        parts |= {f"id_index/{index}": level for index, level in enumerate(self.id_index.levels)}
        for index, segment in enumerate(self.segments):
            projection = None if segment.is_transient else segment.projection
            roles = {"data": segment.data, "tombstones": segment.tombstones, "projection": projection}
            parts |= {f"{role}/{index}": part for role, part in roles.items() if part is not None}
        return ModelState(self.totals.to_state(), parts)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.statistics.vocabulary

    @property
    def totals(self) -> CorpusTotals:
        return self.statistics.totals

    @cached_property
    def stop_term_ids(self) -> Int32Array:
        """The sorted ids of the terms that are indexed, but that no basis covers."""
        return self.analyzer.find_stop_term_ids(self.vocabulary)

    @cached_property
    def search_index(self) -> SearchIndex:
        return SearchIndex(self.segments)

    @property
    def seen(self) -> StreamProgress:
        return StreamProgress(self.totals.sequence, self.totals.change_count, self.totals.weight)

    @property
    def nonzero_count(self) -> int:
        return sum(segment.packed_rows.nonzero_count for segment in self.segments)

    def _replace_sequence(self, sequence: int) -> "Corpus":
        totals = replace(self.totals, sequence=sequence)
        return replace(self, statistics=CorpusStatistics(self.vocabulary, totals))

    def add_documents(self, batch: DocumentBatch) -> "Corpus":
        """Add the documents of ``batch``, replacing any with the same id and different content."""
        corpus, advances_clock, rows = self, batch.flags & LEARN > 0, np.arange(batch.size)
        if self.settings.store:
            rows = batch.find_last_occurrences()
            locations = self.find_locations(batch.take(rows).ids)
            is_unchanged = self._match_stored_content(batch, rows, locations)
            corpus = self.remove_rows(self.group_rows_by_segment(locations[~is_unchanged]))
            unchanged_rows, rows = rows[is_unchanged], rows[~is_unchanged]
            if len(unchanged_rows):
                corpus = corpus.replace_metadata(
                    corpus.find_locations(batch.ids.take(unchanged_rows)), batch.metadata.take(unchanged_rows)
                )
            advances_clock[unchanged_rows] = False
        if not len(rows):
            return corpus
        clock, sequence = corpus.totals.clock, corpus.totals.sequence
        documents = StoredDocuments(
            batch.take(rows), sequence + np.arange(len(rows)), (clock + advances_clock.cumsum())[rows]
        )
        corpus = corpus.advance_counters(clock + int(advances_clock.sum()), sequence + len(rows))
        return corpus.insert_documents(documents)

    def advance_counters(self, clock: int, sequence: int) -> "Corpus":
        """Return the corpus at a later ``clock``, with the sequence numbers below ``sequence`` reserved."""
        corpus = replace(self, statistics=self.statistics.advance_clock(clock - self.totals.clock))
        return corpus._replace_sequence(sequence)

    def insert_documents(self, documents: StoredDocuments) -> "Corpus":
        """Count and append ``documents``. Their ids must be new, and their sequence numbers the highest."""
        batch = documents.batch
        if not batch.size:
            return self
        terms, indptr, columns, counts = term_counts = self.analyzer.count_terms(batch.bodies, batch.flags)
        counted = CountedDocuments(*documents, compute_row_lengths(indptr, counts), indptr, columns, counts)
        term_ids, new_terms = self.vocabulary.assign_ids(terms)
        corpus, statistics = run_in_parallel(
            lambda: self._append_segment(counted._replace(columns=map_indices(term_ids, columns))),
            lambda: self.statistics.add_documents(counted, term_ids, new_terms),
            work=_WORK_PER_ENTRY * len(columns),
        )
        analyzer = self.analyzer.record_documents(batch, term_counts)
        return replace(corpus, analyzer=analyzer, statistics=statistics)

    def _match_stored_content(
        self, batch: DocumentBatch, rows: Int64Array, locations: Int64Array
    ) -> BoolArray:
        """Return which ``rows`` of ``batch`` have the body and flags that are stored at ``locations``."""
        is_equal = np.zeros(len(rows), np.bool_)
        for segment_index in np.unique(locations[locations[:, 0] >= 0, 0]).tolist():
            indices = np.flatnonzero(locations[:, 0] == segment_index)
            segment = self.segments[segment_index]
            is_equal[indices] = segment.match_content(locations[indices, 1], batch.take(rows[indices]))
        return is_equal

    def _append_segment(self, documents: CountedDocuments) -> "Corpus":
        segments = [*self.segments, Segment.from_documents(documents, self.settings)]
        get_size = attrgetter("rewrite_bytes")
        *older, newest = push_level(
            segments, get_size, self._merge_segments, MAX_SEGMENT_BYTES, _SEGMENT_FAN_IN
        )
        if not self.settings.store:
            return replace(self, segments=(*older, newest))
        if not older or newest.rewrite_bytes > MAX_SEGMENT_BYTES * _MAX_TRANSIENT_FRACTION:
            newest = newest.seal(self.settings)
        merged = (*older, newest)
        return replace(self, segments=merged, id_index=self.id_index.add_segments(merged))

    def _merge_segments(self, segments: Sequence[Segment]) -> Segment:
        documents = CountedDocuments.concatenate([segment.get_live_documents() for segment in segments])
        return Segment.from_documents(documents, self.settings)

    def replace_metadata(self, locations: Int64Array, metadata: StringArray) -> "Corpus":
        """Set the ``metadata`` of the documents at the distinct ``locations``. Nothing learned changes."""
        stored_metadata = (
            self.segments[index].documents.batch.metadata.get_bytes(row) for index, row in locations.tolist()
        )
        changed_indices = np.flatnonzero(
            [stored != metadata.get_bytes(index) for index, stored in enumerate(stored_metadata)]
        )
        if not len(changed_indices):
            return self
        changed_indices = changed_indices[np.lexsort(locations[changed_indices].T[::-1])]
        corpus, documents = self._extract_rows(self.group_rows_by_segment(locations[changed_indices]))
        sequence = self.totals.sequence + np.arange(len(changed_indices))
        batch = documents.batch._replace(metadata=metadata.take(changed_indices))
        corpus = corpus._append_segment(documents._replace(batch=batch, sequence=sequence))
        return corpus._replace_sequence(self.totals.sequence + len(changed_indices))

    def remove_rows(self, rows_by_segment: Sequence[Int64Array]) -> "Corpus":
        """Remove documents. ``rows_by_segment`` has the sorted, live rows to remove from each segment."""
        if not any(map(len, rows_by_segment)):
            return self
        corpus, removed = self._extract_rows(rows_by_segment)
        return replace(corpus, statistics=self.statistics.remove_documents(removed, corpus.segments))

    def _extract_rows(self, rows_by_segment: Sequence[Int64Array]) -> tuple["Corpus", CountedDocuments]:
        """Return the corpus without these rows but with unchanged statistics, and the rows' documents."""
        segments, extracted = [], []
        for segment, rows in zip(self.segments, rows_by_segment, strict=True):
            if len(rows):
                extracted.append(segment.documents.take(rows))
                segment = segment.delete_rows(rows)
                if not segment.is_live.any():
                    continue
                if 1 - segment.is_live.mean() > _MAX_DELETED_FRACTION:
                    segment = segment.compact_rows(self.settings)
            segments.append(segment)
        return replace(self, segments=tuple(segments)), CountedDocuments.concatenate(extracted)

    def drop_rows_before(self, sequence: int) -> "Corpus":
        """Drop the rows whose sequence number is below ``sequence``. The statistics still count them."""
        segments = []
        for segment in self.segments:
            rows = np.flatnonzero(segment.documents.sequence >= sequence)
            if len(rows) == segment.size:
                segments.append(segment)
            elif len(rows):
                segments.append(Segment.from_documents(segment.documents.take(rows), self.settings))
        return replace(self, segments=tuple(segments))

    @property
    def needs_compaction(self) -> bool:
        return self.settings.store and (
            self.totals.removed_count > 0 or any(segment.needs_compaction for segment in self.segments)
        )

    def is_worth_renumbering(self, retained_count: int) -> bool:
        """Return whether the ids beyond ``retained_count`` are enough to amortise rewriting every segment."""
        min_count = max(retained_count // 4, self.nonzero_count // _NONZEROS_PER_RECLAIMED_ID)
        return self.vocabulary.size - retained_count >= max(min_count, _MIN_RECLAIMED_IDS)

    @property
    def needs_renumbering(self) -> bool:
        return self.is_worth_renumbering(self.totals.term_count)

    def merge_vocabulary_layers(self) -> "Corpus":
        return replace(self, statistics=CorpusStatistics(self.vocabulary.merge_layers(), self.totals))

    def require_store(self, purpose: str, param: str | None = None) -> None:
        """Raise ``InvalidInputError`` if ``store`` is false. ``purpose`` is the subject of its message."""
        if not self.settings.store:
            raise InvalidInputError(
                f"{purpose} needs stored documents, and this model has store false; use one with store true",
                param=param,
                code="not_stored",
            )

    def find_locations(self, ids: StringArray) -> Int64Array:
        """Return an (n, 2) array with the location of each of ``ids``, or −1 for an unknown id."""
        locations = np.full((ids.size, 2), -1)
        for segment_index, id_indices in self.id_index.iter_candidates(self.segments, ids):
            rows = self.segments[segment_index].find_rows(ids if id_indices is None else ids.take(id_indices))
            found_indices = np.flatnonzero(rows >= 0) if id_indices is None else id_indices[rows >= 0]
            locations[found_indices, 0], locations[found_indices, 1] = segment_index, rows[rows >= 0]
        return locations

    def group_rows_by_segment(self, locations: Int64Array) -> list[Int64Array]:
        """Return ``locations`` as the sorted rows of each segment."""
        rows_by_segment = [np.zeros(0, np.int64)] * len(self.segments)
        for index in np.unique(locations[locations[:, 0] >= 0, 0]).tolist():
            rows_by_segment[index] = np.unique(locations[locations[:, 0] == index, 1])
        return rows_by_segment

    def locate_documents(self, ids: Sequence[str]) -> list[tuple[int, int]]:
        """Return the location of each of ``ids``, or raise ``NotFoundError``."""
        self.require_store("finding a document by id", "id")
        locations = self.find_locations(StringArray.from_texts(ids))
        for index in np.flatnonzero(locations[:, 0] < 0).tolist():
            raise NotFoundError(
                f"no document has the id {ids[index]!r}; if it was just sent, write with ?wait=true",
                param="id",
                code="document_not_found",
            )
        return [(segment_index, row) for segment_index, row in locations.tolist()]

    def build_space(self) -> FeatureSpace:
        """Return the terms that a new basis would cover, with their current weights."""
        totals = self.vocabulary.get_all_totals()
        totals[DOCUMENTS, find_expired_terms(totals)] = totals[DOCUMENTS, self.stop_term_ids] = 0
        terms, weights = weighting.select_basis_terms(totals, self.totals.weight, self.settings)
        return self.vocabulary.build_space(terms, weights, self.settings.random_indexing, self.settings.seed)
