"""Running totals over the documents of a corpus, and over their terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenstream.kernels.jit import Float64Array, Int32Array, Matrix
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import COUNT, DOCUMENTS, INDEXED, PRESENCE, compute_term_statistics
from eigenstream.models.documents.batch import INDEX, LEARN
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.segment_documents import CountedDocuments, SegmentDocuments
from eigenstream.models.vocabulary import Vocabulary

_MAX_CANCELLATION_RATIO = 1e4
"""A total that shrinks by more than this factor has lost too many digits, and is recomputed."""
_MIN_TERM_PRESENCE = 1e-6
"""The weight of one document after twenty half-lives."""


@dataclass(frozen=True)
class CorpusTotals:
    sequence: int = 0
    change_count: int = 0
    document_count: int = 0
    learned_count: int = 0
    weight: float = 0
    """The total weight of the learned documents. Without a half-life each weighs 1."""
    clock: int = 0
    """How many documents have ever been learned."""
    indexed_count: int = 0
    indexed_length: float = 0
    term_count: int = 0
    """The number of terms in at least one learned or indexed document."""
    removed_count: int = 0
    """The number of documents removed since unused terms were last erased."""
    numbering: int = 0
    """How many times the terms have been renumbered. Ids of different numberings are unrelated."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "CorpusTotals":
        return cls(
            sequence=state["sequence"],
            change_count=state["changes"],
            document_count=state["held"],
            learned_count=state["learned"],
            weight=state["weight"],
            clock=state["clock"],
            indexed_count=state["indexed"],
            indexed_length=state["indexed_length"],
            term_count=state["terms"],
            removed_count=state["removed"],
            numbering=state["numbering"],
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "sequence": self.sequence,
            "changes": self.change_count,
            "held": self.document_count,
            "learned": self.learned_count,
            "weight": self.weight,
            "clock": self.clock,
            "indexed": self.indexed_count,
            "indexed_length": self.indexed_length,
            "terms": self.term_count,
            "removed": self.removed_count,
            "numbering": self.numbering,
        }


def find_used_terms(term_totals: Matrix) -> Matrix:
    """Return a mask of the terms that occur in a learned or indexed document."""
    return term_totals[DOCUMENTS] + term_totals[INDEXED] > 0


def find_expired_terms(term_totals: Matrix) -> Matrix:
    """Return a mask of the learned terms whose documents have all but decayed under a half-life."""
    return (term_totals[DOCUMENTS] > 0) & (term_totals[PRESENCE] < _MIN_TERM_PRESENCE)


@dataclass(frozen=True)
class CorpusStatistics:
    vocabulary: Vocabulary
    totals: CorpusTotals

    def advance_clock(self, elapsed: int) -> "CorpusStatistics":
        """Return the statistics decayed by the arrival of ``elapsed`` learned documents."""
        vocabulary = self.vocabulary.advance_clock(elapsed)
        weight = self.totals.weight * float(vocabulary.compute_decay(self.totals.clock))
        totals = replace(self.totals, clock=self.totals.clock + elapsed, weight=weight)
        return CorpusStatistics(vocabulary, totals)

    def compute_weights(self, documents: CountedDocuments | SegmentDocuments) -> Float64Array:
        """Return the current weight of each of ``documents``, which is 0 for one that is not learned."""
        return self.vocabulary.compute_decay(documents.insertion_clock) * (documents.batch.flags & LEARN > 0)

    def _compute_term_totals(self, documents: CountedDocuments, term_count: int) -> Matrix:
        is_learned, is_indexed = documents.batch.flags & LEARN > 0, documents.batch.flags & INDEX > 0
        counts, weights = documents.counts.astype(np.float64, copy=False), self.compute_weights(documents)
        return compute_term_statistics(
            documents.indptr, documents.columns, counts, is_learned, weights, is_indexed, term_count
        )

    def _compute_totals_by_id(self, documents: CountedDocuments) -> tuple[Int32Array, Matrix]:
        """Return the sorted ids of the terms in ``documents``, and their totals over those documents."""
        term_ids, columns = np.unique(documents.columns, return_inverse=True)
        renumbered = documents._replace(columns=columns.astype(np.int32))
        return term_ids, self._compute_term_totals(renumbered, len(term_ids))

    def add_documents(
        self, documents: CountedDocuments, term_ids: Int32Array, new_terms: StringArray
    ) -> "CorpusStatistics":
        """Count ``documents``, whose columns are indices into the ``term_ids`` from ``assign_ids``."""
        before = self.vocabulary.get_totals(term_ids)
        after = before + self._compute_term_totals(documents, len(term_ids))
        return self._update_totals(documents, +1, new_terms, term_ids, before, after)

    def remove_documents(self, removed: CountedDocuments, segments: Sequence[Segment]) -> "CorpusStatistics":
        """Subtract the documents ``removed``. ``segments`` contain the remaining documents."""
        term_ids, removed_totals = self._compute_totals_by_id(removed)
        before = self.vocabulary.get_totals(term_ids)
        after = before - removed_totals
        after[:DOCUMENTS, after[DOCUMENTS] == 0] = 0
        is_imprecise = (after[DOCUMENTS] > 0) & (before[COUNT] > _MAX_CANCELLATION_RATIO * after[COUNT])
        if is_imprecise.any():
            imprecise_ids = term_ids[is_imprecise]
            documents = [segment.find_documents_with_terms(imprecise_ids) for segment in segments]
            recounted_ids, recounted = self._compute_totals_by_id(CountedDocuments.concatenate(documents))
            after[:, is_imprecise] = recounted[:, recounted_ids.searchsorted(imprecise_ids)]
        updated = self._update_totals(removed, -1, StringArray.from_bytes([]), term_ids, before, after)
        totals = replace(updated.totals, removed_count=self.totals.removed_count + removed.batch.size)
        if self.totals.indexed_length > _MAX_CANCELLATION_RATIO * totals.indexed_length:
            length = sum(
                np.delete(segment.documents.lengths, segment.unsearchable_rows).sum(dtype=float)
                for segment in segments
            )
            totals = replace(totals, indexed_length=float(length))
        if self.totals.weight > _MAX_CANCELLATION_RATIO * totals.weight:
            weight = sum(self.compute_weights(segment.documents) @ segment.is_live for segment in segments)
            totals = replace(totals, weight=float(weight))
        return CorpusStatistics(updated.vocabulary, totals)

    def _update_totals(
        self,
        documents: CountedDocuments,
        sign: int,
        new_terms: StringArray,
        term_ids: Int32Array,
        before: Matrix,
        after: Matrix,
    ) -> "CorpusStatistics":
        """Add or subtract (by ``sign``) ``documents``, and give ``term_ids`` the totals ``after``."""
        previous, batch = self.totals, documents.batch
        learned_count = int(np.count_nonzero(batch.flags & LEARN))
        indexed_lengths = documents.lengths[batch.flags & INDEX > 0]
        totals = replace(
            previous,
            change_count=previous.change_count + (learned_count if sign > 0 else batch.size),
            document_count=previous.document_count + sign * batch.size,
            learned_count=previous.learned_count + sign * learned_count,
            weight=previous.weight + sign * float(self.compute_weights(documents).sum()),
            indexed_count=previous.indexed_count + sign * len(indexed_lengths),
            indexed_length=previous.indexed_length + sign * float(indexed_lengths.sum(dtype=np.float64)),
            term_count=previous.term_count
            + int(find_used_terms(after).sum() - find_used_terms(before).sum()),
        )
        return CorpusStatistics(self.vocabulary.update_totals(new_terms, term_ids, after), totals)
