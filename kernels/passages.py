"""Choose the passage of a text that matches a query best."""

import numpy as np

from eigenstream.kernels.jit import Float64Array, Int64Array, Int64Matrix, kernel

_MIN_IMPROVEMENT = 1e-9
"""A running sum drifts by rounding, which must not favour a later window."""


@kernel
def find_best_windows(
    indptr: Int64Array,
    starts: Int64Array,
    stops: Int64Array,
    terms: Int64Array,
    weights: Float64Array,
    length: int,
) -> Int64Matrix:
    """Return for each text the range of its best matches that fit in ``length``, in O(matches + terms).

    Text ``i`` has the matches from ``indptr[i]`` to ``indptr[i + 1]``, in order of ``starts``. The best
    window is the first with the highest sum of ``weights`` of distinct ``terms``. Without matches it is
    (0, 0), and a single match may exceed ``length``.
    """
    windows, counts = np.zeros((len(indptr) - 1, 2), np.int64), np.zeros(len(weights), np.int64)
    for text in range(len(windows)):
        first, total, best_total = indptr[text], 0.0, -1.0
        for last in range(indptr[text], indptr[text + 1]):
            counts[terms[last]] += 1
            total += weights[terms[last]] * (counts[terms[last]] == 1)
            while first < last and stops[last] - starts[first] > length:
                counts[terms[first]] -= 1
                total -= weights[terms[first]] * (counts[terms[first]] == 0)
                first += 1
            if total > best_total + _MIN_IMPROVEMENT:
                best_total = total
                windows[text, 0], windows[text, 1] = starts[first], stops[last]
        for match in range(first, indptr[text + 1]):
            counts[terms[match]] = 0
    return windows


@kernel
def merge_highlights(
    starts: Int64Array, stops: Int64Array, offsets: Int64Array, passages: Int64Matrix
) -> Int64Matrix:
    """Return (text, start, stop) for each run of overlapping matches that begin in a passage, in O(matches).

    Text ``i`` begins at ``offsets[i]``, and its passage is the range ``passages[i]`` within it. The results
    are relative to the passage, and cut off at its end.
    """
    out, count, match = np.empty((len(starts), 3), np.int64), 0, 0
    for text, offset in enumerate(offsets):
        first, length = offset + passages[text, 0], passages[text, 1] - passages[text, 0]
        while match < len(starts) and starts[match] < first + length:
            start, stop = starts[match] - first, min(stops[match] - first, length)
            if count and out[count - 1, 0] == text and 0 <= start <= out[count - 1, 2]:
                out[count - 1, 2] = max(out[count - 1, 2], stop)
            elif start >= 0:
                out[count, 0], out[count, 1], out[count, 2] = text, start, stop
                count += 1
            match += 1
    return out[:count]
