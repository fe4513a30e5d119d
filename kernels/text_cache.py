"""Caches of the text so far. Each weights the earlier positions, and predicts the tokens that they hold.

With ``age`` the distance to position j, and contexts compared with that of the token to predict:

    unigram   d₃₀(age)                                      where dₛ(age) = s / (s + age)
    bigram    d₂₀₀(age) if the previous tokens are equal
    trigram   d₂₀₀(age) if the previous two are
    lift      d₃₀(age) · P(token j | previous token) / P(token j)
    context   d₁₀₀₀(age) · c₁⁴ (c₂⁴ + 0.1)                  for the cosines cᵢ of the words at distance i
"""

import numpy as np

from eigenstream.kernels.jit import Float32Matrix, Int32Array, Int32Matrix, Int64Array, Out, kernel
from eigenstream.kernels.simd_float import dot_rows

CACHE_COUNT = 5
WINDOW_SIZE = 4096
"""The age of the oldest position that has a weight."""
DECAYS = np.array([scale / (scale + np.arange(WINDOW_SIZE, 0, -1)) for scale in (30, 200, 1000)], np.float32)
"""d₃₀, d₂₀₀ and d₁₀₀₀, oldest position first."""
_COSINE_FLOOR = np.float32(0.1)
_ZERO = np.float32(0)


@kernel
def read_caches(
    tokens: Int32Array,
    history: Int32Matrix,
    starts: Int64Array,
    near_cosines: Float32Matrix,
    far_cosines: Float32Matrix,
    lifts: Float32Matrix,
    max_lift_age: int,
    decays: Float32Matrix,
    weights: Out[Float32Matrix],
    matches: Out[Float32Matrix],
    totals: Out[Float32Matrix],
) -> None:
    """Evaluate the caches for the last b of the n ``tokens``, in O(b n). ``history`` (2, n) precedes them.

    Target i sees the positions from ``starts[i]`` to its own, exclusive. The cosines are (b, n), and
    ``lifts`` (b, m) covers the last m positions, which reach back ``max_lift_age``. Overwrites ``totals``
    (``CACHE_COUNT``, b) with the sums of the weights, ``matches`` with the sums at the target's own token,
    and ``weights`` (``CACHE_COUNT``, n) with those of the last target, from the first position that it sees.
    """
    first_target, first_lifted = len(tokens) - len(starts), len(tokens) - lifts.shape[1]
    ones = np.ones((1, weights.shape[1]), np.float32)
    for i in range(len(starts)):
        stop = first_target + i
        start = max(starts[i], stop - WINDOW_SIZE)
        size, lift_start = stop - start, max(start, stop - max_lift_age)
        short, medium, long = (
            decays[0][WINDOW_SIZE - size :],
            decays[1][WINDOW_SIZE - size :],
            decays[2][WINDOW_SIZE - size :],
        )
        unigram, bigram, trigram, context = weights[0], weights[1], weights[2], weights[4]
        previous, second = history[0][start:], history[1][start:]
        last_token, second_token = history[0, stop], history[1, stop]
        near, far = near_cosines[i][start:], far_cosines[i][start:]
        for j in range(size):
            unigram[j] = short[j]
        for j in range(size):
            bigram[j] = medium[j] if previous[j] == last_token else _ZERO
        for j in range(size):
            trigram[j] = bigram[j] if second[j] == second_token else _ZERO
        for j in range(size):
            near_square, far_square = max(near[j], _ZERO) * near[j], max(far[j], _ZERO) * far[j]
            context[j] = long[j] * near_square * near_square * (far_square * far_square + _COSINE_FLOOR)
        weights[3, : lift_start - start] = 0
        lifted, lift, lift_decay = (
            weights[3][lift_start - start :],
            lifts[i][lift_start - first_lifted :],
            short[lift_start - start :],
        )
        for j in range(stop - lift_start):
            lifted[j] = lift_decay[j] * lift[j]
        for cache in range(CACHE_COUNT):
            totals[cache, i], matches[cache, i] = dot_rows(weights, cache, ones, 0, size), 0
        window, target = tokens[start:stop], tokens[stop]
        for j in range(size):
            if window[j] == target:
                for cache in range(CACHE_COUNT):
                    matches[cache, i] += weights[cache, j]
