"""Quality statistics of a basis, and the history of earlier ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.jit import Float64Array
from eigenstream.models.basis import Basis
from eigenstream.models.parts import Part
from eigenstream.schemas.reports import ComponentProgress, Milestone

_HISTORY_LENGTH = 50


@dataclass(frozen=True)
class StreamProgress:
    """A model's counters at one point in its stream."""

    sequence: int = 0
    """The number of records applied."""
    changes: int = 0
    """The number of learned observations added or removed."""
    observations: float = 0
    """The number of learned observations that remain."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "StreamProgress":
        return cls(sequence=state["sequence"], changes=state["changes"], observations=state["observations"])

    def to_state(self) -> dict[str, Any]:
        return {"sequence": self.sequence, "changes": self.changes, "observations": self.observations}


class TrainingSnapshot(NamedTuple):
    """The state from which a sequential learner resumes."""

    scalar_state: Mapping[str, Any]
    part: Part


@dataclass(frozen=True)
class FitStatistics:
    """The spectrum and residuals of the basis in use, and the data that they describe."""

    part: Part
    """``eigenvalues``; each component's ``residuals`` (NaN if unknown) and ``movement``; the largest residual
    of each of two ``sides``; and a ``history`` with the fields of a ``Milestone`` in each row."""
    seen: StreamProgress
    rank: int
    energy: float
    """The sum of the squared entries of the matrix."""
    measured: bool
    """Whether the residuals were measured on all the data, with no stronger direction outside the basis."""
    tolerance: float
    """The tolerance that the basis was computed for."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """A sequential learner's scalar state. Its arrays are in ``part``."""

    @classmethod
    def create_empty(cls, rank: int) -> "FitStatistics":
        empty = np.zeros(0)
        part = {
            "eigenvalues": empty,
            "residuals": empty,
            "sides": empty,
            "movement": empty,
            "history": np.zeros((0, 4)),
        }
        return cls(part, StreamProgress(), rank, 0, measured=True, tolerance=0)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], part: Part) -> "FitStatistics":
        return cls(
            part=part,
            seen=StreamProgress.from_state(state["seen"]),
            rank=state["rank"],
            energy=state["energy"],
            measured=state["measured"],
            tolerance=state["tolerance"],
            training=state["training"],
        )

    def to_state(self) -> dict[str, Any]:
        """Return the scalar fields under their stored keys. ``part`` is stored separately."""
        return {
            "seen": self.seen.to_state(),
            "rank": self.rank,
            "energy": self.energy,
            "measured": self.measured,
            "tolerance": self.tolerance,
            "training": self.training,
        }

    def create_successor(
        self,
        basis: Basis,
        residuals: Float64Array | None,
        movement: Float64Array,
        seen: StreamProgress,
        *,
        energy: float,
        measured: bool,
        tolerance: float,
        training: TrainingSnapshot | None = None,
    ) -> "FitStatistics":
        """Return the fit of the next ``basis``, and append it to the history.

        ``residuals`` is None if unknown, and has a row for each side of a pairs model.
        """
        component_residuals, side_residuals = np.full(basis.effective_rank, np.nan), np.zeros(0)
        if residuals is not None and residuals.ndim == 2:
            side_residuals = residuals[:, : len(component_residuals)].max(axis=1, initial=0)
            residuals = residuals.max(axis=0)
        if residuals is not None:
            component_residuals[: len(residuals)] = residuals[: len(component_residuals)]
        part = {
            "eigenvalues": basis.eigenvalues,
            "residuals": component_residuals,
            "sides": side_residuals,
            "movement": movement,
        }
        part |= training.part if training else {}
        fit = FitStatistics(
            part, seen, basis.rank, energy, measured, tolerance, training.scalar_state if training else {}
        )
        milestone = [
            seen.observations,
            np.nan if fit.residual is None else fit.residual,
            basis.effective_rank,
            fit.energy_share,
        ]
        part["history"] = np.array([milestone], float)
        return fit.continue_history(self)

    def continue_history(self, previous: "FitStatistics") -> "FitStatistics":
        """Return this fit, with its milestone appended to the history of ``previous``."""
        history = np.vstack([previous.part["history"][1 - _HISTORY_LENGTH :], self.part["history"][-1:]])
        return replace(self, part={**self.part, "history": history})

    @property
    def residual(self) -> float | None:
        """The largest residual, or None if it is unknown or the basis has no vectors."""
        residuals = self.part["residuals"]
        return _nan_to_none(residuals.max()) if len(residuals) else None

    @property
    def side_residuals(self) -> list[float]:
        return self.part["sides"].tolist() or [0, 0]

    @property
    def energy_share(self) -> float:
        return min(float(self.part["eigenvalues"][: self.rank].sum()) / self.energy, 1) if self.energy else 0

    @cached_property
    def components(self) -> list[ComponentProgress]:
        """The progress of each component. It is cached because clients poll for it."""
        values = np.sqrt(self.part["eigenvalues"][: self.rank])
        columns = (values, self.part["residuals"], self.part["movement"])
        return [
            ComponentProgress(singular_value=value, residual=_nan_to_none(residual), movement=movement)
            for value, residual, movement in np.transpose(columns).tolist()
        ]

    def list_history(self) -> list[Milestone]:
        return [
            Milestone(
                observations=observations,
                residual=_nan_to_none(residual),
                effective_rank=rank,
                energy_share=energy_share,
            )
            for observations, residual, rank, energy_share in self.part["history"].tolist()
        ]


def _nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
