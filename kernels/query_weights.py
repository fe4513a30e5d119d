"""The BM25 weights of the terms of search queries."""

import numpy as np

from eigenstream.kernels.jit import (
    BoolArray,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.term_statistics import COUNT, INDEXED, PRESENCE

_MAX_MEAN_COUNT = 4
"""Without a cap, one log file that repeats a word would make it dominate every query."""
_STOP_WORD_WEIGHT = 0.05
"""Beside other words, a stop word only separates their matches, as in "vitamin A"."""
_MAX_STOP_WORD_FREQUENCY = 5000
"""A stop word that is in more documents separates too little to be worth reading its postings."""


@inline_kernel
def _compute_specificity(idf: float, totals: Float64Matrix, term: int) -> float:
    """Return ``√(idf · mean count in a document that has the term)``.

    A word that names a topic is rare, and recurs where it occurs. The incidental words of a query do not.
    """
    has_counts = totals[COUNT, term] > 0 and totals[PRESENCE, term] > 0
    mean_count = totals[COUNT, term] / totals[PRESENCE, term] if has_counts else 1.0
    return float(np.sqrt(idf * min(mean_count, _MAX_MEAN_COUNT)))


@kernel
def compute_query_weights(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    totals: Float64Matrix,
    is_stop_word: BoolArray,
    indexed_count: float,
    uses_specificity: bool,
) -> tuple[Float64Array, BoolArray, Int64Array]:
    """Return each entry's weight and whether it is optional, and each query's count of postings, in O(nnz).

    ``columns`` index ``totals`` (statistics, terms) and ``is_stop_word``. A query's largest weight is 1
    before its optional terms are discounted, which are the stop words of a query that has other words.
    """
    weights, is_optional = np.zeros(len(columns)), np.zeros(len(columns), np.bool_)
    posting_counts = np.zeros(len(indptr) - 1, np.int64)
    for query in range(len(posting_counts)):
        max_weight, has_other_word = 0.0, False
        for p in range(indptr[query], indptr[query + 1]):
            term, count = columns[p], abs(counts[p])
            frequency = totals[INDEXED, term]
            if frequency > 0:
                idf = np.log1p((indexed_count - frequency + 0.5) / (frequency + 0.5))
                factor = (
                    np.log1p(count) * _compute_specificity(idf, totals, term) if uses_specificity else count
                )
                weights[p] = factor * idf
            max_weight, has_other_word = max(max_weight, weights[p]), has_other_word or not is_stop_word[term]
        for p in range(indptr[query], indptr[query + 1]):
            frequency = totals[INDEXED, columns[p]]
            weights[p] /= max_weight if max_weight else 1.0
            is_optional[p] = is_stop_word[columns[p]] and has_other_word
            if is_optional[p]:
                weights[p] *= _STOP_WORD_WEIGHT * (frequency <= _MAX_STOP_WORD_FREQUENCY)
            posting_counts[query] += int(frequency) * (weights[p] > 0)
    return weights, is_optional, posting_counts
