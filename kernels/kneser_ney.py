"""Interpolated modified Kneser-Ney, as the experts of a mixture. Matrices have one column for each context.

The tables are, in order: each context length from 1, then each skip. ``experts`` has the rest of the mixture.
"""

import numpy as np

from eigenstream.kernels.count_lookup import read_table
from eigenstream.kernels.count_table import SUMMARY_SIZE, classify_count, extend_key
from eigenstream.kernels.jit import (
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Int64Matrix,
    Matrix,
    Out,
    inline_kernel,
    kernel,
)

_TILE_SIZE = 256


@inline_kernel
def _unpack_discounts(discounts: Float64Array) -> tuple[float, float, float]:
    """Return the three ``discounts`` as scalars, which stay in registers."""
    return discounts[0], discounts[1], discounts[2]


@inline_kernel
def _discount_count(count: float, discounts: tuple[float, float, float]) -> float:
    """Return ``count`` minus its discount. ``discounts`` are for counts of 1, 2, and 3 or more."""
    one, two, many = classify_count(count)
    return count - discounts[0] * one - discounts[1] * two - discounts[2] * many


@kernel
def compute_unigram_probabilities(
    counts: Float64Array, discounts: Float64Array, pseudocount: float, scale: float
) -> Float64Array:
    """Return ``(discounted count + pseudocount) · scale`` for each of ``counts``."""
    out, discount_values = np.empty(len(counts)), _unpack_discounts(discounts)
    for i in range(len(counts)):
        out[i] = (_discount_count(counts[i], discount_values) + pseudocount) * scale
    return out


@kernel
def compute_backoff(summaries: Float64Matrix, discounts: Float64Array, out: Out[Float64Matrix]) -> None:
    """Overwrite ``out[:3]`` with each row's total, discounted total and back-off weight, in O(n).

    ``summaries`` is (n, ``SUMMARY_SIZE``), and the back-off weight is discount / total. An empty row has
    the discounted total 1, which is a safe divisor, and the back-off weight 1.
    """
    # With a constant stride and scalar discounts, the loop vectorises.
    values, (one, two, many) = summaries.reshape(-1), _unpack_discounts(discounts)
    totals, discounted_totals, backoff_weights = out[0], out[1], out[2]
    for i in range(len(summaries)):
        totals[i] = total = values[np.uint64(SUMMARY_SIZE * i)]
        discount = (
            one * values[np.uint64(SUMMARY_SIZE * i + 1)]
            + two * values[np.uint64(SUMMARY_SIZE * i + 2)]
            + many * values[np.uint64(SUMMARY_SIZE * i + 3)]
        )
        is_nonempty, fraction = (total > discount) & (discount > 0), discount / total
        discounted_totals[i] = total - discount if is_nonempty else 1.0
        backoff_weights[i] = fraction if is_nonempty else 1.0


@kernel
def interpolate_levels(
    backoff: Float64Matrix,
    discounts: Float64Matrix,
    depth: int,
    unknown_mass: float,
    masses: Out[Float64Matrix],
    predictions: Out[Float64Matrix],
) -> Float64Array:
    """Overwrite ``masses[: depth + 1]`` with the Kneser-Ney weights, and return the mass of an unseen word.

    ``backoff`` (3 · tables, n) stacks the output of ``compute_backoff`` for each table. The tables' rows of
    ``predictions`` hold counts, and are overwritten with probabilities. The cost is O(tables · n).
    """
    remaining = np.ones(backoff.shape[1])
    for table in range(len(discounts)):
        prediction = predictions[1 + table]
        discounted_total = backoff[3 * table + 1]
        discount = _unpack_discounts(discounts[table])
        for i in range(len(prediction)):
            prediction[i] = _discount_count(prediction[i], discount) / discounted_total[i]
    for level in range(depth, 0, -1):
        mass, backoff_weight = masses[level], backoff[3 * level - 1]
        for i in range(len(mass)):
            mass[i], remaining[i] = remaining[i] * (1 - backoff_weight[i]), remaining[i] * backoff_weight[i]
    for i in range(len(remaining)):
        masses[0, i], remaining[i] = remaining[i] * (1 - unknown_mass), remaining[i] * unknown_mass
    return remaining


@kernel
def add_rows(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    discounts: Float64Array,
    scale: Float64Array,
    index_map: Int32Array,
    out: Out[Matrix],
) -> None:
    """Compute ``out[i, index_map[column]] += scale[i] · discounted count`` for CSR rows, in O(nnz).

    A column is skipped if it is outside ``index_map`` or maps to a negative index.
    """
    discount_values, discounted = _unpack_discounts(discounts), np.empty(_TILE_SIZE)
    for i in range(len(out)):
        for first in range(indptr[i], indptr[i + 1], _TILE_SIZE):
            tile_counts = counts[first : min(first + _TILE_SIZE, indptr[i + 1])]
            tile_columns = columns[first:]
            for j in range(len(tile_counts)):
                discounted[j] = scale[i] * _discount_count(tile_counts[j], discount_values)
            for j in range(len(tile_counts)):
                column = np.uint32(tile_columns[j])
                if column < len(index_map) and index_map[column] >= 0:
                    out[i, np.uint32(index_map[column])] += discounted[j]


@kernel
def read_contexts(
    layers: Int64Matrix,
    layer_offsets: Int64Array,
    discounts: Float64Matrix,
    history: Int32Matrix,
    words: Int32Array,
    backoff: Out[Float64Matrix],
    counts: Out[Float64Matrix],
) -> None:
    """Look up each context of ``history`` (depth, n) and its word, in each table.

    Table ``t`` has the ``layers`` from ``layer_offsets[t]`` to the next. Overwrites ``backoff``
    (3 · tables, n) as ``compute_backoff`` does, and ``counts`` (tables, n).
    """
    depth, size = history.shape
    keys, summaries = np.zeros(size, np.int64), np.empty((size, SUMMARY_SIZE))
    for table in range(len(discounts)):
        is_skip = table >= depth
        symbols = history[table - depth + 1 if is_skip else table]
        for i in range(size):
            keys[i] = extend_key(0 if is_skip else keys[i], symbols[i])
        counts[table] = 0
        read_table(
            layers[layer_offsets[table] : layer_offsets[table + 1]], keys, words, summaries, counts[table]
        )
        compute_backoff(summaries, discounts[table], backoff[3 * table :])
