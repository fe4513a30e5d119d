"""The arithmetic of a mixture of experts over counts. Matrices have one column for each context.

The experts are, in order: the unigram, each longer context, each skip, and the low-rank row at each
distance. Inner loops run over the contexts, so that the compiler vectorises them.
"""

import numpy as np

from eigenstream.kernels.jit import (
    Float32Matrix,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Matrix,
    Out,
    inline_kernel,
    kernel,
)

LOW_RANK_FLOOR = 0.03
"""The unigram mass that is added to a low-rank row before it is normalised."""

_NEAREST_FRACTION, _OTHER_FRACTION = 0.7, 0.3
"""Fractions of the back-off mass, before gating, for the nearest low-rank expert and for each other one."""
_MAX_LOGIT = 60.0
_MAX_FEATURE = 1e30
_TINY = np.finfo(np.float64).tiny
_TILE_SIZE = 256


@kernel
def add_low_rank(
    backoff: Float64Matrix,
    sums: Float64Matrix,
    entries: Float64Matrix,
    covered_mass: float,
    masses: Out[Float64Matrix],
    predictions: Out[Float64Matrix],
) -> None:
    """Overwrite the ``masses`` of the skip and low-rank experts, and the low-rank ``predictions``.

    ``sums`` and ``entries`` are (depth, n). An entry of −1 marks a word that the factors do not cover; the
    other words share ``covered_mass`` of the unigram. Also rescales ``masses[0]``. The cost is
    O(depth · n).
    """
    depth, size = sums.shape
    unigram_mass, unigram = masses[0], predictions[0]
    for skip in range(depth, 2 * depth - 1):
        mass, backoff_weight = masses[1 + skip], backoff[3 * skip + 2]
        for i in range(size):
            mass[i] = _OTHER_FRACTION * unigram_mass[i] * (1 - backoff_weight[i])
    for distance in range(depth):
        mass = masses[2 * depth + distance]
        prediction = predictions[2 * depth + distance]
        total = sums[distance]
        entry = entries[distance]
        fraction = _OTHER_FRACTION if distance else _NEAREST_FRACTION
        for i in range(size):
            mass[i] = fraction * unigram_mass[i] * (total[i] > 0)
        for i in range(size):
            probability = (covered_mass * entry[i] + LOW_RANK_FLOOR * unigram[i]) / (
                total[i] + LOW_RANK_FLOOR
            )
            prediction[i] = unigram[i] if entry[i] < 0 else probability
    for i in range(size):
        unigram_mass[i] *= _OTHER_FRACTION if sums[0, i] > 0 else 1.0


@inline_kernel
def _write_feature(values: Float64Array, offset: float, out: Float32Matrix) -> None:
    for i in range(len(out)):
        out[i] = min(max(values[i] + offset, 1 / _MAX_FEATURE), _MAX_FEATURE)


@kernel
def _build_raw_features(backoff: Float64Matrix, sums: Float64Matrix) -> Float32Matrix:
    """Return the features of ``compute_gate_features``, before the logarithm."""
    (depth, size), table_count = sums.shape, len(backoff) // 3
    out = np.empty((3 * depth + table_count, size), np.float32)
    for table in range(table_count):
        _write_feature(backoff[3 * table], 1.0, out[depth + table])
    for distance in range(depth):
        for i in range(size):
            out[distance, i] = backoff[3 * distance, i] > 0
        _write_feature(backoff[3 * distance + 2], 0.0, out[depth + table_count + distance])
        _write_feature(sums[distance], LOW_RANK_FLOOR, out[2 * depth + table_count + distance])
    return out


def compute_gate_features(backoff: Float64Matrix, sums: Float64Matrix) -> Float32Matrix:
    """Return the gate's features (3 · depth + tables, n), for ``sums`` (depth, n).

    They are whether each level has the context, then the logarithms of the totals, the back-off weights and
    the low-rank normalisers.
    """
    features = _build_raw_features(backoff, sums)
    np.log(logarithms := features[len(sums) :], out=logarithms)
    return features


@inline_kernel
def _approximate_exp(x: float) -> float:
    """Return ``(e^(x/1024))^1024``, within 1e-7 of eˣ up to ``_MAX_LOGIT``. Unlike ``exp``, it vectorises."""
    x /= 1024
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(10):
        power *= power
    return power


@kernel
def apply_gate(
    masses: Float64Matrix,
    features: Matrix,
    slopes: Float64Matrix,
    intercepts: Float64Matrix,
    feature_min: Float64Matrix,
    feature_max: Float64Matrix,
    unknown_mass: Float64Array,
) -> Float64Matrix:
    """Return ``masses · exp(slopes · features + intercepts)``, with columns summing to ``1 − unknown_mass``.

    ``masses`` is (experts, n) and ``features`` is (f, n). Each feature is first clipped to ``feature_min``
    and ``feature_max`` (f, 1). ``intercepts`` is (experts, 1). The cost is O(experts · f · n).
    """
    out, scratch = np.empty_like(masses), np.empty(_TILE_SIZE)
    for first in range(0, len(unknown_mass), _TILE_SIZE):
        tile = slice(first, first + _TILE_SIZE)
        size = len(unknown_mass[tile])
        for expert in range(len(out)):
            out[expert][tile] = intercepts[expert, 0]
        for feature in range(len(features)):
            values, low, high = features[feature][tile], feature_min[feature, 0], feature_max[feature, 0]
            for i in range(size):
                scratch[i] = min(max(values[i], low), high)
            for expert in range(len(out)):
                logits, slope = out[expert][tile], slopes[expert, feature]
                for i in range(size):
                    logits[i] += slope * scratch[i]
        scratch[:size] = _TINY
        for expert in range(len(out)):
            weights, mass = out[expert][tile], masses[expert][tile]
            for i in range(size):
                weights[i] = mass[i] * _approximate_exp(min(max(weights[i], -_MAX_LOGIT), _MAX_LOGIT))
                scratch[i] += weights[i]
        for i in range(size):
            scratch[i] = (1 - unknown_mass[first + i]) / scratch[i]
        for expert in range(len(out)):
            weights = out[expert][tile]
            for i in range(size):
                weights[i] *= scratch[i]
    return out


@kernel
def mix_experts(
    weights: Float64Matrix,
    predictions: Float64Matrix,
    unknown_mass: Float64Array,
    words: Int32Array,
    depth: int,
    floor_share: float,
    unknown_share: float,
    probabilities: Out[Float64Array],
    orders: Out[Int64Array],
    low_rank_fractions: Out[Float64Array],
) -> None:
    """Mix ``predictions`` (experts, n) by ``weights`` of the same shape, in O(experts · n).

    ``floor_share`` times ``unknown_mass`` is added for a known word, and ``unknown_share`` times it is all
    that an unknown word gets.

    Overwrites each word's entry in ``probabilities``, in ``orders`` (the longest n-gram that contains it)
    and in ``low_rank_fractions`` (the fraction of its probability from low-rank experts).
    """
    size = len(words)
    for i in range(size):
        probabilities[i], orders[i], low_rank_fractions[i] = floor_share * unknown_mass[i], 1, 0
    for expert in range(len(weights)):
        total = low_rank_fractions if expert >= 2 * depth else probabilities
        weight, prediction = weights[expert], predictions[expert]
        for i in range(size):
            total[i] += weight[i] * prediction[i]
        for i in range(size if 1 <= expert <= depth else 0):
            orders[i] += prediction[i] != 0
    for i in range(size):
        known, unknown = probabilities[i] + low_rank_fractions[i], unknown_share * unknown_mass[i]
        fraction = low_rank_fractions[i] / known
        probabilities[i] = known if words[i] >= 0 else unknown
        low_rank_fractions[i] = fraction if words[i] >= 0 else 0.0
    for i in range(size):
        orders[i] &= ~(words[i] >> 31)


@kernel
def add_scaled(rows: Float32Matrix, scale: Float64Array, out: Out[Matrix]) -> None:
    """Compute ``out[i] += scale[i] · rows[i]``, in O(out.size)."""
    for i in range(len(out)):
        row_scale = out.dtype.type(scale[i])
        for j in range(out.shape[1]):
            out[i, j] += row_scale * rows[i, j]


@kernel
def sample_columns(rows: Float32Matrix, quantiles: Float64Matrix) -> Int64Matrix:
    """Sample columns of ``rows`` (n, m) by inverse transform, for ``quantiles`` (n, s) in [0, 1].

    Returns (n, s) indices: the first column at which the row's cumulative sum reaches that fraction of its
    total. The cost is O(n (m + s log m)).
    """
    out, cumulative = np.empty(quantiles.shape, np.int64), np.empty(rows.shape[1])
    for i in range(len(rows)):
        total = 0.0
        for j in range(len(cumulative)):
            total = cumulative[j] = total + rows[i, j]
        for j in range(quantiles.shape[1]):
            low, size = 0, len(cumulative)
            while size > 1:
                half = size >> 1
                low, size = low + half * (cumulative[low + half - 1] < quantiles[i, j] * total), size - half
            out[i, j] = low
    return out
