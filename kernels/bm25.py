"""BM25 scores from postings.

A segment has two sets of postings over the same sorted terms. The *narrow* ones have uint16 rows and uint8
counts. The *wide* ones, with int32 rows and float32 counts, are the few that do not fit those types.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.array_table import get_array
from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Out,
    inline_kernel,
    kernel,
)

_K1, _B = 1.2, 0.75
_MAX_NARROW_ROW, _MAX_NARROW_COUNT = 0xFFFF, 0xFF
_TERMS, _LENGTHS, _NARROW, _WIDE = 0, 1, 2, 5
"""The columns of the ``ArrayTable`` of segments. Each set of postings has offsets, rows and counts."""


@kernel
def extract_narrow_postings(
    offsets: Out[Int64Array], rows: Out[Int32Array], counts: Out[Float32Array]
) -> tuple[Int64Array, NDArray[np.uint16], NDArray[np.uint8]]:
    """Return the narrow postings, and move the others to the start of the given arrays, in O(postings)."""
    narrow_offsets, narrow_count, start = np.zeros(len(offsets), np.int64), 0, 0
    narrow_rows, narrow_counts = np.empty(len(rows), np.uint16), np.empty(len(rows), np.uint8)
    for term in range(1, len(offsets)):
        for p in range(start, offsets[term]):
            row, count = rows[p], counts[p]
            if row <= _MAX_NARROW_ROW and count <= _MAX_NARROW_COUNT and count == np.floor(count):
                narrow_rows[narrow_count], narrow_counts[narrow_count] = row, count
                narrow_count += 1
            else:
                rows[p - narrow_count], counts[p - narrow_count] = row, count
        start, narrow_offsets[term] = offsets[term], narrow_count
        offsets[term] -= narrow_count
    return narrow_offsets, narrow_rows[:narrow_count], narrow_counts[:narrow_count]


@inline_kernel
def _saturate_count(count: np.float32, length: np.float32, mean_length: float) -> np.float32:
    return count / (count + np.float32(_K1 * (1 - _B)) + np.float32(_K1 * _B / mean_length) * length)


@kernel
def compute_term_score(count: float, length: float, mean_length: float) -> float:
    """Return ``tf / (tf + k₁ (1 − b + b · length / mean_length))`` for the term frequency ``count``."""
    return float(_saturate_count(np.float32(count), np.float32(length), mean_length))


@inline_kernel
def _add_term_scores(
    postings: tuple[Int64Array, NDArray[Any], NDArray[Any]],
    term: int,
    lengths: Float32Array,
    mean_length: float,
    weight: np.float32,
    is_optional: bool,
    scores: Float32Array,
) -> None:
    offsets, rows, counts = postings
    for p in range(np.uint64(offsets[term]), np.uint64(offsets[term + 1])):
        row = np.uint32(rows[p])
        if not is_optional or scores[row] > 0:
            scores[row] += weight * _saturate_count(np.float32(counts[p]), lengths[row], mean_length)


@kernel
def add_bm25(
    segments: Int64Matrix,
    offsets: Int64Array,
    mean_length: float,
    query_terms: Int32Array,
    query_weights: Float64Array,
    is_optional: BoolArray,
    scores: Out[Float32Array],
) -> None:
    """Add ``Σ weight · compute_term_score`` to ``scores``, in O(postings read).

    The rows of segment ``i`` start at ``offsets[i]``. A query term that ``is_optional`` counts only in
    documents that have a score from the other terms.
    """
    for segment in range(len(offsets) - 1):
        terms, out = get_array(segments, segment, _TERMS, np.int64), scores[offsets[segment] :]
        lengths = get_array(segments, segment, _LENGTHS, np.float32)
        narrow = (
            get_array(segments, segment, _NARROW, np.int64),
            get_array(segments, segment, _NARROW + 1, np.uint16),
            get_array(segments, segment, _NARROW + 2, np.uint8),
        )
        wide = (
            get_array(segments, segment, _WIDE, np.int64),
            get_array(segments, segment, _WIDE + 1, np.int32),
            get_array(segments, segment, _WIDE + 2, np.float32),
        )
        for is_second_pass in (False, True):
            for j, term_id in enumerate(query_terms):
                if is_optional[j] != is_second_pass or not query_weights[j]:
                    continue
                term, weight = np.searchsorted(terms, term_id), np.float32(query_weights[j])
                if term < len(terms) and terms[term] == term_id:
                    _add_term_scores(narrow, term, lengths, mean_length, weight, is_second_pass, out)
                    if len(wide[1]):
                        _add_term_scores(wide, term, lengths, mean_length, weight, is_second_pass, out)
