"""Sample documents for a map, at a cost that does not grow with the corpus."""

import numpy as np

from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import Int64Array
from eigenstream.models.documents.batch import INDEX
from eigenstream.models.documents.compressed_strings import read_substring
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.segment import Segment, stack_rows
from eigenstream.schemas.maps import EXCERPT_BYTES, DocumentMap, MapPoint, MapQuery

MAX_CANDIDATES = 1 << 16
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ / φ, whose multiples are evenly distributed."""


def sample_candidates(size: int) -> Int64Array:
    """Return one random position from each equal interval. They are stable until ``size`` doubles."""
    stride = 1 << (max(size - 1, 0) // MAX_CANDIDATES).bit_length()
    offsets = np.arange(0, size, stride)
    positions = offsets + np.random.default_rng(0).integers(stride, size=len(offsets))
    return positions[positions < size]


def _select_searchable(segment: Segment, rows: Int64Array) -> Int64Array:
    """Return the searchable ``rows``. Unlike ``Segment.is_searchable``, this does not read every row."""
    rows = rows[segment.data["flags"][rows] & INDEX > 0]
    if segment.tombstones is None:
        return rows
    deleted_rows = segment.tombstones["rows"]
    return rows[deleted_rows.searchsorted(rows) == deleted_rows.searchsorted(rows, side="right")]


def _sample_rows(segments: tuple[Segment, ...], limit: int) -> list[Int64Array]:
    """Select up to ``limit`` rows in all by a hash of their sequence number, so that a write changes few."""
    offsets = lengths_to_offsets([segment.size for segment in segments])
    positions = sample_candidates(int(offsets[-1]))
    groups = np.split(positions, positions.searchsorted(offsets[1:-1]))
    rows_by_segment = [
        _select_searchable(segment, group - offset)
        for segment, group, offset in zip(segments, groups, offsets, strict=False)
    ]
    priorities = [
        segment.data["sequence"][rows].astype(np.uint64) * _FIBONACCI_MULTIPLIER
        for segment, rows in zip(segments, rows_by_segment, strict=True)
    ]
    lowest_priorities = np.sort(np.concatenate([np.zeros(0, np.uint64), *priorities]))[:limit]
    threshold = lowest_priorities.max(initial=0)
    return [rows[priority <= threshold] for rows, priority in zip(rows_by_segment, priorities, strict=True)]


def _build_point(segment: Segment, row: int, coordinates: list[float]) -> MapPoint:
    batch = segment.documents.batch
    return MapPoint(
        id=batch.ids.text(row),
        # Truncation may split a UTF-8 character.
        excerpt=read_substring(batch.bodies, row, 0, EXCERPT_BYTES).decode(errors="ignore"),
        coordinates=coordinates,
    )


def build_document_map(model: DocumentModel, query: MapQuery) -> DocumentMap:
    corpus = model.corpus
    corpus.require_store("a map")
    points: list[MapPoint] = []
    if corpus.segments:
        rows_by_segment = _sample_rows(corpus.segments, query.limit)
        vectors = model.basis.project_to_unit_vectors(stack_rows(corpus.segments, rows_by_segment))
        coordinates = iter(vectors[:, : query.dimensions].astype(np.float64).round(5).tolist())
        for segment, rows in zip(corpus.segments, rows_by_segment, strict=True):
            points += (_build_point(segment, row, next(coordinates)) for row in rows.tolist())
    return DocumentMap(points=points, documents=corpus.totals.indexed_count)
