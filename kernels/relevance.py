"""The default relevance score: a blend of BM25 and latent cosine, refined by the best lexical matches.

A *weighted* norm or cosine gives component ``j`` the weight ``component_weights[j]``. A lexical score is
``BM25 / max BM25``. The best matches of a query are in order of it, and may be padded with zero vectors.
"""

import numpy as np

from eigenstream.kernels.jit import (
    Float32Array,
    Float32Matrix,
    Float64Array,
    Int64Array,
    Int64Matrix,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_float import LANES, axpy, dot_rows, load_vector, store_vector, zero_vector

LATENT_WEIGHT = 2 / 3
NEIGHBOR_COUNT = 100
"""How many of the best lexical matches take part in smoothing."""
FEEDBACK_COUNT = 10
"""How many of the best lexical matches expand the query."""
_TINY = np.finfo(np.float32).tiny
_EIGENVALUE_SHRINKAGE = 0.9
_EXACT_MATCH_EXPONENT = 8
_FEEDBACK_EXPONENT = 4
_FEEDBACK_WEIGHT = 4
_SMOOTHING_WEIGHT = 0.5
_SMOOTHING_PRIOR = 0.05
"""The weight of a document's own score in the mean of its neighbors', which matters if none is near."""
_MAX_NEIGHBOR_COSINE = np.float32(0.9999)
"""A document is no evidence for itself or for its copies."""


@kernel
def compute_component_weights(singular_values: Float64Array, rank: int) -> Float32Array:
    """Return the weight of each component in a cosine: ``1 − 0.9 λₖ / λ``, where λₖ is the last eigenvalue.

    Components near the cut-off are mostly noise. A basis of fewer than ``rank`` components has no cut-off.
    """
    weights = np.ones(len(singular_values), np.float32)
    if len(weights) >= rank and singular_values[-1] > 0:
        for j, singular_value in enumerate(singular_values):
            weights[j] = 1 - _EIGENVALUE_SHRINKAGE * (singular_values[-1] / singular_value) ** 2
    return weights


@kernel
def compute_score_floor(lexical_score: float) -> float:
    """Return a lower bound on the score of a strong lexical match, and −1 for another document.

    A rare term hardly affects a document's vector, so the cosine can rank its exact matches too low.
    """
    return lexical_score**_EXACT_MATCH_EXPONENT if lexical_score > 0.5 else -1.0


@inline_kernel
def _compute_inverse_norm(
    vectors: Float32Matrix, row: int, component_weights: Float32Array, scratch: Float32Matrix
) -> np.float32:
    """Return 1 over the weighted norm of ``row``. ``scratch`` (1, width) is overwritten."""
    for j in range(len(component_weights)):
        scratch[0, j] = vectors[row, j] * component_weights[j]
    return np.float32(1 / np.sqrt(max(dot_rows(scratch, 0, vectors, row, len(component_weights)), _TINY)))


@kernel
def expand_queries(
    directions: Float32Matrix,
    vectors: Float32Matrix,
    match_rows: Int64Matrix,
    match_scores: Float32Matrix,
    component_weights: Float32Array,
) -> Float32Matrix:
    """Move ``directions`` towards their best lexical matches, which define a topic better than a few words.

    ``match_rows`` (queries, matches) index ``vectors``. The product of a result with a vector of unit
    weighted norm is their weighted cosine.
    """
    width = len(component_weights)
    out, scratch = np.zeros((len(directions), width), np.float32), np.empty((1, width), np.float32)
    for query in range(len(out)):
        total = out[query]
        for match, row in enumerate(match_rows[query, :FEEDBACK_COUNT]):
            factor = np.float32(match_scores[query, match] ** _FEEDBACK_EXPONENT)
            factor *= _compute_inverse_norm(vectors, row, component_weights, scratch)
            for j in range(width):
                total[j] += factor * vectors[row, j]
        feedback_factor = _FEEDBACK_WEIGHT * np.float64(
            _compute_inverse_norm(out, query, component_weights, scratch)
        )
        direction_factor = _compute_inverse_norm(directions, query, component_weights, scratch)
        for j in range(width):
            total[j] = direction_factor * directions[query, j] + feedback_factor * total[j]
        factor = _compute_inverse_norm(out, query, component_weights, scratch)
        for j in range(width):
            total[j] *= factor * component_weights[j]
    return out


@kernel
def _compute_blends(
    direction: Float32Matrix,
    vectors: Float32Matrix,
    rows: Int64Array,
    lexical_scores: Float32Array,
    component_weights: Float32Array,
    out: Out[Float32Array],
) -> None:
    """Overwrite ``out`` with the blend of each row's weighted cosine with ``direction`` (1, width)."""
    scratch = np.empty(direction.shape, np.float32)
    for index, row in enumerate(rows):
        cosine = dot_rows(vectors, row, direction, 0, len(component_weights))
        cosine *= _compute_inverse_norm(vectors, row, component_weights, scratch)
        out[index] = LATENT_WEIGHT * cosine + (1 - LATENT_WEIGHT) * lexical_scores[index]


@kernel
def _multiply_rows(vectors: Float32Matrix, rows: Int64Array, other_rows: Int64Array) -> Float32Matrix:
    """Return ``vectors[rows] @ vectors[other_rows].T``, padded to 4 rows and ``LANES`` columns.

    Unlike BLAS, it starts no threads, and gives equal rows exactly equal results.
    """
    width, stride = vectors.shape[1], -(-len(other_rows) // LANES) * LANES
    out, strip = np.empty((-(-len(rows) // 4) * 4, stride), np.float32), np.zeros((width, LANES), np.float32)
    for first_column in range(0, stride, LANES):
        for lane, row in enumerate(other_rows[first_column : first_column + LANES]):
            for j in range(width):
                strip[j, lane] = vectors[row, j]
        for first_row in range(0, len(rows), 4):
            last = len(rows) - 1
            s, t = np.uint64(rows[first_row]), np.uint64(rows[min(first_row + 1, last)])
            u, v = np.uint64(rows[min(first_row + 2, last)]), np.uint64(rows[min(first_row + 3, last)])
            a, b, c, d = zero_vector(strip), zero_vector(strip), zero_vector(strip), zero_vector(strip)
            for j in range(width):
                x = load_vector(strip, j * LANES)
                a, b = axpy(vectors[s, j], x, a), axpy(vectors[t, j], x, b)
                c, d = axpy(vectors[u, j], x, c), axpy(vectors[v, j], x, d)
            for index, total in enumerate((a, b, c, d)):
                store_vector(out, (first_row + index) * stride + first_column, total)
    return out


@kernel
def _smooth_scores(
    scores: Out[Float32Array], neighbor_scores: Float32Matrix, cosines: Out[Float32Matrix]
) -> None:
    """Move each score towards the mean of ``neighbor_scores`` (1, n), weighted by their cosine to the fourth.

    Similar documents tend to be relevant to the same queries. ``cosines`` (scores, n) is overwritten.
    """
    count = neighbor_scores.shape[1]
    ones, weights = np.ones((1, count), np.float32), cosines.reshape(cosines.size)
    for p in range(len(weights)):
        square = weights[p] * weights[p]
        weights[p] = (
            square * square if (weights[p] > 0) & (weights[p] <= _MAX_NEIGHBOR_COSINE) else np.float32(0)
        )
    for row, score in enumerate(scores):
        total = dot_rows(cosines, row, ones, 0, count)
        difference = dot_rows(cosines, row, neighbor_scores, 0, count) - score * total
        scores[row] = score + _SMOOTHING_WEIGHT * difference / (total + _SMOOTHING_PRIOR)


@kernel
def compute_relevance(
    directions: Float32Matrix,
    vectors: Float32Matrix,
    indptr: Int64Array,
    rows: Int64Array,
    lexical_scores: Float32Array,
    match_rows: Int64Matrix,
    match_scores: Float32Matrix,
    component_weights: Float32Array,
) -> Float32Array:
    """Score the ``rows`` of the unit ``vectors`` for expanded ``directions``, in O(rows · matches · width).

    Query ``i`` has the rows from ``indptr[i]`` to ``indptr[i + 1]``. A score depends on ``match_rows`` and
    on no other documents, so it is the same under every filter and on every page.
    """
    scores, match_blends = np.empty(len(rows), np.float32), np.empty((1, match_rows.shape[1]), np.float32)
    for query in range(len(directions)):
        matches = match_rows[query]
        entries, direction = slice(indptr[query], indptr[query + 1]), directions[query : query + 1]
        _compute_blends(direction, vectors, matches, match_scores[query], component_weights, match_blends[0])
        _compute_blends(
            direction, vectors, rows[entries], lexical_scores[entries], component_weights, scores[entries]
        )
        _smooth_scores(scores[entries], match_blends, _multiply_rows(vectors, rows[entries], matches))
    for index, lexical_score in enumerate(lexical_scores):
        scores[index] = max(scores[index], compute_score_floor(lexical_score))
    return scores


@kernel
def compute_cosines(
    directions: Float32Matrix, vectors: Float32Matrix, query_indices: Int64Array, rows: Int64Array
) -> Float32Array:
    """Return the product of each pair of unit vectors ``directions[query_indices]``, ``vectors[rows]``."""
    cosines = np.empty(len(rows), np.float32)
    for index, row in enumerate(rows):
        product = dot_rows(directions, query_indices[index], vectors, row, vectors.shape[1])
        cosines[index] = min(max(product, -1), 1)
    return cosines
