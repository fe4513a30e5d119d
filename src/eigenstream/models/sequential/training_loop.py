"""The sequential learner's training loops: many passes over stored data, or one over new data."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array, Matrix
from eigenstream.kernels.lanczos import GUARD_MARGIN, count_significant
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import CancellationCheck, compute_residuals, truncated_svd
from eigenstream.models.fit_statistics import FitStatistics, TrainingSnapshot
from eigenstream.models.sequential.trainer import SequentialTrainer
from eigenstream.models.sequential.training_data import TrainingData
from eigenstream.schemas.settings import ModelSettings

_WORK_PER_REFINEMENT = 1 << 31
"""In multiply-adds."""
_OVERHEAD_PER_PASS = 1 << 18
_MAX_SWEEPS = 6
_THRESHOLD_DIVISOR = 3
"""The factor by which each additional sweep tightens the threshold."""


class TrainingResult(NamedTuple):
    sides: list[Matrix]
    """One matrix of vectors for documents. For pairs, the left and the right."""
    eigenvalues: Float64Array
    training: TrainingSnapshot
    residuals: Float64Array | None = None
    """A row for each side."""
    is_verified: bool = False
    """Whether the residuals are within the tolerance, and no vector is missing."""


def _sort_components(
    data: TrainingData, vectors: Float64Matrix, values: Float64Array
) -> tuple[list[Matrix], Float64Array]:
    """Return each side's vectors and the eigenvalues, largest first.

    ``values`` are eigenvalues for documents, and signed singular values for pairs.
    """
    sides = data.split_sides(vectors)
    eigenvalues = np.abs(values) ** len(sides)
    sides[0] *= np.where(values < 0, -1, 1)
    order = np.argsort(-eigenvalues, kind="stable")
    order = order[: count_significant(eigenvalues[order], len(order))]
    return [dense.pad_columns(side[:, order], np.float64) for side in sides], eigenvalues[order]


def train_on_stream(
    data: TrainingData, settings: ModelSettings, fit: FitStatistics, check_cancelled: CancellationCheck
) -> TrainingResult:
    """Resume the learner in ``fit``, and present the new observations ``data`` once, in arrival order."""
    trainer = SequentialTrainer(settings, data, fit)
    total_count = trainer.state.presentation_count + len(data.presentation_order)
    trainer.present_observations(data.presentation_order, check_cancelled)
    vectors, mean_values = trainer.compute_eigenpairs()
    trainer.state.presentation_count = total_count
    return TrainingResult(*_sort_components(data, vectors, mean_values * total_count), trainer.to_snapshot())


def _measure_components(
    trainer: SequentialTrainer, data: TrainingData, matrix: ScaledMatrix, check_cancelled: CancellationCheck
) -> tuple[list[Matrix], Float64Array, Float64Array]:
    """Return each side's vectors, the eigenvalues, and each side's exact residuals on ``matrix``."""
    vectors, _ = trainer.compute_eigenpairs()
    values = np.einsum("ij,ij->j", vectors, data.apply_operator(vectors)) if vectors.size else np.zeros(0)
    sides, eigenvalues = _sort_components(data, vectors, values / data.side_count)
    matrices = [matrix.build_transpose(), matrix] if len(sides) == 2 else [matrix]
    residuals = [
        compute_residuals(side_matrix, side, len(eigenvalues), check_cancelled)
        for side_matrix, side in zip(matrices, sides, strict=True)
    ]
    return sides, eigenvalues, np.array(residuals)


def train_on_stored(
    data: TrainingData,
    matrix: ScaledMatrix,
    settings: ModelSettings,
    fit: FitStatistics,
    change_count: int,
    check_cancelled: CancellationCheck,
) -> TrainingResult:
    """Resume the learner in ``fit`` for about a second of shuffled passes over ``data``.

    Residuals are measured on ``matrix``, the same data as a matrix, and ``change_count`` identifies its
    version. The result's training state records whether more passes are needed.
    """
    trainer = SequentialTrainer(settings, data, fit)
    state, target = trainer.state, [change_count, settings.rank, settings.tolerance]
    # Only a threshold that is derived from the tolerance may be tightened to meet it.
    is_threshold_derived = trainer.learner.criterion == "residual" and trainer.learner.threshold is None
    if state.is_stopped and state.target[:2] == target[:2] and state.target[2] < settings.tolerance:
        # The same vectors are evaluated again under the looser tolerance.
        state.target = target
    if state.target != target and (not state.target or state.is_stopped or trainer.is_finished):
        # The block solver is used only for verification: it gives the vector count and the last eigenvalue.
        exact_eigenvalues = truncated_svd(
            matrix, settings.rank, settings.tolerance, trainer.rng, check_cancelled
        ).eigenvalues
        state.count, state.min_eigenvalue = len(exact_eigenvalues), float(exact_eigenvalues[-1:].sum())
        state.target = target
        state.restart_count = 0
        state.is_initialized = state.has_diverged = False
        # Any other criterion would accept an old vector that has stopped moving, even if it is wrong.
        threshold = trainer.learner.get_threshold(settings.tolerance)
        _start_sweep(trainer, threshold, warm_start=is_threshold_derived)
    # Repeating the observations in reverse cancels most of the bias that their order introduces.
    shuffled = np.random.default_rng(settings.seed).permutation(data.presentation_order)
    order = np.concatenate([shuffled, shuffled[::-1]])
    work = 0
    while not trainer.is_finished and work < _WORK_PER_REFINEMENT:
        work += _run_pass(trainer, data, order, check_cancelled)

    sides, eigenvalues, residuals = _measure_components(trainer, data, matrix, check_cancelled)
    has_sweep_ended = trainer.is_finished and state.target == target
    has_all_vectors = len(eigenvalues) == state.count and bool(
        (GUARD_MARGIN * eigenvalues >= state.min_eigenvalue).all()
    )
    is_verified = has_sweep_ended and has_all_vectors and bool(residuals.max(initial=0) <= settings.tolerance)
    can_improve = (
        is_threshold_derived
        and state.restart_count + 1 < _MAX_SWEEPS
        and not (state.has_diverged or trainer.has_reached_pass_limit)
    )
    state.is_stopped = has_sweep_ended and (is_verified or not can_improve)
    if has_sweep_ended and not state.is_stopped:
        # An early vector's error is amplified in the residual of a later vector with a smaller eigenvalue.
        state.restart_count += 1
        _start_sweep(trainer, state.threshold / _THRESHOLD_DIVISOR, warm_start=has_all_vectors)
    return TrainingResult(sides, eigenvalues, trainer.to_snapshot(), residuals, is_verified)


def _start_sweep(trainer: SequentialTrainer, threshold: float, warm_start: bool) -> None:
    trainer.state.stage = 0
    trainer.state.threshold = threshold
    if not warm_start:
        trainer.vectors[:] = 0


def _run_pass(
    trainer: SequentialTrainer, data: TrainingData, order: Int64Array, check_cancelled: CancellationCheck
) -> int:
    """Run one pass unless the active vectors have converged, and return its approximate multiply-adds."""
    state = trainer.state
    stage = state.stage
    if trainer.learner.criterion == "residual":
        trainer.evaluate_residuals()
    if state.stage == stage:
        trainer.present_observations(order, check_cancelled)
    if state.stage == stage:
        state.pass_count += 1
        if trainer.has_reached_pass_limit:
            trainer.freeze_active()
    coordinate_count = len(trainer.vectors)
    if trainer.learner.staged:
        work_per_vector = 2 * data.observations.rows.nonzero_count + 4 * len(order) + coordinate_count
        return _OVERHEAD_PER_PASS + work_per_vector * (stage + 16)
    return _OVERHEAD_PER_PASS + len(order) * coordinate_count * state.count
