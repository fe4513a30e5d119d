"""Fitting of the mixing weights to events that are subtracted from a copy of the counts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.gate import Gate, GateExamples, fit_gate
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.count_model.mixture import Mixture, Smoothing
from eigenstream.models.count_model.product_of_experts import fit_exponents
from eigenstream.models.parts import Part
from eigenstream.schemas.reports import Perplexities

MAX_HELD_OUT_EVENTS = 24 * 2048
_MAX_FOLD_FRACTION = 1 / 8
_MAX_FOLDS = 4
_MIN_UNKNOWN_SHARE, _GAINS_PER_UNKNOWN = 0.25, (1.5, 3.5)
_TEXT_SMOOTHING = Smoothing(floor=1, singleton_discount=0.3)
"""The low-rank experts are a better back-off than the unigram, so a count of 1 yields more to them."""
_LOSS_WINDOW_EVENTS = 20_000
"""The time constant of the running losses."""


class LogLosses(NamedTuple):
    """Sums of −ln P over ``event_count`` events, with and without the low-rank experts."""

    event_count: float = 0
    low_rank: float = 0
    kneser_ney: float = 0

    @classmethod
    def from_probabilities(
        cls, weights: Float64Array, low_rank: Float64Array, kneser_ney: Float64Array
    ) -> "LogLosses":
        return cls(
            float(weights.sum()), -float(weights @ np.log(low_rank)), -float(weights @ np.log(kneser_ney))
        )

    @classmethod
    def from_state(cls, state: Sequence[float]) -> "LogLosses":
        event_count, low_rank, kneser_ney = state
        return cls(event_count=event_count, low_rank=low_rank, kneser_ney=kneser_ney)

    def to_state(self) -> list[float]:
        return [self.event_count, self.low_rank, self.kneser_ney]

    def add_with_decay(self, newer: "LogLosses", elapsed_events: float) -> "LogLosses":
        """Return the moving sum: these losses, decayed over ``elapsed_events``, plus ``newer``."""
        decay = float(np.exp(-elapsed_events / _LOSS_WINDOW_EVENTS))
        return LogLosses(*(decay * old + new for old, new in zip(self, newer, strict=True)))

    def to_perplexities(self) -> Perplexities | None:
        if not self.event_count:
            return None
        low_rank, kneser_ney = np.exp(np.divide([self.low_rank, self.kneser_ney], self.event_count))
        return Perplexities(low_rank=low_rank, kneser_ney=kneser_ney, tokens=self.event_count)


class Tuning(NamedTuple):
    """The fitted gate and exponents. Without a gate, the low-rank methods fall back to Kneser-Ney."""

    part: Part = MappingProxyType({})
    held_out_losses: LogLosses = LogLosses()
    event_count: float = 0
    """The number of events that the model had learned when it was tuned."""

    @classmethod
    def from_state(cls, scalar_state: Mapping[str, Any], part: Part) -> "Tuning":
        return cls(part, LogLosses.from_state(scalar_state["held_out"]), scalar_state["events"])

    def to_state(self) -> dict[str, Any]:
        return {"held_out": self.held_out_losses.to_state(), "events": self.event_count}

    @property
    def gate(self) -> Gate | None:
        return Gate(self.part) if "slopes" in self.part else None

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(*self.part["smoothing"].tolist()) if "smoothing" in self.part else Smoothing()

    @property
    def exponents(self) -> Matrix | None:
        return self.part.get("exponents")


def plan_folds(event_count: float, max_events: int = MAX_HELD_OUT_EVENTS) -> tuple[int, float]:
    """Return the number and size of the folds to hold out of ``event_count``. A small model needs several."""
    fold_size = min(max_events, _MAX_FOLD_FRACTION * event_count)
    return int(min(_MAX_FOLDS, max_events // max(fold_size, 1))), fold_size


class GatePolicy(NamedTuple):
    min_gain: float
    """The gain over Kneser-Ney, in nats per √events, below which the gate is discarded."""
    protects_known_words: bool = False
    """Whether a known word must be more probable than an unseen one, as it is under Kneser-Ney."""


def _choose_unknown_share(gain: float, unknown_count: float) -> float:
    """Return the share of Kneser-Ney's probability for unseen words, where the gate gains ``gain`` nats.

    A gate that gains much trusts a rare word as a context, so the words after it can lose what it won over
    an unseen one. A lower share offsets that, unless unseen words are so common that it would cost the gain.
    """
    return float(_MIN_UNKNOWN_SHARE ** np.interp(gain / (unknown_count + 1), _GAINS_PER_UNKNOWN, (0, 1)))


def _evaluate_fold(mixture: Mixture, held_out: Events) -> GateExamples:
    """Return examples in which each expert's probability is what the mixture would give with it alone."""
    outputs = mixture.evaluate_experts(held_out.history, held_out.words)
    probabilities = outputs.probabilities * (1 - mixture.compute_reserved_mass(outputs))
    probabilities += mixture.smoothing.floor * outputs.unknown_probabilities
    return GateExamples(outputs.prior_weights, outputs.gate_features, probabilities, held_out.weights)


def fit_mixing_weights(
    counts: KneserNeyCounts,
    folds: Iterable[Events],
    build_low_rank: Callable[[KneserNeyCounts], LowRankPredictor],
    policy: GatePolicy,
    fit_adaptation: Callable[[Sequence[tuple[Mixture, Events]]], Part],
    rng: np.random.Generator,
) -> tuple[Part, LogLosses]:
    """Return the arrays of a ``Tuning`` and its cross-validated losses.

    The gate is fitted to known words, since no expert predicts the others. ``fit_adaptation`` returns more
    arrays, from each fold's tuned mixture and all of its events.
    """
    mixtures, all_events, known_events = [], [], []
    smoothing = _TEXT_SMOOTHING if policy.protects_known_words else Smoothing()
    for held_out in folds:
        training_counts = counts.subtract_events(held_out)
        mixtures.append(Mixture(training_counts, build_low_rank(training_counts), None, smoothing))
        # A held-out fractional count is still one event.
        all_events.append(
            held_out := held_out._replace(weights=held_out.weights / held_out.weights.min(initial=1))
        )
        known_events.append(held_out.take(training_counts.read_continuation_counts(held_out.words) > 0))
    examples = GateExamples.concatenate(list(map(_evaluate_fold, mixtures, known_events)))
    gate, probabilities = fit_gate(examples)
    baselines = [Mixture(mixture.counts) for mixture in mixtures]
    baseline_probabilities = [
        baseline.score_events(events.history, events.words).probabilities
        for baseline, events in zip(baselines, known_events, strict=True)
    ]
    losses = LogLosses.from_probabilities(
        examples.event_weights, probabilities, np.concatenate(baseline_probabilities)
    )
    if losses.kneser_ney - losses.low_rank < policy.min_gain * np.sqrt(losses.event_count + 1):
        return fit_adaptation(list(zip(baselines, all_events, strict=True))), losses._replace(
            low_rank=losses.kneser_ney
        )
    if policy.protects_known_words:
        unknown_count = sum(events.weights.sum() for events in all_events) - losses.event_count
        smoothing = smoothing._replace(
            unknown=_choose_unknown_share(losses.kneser_ney - losses.low_rank, unknown_count)
        )
    mixtures = [replace(mixture, gate=gate, smoothing=smoothing) for mixture in mixtures]
    tasks: list[Callable[[], Any]] = [
        partial(fit_exponents, list(zip(mixtures, known_events, strict=True)), rng),
        partial(fit_adaptation, list(zip(mixtures, all_events, strict=True))),
    ]
    exponents, adaptation = parallel_map(lambda task: task(), tasks)
    part = {**gate.part, **adaptation, "smoothing": np.array(smoothing, float)}
    return part | ({} if exponents is None else {"exponents": exponents}), losses
