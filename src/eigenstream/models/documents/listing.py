"""List the documents of a model in pages, in the order in which they were last written."""

from collections.abc import Iterator, Sequence

import numpy as np

from eigenstream.kernels.jit import BoolArray
from eigenstream.models.documents.excerpts import read_excerpt
from eigenstream.models.documents.filters import match_segment, report_unknown_fields
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.segment import Segment
from eigenstream.schemas.queries import DocumentExcerpt, DocumentList, DocumentListQuery

MAX_PAGE_BYTES = 32 << 20
"""A page ends early once its documents hold this much."""


def _iter_rows(
    segments: Sequence[Segment], masks: list[BoolArray], first_sequence: int
) -> Iterator[tuple[Segment, int]]:
    """Yield the rows that ``masks`` select, from the sequence number ``first_sequence`` on."""
    for segment, mask in zip(segments, masks, strict=True):
        first_row = segment.documents.sequence.searchsorted(first_sequence)
        for row in first_row + np.flatnonzero(mask[first_row:]):
            yield segment, int(row)


def list_documents(model: DocumentModel, query: DocumentListQuery) -> DocumentList:
    """Return one page. A cursor is a sequence number, so writes and compaction do not invalidate it."""
    model.corpus.require_store("a list of documents")
    segments, condition = model.corpus.segments, query.filter
    masks = [
        segment.is_live & match_segment(segment, condition) if condition else segment.is_live
        for segment in segments
    ]
    documents: list[DocumentExcerpt] = []
    page_bytes, next_cursor = 0, None
    for segment, row in _iter_rows(segments, masks, int(query.cursor or 0)):
        if len(documents) == query.limit or page_bytes >= MAX_PAGE_BYTES:
            next_cursor = str(segment.documents.sequence[row])
            break
        fields, byte_count = read_excerpt(segment, row, query.max_text_length)
        documents.append(DocumentExcerpt(**fields))
        page_bytes += byte_count
    total = int(sum(map(np.count_nonzero, masks)))
    return DocumentList(
        documents=documents,
        next_cursor=next_cursor,
        total=total,
        **report_unknown_fields(segments, condition),
    )
