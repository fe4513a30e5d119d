"""Select the k highest scores."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.jit import (
    ByteArray,
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_block import BLOCK_SIZE, find_first_lane, load_block, mark_above

_SIGN_BIT = 1 << 31


class TopKHeap(NamedTuple):
    """A min-heap of the top k for each query.

    The root has the lowest score, and the last position in a tie.
    """

    scores: Float32Matrix
    positions: Int64Matrix
    """−1 in an empty slot."""

    @classmethod
    def create_empty(cls, min_score: float, query_count: int, limit: int) -> "TopKHeap":
        """Create ``query_count`` heaps of ``limit`` empty slots, for scores of at least ``min_score``."""
        threshold = np.nextafter(np.float32(min_score), np.float32(-np.inf))
        return cls(np.full((query_count, limit), threshold), np.full((query_count, limit), -1))

    def merge_sorted(self, *others: "TopKHeap") -> "TopKHeap":
        """Return the top k of this heap and ``others``, by descending score and then ascending position."""
        scores, positions = (np.hstack(arrays) for arrays in zip(self, *others, strict=True))
        order = np.arange(len(scores))[:, None], np.lexsort((positions, -scores))[:, : self.scores.shape[1]]
        return TopKHeap(scores[order], positions[order])


@inline_kernel
def replace_root(scores: Float32Array, positions: Int64Array, score: np.float32, position: int) -> None:
    """Replace the heap's root with ``score`` and ``position`` and sift it down, in O(log k)."""
    parent, child = 0, 1
    while child < len(scores):
        sibling = min(child + 1, len(scores) - 1)
        if scores[sibling] < scores[child] or (
            scores[sibling] == scores[child] and positions[sibling] > positions[child]
        ):
            child = sibling
        if score < scores[child] or (score == scores[child] and position >= positions[child]):
            break
        scores[parent], positions[parent] = scores[child], positions[child]
        parent, child = child, 2 * child + 1
    scores[parent], positions[parent] = score, position


@inline_kernel
def insert_into_heap(scores: Float32Array, positions: Int64Array, score: np.float32, position: int) -> None:
    """Replace the heap's root if ``score`` and ``position`` rank before it."""
    if score > scores[0] or (score == scores[0] and position < positions[0]):
        replace_root(scores, positions, score, position)


@kernel
def sort_heap(scores: Out[Float32Array], positions: Out[Int64Array]) -> None:
    """Sort a heap by descending score and then ascending position, in O(k log k)."""
    for last in range(len(scores) - 1, 0, -1):
        score, position = scores[last], positions[last]
        scores[last], positions[last] = scores[0], positions[0]
        replace_root(scores[:last], positions[:last], score, position)


@inline_kernel
def _find_kth_highest(scores: Float32Array, limit: int) -> np.float32:
    """Return the lowest of the ``limit`` highest ``scores``, by bisection over the bit patterns of floats."""
    key, threshold = 0, np.float32(-np.inf)
    for bit in range(31, -1, -1):
        # Keys have the order of their floats: the sign bit is flipped, and so are the others if it was set.
        trial_key = key | 1 << bit
        trial = np.uint32(trial_key ^ _SIGN_BIT if trial_key & _SIGN_BIT else ~trial_key).view(np.float32)
        count = np.int32(0)
        for index in range(len(scores)):
            count = np.int32(count + (scores[index] >= trial))
        if count >= limit:
            key, threshold = trial_key, trial
    return threshold


@kernel
def prune_scores(
    scores: Out[Float32Array], positions: Out[Int32Array], limit: int, margin: float
) -> tuple[int, float]:
    """Move to the front the entries within ``margin`` of the ``limit`` highest ``scores``, in O(scores).

    Returns their count and their lower bound. A scan that appends the scores above that bound, and prunes
    whenever their count has doubled, is faster than one with a heap, whose branches are unpredictable.
    """
    threshold, count = _find_kth_highest(scores, limit) - np.float32(margin), 0
    for index, score in enumerate(scores):
        scores[count], positions[count] = score, positions[index]
        count += score >= threshold
    return count, float(threshold)


@kernel
def find_top_positive(
    scores: Float32Matrix, allowed: ByteArray, limit: int
) -> tuple[Float32Matrix, Int64Matrix]:
    """Return the sorted ``TopKHeap`` of the allowed, positive entries of each row of ``scores``, in O(size).

    An empty slot has the score 0. ``allowed`` and each row must end with ``BLOCK_SIZE`` unused entries.
    """
    top_scores, top_positions = np.zeros((len(scores), limit), np.float32), np.full((len(scores), limit), -1)
    candidate_scores, positions = np.empty(scores.shape[1], np.float32), np.empty(scores.shape[1], np.int32)
    for query in range(len(scores)):
        row, threshold, count, max_count = scores[query], 0.0, 0, 2 * limit
        for first in range(0, len(row) - BLOCK_SIZE, BLOCK_SIZE):
            mask = mark_above(load_block(row, first), threshold) & mark_above(load_block(allowed, first), 0)
            while mask:
                position, mask = first + find_first_lane(mask), mask & (mask - 1)
                candidate_scores[count], positions[count] = row[position], position
                count += 1
            if count >= max_count:
                count, threshold = prune_scores(candidate_scores[:count], positions, limit, 0)
                max_count = 2 * count
        for index in range(prune_scores(candidate_scores[:count], positions, limit, 0)[0]):
            insert_into_heap(
                top_scores[query], top_positions[query], candidate_scores[index], positions[index]
            )
        sort_heap(top_scores[query], top_positions[query])
    return top_scores, top_positions
