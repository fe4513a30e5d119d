"""Context-dependent mixing weights: a softmax over the experts, fitted to held-out events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from eigenstream.kernels.experts import apply_gate
from eigenstream.kernels.jit import BoolArray, Float64Array, Float64Matrix, Matrix
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.parts import Part

_L2_PENALTY = 3.0
"""Applies to the coefficients of standardized features, and keeps a small model near its prior weights."""
_MAX_ITERATIONS = 60
_MAX_RUN_LENGTH = 64
"""Adjacent events share a topic, so each run of them is assigned to one half of the cross-validation."""
_MIN_FEATURE_STD = 0.5


class GateExamples(NamedTuple):
    """Training data for a gate, with a column for each held-out event."""

    prior_weights: Float64Matrix
    features: Matrix
    expert_probabilities: Float64Matrix
    event_weights: Float64Array

    @classmethod
    def concatenate(cls, blocks: Sequence["GateExamples"]) -> "GateExamples":
        return cls(*(np.concatenate(field, axis=-1) for field in zip(*blocks, strict=True)))


@dataclass(frozen=True)
class Gate:
    part: Part
    """``slopes`` and ``intercepts``, and the range of each feature in training: ``least`` and ``most``."""

    def compute_weights(
        self, prior_weights: Float64Matrix, features: Matrix, unknown_probabilities: Float64Array
    ) -> Float64Matrix:
        """Return weights that sum to ``1 − unknown_probabilities``, with ``features`` clipped to range."""
        part = self.part
        return apply_gate(
            prior_weights,
            features,
            part["slopes"],
            part["intercepts"],
            part["least"],
            part["most"],
            unknown_probabilities,
        )


def _compute_softmax(examples: GateExamples, theta: Float64Matrix) -> Float64Matrix:
    limit = np.full((len(examples.features), 1), np.inf)
    gate = Gate({"slopes": theta, "intercepts": np.zeros((len(theta), 1)), "least": -limit, "most": limit})
    return gate.compute_weights(
        examples.prior_weights, examples.features, np.zeros(len(examples.event_weights))
    )


def minimize_loss(
    compute_loss: Callable[[Float64Array], tuple[float, Float64Array]], parameter_count: int, penalty: float
) -> Float64Array:
    """Return the θ that minimizes loss + ``penalty · ‖θ‖² / 2``. ``compute_loss`` also gives the gradient."""

    def compute_objective(theta: Float64Array) -> tuple[float, Float64Array]:
        loss, gradient = compute_loss(theta)
        return loss + penalty * float(theta @ theta) / 2, gradient + penalty * theta

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
    return scipy.optimize.minimize(
        compute_objective, np.zeros(parameter_count), jac=True, method="L-BFGS-B", options=options
    ).x


def _fit_coefficients(examples: GateExamples) -> Float64Matrix:
    prior_weights, features, expert_probabilities, event_weights = examples
    expert_count = len(prior_weights)

    def compute_loss(theta: Float64Array) -> tuple[float, Float64Array]:
        weights = _compute_softmax(examples, theta.reshape(expert_count, -1))
        contributions = weights * expert_probabilities
        probabilities = contributions.sum(axis=0)
        gradient = ((weights - contributions / probabilities) * event_weights) @ features.T
        return -event_weights @ np.log(probabilities), gradient.ravel()

    return minimize_loss(compute_loss, expert_count * len(features), _L2_PENALTY).reshape(expert_count, -1)


def fit_gate(examples: GateExamples) -> tuple[Gate, Float64Array]:
    """Return the mean of the fits to two halves, and each event's probability under the other half's fit."""
    event_count = len(examples.event_weights)
    features = examples.features.astype(float) if event_count else np.zeros((len(examples.features), 1))
    means = features.mean(axis=1, keepdims=True)
    deviations = features.std(axis=1, keepdims=True).clip(_MIN_FEATURE_STD)
    standardized = np.vstack([np.ones(event_count), (examples.features - means) / deviations])
    examples = examples._replace(features=standardized)
    in_first_half = np.arange(event_count) // np.clip(event_count // 8, 1, _MAX_RUN_LENGTH) % 2 == 0

    def select_examples(mask: BoolArray) -> GateExamples:
        return GateExamples(*(field.compress(mask, axis=-1) for field in examples))

    fits = parallel_map(_fit_coefficients, [select_examples(in_first_half), select_examples(~in_first_half)])
    probabilities = np.empty(event_count)
    for theta, mask in zip(fits, [~in_first_half, in_first_half], strict=True):
        held_out = select_examples(mask)
        probabilities[mask] = (_compute_softmax(held_out, theta) * held_out.expert_probabilities).sum(axis=0)
    theta = np.mean(fits, axis=0)
    slopes = theta[:, 1:] / deviations.T
    limits = {"least": features.min(axis=1, keepdims=True), "most": features.max(axis=1, keepdims=True)}
    return Gate({"slopes": slopes, "intercepts": theta[:, :1] - slopes @ means, **limits}), probabilities
