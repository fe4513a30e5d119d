"""The running totals from which term weights are computed."""

import numpy as np

from eigenstream.kernels.count_lookup import find_last_at_most
from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Matrix,
    Out,
    kernel,
)

COUNT, INFORMATION, PRESENCE, DOCUMENTS, INDEXED = range(5)
"""Row indices of the term statistics.

Over learned documents of weight w, they are Σ w tf, Σ w tf ln tf, Σ w and the document count. The last is
the count of indexed documents.
"""
STATISTIC_COUNT = 5


@kernel
def compute_term_statistics(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    learned: BoolArray,
    weights: Float64Array,
    indexed: BoolArray,
    term_count: int,
) -> Matrix:
    """Return the statistics (``STATISTIC_COUNT``, ``term_count``) of the CSR rows, in O(nnz).

    ``learned``, ``weights`` and ``indexed`` have one value per row. tf is ``|count|``, which must not be 0.
    """
    totals = np.zeros((term_count, STATISTIC_COUNT))
    for i in range(len(learned)):
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            term, count = np.uint32(columns[p]), abs(counts[p])
            totals[term, INDEXED] += indexed[i]
            if learned[i]:
                totals[term, COUNT] += weights[i] * count
                totals[term, PRESENCE] += weights[i]
                totals[term, DOCUMENTS] += 1
                if count != 1:
                    totals[term, INFORMATION] += weights[i] * count * np.log(count)
    return totals.T


@kernel
def compute_row_lengths(indptr: Int64Array, counts: Float64Array) -> Float32Array:
    """Return ``Σ |count|`` for each row, in O(nnz)."""
    lengths = np.empty(len(indptr) - 1, np.float32)
    for i in range(len(lengths)):
        length = 0.0
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            length += abs(counts[p])
        lengths[i] = length
    return lengths


@kernel
def overwrite_totals(
    ids: Int64Array,
    totals: Float64Matrix,
    scales: Float64Array,
    query_ids: Int32Array,
    out: Out[Float64Matrix],
) -> None:
    """Set ``out[:, i] = scales · totals[:, j]`` wherever ``query_ids[i] == ids[j]``.

    ``ids`` is sorted, and each query id costs O(log len(ids)).
    """
    for i in range(len(query_ids)):
        index = find_last_at_most(ids, 0, len(ids), query_ids[i])
        if len(ids) and ids[index] == query_ids[i]:
            for statistic in range(len(scales)):
                out[statistic, i] = scales[statistic] * totals[statistic, index]
