"""An immutable sequence of documents: their counts, postings, text and latent vectors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels import string_table
from eigenstream.kernels.csr import CsrMatrix, concatenate_rows
from eigenstream.kernels.jit import BoolArray, Int32Array, Int64Array
from eigenstream.kernels.packed_rows import PackedRows, unpack_rows
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.thread_pool import parallel_map, run_in_parallel
from eigenstream.models.basis import Basis
from eigenstream.models.documents import packing
from eigenstream.models.documents.batch import INDEX, LEARN, DocumentBatch, decode_content
from eigenstream.models.documents.postings import Postings, build_postings
from eigenstream.models.documents.segment_documents import CountedDocuments, SegmentDocuments
from eigenstream.models.documents.vector_index import build_projection, compact_projection
from eigenstream.models.parts import ArrayCache, LazyPart, Part, PersistPart, keep_in_memory
from eigenstream.schemas.settings import DocumentSettings

_BYTES_PER_ENTRY, _BYTES_PER_ROW = 17, 576
"""The size of the counts, postings, offsets and vectors of an unpacked segment."""


class SegmentSpan(NamedTuple):
    """The identity of a segment: two segments with the same span contain the same rows."""

    first_sequence: int
    last_sequence: int
    row_count: int


_derived_projections: ArrayCache[Part] = ArrayCache()


@dataclass(frozen=True)
class Segment:
    """Three parts that change at different times, so that each is rewritten only when it changes.

    A *transient* segment is a small one that will soon be merged. It is not packed, and stores neither
    postings nor vectors. A process that searches it derives them once.
    """

    data: Part
    tombstones: Part | None = None
    """The rows that have been replaced or deleted."""
    projection: Part | None = None
    """The vector index of the rows on the model's index basis. None if ``store`` is false."""

    @classmethod
    def from_documents(cls, documents: CountedDocuments, settings: DocumentSettings) -> "Segment":
        """Return a transient segment, or with ``store`` false one that has only counts."""
        arrays: dict[str, NDArray[Any]] = {
            "sequence": documents.sequence,
            "born": documents.insertion_clock,
            "lengths": documents.lengths,
            "indptr": documents.indptr,
            "columns": documents.columns,
            **packing.encode_counts(documents.counts, settings.weighting),
        }
        if not settings.store:
            return cls({**documents.batch.drop_bodies().to_part(), **arrays})
        checksums = documents.primary_data.compute_checksums()
        id_slots = string_table.build_hash_table(documents.batch.ids)[0]
        return cls({"checksums": checksums, **documents.batch.to_part(), **arrays, "id_slots": id_slots})

    @property
    def is_transient(self) -> bool:
        return "posted_terms" not in self.data

    def seal(self, settings: DocumentSettings) -> "Segment":
        """Return a transient segment in the form in which it stays: packed, and with postings."""
        postings, packed = run_in_parallel(
            partial(build_postings, self.documents),
            lambda: packing.pack_bodies(packing.pack_rows(self.data, settings.weighting)),
            work=self.rewrite_bytes,
        )
        return replace(self, data={**packed, **postings})

    @cached_property
    def documents(self) -> SegmentDocuments:
        """Every row, including deleted ones."""
        return SegmentDocuments.from_part(self.data)

    @cached_property
    def size(self) -> int:
        return len(self.data["flags"])

    @cached_property
    def rewrite_bytes(self) -> int:
        """An estimate of the bytes in memory while the segment is rebuilt."""
        ids, bodies, metadata, _ = self.documents.batch
        text_bytes = sum(strings.offsets.item(-1) for strings in (ids, bodies, metadata))
        # The extra row stands for the fixed cost of a part.
        return (
            text_bytes + _BYTES_PER_ENTRY * self.packed_rows.nonzero_count + _BYTES_PER_ROW * (self.size + 1)
        )

    @cached_property
    def span(self) -> SegmentSpan:
        return SegmentSpan(int(self.data["sequence"][0]), int(self.data["sequence"][-1]), self.size)

    @property
    def packed_rows(self) -> PackedRows:
        """The local weights of every row over term ids, including deleted rows."""
        return self.documents.packed_rows

    @property
    def rows(self) -> CsrMatrix:
        """All of ``packed_rows``, unpacked on each access in O(nnz)."""
        return unpack_rows(self.packed_rows)

    @cached_property
    def postings(self) -> Postings:
        return Postings.from_part(self.data)

    @cached_property
    def is_live(self) -> BoolArray:
        is_live = np.ones(self.size, np.bool_)
        if self.tombstones is not None:
            is_live[self.tombstones["rows"]] = False
        return is_live

    @property
    def is_learned(self) -> BoolArray:
        return self.is_live & (self.data["flags"] & LEARN > 0)

    @cached_property
    def is_searchable(self) -> BoolArray:
        return self.is_live & (self.data["flags"] & INDEX > 0)

    @cached_property
    def unsearchable_rows(self) -> Int64Array:
        return np.flatnonzero(~self.is_searchable)

    def find_rows(self, ids: StringArray) -> Int32Array:
        """Return the live row of each of ``ids``, or −1."""
        rows = np.full(ids.size, -1, np.int32)
        string_table.find_strings(self.data["id_slots"], *self.documents.batch.ids, *ids, 0, rows)
        if self.tombstones is not None:
            rows[~self.is_live[rows]] = -1
        return rows

    def match_content(self, rows: Int64Array, batch: DocumentBatch) -> BoolArray:
        """Return whether each of ``rows`` has the body and flags of its counterpart in ``batch``."""
        stored = self.documents.batch.take(rows)
        has_same_body = [
            stored.bodies.get_bytes(row) == batch.bodies.get_bytes(row) for row in range(batch.size)
        ]
        return np.logical_and(has_same_body, stored.flags == batch.flags)

    def delete_rows(self, rows: Int64Array) -> "Segment":
        return replace(self, tombstones={"rows": np.union1d(np.flatnonzero(~self.is_live), rows)})

    def get_live_documents(self) -> CountedDocuments:
        return self.documents.take(np.flatnonzero(self.is_live))

    @property
    def needs_compaction(self) -> bool:
        """Whether the segment has deleted rows, or is of format 1, which has no document checksums."""
        return self.tombstones is not None or "checksums" not in self.data

    def compact_rows(
        self, settings: DocumentSettings, persist_part: PersistPart = keep_in_memory
    ) -> "Segment":
        """Return the segment rebuilt from its live rows. A transient one must then be projected again."""
        compacted = Segment.from_documents(self.get_live_documents(), settings)
        if self.is_transient:
            return compacted
        data, projection = compacted.seal(settings).data, self.projection
        if projection is None:
            return Segment(persist_part(data))
        data, projection = parallel_map(persist_part, [data, compact_projection(projection, self.is_live)])
        return Segment(data, projection=projection)

    def renumber_terms(self, id_map: Int32Array) -> "Segment":
        """Return the segment over the term ids in ``id_map``, which must preserve their order."""
        arrays = {
            name: id_map[self.data[name]].astype(self.data[name].dtype)
            for name in ("columns", "column_terms", "posted_terms")
            if name in self.data
        }
        return replace(self, data={**self.data, **arrays})

    def find_documents_with_terms(self, term_ids: Int32Array) -> CountedDocuments:
        """Return the live documents that contain any of ``term_ids``."""
        rows = self.postings.find_rows(term_ids)
        return self.documents.take(rows[self.is_live[rows]])

    def compute_projection(self, basis: Basis) -> Part:
        return build_projection(self.rows, basis)

    def persist_projection(self, basis: Basis, persist_part: PersistPart) -> Part:
        return persist_part(self.compute_projection(basis))

    def add_projection(self, basis: Basis, persist_part: PersistPart) -> "Segment":
        """Return the segment with its vectors on ``basis``. Unless it is transient, it is persisted."""
        if self.is_transient:
            return replace(self, projection=LazyPart(partial(self._derive_projection, basis)))
        # One task computes while the other waits for the disk.
        data, projection = run_in_parallel(
            partial(persist_part, self.data), partial(self.persist_projection, basis, persist_part)
        )
        return replace(self, data=data, projection=projection)

    def _derive_projection(self, basis: Basis) -> Part:
        compute = partial(self.compute_projection, basis)
        return _derived_projections.get_value(self.data["columns"], compute, basis.vectors)

    def get_fields(self, row: int) -> dict[str, Any]:
        """Return the document in ``row`` as it was sent."""
        batch = self.documents.batch
        metadata = batch.metadata.get_bytes(row)
        content = decode_content(batch.bodies.get_bytes(row), batch.flags.item(row))
        return {
            "id": batch.ids.text(row),
            "metadata": json.loads(metadata.decode()) if metadata else {},
            **content,
        }


def stack_rows(segments: Sequence[Segment], rows_by_segment: Sequence[Int64Array]) -> CsrMatrix:
    """Return a copy of the local weights of the selected rows of each of ``segments``."""
    blocks = [
        segment.packed_rows.take_rows(rows) for segment, rows in zip(segments, rows_by_segment, strict=True)
    ]
    return CsrMatrix(*concatenate_rows(blocks))
