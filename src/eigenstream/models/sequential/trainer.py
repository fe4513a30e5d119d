"""The state machine of the sequential learner: which vectors are active, and when they are frozen."""

from typing import Any

import numpy as np

from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array
from eigenstream.kernels.sequential import (
    ACTIVATION,
    STRENGTH,
    LearningRule,
    SimultaneousTrainer,
    StagedTrainer,
)
from eigenstream.kernels.svd import CancellationCheck
from eigenstream.models.fit_statistics import FitStatistics, TrainingSnapshot
from eigenstream.models.parts import Part
from eigenstream.models.sequential.learning_rate import adapt_gains
from eigenstream.models.sequential.training_data import FLOAT64_TINY, TrainingData
from eigenstream.models.sequential.training_state import TrainingState
from eigenstream.schemas.settings import ModelSettings, SequentialLearner

_MAX_PASSES, _MAX_ADAPTIVE_PASSES = 1000, 10_000
_WINDOW_SIZE = 500
"""The number of presentations between evaluations of the criterion."""
_AMNESIA = 3.0
_INITIAL_NORM = 0.01
_NEW_COORDINATE_NOISE = 0.01
_MIN_ORTHOGONAL_NORM = 0.1
"""A unit vector with a smaller component orthogonal to the frozen vectors is initialized at random."""
_PREVIOUS_ACTIVATION = 2

_KernelTrainer = StagedTrainer | SimultaneousTrainer


class SequentialTrainer:
    """A mutable copy of a sequential learner's state.

    The columns of ``vectors`` are the frozen vectors, the active ones, then old ones to warm-start from.
    """

    def __init__(self, settings: ModelSettings, data: TrainingData, fit: FitStatistics) -> None:
        assert isinstance(settings.learner, SequentialLearner)
        self.learner, self._data = settings.learner, data
        self.moments = np.zeros((settings.rank, 3))
        """For each vector, the kernels' two statistics, then its mean activation in the previous window."""
        if fit.training:
            self.state = TrainingState.from_state(fit.training)
            self.moments[: len(fit.part["moments"])] = fit.part["moments"][: settings.rank]
        else:
            self.state = TrainingState(settings.rank, self.learner.get_threshold(settings.tolerance))
        self.rng = np.random.default_rng([settings.seed, self.state.presentation_count])
        self.vectors = self._restore_vectors(fit.part, "training", settings.rank)
        self._previous_units = self._restore_vectors(fit.part, "anchor", settings.rank)
        """The normalized active vectors at the end of the previous window."""
        self._freeze_leading(min(self.state.stage, self._max_vector_count))

    def _restore_vectors(self, part: Part, name: str, rank: int) -> Float64Matrix:
        """Return the stored vectors ``name``, stacked and mapped to the current coordinates."""
        vectors = np.zeros((self._data.observations.bounds[-1], rank))
        for side_index, side in enumerate(self._data.split_sides(vectors)):
            if (stored := part.get(f"{name}{side_index}")) is None:
                continue
            _, new_rows, stored_rows = np.intersect1d(
                self._data.coordinates[side_index],
                part[f"coordinates{side_index}"],
                assume_unique=True,
                return_indices=True,
            )
            if name == "training" and len(new_rows) < len(side):
                # With exact zeros, a vector could never reach terms that do not co-occur with its terms.
                scales = _NEW_COORDINATE_NOISE * np.linalg.norm(stored[:, :rank], axis=0) / np.sqrt(len(side))
                side[:, : stored.shape[1]] = self.rng.standard_normal((len(side), len(scales))) * scales
                side[:, : self.state.stage] = 0
            side[new_rows, : stored.shape[1]] = stored[stored_rows, :rank]
        return vectors

    def to_snapshot(self) -> TrainingSnapshot:
        arrays: dict[str, list[Any]] = {
            "coordinates": self._data.coordinates,
            "training": self._data.split_sides(self.vectors),
            "anchor": self._data.split_sides(self._previous_units[:, : 1 if self.learner.staged else None]),
        }
        part = {f"{name}{index}": side for name, sides in arrays.items() for index, side in enumerate(sides)}
        return TrainingSnapshot(self.state.to_state(), part | {"moments": self.moments})

    @property
    def _max_vector_count(self) -> int:
        return min(self.state.count, self.vectors.shape[1], *map(len, self._data.coordinates))

    @property
    def is_finished(self) -> bool:
        return self.state.has_diverged or self.state.stage >= self._max_vector_count

    @property
    def has_reached_pass_limit(self) -> bool:
        """Whether the active vectors have used all their passes. An adaptive rate converges for longer."""
        is_adaptive = self.learner.rate == "hybrid" and self.learner.criterion == "residual"
        return self.state.pass_count >= (_MAX_ADAPTIVE_PASSES if is_adaptive else _MAX_PASSES)

    @property
    def _active_columns(self) -> slice:
        stage = self.state.stage
        return slice(stage, stage + 1 if self.learner.staged else self._max_vector_count)

    @property
    def _frozen_vectors(self) -> Float64Matrix:
        return self.vectors[:, : self.state.stage]

    def _initialize_active(self) -> None:
        """Set the active vectors to their old directions, or random ones, orthogonal to the frozen ones."""
        data, active = self._data, self._active_columns
        initial = data.normalize_sides(self.vectors[:, active])
        for side, frozen in zip(
            data.split_sides(initial), data.split_sides(self._frozen_vectors), strict=True
        ):
            is_degenerate = np.linalg.norm(side - frozen @ (frozen.T @ side), axis=0) < _MIN_ORTHOGONAL_NORM
            side[:, is_degenerate] = self.rng.standard_normal((len(side), int(is_degenerate.sum())))
            side -= frozen @ (frozen.T @ side)
        has_explicit_rate = not isinstance(self.learner.rate, str)
        norm = 1 if has_explicit_rate else _INITIAL_NORM * (data.mean_step_norm or 1)
        self._previous_units[:, : initial.shape[1]] = initial = data.normalize_sides(initial)
        self.vectors[:, active] = initial * norm
        self.moments[active] = 0
        self.state.active_presentation_count = self.state.pass_count = 0
        self.state.gains = []
        self.state.is_initialized = True

    def _freeze_leading(self, count: int) -> None:
        self.vectors[:, :count] = self._data.orthonormalize_sides(self.vectors[:, :count])
        self.state.stage = count

    def freeze_active(self) -> None:
        """End the training of the active vectors."""
        self._freeze_leading(self._active_columns.stop)
        self.state.is_initialized = False

    def present_observations(self, indices: Int64Array, check_cancelled: CancellationCheck) -> None:
        """Train on the observations ``indices``, advancing a stage whenever a running criterion is met."""
        state = self.state
        while len(indices) and not self.is_finished:
            active = self._active_columns
            # New coordinates can allow more vectors, and a zero vector would never be updated.
            if not (state.is_initialized and self.vectors[:, active].any(axis=0).all()):
                self._initialize_active()
            kernel, moments = self._create_kernel_trainer(), self.moments[active].copy()
            is_met = False
            with np.errstate(all="ignore"):
                while len(indices) and not is_met:
                    check_cancelled()
                    remaining = _WINDOW_SIZE - state.active_presentation_count % _WINDOW_SIZE
                    window, indices = np.split(indices, [remaining])
                    kernel.present_observations(window, state.active_presentation_count, moments)
                    state.active_presentation_count += len(window)
                    state.presentation_count += len(window)
                    is_met = len(window) == remaining and self._evaluate_criterion(kernel, moments)
                trained = kernel.get_active_vectors()
                state.has_diverged = not np.isfinite(np.square(trained).sum() + moments.sum())
            if state.has_diverged:
                state.criterion_value = None
                self._previous_units[:] = 0
                return
            self.vectors[:, active], self.moments[active] = trained, moments
            if is_met:
                self.freeze_active()

    def _create_learning_rule(self) -> LearningRule:
        if not isinstance(self.learner.rate, str):
            return LearningRule(self.learner.rate, amnesia=0.0)
        if self.learner.rate == "implicit":
            return LearningRule(0.0, amnesia=0.0)
        if self.learner.criterion == "residual":
            return LearningRule(0.0, amnesia=0.0, integrated=self._data.side_count == 1)
        return LearningRule(0.0, amnesia=_AMNESIA)

    def _create_kernel_trainer(self) -> _KernelTrainer:
        active_vectors, rule = self.vectors[:, self._active_columns], self._create_learning_rule()
        if self.learner.staged:
            return StagedTrainer(self._frozen_vectors, active_vectors, self._data.observations, rule)
        return SimultaneousTrainer(active_vectors, self._data.observations, rule)

    def _evaluate_criterion(self, kernel: _KernelTrainer, moments: Float64Matrix) -> bool:
        """Return whether a running criterion is met. See also ``evaluate_residuals``."""
        if self.learner.criterion == "residual":
            return False
        if self.learner.criterion == "length":
            self.state.criterion_value = float(kernel.compute_norms().min())
            return self.state.criterion_value >= self.state.threshold
        if self.learner.criterion == "movement":
            units = self._data.normalize_sides(kernel.get_active_vectors())
            previous_units = self._previous_units[:, : units.shape[1]]
            differences = self._data.split_sides(units - previous_units)
            change = max(np.linalg.norm(side, axis=0).max() for side in differences)
            previous_units[:] = units
        else:
            current, previous = moments[:, ACTIVATION], moments[:, _PREVIOUS_ACTIVATION]
            change = (np.abs(current - previous) / current.clip(FLOAT64_TINY)).max()
            previous[:] = current
        self.state.criterion_value = float(change)
        return self.state.criterion_value <= self.state.threshold

    def evaluate_residuals(self) -> None:
        """Freeze the active vectors if they meet the threshold, or set the hybrid rate for the next pass."""
        if not self.state.is_initialized:
            self._initialize_active()
        data = self._data
        units = data.orthonormalize_sides(data.normalize_sides(self.vectors[:, self._active_columns]))
        products = data.apply_operator(units)
        values = np.einsum("ij,ij->j", units, products) / data.side_count
        magnitudes = np.abs(values).clip(np.sqrt(FLOAT64_TINY))
        residuals = self._compute_deflated_norms(products - units * values, units) / magnitudes
        self.state.criterion_value = float(residuals.max())
        if self.state.criterion_value <= self.state.threshold:
            self.freeze_active()
        elif self.learner.rate == "hybrid":
            adapt_gains(self.state, values, residuals)
            self.vectors[:, self._active_columns] = units * magnitudes / self.state.gains

    def _compute_deflated_norms(self, errors: Float64Matrix, units: Float64Matrix) -> Float64Array:
        """Return the norm of each column of ``errors`` without its components along earlier vectors.

        Those components are the earlier vectors' error, which training a later vector cannot reduce.
        """
        sides = self._data.split_sides(np.hstack([self._frozen_vectors, units]))
        norms = [
            np.linalg.norm(error - side @ np.triu(side.T @ error, 1 - self.state.stage), axis=0)
            for error, side in zip(self._data.split_sides(errors), sides, strict=True)
        ]
        return np.max(norms, axis=0)

    def compute_eigenpairs(self) -> tuple[Float64Matrix, Float64Array]:
        """Return the nonzero vectors, orthonormal on each side, and their eigenvalues per observation."""
        count = int(np.count_nonzero(self.vectors[:, : self._max_vector_count].any(axis=0)))
        units = self._data.normalize_sides(self.vectors[:, :count])
        return self._data.orthonormalize_sides(units), self.moments[:count, STRENGTH]
