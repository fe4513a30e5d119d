"""Block Lanczos for the leading eigenpairs of a positive semi-definite operator C.

Each step is one Hebbian product C X. Retaining every block, and taking the Ritz vectors of their span,
needs far fewer products than iterating on the last block alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.simd_float import LANES, round_up_to_lanes

Operator = Callable[[Matrix], Matrix]

NOISE_THRESHOLD = 1e-12
"""Eigenvalues below this fraction of the largest are rounding noise."""
_GUARD_STEPS = 12
GUARD_MARGIN = 1.03
"""A direction counts as missed if its eigenvalue exceeds the smallest returned one by this factor."""
_TIE_RATIO = 1.02
BASIS_MEMORY_BYTES = 200 << 20
"""Memory budget of the Krylov basis. A basis that would exceed it is restarted earlier."""
_MAX_RESTARTS = 200
_MIN_SPARE_RATIO = 0.1
"""A spare vector needs this fraction of the last required eigenvalue, or it would lose precision."""


class Eigenpairs(NamedTuple):
    values: Float64Array
    vectors: Matrix
    """One column for each value, then zero columns up to a multiple of ``LANES``."""
    residuals: Float64Array | None
    """Those of the required pairs, from the recurrence, or None if rounding error would dominate them."""


class PrecisionError(ArithmeticError):
    """The condition number is too high, or the tolerance too tight, for float32."""


class _KrylovSpace:
    """An orthonormal basis Q that grows one block at a time, and the upper triangle of QᵀC Q."""

    def __init__(self, operator: Operator, start: Matrix, capacity: int, rng: np.random.Generator) -> None:
        self._operator, self._rng = operator, rng
        self.basis = dense.allocate_zeros(len(start), capacity, start.dtype)
        self.projected = np.zeros((capacity, capacity), start.dtype)
        self.size = 0
        self.last_block_start = 0
        """Index of the first column of the most recent block."""
        self._next_block = start

    @property
    def is_full(self) -> bool:
        return self.size + self._next_block.shape[1] > self.basis.shape[1]

    def lock_vectors(self, vectors: Matrix) -> None:
        """Make all later blocks orthogonal to ``vectors``."""
        self.size = vectors.shape[1]
        self.basis[:, : self.size] = vectors

    def extend_basis(self) -> None:
        """Append one block to the basis, at the cost of one product with the operator."""
        block = dense.orthonormalise_columns(self._next_block, self._rng, self.basis[:, : self.size])
        previous_start, self.last_block_start = self.last_block_start, self.size
        self.size += block.shape[1]
        dense.copy_matrix(self.basis[:, self.last_block_start : self.size], block)
        self._next_block = self._operator(block)
        overlap = dense.project_out(self.basis[:, previous_start : self.size], self._next_block)
        self.projected[previous_start : self.size, self.last_block_start : self.size] = overlap

    def compute_ritz_pairs(self, start: int, stop: int) -> tuple[Float64Array, Matrix]:
        """Return the Ritz values and coefficients of the basis columns from ``start`` to ``stop``."""
        values, coefficients = dense.compute_eigenpairs(self.projected[start:stop, start:stop])
        return values.astype(np.float64), coefficients

    def build_ritz_vectors(self, start: int, coefficients: Matrix, in_place: bool = False) -> Matrix:
        """Return the columns from ``start`` times ``coefficients``. ``in_place`` overwrites the basis."""
        padded = dense.pad_columns(coefficients, coefficients.dtype)
        out = self.basis[:, : padded.shape[1]] if in_place else None
        return dense.multiply_dense(self.basis[:, start : start + len(coefficients)], padded, out)

    def restart_basis(self, retained_count: int, extra_directions: Matrix | None = None) -> None:
        """Shrink to the ``retained_count`` leading Ritz vectors. ``extra_directions`` widen later blocks."""
        values, coefficients = self.compute_ritz_pairs(0, self.size)
        retained_count = min(retained_count, self.size)
        dense.project_out(self.basis[:, : self.size], self._next_block)
        dense.multiply_dense(
            self.basis[:, : self.size], coefficients[:, :retained_count], out=self.basis[:, :retained_count]
        )
        self.projected[:] = 0
        self.projected[range(retained_count), range(retained_count)] = values[:retained_count]
        self.size, self.last_block_start = retained_count, 0
        if extra_directions is not None:
            self._next_block = np.hstack([self._next_block, extra_directions])


def get_krylov_capacity(rank: int) -> int:
    """Return the maximum size of the Krylov basis. Operators up to that dimension are solved densely."""
    return round_up_to_lanes(4 * rank) + 12 * LANES


def count_significant(values: Float64Array, rank: int) -> int:
    """Return how many of the first ``rank`` eigenvalues are above rounding noise."""
    return int(np.count_nonzero(values[:rank] > NOISE_THRESHOLD * values.max(initial=0)))


def count_above_rounding(values: Float64Array, dtype: Any) -> int:
    """Return how many of the descending eigenvalues of a Gram matrix computed in ``dtype`` are nonzero."""
    noise = len(values) * np.finfo(dtype).eps * values.max(initial=0)
    return count_significant(np.where(values > noise, values, 0), len(values))


def find_missed_directions(
    operator: Operator, vectors: Matrix, min_eigenvalue: float, rng: np.random.Generator
) -> Matrix | None:
    """Return directions orthogonal to ``vectors`` with an eigenvalue above ``min_eigenvalue``, or None.

    This is the guard: every invariant subspace has residual 0, so a small residual cannot show that no
    direction was missed. It runs up to ``_GUARD_STEPS`` steps from a random block, with ``vectors``
    (dimension, count) projected out.
    """
    dimension, count = vectors.shape
    steps = min(_GUARD_STEPS, (dimension - count) // LANES)
    start = rng.standard_normal((dimension, LANES), vectors.dtype)
    space = _KrylovSpace(operator, start, count + steps * LANES, rng)
    space.lock_vectors(vectors)
    for _ in range(steps):
        space.extend_basis()
    values, coefficients = space.compute_ritz_pairs(count, space.size)
    return (
        space.build_ritz_vectors(count, coefficients[:, :LANES])
        if values[0] > GUARD_MARGIN * min_eigenvalue
        else None
    )


def approximate_eigenpairs(
    operator: Operator, start: Matrix, count: int, rng: np.random.Generator
) -> tuple[Float64Array, Matrix]:
    """Return ``count`` leading Ritz pairs from the block ``start``, at a fixed 1.75 products per pair."""
    space = _KrylovSpace(operator, start, round_up_to_lanes(7 * count // 4), rng)
    while not space.is_full:
        space.extend_basis()
    values, coefficients = space.compute_ritz_pairs(0, space.size)
    return values[:count], space.build_ritz_vectors(0, coefficients[:, :count])


def _has_eigenvalue_cluster(values: Float64Array) -> bool:
    """Return whether ``LANES`` consecutive eigenvalues are within ``_TIE_RATIO`` of each other.

    A solve from a random block is a more thorough check than the guard, except that it finds no more copies
    of a repeated eigenvalue than the block has columns.
    """
    return bool((values[: 1 - LANES] < _TIE_RATIO * values[LANES - 1 :]).any())


def _count_with_spares(values: Float64Array, rank: int, spare_count: int) -> int:
    """Return how many of the eigenvalues to return: up to ``rank``, and up to ``spare_count`` more."""
    count = count_significant(values, rank + spare_count)
    if count <= rank:
        return count
    return int(np.count_nonzero(values[:count] > _MIN_SPARE_RATIO * values[rank - 1]))


def _solve_dense(operator: Operator, dimension: int, rank: int, spare_count: int) -> Eigenpairs:
    values, vectors = dense.compute_eigenpairs(
        operator(dense.pad_columns(np.eye(dimension), np.float64))[:, :dimension]
    )
    count = _count_with_spares(values, rank, spare_count)
    return Eigenpairs(values[:count], dense.pad_columns(vectors[:, :count], np.float64), None)


def _evaluate_ritz_pairs(
    space: _KrylovSpace, rank: int, is_row_gram: bool
) -> tuple[Float64Array, Matrix, Float64Array]:
    """Return the Ritz values and coefficients from all blocks but the last, and up to ``rank`` residuals.

    A Ritz vector's residual lies entirely in the last block, so it costs no further product.
    """
    values, coefficients = space.compute_ritz_pairs(0, space.last_block_start)
    count = count_significant(values, rank)
    last_block = slice(space.last_block_start, space.size)
    errors = space.projected[: space.last_block_start, last_block].T @ coefficients[:, :count]
    weighted = space.projected[last_block, last_block] @ errors / values[:count] if is_row_gram else errors
    return values, coefficients, np.sqrt(np.abs(errors * weighted).sum(axis=0)) / values[:count]


def compute_leading_eigenpairs(
    operator: Operator,
    dimension: int,
    rank: int,
    tolerance: float,
    rng: np.random.Generator,
    dtype: DTypeLike,
    is_row_gram: bool,
    spare_count: int = 0,
    can_return_view: bool = False,
) -> Eigenpairs:
    """Return up to ``rank`` pairs with ``‖C u − λ u‖ ≤ tolerance · λ``, missing no larger eigenvalue.

    With ``is_row_gram`` the operator is A Aᵀ, and the residuals are those of ``u = Aᵀv / σ`` under AᵀA.
    Stores about 2 to 4 times ``rank`` vectors of length ``dimension``. Raises ``PrecisionError`` if
    ``dtype`` must be float64. Up to ``spare_count`` further Ritz pairs follow, which are less accurate.
    With ``can_return_view``, the vectors may be a column slice of the Krylov basis, and so not contiguous.
    """
    # With a looser tolerance the guard would reject a vector, and a restart costs more than extra steps.
    capacity, tolerance = get_krylov_capacity(rank), min(tolerance, GUARD_MARGIN - 1)
    if dimension <= capacity:
        return _solve_dense(operator, dimension, rank, spare_count)
    memory_capacity = BASIS_MEMORY_BYTES // (dimension * np.dtype(dtype).itemsize)
    capacity = min(capacity, max(memory_capacity, capacity - 7 * rank // 4))
    retained_count, width = rank + rank // 4 + LANES, LANES
    space = _KrylovSpace(operator, rng.standard_normal((dimension, width)).astype(dtype), capacity, rng)
    # A convergence check is serial and costs several steps, and text spectra need this many vectors.
    next_check_size = 3.0 * rank + 2 * LANES
    for _ in range(_MAX_RESTARTS * capacity // LANES):
        space.extend_basis()
        if (space.size + LANES / 2 >= next_check_size or space.is_full) and space.last_block_start >= rank:
            all_values, coefficients, residuals = _evaluate_ritz_pairs(space, rank, is_row_gram)
            values = all_values[: len(residuals)]
            condition_numbers = values[0] / values
            noise = np.finfo(space.basis.dtype).eps * condition_numbers ** (1.5 if is_row_gram else 1)
            if dtype == np.float32 and (len(values) < rank or 10 * noise[-1] > tolerance):
                raise PrecisionError
            excess = (residuals / np.maximum(tolerance, np.finfo(np.float64).eps * condition_numbers)).max()
            next_check_size = space.size * (1 + np.clip(np.log(max(excess, 1)) / 4, 0.04, 0.3))
            if excess <= 1:
                count = _count_with_spares(all_values, rank, spare_count)
                needs_guard = len(values) < rank or _has_eigenvalue_cluster(values)
                in_place = can_return_view and not needs_guard
                vectors = space.build_ritz_vectors(0, coefficients[:, :count], in_place)
                min_eigenvalue = values[-1] if len(values) == rank else NOISE_THRESHOLD * values[0]
                missed = None
                if needs_guard:
                    missed = find_missed_directions(operator, vectors[:, : len(values)], min_eigenvalue, rng)
                if missed is None:
                    is_precise = residuals.max() > 30 * noise[-1]
                    return Eigenpairs(all_values[:count], vectors, residuals if is_precise else None)
                # A block finds no more copies of a repeated eigenvalue than it has columns.
                can_widen = retained_count + width + LANES <= capacity
                space.restart_basis(retained_count, missed if can_widen else None)
                width += LANES * can_widen
                next_check_size = retained_count + 2 * width
        if space.is_full:
            # Count the estimated remaining steps from the restart.
            next_check_size = retained_count + max(next_check_size - space.size, 3 * width)
            space.restart_basis(retained_count)
    raise ArithmeticError(
        f"the residual did not reach the tolerance {tolerance:g} within {_MAX_RESTARTS} restarts; "
        "raise the tolerance"
    )
