"""Look up keys, and select the highest scores of an array."""

import numpy as np

from eigenstream.kernels.jit import Float32Array, Float64Array, Int32Array, Int64Array


def find_indices(keys: Int32Array, values: Int32Array) -> Int64Array:
    """Return the index in ``keys`` of each of ``values``, or −1 if it is absent."""
    if not len(keys):
        return np.full(len(values), -1)
    order = keys.argsort()
    indices = order.take(keys[order].searchsorted(values), mode="clip")
    return np.where(keys[indices] == values, indices, -1)


def select_top_k(scores: Float32Array | Float64Array, limit: int, min_score: float) -> Int64Array:
    """Return the indices of the ``limit`` highest scores of at least ``min_score``, in descending order.

    Ties are in order of index.
    """
    # The k-th highest score of a sample is a lower bound, so lower scores need no sorting.
    sample = scores[:: max(1, int(np.sqrt(len(scores) / max(limit, 1))) // 2)]
    if len(sample) > limit > 0:
        min_score = max(min_score, float(np.partition(sample, -limit)[-limit]))
    candidates = np.flatnonzero(scores >= min_score)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:limit]]
