"""The pair model: the table ``Σ count · a bᵀ``, which is a count model of order 2 with two vocabularies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import scipy.sparse

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.csr import sum_by_group
from eigenstream.kernels.jit import Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.svd import (
    CancellationCheck,
    GramOperatorFactory,
    create_local_operator,
    never_cancel,
)
from eigenstream.models.base import Model
from eigenstream.models.count_model.batch_splitting import split_write
from eigenstream.models.count_model.cell_changes import CellChanges
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.decay import find_expired
from eigenstream.models.count_model.factors import SIDES
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.svd_smoothing import SvdSmoother
from eigenstream.models.count_model.symbols import SymbolTable
from eigenstream.models.count_model.table import CountTable
from eigenstream.models.count_model.tuning import GatePolicy
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.pairs.batch import PairBatch
from eigenstream.models.pairs.deletion import DeletionBatch, drop_deleted_records, is_deletion
from eigenstream.models.pairs.encoder import PairEncoder
from eigenstream.models.pairs.fold_in import FoldedLowRank
from eigenstream.models.pairs.folds import sample_folds
from eigenstream.models.pairs.one_pass import OnePassSummary, renumber_sketches
from eigenstream.models.pairs.recommendation import refinement as recommendation
from eigenstream.models.pairs.recommendation.scorer import ItemScorer
from eigenstream.models.pairs.recommendation.state import Recommender, is_graph_stale
from eigenstream.models.pairs.spellings import PairSymbolTable
from eigenstream.models.pairs.svd_smoothing import create_smoother
from eigenstream.models.pairs.training import PairMatrices, PairRefinement, PairStrategy, select_pair_strategy
from eigenstream.models.parts import ModelState, Part, PersistPart, keep_in_memory, list_numbered_parts
from eigenstream.schemas import reports
from eigenstream.schemas.predictions import PredictionQuery
from eigenstream.schemas.settings import PairSettings

_ASSOCIATION_POWER = 0.25


@dataclass(frozen=True)
class PairModel(CountModel):
    """A model of pairs. With ``store`` false, the table contains only the counts not yet learned."""

    settings: PairSettings
    strategy: PairStrategy
    left: PairSymbolTable
    right: PairSymbolTable
    is_signed: bool
    """Whether any feature has been negative."""
    sketches: Part | None
    recommender: Recommender
    deletion_count: int = 0
    """The number of deletion batches applied since the model was restored."""

    encoder_class = PairEncoder
    MAX_COVERED_WORDS = 1 << 18
    # The gate has few parameters, and each fold costs a decomposition.
    MAX_HELD_OUT_EVENTS = 6144
    # A query needs one sum for each left symbol, and any write makes ``FoldedLowRank`` recompute it.
    MAX_PRECOMPUTED_ENTRIES = 1 << 24
    # Unlike text queries, most pair queries are for unseen entries, which only low-rank experts can rank.
    GATE_POLICY = GatePolicy(min_gain=-np.inf)

    @classmethod
    def from_state(cls, settings: PairSettings, state: ModelState) -> "PairModel":
        fields = cls._restore_fields(2, settings.rank, state)
        vocabulary = PairSymbolTable(
            statistic_count=1,
            half_life=settings.half_life,
            decaying_statistic_count=1,
            clock=fields["seen"].observations,
            hides_unused=fields["counts"].has_tombstones,
        )
        return cls(
            settings=settings,
            strategy=select_pair_strategy(settings),
            left=replace(vocabulary, layers=tuple(list_numbered_parts(state.parts, "left_terms"))),
            right=replace(vocabulary, layers=tuple(list_numbered_parts(state.parts, "right_terms"))),
            is_signed=state.scalar_state.get("signed", False),
            sketches=state.parts.get("sketches"),
            recommender=Recommender.from_state(state),
            **fields,
        )

    def to_state(self) -> ModelState:
        term_parts = self.left.to_parts("left_terms") | self.right.to_parts("right_terms")
        scalar_state = {"signed": self.is_signed, "reference": self.reference_time}
        recommender_scalars, recommender_parts = self.recommender.to_state()
        parts = {"sketches": self.sketches, **term_parts, **recommender_parts}
        return self._build_state({**scalar_state, **recommender_scalars}, parts)

    @property
    def symbol_tables(self) -> tuple[SymbolTable, SymbolTable]:
        return self.left, self.right

    @property
    def vocabulary_size(self) -> int:
        return self.left.used_count + self.right.used_count

    @cached_property
    def word_frequencies(self) -> Float64Array:
        return self.right.get_all_totals()[0]

    @property
    def supports_probabilities(self) -> bool:
        return self.strategy.stores_counts and not self.is_signed

    @property
    def supports_recommendations(self) -> bool:
        return self.settings.weighting == "association"

    @cached_property
    def item_scorer(self) -> ItemScorer:
        return recommendation.create_scorer(self)

    @property
    def needs_correction(self) -> bool:
        is_stale = self.supports_recommendations and is_graph_stale(self.unlearned_count, self.counts)
        return is_stale or super().needs_correction

    def get_progress(self) -> reports.Progress:
        report = super().get_progress()
        report.running_recall = self.recommender.hits.to_recalls()
        return report

    @property
    def count_power(self) -> float | None:
        return None if self.settings.weighting == "none" else _ASSOCIATION_POWER

    @property
    def summary(self) -> OnePassSummary | None:
        """With ``store`` false, what is retained of the pairs that are no longer in the table."""
        return None if self.sketches is None else OnePassSummary(self.live.base, self.fit, self.sketches)

    @cached_property
    def _mixture(self) -> Mixture:
        """The mixture whose low-rank rows are folded in from the live counts, on the live factors."""
        refined = self._refined_mixture
        if refined.low_rank is None or not self.unlearned_count:
            return refined
        low_rank = FoldedLowRank.from_model(self, refined.low_rank)
        return replace(refined, low_rank=low_rank) if low_rank else refined

    def apply_batches(
        self, batches: Sequence[Part], persist_part: PersistPart = keep_in_memory
    ) -> "PairModel":
        model = self
        for are_deletions, parts in groupby(batches, is_deletion):
            if are_deletions:
                model = DeletionBatch.from_parts(list(parts)).apply_to(model)
                continue
            for batch in PairBatch.from_parts(list(parts)).split_by_nonzeros():
                model = model._learn_batch(batch, persist_part)
        return model

    def supersede_batch(self, unapplied: Part, later_batches: Sequence[Part]) -> Part | None:
        return drop_deleted_records(unapplied, later_batches)

    def has_discarded_text(self, previous: Model, record_count: int) -> bool:
        assert isinstance(previous, PairModel)
        return not self.settings.store or self.deletion_count != previous.deletion_count

    def _learn_batch(self, batch: PairBatch, persist_part: PersistPart) -> "PairModel":
        counts, decay = batch.counts, self.decay
        left_rows, left_symbols = batch.left.to_scipy(self.left.unify_spellings)
        right_rows, right_symbols = batch.right.to_scipy(self.right.unify_spellings)
        # A symbol's total is the sum of its row or column of the table.
        total, discounted = float(counts.sum()), decay.discount_counts(counts)
        left, left_ids = self.left.add_symbols(
            left_symbols, discounted * batch.right.sum_rows() @ left_rows, total
        )
        right, right_ids = self.right.add_symbols(
            right_symbols, discounted * batch.left.sum_rows() @ right_rows, total
        )
        is_signed = self.is_signed or bool((left_rows.data < 0).any() or (right_rows.data < 0).any())
        model = replace(self, left=left, right=right, is_signed=is_signed)
        for chunk in split_write(len(counts), self.seen.changes):
            span = slice(chunk.start, chunk.stop)
            elapsed = float(counts[span].sum())
            model, weights = model._weigh_observations(counts[span])
            delta = (left_rows[span].T @ (scipy.sparse.diags_array(weights) @ right_rows[span])).tocoo()
            events = Events(left_ids[None, delta.row], right_ids[delta.col], delta.data)
            recommender = model.recommender.rank_new_pairs(model.counts, events, right.size)
            recommender = recommender.add_events(model.counts, events, right.size, model.unlearned_count)
            model = replace(model, recommender=recommender)._learn_chunk(events, chunk, elapsed, persist_part)
        matrices = PairMatrices(left_rows, left_ids, right_rows, right_ids, counts)
        return self.strategy.partial_fit(model, matrices, persist_part)._finish_write(self)

    def compute_refinement(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> PairRefinement:
        if self.supports_recommendations:
            return recommendation.compute_refinement(self, persist_part, check_cancelled, create_operator)
        return self.strategy.compute_refinement(self, persist_part, check_cancelled, create_operator)

    def _install_refinement(self, refinement: PairRefinement) -> "PairModel":
        return recommendation.apply_refinement(super()._install_refinement(refinement), refinement)

    def subtract_events(self, events: Events, record_count: int, observation_count: float) -> "PairModel":
        model = super().subtract_events(events, record_count, observation_count)
        # The total of a signed symbol does not show whether it is used, so it cannot be hidden.
        return model.erase_removed() if self.is_signed else model

    def rebuild_counts(self, events: Events) -> "PairModel":
        model = super().rebuild_counts(events)
        if not self.counts.has_tombstones:
            return model
        table = model.counts.read_distance_rows(1)
        return replace(model, recommender=model.recommender.erase_removed(table, model.right.size))

    def _subtract_symbols(self, removed: Events) -> "PairModel":
        def subtract_side(
            symbols: PairSymbolTable, ids: Int32Array, read_totals: Callable[[Int32Array], Float64Array]
        ) -> PairSymbolTable:
            ids, indices = np.unique(ids, return_inverse=True)
            amounts = sum_by_group(indices, removed.weights, len(ids))
            return symbols.subtract_totals(ids, amounts, None if self.is_signed else read_totals(ids) > 0)

        return replace(
            self,
            left=subtract_side(self.left, removed.history[0], self.counts.read_context_totals),
            right=subtract_side(self.right, removed.words, self.counts.read_continuation_counts),
        )

    def _renumber_symbols(self, renumbering: Renumbering) -> "PairModel":
        left, right = map(PairSymbolTable.select_symbols, (self.left, self.right), renumbering)
        sketches = self.sketches
        if sketches and not (renumbering.is_identity or self.settings.random_indexing):
            sketches = renumber_sketches(sketches, renumbering, self.settings.seed, self.id_generation)
        recommender = self.recommender.select_items(renumbering.words)
        return replace(self, left=left, right=right, sketches=sketches, recommender=recommender)

    def create_empty_counts(self) -> KneserNeyCounts:
        """Return counts with the same dimensions and no entries."""
        return self.counts.replace_tables([CountTable(), CountTable()])

    def _complete_changes(self, changes: CellChanges) -> CellChanges:
        return self.summary.add_learned_counts(changes) if self.summary else changes

    def _decay_factors(self, factor: float) -> "PairModel":
        if self.summary is None:
            return super()._decay_factors(factor)
        # The summary must not absorb the steps, so they start again from it, with the whole table pending.
        summary, (history, words, counts) = self.summary.scale_counts(factor), self.counts.list_events()
        live = summary.to_live_factors()
        if live.can_track(len(words), 0):
            changes = CellChanges(history[0], words, np.zeros(len(words)), counts)
            live = live.add_changes(summary.add_learned_counts(changes))
        else:
            live = live.stop_tracking()
        return replace(self, live=live, fit=summary.fit, sketches=summary.sketches)

    def _find_used_symbols(self, events: Events) -> Renumbering:
        if self.sketches is None:
            return super()._find_used_symbols(events)
        if not self.settings.random_indexing:
            return Renumbering(*(np.count_nonzero(self.sketches[side], axis=1) > 0 for side in SIDES))
        # No row belongs to one symbol, and a signed total can be 0 while the symbol is in use.
        totals = (symbols.get_all_totals()[0] for symbols in self.symbol_tables)
        return Renumbering(*(self.is_signed | ~find_expired(side_totals) for side_totals in totals))

    def drop_expired(self) -> "PairModel":
        if self.sketches is None:
            return super().drop_expired()
        # A summary clears the rows of expired symbols, which can be dropped until the next write.
        if not self.decay.is_enabled or self.unlearned_count:
            return self
        return self.rebuild_counts(self.counts.list_events())

    def build_spaces(self, left_ids: Int64Array, right_ids: Int64Array) -> tuple[FeatureSpace, FeatureSpace]:
        dimensions, seed = self.settings.random_indexing, self.settings.seed
        return (
            self.left.build_space(left_ids, np.ones(len(left_ids)), dimensions, seed),
            self.right.build_space(right_ids, np.ones(len(right_ids)), dimensions, seed ^ 1),
        )

    def generate_folds(self, rng: np.random.Generator) -> Iterator[Events]:
        return sample_folds(self.counts.read_distance_rows(1), self.MAX_HELD_OUT_EVENTS, rng)

    def _create_svd_smoother(self, query: PredictionQuery) -> SvdSmoother:
        return create_smoother(self, query)

    @cached_property
    def right_vectors_by_id(self) -> Matrix:
        basis = self.factors.right
        vectors = np.zeros((self.right.size, basis.effective_rank))
        vectors[basis.terms] = basis.term_vectors[:, : basis.effective_rank]
        return vectors
