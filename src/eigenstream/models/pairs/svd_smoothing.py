"""The thesis's smoothing methods, on the factors of a pair model."""

from typing import TYPE_CHECKING

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import Int32Matrix, Matrix
from eigenstream.models.count_model.svd_smoothing import SvdSmoother
from eigenstream.schemas.predictions import PredictionQuery

if TYPE_CHECKING:
    from eigenstream.models.pairs.model import PairModel


def create_smoother(model: "PairModel", query: PredictionQuery) -> SvdSmoother:
    """Return the predictor for ``query.method``, which needs the SVD of the raw counts."""
    if model.settings.weighting != "none":
        raise InvalidInputError(
            f"method {query.method} needs weighting none, and this model has weighting "
            f"{model.settings.weighting}; use another method, or create a model with weighting none",
            param="method",
        )
    basis, values = model.factors.left, model.factors.left.singular_values

    def compute_left_rows(history: Int32Matrix, _: CountRows) -> Matrix:
        term_rows = basis.get_term_rows(history[0])
        is_known = term_rows >= 0
        rows = np.zeros((len(term_rows), len(values)))
        rows[is_known] = basis.term_vectors[term_rows[is_known], : len(values)] * values
        return rows

    return SvdSmoother(
        query,
        model.right.size,
        model.settings.rank,
        model.counts.read_raw_rows,
        compute_left_rows,
        model.right_vectors_by_id,
    )
