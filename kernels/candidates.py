"""Merge the rankings of a batch of queries into candidates, and select a page of those for each query."""

import numpy as np

from eigenstream.kernels.integer_table import create_slots, find_slot
from eigenstream.kernels.jit import Float32Array, Int64Array, Int64Matrix, kernel
from eigenstream.kernels.top_k import insert_into_heap, sort_heap

DEPTH_PER_HIT = 2
_INDEX_BITS = 32
"""A heap orders ties by a key, which has a position above the index of its candidate."""
_INDEX_MASK = (1 << _INDEX_BITS) - 1


@kernel
def merge_rankings(
    nearest: Int64Matrix, matches: Int64Matrix, excluded_positions: Int64Array, oversampling: int
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the query index, the position and the best rank of each candidate, in O(entries).

    Both matrices have a row of positions for each query, best first, in which −1 is an empty slot. A
    position that ``nearest`` repeats keeps its first rank. ``oversampling`` positions share each rank.
    """
    capacity, count = nearest.size + matches.size, 0
    query_indices, positions = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    ranks = np.empty(capacity, np.int64)
    for query, excluded_position in enumerate(excluded_positions):
        slots = create_slots(nearest.shape[1] + matches.shape[1])
        for source, ranking in enumerate((nearest[query], matches[query])):
            rank = 0
            for position in ranking:
                if position < 0 or position == excluded_position:
                    continue
                slot = find_slot(slots, positions, position)
                if slots[slot] < 0:
                    slots[slot], query_indices[count], positions[count] = count, query, position
                    ranks[count] = rank // oversampling
                    count += 1
                elif source == 0:
                    continue
                ranks[slots[slot]] = min(ranks[slots[slot]], rank // oversampling)
                rank += 1
    return query_indices[:count], positions[:count], ranks[:count]


@kernel
def _select_best(scores: Float32Array, positions: Int64Array, indices: Int64Array, limit: int) -> Int64Array:
    """Return up to ``limit`` of ``indices``, by descending score and then ascending position."""
    size = min(limit, len(indices))
    top_scores, keys = np.full(size, -np.inf, np.float32), np.zeros(size, np.int64)
    for index in indices[: len(indices) if size else 0]:
        insert_into_heap(top_scores, keys, scores[index], positions[index] << _INDEX_BITS | index)
    sort_heap(top_scores, keys)
    for slot in range(size):
        keys[slot] &= _INDEX_MASK
    return keys


@kernel
def select_pages(
    query_indices: Int64Array,
    positions: Int64Array,
    ranks: Int64Array,
    scores: Float32Array,
    min_score: float,
    depths: Int64Array,
    offset: int,
    limit: int,
) -> Int64Array:
    """Return the indices of each query's page of the candidates with at least ``min_score``, best first.

    A later page has more candidates, and one of them may outscore a hit of an earlier page. Each range of
    hits is therefore filled from the ranks below one of ``depths``, so that pages never overlap or skip.
    """
    pages, page_stop, stop = np.empty(len(scores), np.int64), 0, 0
    eligible, selected = np.empty(len(scores), np.int64), np.empty(len(scores), np.int64)
    is_selected = np.zeros(len(scores), np.bool_)
    while stop < len(scores):
        start, selected_count = stop, 0
        while stop < len(scores) and query_indices[stop] == query_indices[start]:
            stop += 1
        for depth in depths:
            eligible_count = 0
            for index in range(start, stop):
                eligible[eligible_count] = index
                eligible_count += (
                    ranks[index] < depth and scores[index] >= min_score and not is_selected[index]
                )
            count = min(depth // DEPTH_PER_HIT, offset + limit) - selected_count
            for index in _select_best(scores, positions, eligible[:eligible_count], count):
                selected[selected_count], is_selected[index] = index, True
                selected_count += 1
        for index in _select_best(scores, positions, selected[offset:selected_count], limit):
            pages[page_stop] = index
            page_stop += 1
    return pages[:page_stop]
