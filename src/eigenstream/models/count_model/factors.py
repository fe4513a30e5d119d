"""The SVD of a table of counts, with a basis for each side."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.association import apply_signed_power
from eigenstream.kernels.correction import apply_hebbian_pass
from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.dense import pad_columns
from eigenstream.kernels.jit import Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.parallel_columns import merge_parallel_columns
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import (
    CancellationCheck,
    Decomposition,
    GramOperatorFactory,
    adjust_vectors,
    compute_left_vectors,
    truncated_svd,
    verify_basis,
)
from eigenstream.models.basis import Basis
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import FitStatistics, TrainingSnapshot
from eigenstream.models.parts import Part
from eigenstream.models.sequential import TrainingData, train_on_stored
from eigenstream.schemas.settings import ModelSettings

_MARGINAL_DAMPING = 8
"""Added to each marginal, so that a pair of rare words seen once is not a strong association."""
_MAX_SOLVE_ATTEMPTS = 3
_WARM_PASS_COUNT = 3
SIDES = ("left", "right")

SpaceBuilder = Callable[[Int64Array, Int64Array], tuple[FeatureSpace, FeatureSpace]]
"""A function from left ids and right ids to the feature space of each side."""


def build_identity_spaces(left_ids: Int64Array, right_ids: Int64Array) -> tuple[FeatureSpace, FeatureSpace]:
    """Return feature spaces with one unweighted coordinate for each id."""
    return FeatureSpace(left_ids, np.ones(len(left_ids))), FeatureSpace(right_ids, np.ones(len(right_ids)))


def compute_marginal_weights(totals: Float64Array, power: float | None) -> Float64Array:
    """Return the weight of each row or column, from the ``totals`` of its counts raised to ``power``."""
    return np.ones(len(totals)) if power is None else (totals + _MARGINAL_DAMPING) ** -0.5


def compute_marginals(counts: CountRows, column_count: int, power: float | None) -> Part:
    """Return by side the total of each id, as for the weights, and its squared norm in the weighted table."""
    values, max_value, row_totals, column_totals = apply_signed_power(counts, power or 1, column_count)
    squares = counts._replace(counts=np.square(values, dtype=float)).to_scipy(column_count)
    row_weights, column_weights = (
        np.square(compute_marginal_weights(totals, power)) * max_value
        for totals in (row_totals, column_totals)
    )
    return {
        "left": np.array([row_totals, row_weights * (squares @ column_weights)]),
        "right": np.array([column_totals, column_weights * (row_weights @ squares)]),
    }


class WeightedTable(NamedTuple):
    """The matrix to decompose for a table of counts, without its empty rows and columns."""

    matrix: ScaledMatrix
    left: FeatureSpace
    right: FeatureSpace
    row_totals: Float64Array
    row_weights: Float64Array
    column_weights: Float64Array

    @classmethod
    def from_counts(
        cls,
        counts: CountRows,
        column_count: int,
        power: float | None,
        build_spaces: SpaceBuilder = build_identity_spaces,
        selected_columns: Int32Array | None = None,
    ) -> "WeightedTable":
        """Weight ``counts`` as ``count^power / √((row + 8)(column + 8))``, unless ``power`` is None.

        The sorted ``selected_columns`` restrict the matrix. The weights are those of the complete table.
        """
        values, max_value, row_totals, column_totals = apply_signed_power(counts, power or 1, column_count)
        rows, columns = np.flatnonzero(row_totals), np.flatnonzero(column_totals)
        if selected_columns is not None:
            columns = selected_columns[column_totals[selected_columns] != 0].astype(np.int64)
        row_weights, column_weights = (
            compute_marginal_weights(totals, power) for totals in (row_totals, column_totals[columns])
        )
        left, right = build_spaces(rows, columns)
        block = CsrMatrix(counts.indptr, counts.columns, values)
        row_scales = row_weights * max_value * (row_totals > 0)
        matrix = ScaledMatrix([block], [row_scales], columns, column_weights, column_count)
        if left.codes is not None:
            matrix = ScaledMatrix.from_scipy(left.embed_matrix(right.embed_matrix(matrix.to_scipy()).T).T)
        return cls(matrix, left, right, row_totals[rows], row_weights[rows], column_weights)


class Factors(NamedTuple):
    """The factorization ``left · Σ · rightᵀ``. The two bases have the same eigenvalues."""

    left: Basis
    right: Basis

    @classmethod
    def create_empty(cls, rank: int) -> "Factors":
        return cls(Basis.create_empty(rank), Basis.create_empty(rank))

    def get_side(self, name: str | None) -> Basis:
        """Return the basis of the side ``name``, which defaults to the left."""
        return self.right if name == "right" else self.left


class Factorization(NamedTuple):
    """Factors, with the solver's diagnostics."""

    factors: Factors
    residuals: Float64Array | None
    """A row for each side."""
    movement: Float64Array
    measured: bool = True
    training: TrainingSnapshot | None = None


def build_aligned_factors(
    spaces: Sequence[FeatureSpace],
    sides: Sequence[Matrix],
    eigenvalues: Float64Array,
    previous_right: Basis,
    rank: int,
) -> tuple[Factors, Float64Array]:
    """Return factors whose signs agree with the basis ``previous_right``, and their movement from it."""
    left, right = (
        Basis.from_space(space, side, eigenvalues, rank) for space, side in zip(spaces, sides, strict=True)
    )
    return Factors(left, right), right.align_signs(previous_right, left)


def _map_vectors(basis: Basis, space: FeatureSpace) -> Matrix:
    """Return the vectors of ``basis`` with a row for each coordinate of the later ``space``."""
    rows = basis.map_coordinates(space)
    return basis.vectors[rows] * (rows >= 0)[:, None]


def _solve_from_live(
    table: WeightedTable,
    live_right: Basis,
    settings: ModelSettings,
    rng: np.random.Generator,
    check_cancelled: CancellationCheck,
    create_operator: GramOperatorFactory,
) -> Decomposition | None:
    """Return the right vectors after Hebbian passes from ``live_right``, or None if not converged."""
    rank = settings.rank
    if len(live_right.eigenvalues) < rank or table.matrix.energy == 0:
        return None
    vectors = _map_vectors(live_right, table.right)
    for _ in range(_WARM_PASS_COUNT):
        eigenvalues, vectors, _ = apply_hebbian_pass(table.matrix, vectors, check_cancelled, create_operator)
        if len(eigenvalues) < rank:
            return None
    candidate = Decomposition(
        eigenvalues[:rank], pad_columns(vectors[:, :rank], vectors.dtype), np.zeros(rank)
    )
    return verify_basis(table.matrix, candidate, settings.tolerance, rng, check_cancelled, create_operator)


def factorize_by_blocks(
    table: WeightedTable,
    previous_right: Basis,
    settings: ModelSettings,
    rng: np.random.Generator,
    check_cancelled: CancellationCheck,
    create_operator: GramOperatorFactory,
    is_warm_start: bool,
) -> Factorization:
    """Factorize ``table`` with the block solver, retrying until both sides are within the tolerance.

    With ``is_warm_start``, the first attempt starts from ``previous_right``.
    """
    rank, tolerance = settings.rank, settings.tolerance

    def generate_solutions() -> Iterator[Decomposition]:
        if is_warm_start and (
            solution := _solve_from_live(
                table, previous_right, settings, rng, check_cancelled, create_operator
            )
        ):
            yield solution
        merged = merge_parallel_columns(table.matrix)
        for attempt in range(_MAX_SOLVE_ATTEMPTS):
            solution = truncated_svd(
                merged.matrix, rank, tolerance / 4**attempt, rng, check_cancelled, create_operator
            )
            yield solution._replace(vectors=merged.expand_vectors(solution.vectors))

    for right in generate_solutions():
        left = compute_left_vectors(table.matrix, right, check_cancelled)
        if left.residuals.max(initial=0) <= tolerance:
            break
    factors, movement = build_aligned_factors(
        [table.left, table.right], [left.vectors, right.vectors], right.eigenvalues, previous_right, rank
    )
    return Factorization(factors, np.array([left.residuals, right.residuals]), movement)


def factorize_sequentially(
    table: WeightedTable,
    previous_right: Basis,
    settings: ModelSettings,
    fit: FitStatistics,
    change_count: int,
    check_cancelled: CancellationCheck,
) -> Factorization:
    """Resume the sequential learner in ``fit`` for more passes over the entries of ``table``."""
    data = TrainingData.from_table(table.matrix.to_scipy(), [table.left.coordinates, table.right.coordinates])
    result = train_on_stored(data, table.matrix, settings, fit, change_count, check_cancelled)
    factors, movement = build_aligned_factors(
        [table.left, table.right], result.sides, result.eigenvalues, previous_right, settings.rank
    )
    return Factorization(factors, result.residuals, movement, result.is_verified, result.training)


def adjust_factors(table: WeightedTable, previous: Factors) -> Factors:
    """Return the factors of ``table`` from ``previous``, those of a similar table. Measure no residuals."""
    rank = previous.right.rank
    right, left = adjust_vectors(table.matrix, _map_vectors(previous.right, table.right))
    return Factors(
        Basis.from_space(table.left, left.vectors, left.eigenvalues, rank),
        Basis.from_space(table.right, right.vectors, right.eigenvalues, rank),
    )
