"""Term weighting. An entry of the matrix is ``local_weight(tf) · global_weight(term)``."""

import numpy as np

from eigenstream.kernels.jit import Float32Array, Float64Array, Int64Array, Matrix
from eigenstream.kernels.term_statistics import COUNT, DOCUMENTS, INFORMATION, PRESENCE
from eigenstream.schemas.settings import DocumentSettings, Weighting

_MIN_GLOBAL_WEIGHT = 1e-9
"""A uniformly distributed term weighs ±1e-16, which row normalization would amplify into a direction."""


def compute_local_weights(counts: Float64Array, weighting: Weighting) -> Float32Array:
    """Return the factor of each entry that depends only on its document."""
    values = counts.astype(np.float32)
    return values if weighting == "none" else np.log1p(values, out=values)


def compute_entropies(totals: Matrix) -> Float64Array:
    """Return ``H = ln Σtf − Σ(tf ln tf) / Σtf`` for each term, or 0 for one in fewer than two documents."""
    has_entropy = (totals[DOCUMENTS] > 1) & (totals[COUNT] > 0)
    counts = np.where(has_entropy, totals[COUNT], 1)
    return np.where(has_entropy, np.maximum(np.log(counts) - totals[INFORMATION] / counts, 0), 0)


def compute_global_weights(totals: Matrix, document_count: float, settings: DocumentSettings) -> Float64Array:
    """Return each term's weight among ``document_count`` documents. An unseen term counts as seen once."""
    if settings.weighting == "tfidf":
        return np.log((1 + document_count) / np.maximum(totals[PRESENCE], 1))
    if settings.weighting == "none" or document_count <= 1:
        return np.ones(totals.shape[1])
    information = np.log(document_count) - compute_entropies(totals)
    weights = information / np.log(settings.epoch_size or document_count)
    return np.where(weights < _MIN_GLOBAL_WEIGHT, 0, np.minimum(weights, 1))


def select_basis_terms(
    totals: Matrix, document_count: float, settings: DocumentSettings
) -> tuple[Int64Array, Float64Array]:
    """Return the sorted ids of the terms that a new basis covers, and their global weights."""
    term_ids = np.flatnonzero(totals[DOCUMENTS])
    if len(term_ids) > settings.max_terms:
        frequency_order = np.argsort(-totals[PRESENCE, term_ids], kind="stable")
        term_ids = np.sort(term_ids[frequency_order[: settings.max_terms]])
    return term_ids, compute_global_weights(totals, document_count, settings)[term_ids]
