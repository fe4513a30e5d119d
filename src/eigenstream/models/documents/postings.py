"""The inverted index of a segment: for each term, the rows that contain it."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.bm25 import extract_narrow_postings
from eigenstream.kernels.csr import CsrMatrix, take_ragged, transpose_blocks
from eigenstream.kernels.jit import Int32Array, Int64Array
from eigenstream.models.documents.segment_documents import SegmentDocuments
from eigenstream.models.parts import ArrayCache, Part

NARROW_NAMES = "narrow_offsets", "narrow_rows", "narrow_counts"
_WIDE_NAMES = "posting_offsets", "posting_rows", "posting_counts"

_derived_postings: ArrayCache[Part] = ArrayCache()


class PostingLists(NamedTuple):
    """Term ``i`` has ascending ``rows`` and their ``counts`` from ``offsets[i]`` to ``offsets[i + 1]``."""

    offsets: Int64Array
    rows: NDArray[Any]
    counts: NDArray[Any]


def build_postings(documents: SegmentDocuments, is_split: bool = True) -> Part:
    """Return the arrays of the ``Postings`` of ``documents``. Those of format 1 are all wide, not split."""
    columns = documents.columns
    matrix = CsrMatrix(documents.indptr, columns, np.abs(documents.counts, dtype=np.float32))
    terms, (offsets, rows, counts) = transpose_blocks([matrix], int(columns.max(initial=-1)) + 1)
    arrays: dict[str, NDArray[Any]] = {"posted_terms": terms}
    if is_split:
        arrays |= zip(NARROW_NAMES, extract_narrow_postings(offsets, rows, counts), strict=True)
        rows, counts = rows[: offsets[-1]].copy(), counts[: offsets[-1]].copy()
    return arrays | dict(zip(_WIDE_NAMES, (offsets, rows, counts), strict=True))


class Postings(NamedTuple):
    """The sorted ids of a segment's terms, and their postings in the two sets of ``kernels.bm25``."""

    terms: Int64Array
    narrow: PostingLists
    wide: PostingLists

    @classmethod
    def from_part(cls, data: Part) -> "Postings":
        """Return the postings that a segment's ``data`` stores, or derive them once if it has none."""
        if "posted_terms" not in data:
            documents = SegmentDocuments.from_part(data)
            data = _derived_postings.get_value(data["columns"], partial(build_postings, documents))
        wide = PostingLists._make(map(data.__getitem__, _WIDE_NAMES))
        if NARROW_NAMES[0] in data:
            narrow = PostingLists._make(map(data.__getitem__, NARROW_NAMES))
        else:
            narrow = PostingLists(np.zeros_like(wide.offsets), np.zeros(0, np.uint16), np.zeros(0, np.uint8))
        return cls(data["posted_terms"], narrow, wide)

    def find_rows(self, term_ids: Int32Array) -> Int64Array:
        """Return the sorted rows that contain any of ``term_ids``."""
        indices = np.flatnonzero(np.isin(self.terms, term_ids))
        rows = [take_ragged(lists.offsets, indices, lists.rows)[1] for lists in (self.narrow, self.wide)]
        return np.unique(np.concatenate(rows, dtype=np.int64))
