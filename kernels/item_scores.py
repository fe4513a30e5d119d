"""The sparse term of a recommendation score, and the selection of the best items."""

import numpy as np

from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Out,
    kernel,
)
from eigenstream.kernels.top_k import replace_root

_SCAN_WIDTH = 64


@kernel
def add_neighbor_scores(
    history_indptr: Int64Array,
    history_items: Int32Array,
    history_weights: Float32Array,
    items: Int32Array,
    indptr: Int64Array,
    neighbors: Int32Array,
    values: Float32Array,
    column_scale: Float32Array,
    scores: Out[Float32Matrix],
    has_neighbor: Out[BoolArray],
) -> None:
    """Compute ``scores += H C diag(column_scale)`` for the histories H, in O(entries of C read).

    Row ``i`` of C belongs to ``items[i]``, and ``items`` is sorted. ``has_neighbor`` is set for each
    history that reaches an item whose score is not −∞.
    """
    for query in range(len(scores)):
        query_scores, is_reached = scores[query], False
        for p in range(history_indptr[query], history_indptr[query + 1]):
            row = np.searchsorted(items, history_items[p])
            if row < len(items) and items[row] == history_items[p]:
                for q in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    neighbor = np.uint32(neighbors[q])
                    is_reached |= query_scores[neighbor] > -np.inf
                    query_scores[neighbor] += history_weights[p] * values[q] * column_scale[neighbor]
        has_neighbor[query] |= is_reached


@kernel
def push_top_items(
    scores: Float32Matrix, is_allowed: BoolArray, top_scores: Out[Float32Matrix], top_items: Out[Int64Matrix]
) -> None:
    """Insert the allowed columns of each row of ``scores`` into the same row of a ``TopKHeap``."""
    item_count = np.uint64(scores.shape[1])
    for query in range(len(scores)):
        query_scores, heap_scores, heap_items = scores[query], top_scores[query], top_items[query]
        for start in range(0, item_count, _SCAN_WIDTH):
            first, stop = np.uint64(start), min(np.uint64(start + _SCAN_WIDTH), item_count)
            # This loop vectorizes, and most ranges have no score above the threshold.
            threshold, has_candidate = heap_scores[0], False
            for item in range(first, stop):
                has_candidate |= query_scores[item] > threshold
            if has_candidate:
                for item in range(first, stop):
                    if query_scores[item] > heap_scores[0] and is_allowed[item]:
                        replace_root(heap_scores, heap_items, query_scores[item], item)
