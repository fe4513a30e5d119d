"""Documents with their term counts: in memory, and as a view of a segment's ``data`` part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import concatenate_offsets, take_ragged
from eigenstream.kernels.jit import ByteArray, Float32Array, Int32Array, Int64Array
from eigenstream.kernels.packed_rows import PackedRows
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.models.documents.checksums import StoredDocuments
from eigenstream.models.documents.compressed_strings import StoredStrings, decompress_strings, open_strings
from eigenstream.models.documents.packing import open_rows
from eigenstream.models.parts import Part


class CountedDocuments(NamedTuple):
    """Documents with their counts over term ids in CSR form, from which a segment is built."""

    batch: DocumentBatch
    sequence: Int64Array
    insertion_clock: Int64Array
    lengths: Float32Array
    indptr: Int64Array
    columns: Int32Array
    counts: NDArray[Any]

    @property
    def primary_data(self) -> StoredDocuments:
        return StoredDocuments(self.batch, self.sequence, self.insertion_clock)

    @classmethod
    def concatenate(cls, groups: Sequence["CountedDocuments"]) -> "CountedDocuments":
        batches, sequence, insertion_clock, lengths, indptr, columns, counts = zip(*groups, strict=True)
        return cls(
            DocumentBatch.concatenate(batches),
            np.concatenate(sequence),
            np.concatenate(insertion_clock),
            np.concatenate(lengths),
            concatenate_offsets(indptr),
            np.concatenate(columns),
            np.concatenate(counts),
        )


class SegmentBatch(NamedTuple):
    """A ``DocumentBatch`` whose bodies may be compressed."""

    ids: StringArray
    bodies: StoredStrings
    metadata: StringArray
    flags: ByteArray

    def take(self, rows: Int64Array) -> DocumentBatch:
        if np.array_equal(rows, np.arange(len(self.flags))):
            return DocumentBatch(self.ids, decompress_strings(self.bodies), self.metadata, self.flags)
        return DocumentBatch(
            self.ids.take(rows), self.bodies.take(rows), self.metadata.take(rows), self.flags[rows]
        )


class SegmentDocuments(NamedTuple):
    """The ``CountedDocuments`` in a ``data`` part. Bodies and term ids are unpacked only as they are read."""

    batch: SegmentBatch
    sequence: Int64Array
    insertion_clock: Int64Array
    lengths: Float32Array
    packed_rows: PackedRows
    counts: NDArray[Any]

    @classmethod
    def from_part(cls, data: Part) -> "SegmentDocuments":
        ids, metadata = (StringArray.from_arrays(name, data) for name in ("ids", "metadata"))
        batch = SegmentBatch(ids, open_strings("bodies", data), metadata, data["flags"])
        return cls(batch, data["sequence"], data["born"], data["lengths"], open_rows(data), data["counts"])

    @property
    def indptr(self) -> Int64Array:
        return self.packed_rows.indptr

    @property
    def columns(self) -> Int32Array:
        """The term id of every entry, unpacked on each access in O(nnz)."""
        return self.packed_rows.columns.decode_slice(0, len(self.counts))

    def read_primary_data(self, rows: Int64Array) -> StoredDocuments:
        return StoredDocuments(self.batch.take(rows), self.sequence[rows], self.insertion_clock[rows])

    def read_counts(self, rows: Int64Array) -> tuple[Int64Array, Int32Array, NDArray[Any]]:
        """Return the offsets, term ids and counts of ``rows``. No text is read."""
        indptr, counts = take_ragged(self.indptr, rows, self.counts)
        return indptr, self.packed_rows.columns.decode_ranges(self.indptr[rows], indptr), counts

    def take(self, rows: Int64Array) -> CountedDocuments:
        return CountedDocuments(*self.read_primary_data(rows), self.lengths[rows], *self.read_counts(rows))
