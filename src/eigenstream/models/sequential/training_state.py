"""The scalar state of a sequential learner, which is stored with the model beside its vectors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainingState:
    """The progress of training.

    The *active* vectors are those being trained. A *pass* presents all the data to them, forwards and
    then backwards. A *sweep* trains every vector in turn.
    """

    count: int
    """The number of vectors to learn."""
    threshold: float
    stage: int = 0
    """The number of frozen vectors."""
    is_initialized: bool = False
    """Whether the active vectors have their initial values."""
    active_presentation_count: int = 0
    """The number of presentations to the active vectors."""
    pass_count: int = 0
    """The number of complete passes with the active vectors."""
    presentation_count: int = 0
    criterion_value: float | None = None
    """The criterion's most recently evaluated value."""
    gains: list[float] = field(default_factory=list)
    """For the hybrid rate, the fraction by which a pass lengthens each active vector."""
    lead_index: int = 0
    """The index of the first active vector whose residual is above ``threshold``."""
    captured: float = 0
    """The lead vector's ln λ before the last pass."""
    expected_improvement: float = 0
    """The approximate amount that the last pass should have added to ``captured``."""
    has_diverged: bool = False
    is_stopped: bool = False
    """Whether training has ended until ``target`` changes."""
    restart_count: int = 0
    """The number of additional sweeps, each with a tighter threshold, for the same ``target``."""
    target: list[float] = field(default_factory=list)
    """The model's change count, rank and tolerance at the start of the first sweep."""
    min_eigenvalue: float = 0
    """The smallest true eigenvalue that the basis should have."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "TrainingState":
        return cls(
            count=state["count"],
            threshold=state["threshold"],
            stage=state["stage"],
            is_initialized=state["begun"],
            active_presentation_count=state["age"],
            pass_count=state["passes"],
            presentation_count=state["presentations"],
            criterion_value=state["value"],
            gains=list(state["gains"]),
            lead_index=state["lead"],
            captured=state["captured"],
            expected_improvement=state["promised"],
            has_diverged=state["diverged"],
            is_stopped=state["stopped"],
            restart_count=state["sweeps"],
            target=list(state["purpose"]),
            min_eigenvalue=state["weakest"],
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "threshold": self.threshold,
            "stage": self.stage,
            "begun": self.is_initialized,
            "age": self.active_presentation_count,
            "passes": self.pass_count,
            "presentations": self.presentation_count,
            "value": self.criterion_value,
            "gains": list(self.gains),
            "lead": self.lead_index,
            "captured": self.captured,
            "promised": self.expected_improvement,
            "diverged": self.has_diverged,
            "stopped": self.is_stopped,
            "sweeps": self.restart_count,
            "purpose": list(self.target),
            "weakest": self.min_eigenvalue,
        }
