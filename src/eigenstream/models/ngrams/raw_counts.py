"""The SVD of the raw counts at the highest order, which only the thesis's methods use."""

from typing import TYPE_CHECKING

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import Int32Matrix, Matrix
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory, truncated_svd
from eigenstream.models.count_model.factors import WeightedTable
from eigenstream.models.count_model.svd_smoothing import SvdSmoother
from eigenstream.schemas.predictions import PredictionQuery

if TYPE_CHECKING:
    from eigenstream.models.ngrams.model import NgramModel


def compute_count_vectors(
    model: "NgramModel", check_cancelled: CancellationCheck, create_operator: GramOperatorFactory
) -> Matrix:
    """Return the right singular vectors of the raw counts at the highest order."""
    settings, top_level = model.settings, model.counts.levels[-1]
    table = WeightedTable.from_counts(
        top_level.read_rows(top_level.list_keys()), model.counts.word_count, None
    )
    rng = np.random.default_rng(settings.seed)
    svd = truncated_svd(
        table.matrix, settings.count_rank, settings.tolerance, rng, check_cancelled, create_operator
    )
    vectors = np.zeros((model.counts.word_count, len(svd.eigenvalues)))
    vectors[table.right.terms] = svd.vectors[:, : vectors.shape[1]]
    return vectors


def create_svd_smoother(model: "NgramModel", query: PredictionQuery) -> SvdSmoother:
    if not model.settings.count_rank:
        raise InvalidInputError(
            f"method {query.method} needs count_rank above 0, and this model has count_rank 0; "
            "use another method, or create a model with a higher count_rank",
            param="method",
        )
    word_count = model.counts.word_count
    right = model.count_vectors["vectors"] if model.count_vectors else np.zeros((0, 0))

    def compute_left_rows(_: Int32Matrix, counts: CountRows) -> Matrix:
        # A row of UΣ is the row of counts times V, so no left vectors are stored.
        return counts.to_scipy(word_count)[:, : len(right)] @ right

    return SvdSmoother(
        query, word_count, model.settings.count_rank, model.counts.read_raw_rows, compute_left_rows, right
    )
