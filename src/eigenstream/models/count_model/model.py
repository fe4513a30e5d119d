"""The base class of pair and n-gram models: their state, their updates, and the choice of a predictor."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.jit import Float64Array, Int64Array
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.models.basis import Basis
from eigenstream.models.count_model import live_factors
from eigenstream.models.count_model.batch_splitting import WriteChunk
from eigenstream.models.count_model.counts import KneserNeyCounts, omit_defaults
from eigenstream.models.count_model.factors import Factorization, Factors, build_identity_spaces
from eigenstream.models.count_model.live_factors import LiveFactors
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.count_model.product_of_experts import ProductOfExperts
from eigenstream.models.count_model.renumbering import select_covered_words
from eigenstream.models.count_model.state import CountState
from eigenstream.models.count_model.svd_smoothing import SvdSmoother
from eigenstream.models.count_model.training import TrainingStrategy
from eigenstream.models.count_model.tuning import MAX_HELD_OUT_EVENTS, GatePolicy, LogLosses, Tuning
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import FitStatistics, StreamProgress
from eigenstream.models.parts import CorruptState, ModelState, Part, PersistPart, keep_in_memory
from eigenstream.schemas import reports
from eigenstream.schemas.predictions import PredictionQuery

_MAX_SCORED_EVENTS = 2048
_MAX_SCORED_ENTRIES = 1 << 25
_MAX_UNCORRECTED_STALENESS = 0.15
"""Steps do not renew the mixing weights, so a refinement is due at this growth whatever the residual."""
_FACTOR_ROLES = live_factors.ROLES | {"fit", "low_rank", "count_vectors"}
"""The parts that refinements and steps compute from the counts alone."""
_RECOVERABLE_ROLES = _FACTOR_ROLES | {"tuning", "item_graph", "item_factors"}
_DISPENSABLE_ROLES = {"sample", "spellings", "sentences", "abbreviations"}
"""Parts of an n-gram model that cannot be recomputed, but without which it still has all of its counts."""


@dataclass(frozen=True)
class CountModel(CountState):
    """A write updates the counts, a step the factors, and a refinement also the mixing weights.

    Probabilities sum to 1 however stale the factors and weights are.
    """

    strategy: TrainingStrategy[Any, Any, Any]
    running_losses: LogLosses

    MAX_COVERED_WORDS: ClassVar[int]
    """The number of words that the low-rank experts predict."""
    MAX_HELD_OUT_EVENTS: ClassVar[int] = MAX_HELD_OUT_EVENTS
    """The number of events that ``generate_folds`` yields at most."""
    MAX_PRECOMPUTED_ENTRIES: ClassVar[int] = 1 << 29
    """The number of entries of the reconstruction that a refinement sums in advance, at each distance."""
    GATE_POLICY: ClassVar[GatePolicy]

    @property
    @abstractmethod
    def word_frequencies(self) -> Float64Array:
        """The total count of each word."""

    @property
    def live_event_count(self) -> float:
        """The total weight of the events, after any decay."""
        return float(self.word_frequencies.sum()) if self.decay.is_enabled else self.event_count

    @property
    def has_tuning_data(self) -> bool:
        """Whether ``generate_folds`` can yield at least one fold."""
        return self.counts.nonzero_count > 0

    @abstractmethod
    def generate_folds(self, rng: np.random.Generator) -> Iterator[Events]:
        """Yield sets of learned events to hold out for tuning."""

    def fit_adaptation(self, folds: Sequence[tuple[Mixture, Events]]) -> Part:
        """Return any further arrays for ``tuning``, fitted to each fold's mixture and held-out events."""
        return {}

    @abstractmethod
    def _create_svd_smoother(self, query: PredictionQuery) -> SvdSmoother:
        """Return the predictor for a thesis method, or raise an error that names the required setting."""

    def build_spaces(self, left_ids: Int64Array, right_ids: Int64Array) -> tuple[FeatureSpace, FeatureSpace]:
        return build_identity_spaces(left_ids, right_ids)

    @property
    def supports_probabilities(self) -> bool:
        """Whether the counts are complete and nonnegative."""
        return self.strategy.stores_counts

    @staticmethod
    def _restore_fields(order: int, rank: int, state: ModelState) -> dict[str, Any]:
        """Return the fields of this class other than ``settings`` and ``strategy``."""
        scalar_state, parts = state
        if not scalar_state:
            fit = FitStatistics.create_empty(rank)
            return {
                "counts": KneserNeyCounts.from_state(order, {}, {}),
                "live": LiveFactors(Factors.create_empty(rank), fit),
                "fit": fit,
                "low_rank": None,
                "tuning": Tuning(),
                "seen": StreamProgress(),
                "event_count": 0,
                "running_losses": LogLosses(),
                "id_generation": 0,
                "reference_time": 0,
            }
        fit = FitStatistics.from_state(scalar_state["fit"], parts["fit"])
        return {
            "counts": KneserNeyCounts.from_state(order, scalar_state["counts"], parts),
            "live": LiveFactors.from_state(fit, scalar_state, parts),
            "fit": fit,
            "low_rank": LowRankPredictor(parts["low_rank"]) if "low_rank" in parts else None,
            "tuning": Tuning.from_state(scalar_state["tuning"], parts.get("tuning", {})),
            "seen": StreamProgress.from_state(scalar_state["seen"]),
            "event_count": scalar_state["events"],
            "running_losses": LogLosses.from_state(scalar_state["running"]),
            "id_generation": scalar_state.get("id_generation", 0),
            "reference_time": scalar_state.get("reference", 0),
        }

    def _build_state(
        self, subclass_scalars: Mapping[str, Any], subclass_parts: Mapping[str, Part | None]
    ) -> ModelState:
        """Return the state of this class merged with that of a subclass, without empty parts."""
        table_sizes, table_layers = self.counts.to_state()
        live_scalars, live_parts = self.live.to_state()
        scalar_state = {
            "counts": table_sizes,
            "fit": self.fit.to_state(),
            "tuning": self.tuning.to_state(),
            "seen": self.seen.to_state(),
            "events": self.event_count,
            "running": self.running_losses.to_state(),
            **omit_defaults(id_generation=self.id_generation, reference=self.reference_time),
            **live_scalars,
            **subclass_scalars,
        }
        parts = {
            **table_layers,
            **live_parts,
            "fit": self.fit.part,
            "low_rank": self.low_rank.part if self.low_rank else None,
            "tuning": self.tuning.part,
            **subclass_parts,
        }
        return ModelState(scalar_state, {role: part for role, part in parts.items() if part})

    @classmethod
    def describe_data_loss(cls, settings: Any, state: CorruptState) -> str | None:
        if not settings.stores_data:
            return super().describe_data_loss(settings, state)
        corrupt_roles = {role.partition("/")[0] for role in state.corrupt_parts}
        return (
            None if corrupt_roles <= _RECOVERABLE_ROLES | _DISPENSABLE_ROLES else "its counts cannot be read"
        )

    @classmethod
    def rebuild_derived_state(
        cls,
        settings: Any,
        state: CorruptState,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck = never_cancel,
    ) -> Self:
        """Rebuild a model for which ``describe_data_loss`` returns None.

        The mixing weights are fitted again if there are events to hold out, and otherwise retained if intact.
        """
        fit, basis = FitStatistics.create_empty(settings.rank), Basis.create_empty(settings.rank)
        parts = {
            role: part
            for role, part in state.intact_parts.items()
            if role.partition("/")[0] not in _FACTOR_ROLES
        }
        parts |= {"left": basis.part, "right": basis.part, "fit": fit.part}
        model = cls.from_state(settings, ModelState({**state.scalar_state, "fit": fit.to_state()}, parts))
        if model.has_tuning_data or "tuning" in state.corrupt_parts:
            model = replace(model, tuning=Tuning())
        return model.apply_refinement(model.compute_refinement(persist_part, check_cancelled), persist_part)

    @cached_property
    def _kneser_ney(self) -> Mixture:
        return Mixture(self.counts)

    @cached_property
    def _mixture(self) -> Mixture:
        """The mixture that answers queries."""
        return self._refined_mixture

    @cached_property
    def _refined_mixture(self) -> Mixture:
        """The mixture with the low-rank experts of the last refinement."""
        gate, low_rank = self.tuning.gate, self.low_rank
        if low_rank and self.counts.has_tombstones:
            word_ids = self.counts.word_ids
            is_used = self.counts.read_continuation_counts(word_ids) > 0
            low_rank = select_covered_words(low_rank, np.where(is_used, word_ids, np.int32(-1)))
        return (
            Mixture(self.counts, low_rank, gate, self.tuning.smoothing)
            if gate and low_rank
            else self._kneser_ney
        )

    def get_predictor(self, query: PredictionQuery) -> Mixture | ProductOfExperts | SvdSmoother:
        """Return the predictor that implements ``query.method``."""
        if query.uses_thesis_method:
            return self._create_svd_smoother(query)
        if query.method == "kneser_ney":
            return self._kneser_ney
        if query.method == "low_rank_deep" and self._mixture.low_rank and self.tuning.exponents is not None:
            return ProductOfExperts(self._mixture, self.tuning.exponents)
        return self._mixture

    def _weigh_observations(self, counts: Float64Array) -> tuple[Self, Float64Array]:
        """Return the model, decayed if that is due, and the weight in its tables of the new ``counts``."""
        model, decay, now = self, self.decay, self.observations + float(counts.sum())
        if decay.is_enabled and decay.is_rescale_due(
            now - self.reference_time, self.counts.nonzero_count + self.vocabulary_size
        ):
            model = self.apply_decay(now)
        return model, decay.discount_counts(counts) / decay.compute_factor(now - model.reference_time)

    def _finish_write(self, previous: Self) -> Self:
        """Drop what has expired, if the write since ``previous`` paid for a pass over the tables."""
        return self if self.reference_time == previous.reference_time else self.drop_expired()

    def _learn_chunk(
        self, events: Events, chunk: WriteChunk, observation_count: float, persist_part: PersistPart
    ) -> Self:
        """Score the ``events`` of ``chunk``, add them to the counts, and refine if the strategy requires."""
        total_weight = float(events.weights.sum())
        change_count, running_losses = self.seen.changes + chunk.record_count, self.running_losses
        if self.event_count and self.supports_probabilities:
            losses = self._estimate_losses(events) if chunk.is_scored else LogLosses()
            running_losses = running_losses.add_with_decay(losses, total_weight)
        model = replace(
            self._replace_counts(self.counts.add_events(events), events),
            seen=StreamProgress(change_count, change_count, self.seen.observations + observation_count),
            event_count=self.event_count + total_weight,
            running_losses=running_losses,
        )
        if not self.strategy.needs_inline_refinement(model):
            return model
        if not chunk.skips_tuning:
            return model._install_refinement(model.compute_refinement(persist_part))
        # A refinement does not tune a model whose tuning is marked as up to date.
        marked = replace(model, tuning=model.tuning._replace(event_count=model.event_count))
        refined = model._install_refinement(marked.compute_refinement(persist_part))
        return replace(refined, tuning=model.tuning)

    @property
    def needs_correction(self) -> bool:
        if self.staleness and not self.live.is_tracking:
            return True
        change_limit = _MAX_UNCORRECTED_STALENESS * (self.decay.half_life or np.inf)
        is_outgrown = (
            self.staleness > _MAX_UNCORRECTED_STALENESS
            or self.observations - self.fit.seen.observations > change_limit
        )
        # Without stored counts there is nothing to correct the steps with.
        return self.strategy.stores_counts and (is_outgrown or super().needs_correction)

    def _install_refinement(self, refinement: Any) -> Self:
        """Switch to ``refinement`` unless it is obsolete, without changing any id."""
        model: Self = self.strategy.apply_refinement(self, refinement)
        return model

    def apply_refinement(self, refinement: Any, persist_part: PersistPart = keep_in_memory) -> Self:
        model = self._install_refinement(refinement)
        return self if model is self else model.drop_expired()

    def _estimate_losses(self, events: Events) -> LogLosses:
        """Score an evenly spaced sample of ``events``, so that scoring never delays a large write."""
        covered_count = len(self.low_rank.covered_words) if self.low_rank else 0
        sample_size = min(_MAX_SCORED_EVENTS, _MAX_SCORED_ENTRIES // max(covered_count, 1))
        stride = -(-len(events.words) // sample_size)
        history, words, weights = events.take(slice(None, None, max(stride, 1)))
        words = np.where(self.counts.read_continuation_counts(words) > 0, words, np.int32(-1))
        return LogLosses.from_probabilities(
            weights * stride,
            self._refined_mixture.score_events(history, words).probabilities,
            self._kneser_ney.score_events(history, words).probabilities,
        )

    def create_next_fit(self, factorization: Factorization, energy: float) -> FitStatistics:
        """Return the next fit, for a ``factorization`` of a matrix of squared norm ``energy``."""
        return self.live_fit.create_successor(
            factorization.factors.right,
            factorization.residuals,
            factorization.movement,
            self.seen,
            energy=energy,
            measured=factorization.measured,
            tolerance=self.settings.tolerance,
            training=factorization.training,
        )

    def get_progress(self) -> reports.Progress:
        report = super().get_progress()
        report.left_residual, report.right_residual = self.live_fit.side_residuals
        report.running_perplexity = self.running_losses.to_perplexities()
        report.held_out_perplexity = self.tuning.held_out_losses.to_perplexities()
        return report
