"""Training strategies: how the factors of a count model follow its counts.

A model selects one strategy from its settings when it is created or restored. This module has the
interface and the strategies for stored counts. ``pairs.training`` has those for ``store`` false.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.batch_splitting import OBSOLETE_GROWTH_FACTOR
from eigenstream.models.count_model.cell_changes import CellChanges
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.decomposition import CountDecomposer, CountDecomposition, TableSolver
from eigenstream.models.count_model.factors import Factors, compute_marginals, factorize_sequentially
from eigenstream.models.count_model.live_factors import LiveFactors
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.count_model.tuning import Tuning, fit_mixing_weights
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.parts import Part, PersistPart
from eigenstream.schemas.settings import ModelSettings

if TYPE_CHECKING:
    from eigenstream.models.count_model.model import CountModel
    from eigenstream.models.pairs.recommendation.state import Recommender

MAX_SMALL_NONZEROS = 200_000
_MAX_SMALL_DIMENSION = 256
_MAX_SMALL_VOCABULARY = 1024
_MIN_INLINE_STALENESS = 0.1
_MAX_WARM_RESIDUAL = 3
"""In units of the tolerance."""
_MIN_CHANGE_BETWEEN_TUNINGS = 0.2
_MAX_WARM_START_FRACTION = 0.02
"""Holding out a smaller fraction barely moves the factors, so they are adjusted and not solved again."""

ModelT = TypeVar("ModelT", bound="CountModel")
BatchT = TypeVar("BatchT")
RefinementT = TypeVar("RefinementT")


class TrainingStrategy(ABC, Generic[ModelT, BatchT, RefinementT]):
    """A policy for updating factors. It has no state: all that it learns is stored in the model.

    An online learner takes its step in ``partial_fit``. A batch learner works in ``compute_refinement``.
    An incremental learner does both, with refinement as the occasional correction.
    """

    stores_counts: ClassVar[bool]
    """Whether the count tables always contain every event, so that probabilities can be computed."""

    def partial_fit(self, model: ModelT, batch: BatchT, persist_part: PersistPart) -> ModelT:
        """Return ``model`` after an online step on ``batch``, which it has just added to its counts."""
        return model

    @abstractmethod
    def needs_inline_refinement(self, model: ModelT) -> bool:
        """Return whether to refine ``model`` within the current write, instead of in the background."""

    @abstractmethod
    def compute_refinement(
        self,
        model: ModelT,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck,
        create_operator: GramOperatorFactory,
    ) -> RefinementT:
        """Compute new factors for ``model``. This can run concurrently with later writes."""

    @abstractmethod
    def apply_refinement(self, model: ModelT, refinement: RefinementT) -> ModelT:
        """Return ``model`` with the ``refinement`` of this or an earlier version, unless it is obsolete."""


class CountRefinement(NamedTuple):
    """The result of decomposing complete count tables."""

    factors: Factors
    marginals: Part | None
    """As in ``LiveFactors``. None if no steps can follow."""
    fit: FitStatistics
    low_rank: LowRankPredictor | None
    tuning: Tuning
    base_layers: list[Part | None]
    """For each table, one layer that replaces the layers it had, or None if it was not compacted."""
    source: "CountModel"
    """The version that was decomposed."""
    count_vectors: Part | None = None
    recommender: "Recommender | None" = None


class StoredTraining(TrainingStrategy[ModelT, Any, CountRefinement]):
    """The base of strategies that decompose the complete tables and then tune the mixing weights."""

    stores_counts = True

    @abstractmethod
    def _create_primary_solver(self, model: ModelT, check_cancelled: CancellationCheck) -> TableSolver | None:
        """Return the solver for the table at distance 1, or None for the block solver."""

    def needs_inline_refinement(self, model: ModelT) -> bool:
        """Return whether ``model`` has no basis to serve yet."""
        return not model.fit.seen.changes

    def compute_refinement(
        self,
        model: ModelT,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck,
        create_operator: GramOperatorFactory,
    ) -> CountRefinement:
        model = model.get_refinement_source()
        # Persist each table before compacting the next, because a merge doubles a table's memory.
        # Decay rebuilds the tables, which compacts them.
        base_layers = [
            None
            if model.decay.is_enabled
            else (layer := table.compact_layers(model.staleness)) and persist_part(layer)
            for table in model.counts.tables
        ]
        counts = model.counts.rebase_tables(base_layers)
        decomposer = CountDecomposer(
            model.settings,
            model.count_power,
            model.build_spaces,
            model.MAX_COVERED_WORDS,
            np.random.default_rng([model.settings.seed, model.seen.changes]),
            check_cancelled,
            create_operator,
            _is_near_solution(model),
        )
        decomposition = decomposer.decompose_counts(
            counts, model.factors.right, self._create_primary_solver(model, check_cancelled)
        )
        primary = decomposition.primary
        fit = model.create_next_fit(primary, decomposition.primary_energy)
        factors = Factors(*(replace(basis, part=persist_part(basis.part)) for basis in primary.factors))
        marginals = None
        if not model.settings.is_sequential and factors.left.space.codes is None:
            marginals = persist_part(
                compute_marginals(counts.read_distance_rows(1), counts.word_count, model.count_power)
            )
        if not (model.supports_probabilities and counts.nonzero_count):
            return CountRefinement(factors, marginals, fit, None, Tuning(), base_layers, model)

        # Much of the tuning is single-threaded, so the row sums are computed concurrently with it.
        tasks: list[Callable[[], Any]] = [
            partial(_update_tuning, model, counts, decomposer, decomposition),
            partial(decomposition.low_rank.precompute_row_sums, model.MAX_PRECOMPUTED_ENTRIES),
        ]
        tuning, low_rank = parallel_map(lambda task: task(), tasks)
        low_rank = LowRankPredictor(persist_part(low_rank.part))
        return CountRefinement(factors, marginals, fit, low_rank, tuning, base_layers, model)

    def apply_refinement(self, model: ModelT, refinement: CountRefinement) -> ModelT:
        source = refinement.source
        if (
            refinement.fit.seen.changes < model.fit.seen.changes
            or source.id_generation != model.id_generation
        ):
            return model
        # The live factors are about to be replaced, so they need not follow the decay.
        model = replace(model, live=model.live.stop_tracking()).apply_decay(model.observations)
        counts = model.counts
        if source.counts.generation == counts.generation:
            counts = counts.rebase_tables(refinement.base_layers)
        tuning, running_losses = refinement.tuning, model.running_losses
        # Losses under factors that had seen a small fraction of the data do not describe the new model.
        is_obsolete = tuning.event_count > OBSOLETE_GROWTH_FACTOR * model.tuning.event_count
        if is_obsolete and tuning.held_out_losses.event_count and running_losses.event_count:
            running_losses = tuning.held_out_losses
        refined = replace(
            model,
            counts=counts,
            live=_follow_later_writes(model, refinement),
            fit=refinement.fit,
            low_rank=refinement.low_rank,
            tuning=tuning,
            running_losses=running_losses,
        ).apply_step()
        if not refined.live.is_estimated:
            return refined
        # The history retains the steps that were taken while the refinement ran.
        return replace(
            refined, live=replace(refined.live, fit=refined.live.fit.continue_history(model.live_fit))
        )


def _is_near_solution(model: "CountModel") -> bool:
    """Return whether steps have kept the factors of ``model`` near enough for a few passes to converge."""
    live, max_residual = model.stepped_live, _MAX_WARM_RESIDUAL * model.settings.tolerance
    return live.is_tracking and live.is_estimated and (live.fit.residual or 0) <= max_residual


def _follow_later_writes(model: "CountModel", refinement: CountRefinement) -> LiveFactors:
    """Return the factors of ``refinement``, with the cells that ``model`` has since changed as pending."""
    source, live = refinement.source, LiveFactors(refinement.factors, refinement.fit, refinement.marginals)
    if source.seen.changes == model.seen.changes or not live.is_tracking:
        return live
    if model.decay.is_enabled:
        source = replace(source, live=live).apply_decay(model.reference_time)
        live = source.live
    old_rows, new_rows = (version.counts.read_distance_rows(1) for version in (source, model))
    changes = CellChanges.from_tables(old_rows, new_rows, model.counts.word_count)
    can_track = live.can_track(len(changes.rows), model.counts.levels[1].nonzero_count)
    return live.add_changes(changes) if can_track else live.stop_tracking()


def _update_tuning(
    model: "CountModel",
    counts: KneserNeyCounts,
    decomposer: CountDecomposer,
    decomposition: CountDecomposition,
) -> Tuning:
    """Fit new mixing weights, unless ``model`` has barely changed or has too few events to hold out."""
    event_count, tuned_count = model.live_event_count, model.tuning.event_count
    has_changed = abs(model.event_count - tuned_count) >= _MIN_CHANGE_BETWEEN_TUNINGS * min(
        event_count, tuned_count
    )
    if not (has_changed or model.fit.rank != model.settings.rank) or not model.has_tuning_data:
        return model.tuning
    can_warm_start = event_count * _MAX_WARM_START_FRACTION > model.MAX_HELD_OUT_EVENTS
    warm_start = decomposition.factors_by_distance if can_warm_start else None
    part, losses = fit_mixing_weights(
        counts,
        model.generate_folds(decomposer.rng),
        partial(decomposer.build_low_rank, warm_start),
        model.GATE_POLICY,
        model.fit_adaptation,
        decomposer.rng,
    )
    return Tuning(part, losses, model.event_count)


class StoredBlockTraining(StoredTraining[ModelT]):
    """Refinement by the block solver, as the correction of the steps."""

    def _create_primary_solver(self, model: ModelT, check_cancelled: CancellationCheck) -> None:
        return None

    def needs_inline_refinement(self, model: ModelT) -> bool:
        """Return whether ``model`` has no basis, or is so small that an exact one takes milliseconds."""
        counts = model.counts
        is_narrow = min(counts.context_count, counts.word_count) <= _MAX_SMALL_DIMENSION
        # A refinement rewrites every vector, which with many symbols is worth it only for a large write.
        has_few_symbols = counts.context_count + counts.word_count <= _MAX_SMALL_VOCABULARY
        is_cheap = has_few_symbols or model.staleness >= _MIN_INLINE_STALENESS
        is_small = is_narrow and is_cheap and counts.nonzero_count <= MAX_SMALL_NONZEROS
        return is_small or super().needs_inline_refinement(model)


class StoredSequentialTraining(StoredTraining[ModelT]):
    """Refinement in which the sequential learner resumes its passes over the table at distance 1."""

    def _create_primary_solver(self, model: ModelT, check_cancelled: CancellationCheck) -> TableSolver:
        return lambda table: factorize_sequentially(
            table, model.live.factors.right, model.settings, model.fit, model.seen.changes, check_cancelled
        )


def select_stored_strategy(settings: ModelSettings) -> StoredTraining[Any]:
    """Return the strategy for stored counts that ``settings.learner`` selects."""
    return StoredSequentialTraining() if settings.is_sequential else StoredBlockTraining()
