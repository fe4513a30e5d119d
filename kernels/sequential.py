"""GHA and AGHA for one observation at a time, as formulated in the thesis.

An observation is a vector a, or a pair (a, b) whose sides occupy consecutive coordinate ranges. With y the
activation of the other side, or for GHA of the same side, vector n is updated by

    explicit rate r    uₙ += r y (a − Σ_{i≤n} (uᵢ·a) uᵢ)
    implicit rate      uₙ += y (a − Σ_{i<n} (ûᵢ·a) ûᵢ),   where activations are those of unit vectors

Amnesia l first scales uₙ by ``age / (age + l)``, so that the implicit rate decays as (1 + l) / age.
"""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import (
    Float32Array,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.thread_pool import limit_blas_threads

ACTIVATION, STRENGTH = range(2)
"""Columns of a vector's moments: the running mean of |y|, and its eigenvalue per observation."""
_ACTIVATION_WINDOW = 100
_STRENGTH_AMNESIA = 3
_SCALE, _SQUARED_NORM = range(2)
"""Columns of ``scalars`` in ``_train_staged``."""
_MIN_SCALE = 1e-30
_TINY = 1e-300


class Observations(NamedTuple):
    rows: CsrMatrix
    """One row for each side of each observation, with no duplicate columns."""
    weights: Float64Array
    bounds: Int64Array
    """The offset of each side's coordinates, then the total coordinate count."""


class LearningRule(NamedTuple):
    rate: float
    """The explicit learning rate, or 0 for the implicit rate."""
    amnesia: float = 0
    integrated: bool = False
    """For staged GHA: whether to integrate the update, as if the observation came in many small parts."""


@inline_kernel
def _update_moments(
    moments: Float64Array, first_activation: float, last_activation: float, weight: float, age: int
) -> None:
    moments[ACTIVATION] += (
        np.sqrt(abs(first_activation * last_activation)) - moments[ACTIVATION]
    ) / _ACTIVATION_WINDOW
    moments[STRENGTH] += (
        (weight * first_activation * last_activation - moments[STRENGTH])
        * (1 + _STRENGTH_AMNESIA)
        / (age + _STRENGTH_AMNESIA)
    )


@kernel
def _train_staged(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    weights: Float64Array,
    bounds: Int64Array,
    rate: float,
    amnesia: float,
    integrated: bool,
    order: Int64Array,
    age: int,
    frozen: Float64Matrix,
    undeflated: Out[Float64Array],
    projections: Out[Float64Matrix],
    scalars: Out[Float64Matrix],
    moments: Out[Float64Array],
) -> None:
    """Train ``u = s (u′ − U h)`` against ``frozen`` U (coordinates, k), in O(nnz · k) per observation.

    Updates ``moments`` and ``undeflated``, which is u′. For each side it updates a row of ``projections``,
    ``h = Uᵀu′``, and a row of ``scalars``: s and ‖u′‖².
    """
    side_count, frozen_count = projections.shape
    d = np.empty((side_count, frozen_count))
    overlap = np.empty(side_count)
    input_energy = np.empty(side_count)
    y = np.empty(side_count)
    for observation in order:
        age += 1
        for side in range(side_count):
            row = observation * side_count + side
            dot_product = energy = deflation = frozen_energy = explained_energy = 0.0
            for j in range(frozen_count):
                d[side, j] = 0
            for p in range(indptr[row], indptr[row + 1]):
                term, value = np.uint32(columns[p]), np.float64(values[p])
                dot_product, energy = dot_product + undeflated[term] * value, energy + value * value
                for j in range(frozen_count):
                    d[side, j] += frozen[term, j] * value
            for j in range(frozen_count):
                deflation = deflation + projections[side, j] * d[side, j]
                frozen_energy = frozen_energy + projections[side, j] ** 2
                explained_energy += d[side, j] ** 2
            overlap[side], input_energy[side] = dot_product, energy
            y[side] = (dot_product - deflation) * (
                scalars[side, _SCALE]
                if rate
                else max(scalars[side, _SQUARED_NORM] - frozen_energy, _TINY) ** -0.5
            )
        _update_moments(moments, y[0], y[side_count - 1], weights[observation], age)
        for side in range(side_count):
            row = observation * side_count + side
            step = weights[observation] * y[side_count - 1 - side] * (rate or 1.0)
            decay = 1 - step * y[side] if rate else age / (age + amnesia)
            scale = scalars[side, _SCALE] = scalars[side, _SCALE] * decay
            if integrated:
                # A single full step undershoots on a long document, and more passes do not remove that bias.
                x = (
                    (input_energy[0] - explained_energy - y[0] ** 2)
                    * weights[observation]
                    / np.sqrt(max(scalars[0, _SQUARED_NORM] - frozen_energy, _TINY))
                )
                step *= 1 + min(x, 1) * (1 / 2 + min(x, 1) / 6)
            if abs(scale) < _MIN_SCALE:
                undeflated[bounds[side] : bounds[side + 1]] *= scale
                projections[side] *= scale
                overlap[side] *= scale
                scalars[side, _SQUARED_NORM] *= scale**2
                scalars[side, _SCALE] = 1
            step /= scalars[side, _SCALE]
            for p in range(indptr[row], indptr[row + 1]):
                undeflated[np.uint32(columns[p])] += step * values[p]
            for j in range(frozen_count):
                projections[side, j] += step * d[side, j]
            scalars[side, _SQUARED_NORM] += step * (2 * overlap[side] + step * input_energy[side])


@kernel
def _train_simultaneous(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float32Array,
    weights: Float64Array,
    bounds: Int64Array,
    rate: float,
    amnesia: float,
    order: Int64Array,
    age: int,
    vectors: Out[Float64Matrix],
    moments: Out[Float64Matrix],
) -> None:
    """Update every row of ``vectors`` and ``moments``, in O(vectors.size) per observation in ``order``."""
    side_count, residual = len(bounds) - 1, np.empty(vectors.shape[1])
    y, inverse_norm = np.empty(side_count), np.ones(side_count)
    for observation in order:
        age += 1
        residual[:] = 0
        for p in range(indptr[observation * side_count], indptr[(observation + 1) * side_count]):
            residual[columns[p]] = values[p]
        for n in range(len(vectors)):
            vector = vectors[n]
            for side in range(side_count):
                side_vector = vector[bounds[side] : bounds[side + 1]]
                row = observation * side_count + side
                dot_product = 0.0
                for p in range(indptr[row], indptr[row + 1]):
                    dot_product += vector[columns[p]] * values[p]
                inverse_norm[side] = 1.0 if rate else max(side_vector @ side_vector, _TINY) ** -0.5
                y[side] = dot_product * inverse_norm[side]
            _update_moments(moments[n], y[0], y[side_count - 1], weights[observation], age)
            for side in range(side_count):
                step = weights[observation] * y[side_count - 1 - side] * (rate or 1.0)
                decay = 1 - step * y[side] if rate else age / (age + amnesia)
                coefficient = y[side] * inverse_norm[side]
                side_vector = vector[bounds[side] : bounds[side + 1]]
                side_residual = residual[bounds[side] : bounds[side + 1]]
                for t in range(len(side_vector)):
                    side_vector[t], side_residual[t] = (
                        decay * side_vector[t] + step * side_residual[t],
                        side_residual[t] - coefficient * side_vector[t],
                    )


class StagedTrainer:
    """A trainer for one vector: the column ``active``, which is orthogonal to ``frozen`` on each side."""

    @limit_blas_threads()
    def __init__(
        self, frozen: Float64Matrix, active: Float64Matrix, data: Observations, rule: LearningRule
    ) -> None:
        self._frozen, self._undeflated = np.ascontiguousarray(frozen), active[:, 0].copy()
        self._data, self._rule = data, rule
        self._projections = np.zeros((len(data.bounds) - 1, frozen.shape[1]))
        self._scalars = np.array([[1, side @ side] for side in np.split(self._undeflated, data.bounds[1:-1])])

    def present_observations(self, order: Int64Array, age: int, moments: Float64Matrix) -> None:
        """Train on the observations at the indices ``order``, after ``age`` others. Updates ``moments``."""
        rows, weights, bounds = self._data
        state = self._frozen, self._undeflated, self._projections, self._scalars, moments[0]
        _train_staged(*rows, weights, bounds, *self._rule, order, age, *state)

    def compute_norms(self) -> Float64Array:
        """Return the norm of each active vector, summed over the sides."""
        squares = self._scalars[:, 1] - np.square(self._projections).sum(axis=1)
        return (np.abs(self._scalars[:, 0]) * np.sqrt(squares.clip(0))).sum(keepdims=True)

    @limit_blas_threads()
    def get_active_vectors(self) -> Float64Matrix:
        split_arrays = (
            np.split(array, self._data.bounds[1:-1]) for array in (self._undeflated, self._frozen)
        )
        sides = zip(*split_arrays, self._projections, self._scalars[:, 0], strict=True)
        vector = np.concatenate([scale * (undeflated - frozen @ h) for undeflated, frozen, h, scale in sides])
        return vector[:, None]


class SimultaneousTrainer:
    """A dense trainer for all ``active`` columns at once, with the interface of ``StagedTrainer``."""

    def __init__(self, active: Float64Matrix, data: Observations, rule: LearningRule) -> None:
        self._vectors, self._data, self._rule = active.T.copy(), data, rule

    @limit_blas_threads()
    def present_observations(self, order: Int64Array, age: int, moments: Float64Matrix) -> None:
        rows, weights, bounds = self._data
        _train_simultaneous(
            *rows, weights, bounds, self._rule.rate, self._rule.amnesia, order, age, self._vectors, moments
        )

    def compute_norms(self) -> Float64Array:
        return np.sqrt(np.add.reduceat(np.square(self._vectors), self._data.bounds[:-1], axis=1)).sum(axis=1)

    def get_active_vectors(self) -> Float64Matrix:
        return self._vectors.T
