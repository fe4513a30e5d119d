"""The absolute similarity of a query and a document: their cosine under the kernel ``U Uᵀ + 3 I``.

For unit weighted rows x and y, with latent vectors p = Uᵀx and q = Uᵀy, it is
``(p·q + 3 x·y) / √((p·p + 3)(q·q + 3))``. It is 1 only for equal rows. Terms outside the basis count in a
row's length, so query terms that no document has lower it.
"""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.csr import CsrMatrix, concatenate_rows
from eigenstream.kernels.jit import Float32Array, Float64Array, Float64Matrix, Int32Array, Int64Array
from eigenstream.kernels.row_similarity import look_up_weights, multiply_row_pairs, normalize_rows
from eigenstream.models.documents import weighting
from eigenstream.models.documents.model import DocumentModel

_SPARSE_SCALE = 3**0.5
_MIN_TERM_WEIGHT = 1e-3
"""A term that is spread evenly weighs 0. Without a floor, a model's only two documents could not be equal."""


def _get_term_weights(model: DocumentModel, term_ids: Int32Array) -> Float64Array:
    """Return the basis's weight of each term, or the current weight of one that the basis does not cover."""
    corpus, basis = model.corpus, model.basis
    weights = look_up_weights(term_ids, basis.get_term_rows(term_ids), basis.weights, corpus.stop_term_ids)
    if (is_outside := np.isnan(weights)).any():
        totals = corpus.vocabulary.get_totals(term_ids[is_outside])
        weights[is_outside] = weighting.compute_global_weights(totals, corpus.totals.weight, model.settings)
    return np.maximum(weights, _MIN_TERM_WEIGHT)


class KernelRows(NamedTuple):
    """Rows of unit length with a sparse and a latent part. The product of two is their similarity."""

    indptr: Int64Array
    columns: Int32Array
    values: Float64Array
    latent: Float64Matrix
    lengths: Float64Array
    """The length of each row under the kernel, by which both parts were divided."""

    @classmethod
    def from_rows(cls, model: DocumentModel, queries: CsrMatrix, documents: CsrMatrix) -> "KernelRows":
        """Return ``queries`` and then ``documents``. Both hold local weights over term ids, or −1."""
        # They form one matrix, because the fixed cost of a projection exceeds that of a few rows.
        indptr, columns, weights = concatenate_rows([queries.detach_rows(), documents])
        values = _SPARSE_SCALE * _get_term_weights(model, columns) * weights
        projections, norms = model.basis.project_rows(CsrMatrix(indptr, columns, weights))
        latent = np.multiply(projections, norms[:, None], order="C")
        return cls(indptr, columns, values, latent, normalize_rows(indptr, values, latent))

    def compute_similarities(self, query_rows: Int64Array, rows: Int64Array) -> Float32Array:
        """Return the similarity of each pair of rows."""
        return multiply_row_pairs(self.indptr, self.columns, self.values, self.latent, query_rows, rows)
