"""The segments of a corpus as the search kernels read them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.array_table import ArrayTable
from eigenstream.kernels.csr import CsrMatrix, lengths_to_offsets
from eigenstream.kernels.jit import BoolArray, ByteArray, Float32Matrix, Int64Array, Int64Matrix
from eigenstream.kernels.row_gather import gather_rows
from eigenstream.kernels.simd_block import BLOCK_SIZE
from eigenstream.kernels.thread_pool import split_range
from eigenstream.kernels.vector_scan import gather_vectors
from eigenstream.models.basis import Basis
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.vector_index import QuantizedVectors

_MAX_SMALL_SIZE = 1000

_ArrayLister = Callable[[Segment], Sequence[NDArray[Any]]]
"""Returns one segment's row of an ``ArrayTable``."""


def concatenate_masks(masks: Sequence[BoolArray]) -> ByteArray:
    """Return one mask by position from the ``masks`` of all segments, with the padding that kernels read."""
    return np.concatenate([*masks, np.zeros(BLOCK_SIZE, np.bool_)]).view(np.uint8)


def _list_vector_arrays(segment: Segment) -> Sequence[NDArray[Any]]:
    return QuantizedVectors.from_projection(segment.projection or {})


def _list_postings_arrays(segment: Segment) -> Sequence[NDArray[Any]]:
    terms, narrow, wide = segment.postings
    return terms, segment.documents.lengths, *narrow, *wide


def _list_row_arrays(segment: Segment) -> Sequence[NDArray[Any]]:
    indptr, columns, values = segment.packed_rows
    return indptr, *columns, *values


class _ProjectionCache(NamedTuple):
    """The unit vectors of the positions that have been projected on ``basis``. The last is that of −1."""

    basis: Basis
    vectors: Float32Matrix
    is_projected: BoolArray


class SearchIndex:
    """A view of ``segments`` by position: a row's index across all of them, counting deleted rows.

    It is built once for each version of a corpus, and copies no postings or vectors. Position −1 stands for
    a document without terms.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.offsets = lengths_to_offsets([segment.size for segment in segments])
        self.size = self.offsets.item(-1)
        self._tables: dict[_ArrayLister, ArrayTable] = {}
        self._projections: _ProjectionCache | None = None

    @property
    def is_small(self) -> bool:
        """Whether a search takes a large fraction of the documents as candidates."""
        return self.size <= _MAX_SMALL_SIZE

    @cached_property
    def mean_row_size(self) -> float:
        """The mean number of distinct terms in a document."""
        return sum(segment.packed_rows.nonzero_count for segment in self.segments) / max(self.size, 1)

    @cached_property
    def searchable_mask(self) -> ByteArray:
        return concatenate_masks([segment.is_searchable for segment in self.segments])

    @property
    def vector_addresses(self) -> Int64Matrix:
        return self._get_addresses(_list_vector_arrays)

    @property
    def postings_addresses(self) -> Int64Matrix:
        return self._get_addresses(_list_postings_arrays)

    def _get_addresses(self, list_arrays: _ArrayLister) -> Int64Matrix:
        """Return the addresses of each segment's ``list_arrays``. They are valid while this index exists."""
        if list_arrays not in self._tables:
            # Replacing a concurrent query's table would free derived arrays while a kernel reads them.
            self._tables.setdefault(list_arrays, ArrayTable(list(map(list_arrays, self.segments))))
        return self._tables[list_arrays].addresses

    def split_segments(self, work: int) -> list[slice]:
        """Return a range of segments for each thread that ``work`` justifies, with about equal rows."""
        if len(ranges := split_range(self.size, work)) == 1:
            return [slice(0, len(self.segments))]
        return [slice(*self.offsets.searchsorted((rows.start, rows.stop))) for rows in ranges]

    def locate_positions(self, positions: Int64Array) -> list[tuple[Segment, int]]:
        """Return the segment that contains each of ``positions``, and the row in that segment."""
        indices = self.offsets.searchsorted(positions, side="right") - 1
        segments = map(self.segments.__getitem__, indices.tolist())
        return list(zip(segments, (positions - self.offsets[indices]).tolist(), strict=True))

    def get_vectors(self, positions: Int64Array, width: int) -> Float32Matrix:
        """Return the stored unit vectors, which are quantized and on the index basis of rank ``width``."""
        return gather_vectors(self.vector_addresses, self.offsets, positions, width)

    def get_rows(self, positions: Int64Array) -> CsrMatrix:
        """Return the local weights of the documents, over term ids."""
        return CsrMatrix(*gather_rows(self._get_addresses(_list_row_arrays), self.offsets, positions))

    def project_rows(self, positions: Int64Array, basis: Basis) -> Float32Matrix:
        """Return the exact unit vectors on ``basis``. A small index projects each document only once."""
        if not self.is_small:
            return basis.project_to_unit_vectors(self.get_rows(positions))
        if (cache := self._projections) is None or cache.basis is not basis:
            vectors = np.empty((self.size + 1, basis.effective_rank), np.float32)
            cache = self._projections = _ProjectionCache(basis, vectors, np.zeros(len(vectors), np.bool_))
        if len(missing := positions[~cache.is_projected[positions]]):
            cache.vectors[missing] = basis.project_to_unit_vectors(self.get_rows(missing))
            cache.is_projected[missing] = True
        return cache.vectors.take(positions, axis=0)
