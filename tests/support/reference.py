"""Dense reference implementations, which import nothing from the product."""

import math
from collections import Counter

import numpy as np


def build_weighted_matrix(texts, weighting="log_entropy", normalize=True):
    """Return the terms of the space-separated ``texts``, and their documents × terms matrix."""
    rows = [Counter(text.split()) for text in texts]
    column_by_term = {
        term: index for index, term in enumerate(dict.fromkeys(term for row in rows for term in row))
    }
    counts = np.zeros((len(rows), len(column_by_term)))
    for index, row in enumerate(rows):
        counts[index, [column_by_term[term] for term in row]] = list(row.values())
    if weighting == "none":
        matrix = counts
    elif weighting == "tfidf":
        matrix = np.log1p(counts) * np.log((1 + len(rows)) / (counts > 0).sum(axis=0))
    else:
        probabilities = counts / counts.sum(axis=0)
        entropy = -(probabilities * np.log(probabilities + (probabilities == 0))).sum(axis=0)
        weights = 1 - entropy / math.log(len(rows)) if len(rows) > 1 else np.ones(len(column_by_term))
        matrix = np.log1p(counts) * np.where(weights < 1e-9, 0, weights)
    if normalize:
        matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-300)
    return list(column_by_term), matrix


def compute_singular_values(matrix, rank):
    gram = matrix @ matrix.T if matrix.shape[0] < matrix.shape[1] else matrix.T @ matrix
    values = np.sqrt(np.linalg.eigvalsh(gram)[::-1][:rank].clip(min=0))
    return values[values > 1e-6 * values.max(initial=0)]


def compute_energy(matrix, vectors):
    """Return the energy of ``matrix`` that ``vectors`` capture, relative to the exact SVD."""
    return (
        np.square(matrix @ vectors).sum() / np.square(compute_singular_values(matrix, vectors.shape[1])).sum()
    )


def compute_residuals(matrix, vectors):
    gram_product = matrix.T @ (matrix @ vectors)
    values = (vectors * gram_product).sum(axis=0)
    return np.linalg.norm(gram_product - vectors * values, axis=0) / values


def compute_bm25(texts, query, k1=1.2, b=0.75):
    rows = [Counter(text.split()) for text in texts]
    mean_length = sum(row.total() for row in rows) / len(rows)
    scores = np.zeros(len(rows))
    for term in query.split():
        document_frequency = sum(term in row for row in rows)
        idf = math.log(1 + (len(rows) - document_frequency + 0.5) / (document_frequency + 0.5))
        scores += [
            idf * row[term] / (row[term] + k1 * (1 - b + b * row.total() / mean_length)) for row in rows
        ]
    return scores
