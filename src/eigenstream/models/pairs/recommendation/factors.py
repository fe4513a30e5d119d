"""The leading right singular vectors of the degree-normalized table of strengths."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.jit import Float32Matrix, Float64Array
from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.kernels.svd import CancellationCheck, truncated_svd
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.factors import WeightedTable
from eigenstream.models.pairs.recommendation.graph import compute_strengths
from eigenstream.models.parts import Part

_TOLERANCE = 0.2
"""A ranking depends on the subspace, which converges long before each vector does."""


class ItemFactors(NamedTuple):
    vectors: Float32Matrix
    """A row for each item id when they were computed, and a column for each eigenvalue, then padding."""
    eigenvalues: Float64Array
    mean_eigenvalue: Float64Array
    """One value: the mean of all the eigenvalues, including those beyond the rank."""

    @classmethod
    def from_part(cls, part: Part) -> "ItemFactors":
        return cls(part["vectors"], part["eigenvalues"], part["mean_eigenvalue"])

    def to_part(self) -> Part:
        return self._asdict()


def compute_item_factors(
    table: CountRows,
    item_count: int,
    rank: int,
    rng: np.random.Generator,
    check_cancelled: CancellationCheck,
    association_basis: Basis | None = None,
) -> ItemFactors:
    """Decompose the strengths of ``table``, which has a row for each user.

    ``association_basis`` is the model's right basis for ``table``. If every count is 1, it is the solution.
    """
    weighted = WeightedTable.from_counts(
        table._replace(counts=compute_strengths(table.counts)), item_count, 1
    )
    if association_basis and (table.counts == 1).all():
        items, solution = association_basis.terms, association_basis.vectors
        eigenvalues = association_basis.singular_values**2
    else:
        decomposition = truncated_svd(weighted.matrix, rank, _TOLERANCE, rng, check_cancelled)
        items, solution = weighted.right.terms, decomposition.vectors
        eigenvalues = decomposition.eigenvalues[:rank]
    vectors = np.zeros((item_count, round_up_to_lanes(len(eigenvalues))), np.float32)
    vectors[items, : len(eigenvalues)] = solution[:, : len(eigenvalues)]
    return ItemFactors(vectors, eigenvalues, np.array([weighted.matrix.energy / max(len(items), 1)]))
