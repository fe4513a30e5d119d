"""Signed powers of the entries of a count table, and their marginal sums."""

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import Float32Array, Float64Array, Int32Array, Int64Array, Out, kernel

_POWER_TABLE_SIZE = 256
"""Most counts are small integers, whose powers come from a lookup table."""


@kernel
def _apply_signed_power(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    power: float,
    scale: float,
    column_count: int,
    out: Out[Float32Array],
) -> tuple[Float64Array, Float64Array]:
    """Overwrite ``out`` with ``scale · sign · |count|^power``, and return the unscaled marginal sums."""
    powers = np.arange(_POWER_TABLE_SIZE) ** power
    row_totals, column_totals = np.empty(len(indptr) - 1), np.zeros(column_count)
    for row in range(len(row_totals)):
        total = 0.0
        for p in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            magnitude = abs(counts[p])
            table_index = np.uint64(min(magnitude, _POWER_TABLE_SIZE - 1))
            magnitude = powers[table_index] if table_index == magnitude else magnitude**power
            out[p], total = np.copysign(magnitude * scale, counts[p]), total + magnitude
            column_totals[np.uint32(columns[p])] += magnitude
        row_totals[row] = total
    return row_totals, column_totals


def apply_signed_power(
    rows: CountRows, power: float, column_count: int
) -> tuple[Float32Array, float, Float64Array, Float64Array]:
    """Compute ``sign(count) · |count|^power`` for each entry of ``rows``, in O(nnz).

    Returns the values divided by their maximum magnitude, that maximum, and the sums of the undivided
    magnitudes by row and by column. The division keeps products of features within the float32 range.
    """
    max_magnitude = max(rows.counts.max(initial=0), -rows.counts.min(initial=0)) ** power or 1.0
    values = np.empty(len(rows.counts), np.float32)
    return values, max_magnitude, *_apply_signed_power(*rows, power, 1 / max_magnitude, column_count, values)
