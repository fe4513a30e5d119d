"""What a pair model stores for recommendations, and how writes and refinements change it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import CountRows, hash_histories
from eigenstream.kernels.csr import invert_indices
from eigenstream.kernels.jit import BoolArray, Int32Array
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.batch_splitting import OBSOLETE_GROWTH_FACTOR
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.pairs.recommendation.factors import ItemFactors, compute_item_factors
from eigenstream.models.pairs.recommendation.fitting import create_fold, fit_weights
from eigenstream.models.pairs.recommendation.graph import (
    ItemGraph,
    build_base_layer,
    build_change_layer,
    build_degree_layer,
    select_entries,
)
from eigenstream.models.pairs.recommendation.recall import HitCounts, count_hits
from eigenstream.models.pairs.recommendation.scorer import ItemScorer, ScoringWeights
from eigenstream.models.parts import ModelState, Part, PersistPart, keep_in_memory, list_numbered_parts
from eigenstream.schemas.settings import PairSettings

GRAPH_ROLE, FACTORS_ROLE = "item_graph", "item_factors"

_MAX_SMALL_WRITE = 256
_MIN_STALE_CHANGES, _STALE_FRACTION = 20_000, 0.1
_REFIT_FRACTION = 0.2
_MAX_LIVE_HISTORY = 1024
"""A longer history weighs little in the graph and is costly to read, so it waits for a refinement."""
_MAX_RANKED_PAIRS = 128
_RANKING_WORK_PER_WRITE = 1 << 18
"""If the item vectors have more entries, only a corresponding fraction of the writes is ranked."""


class _ChangedRows(NamedTuple):
    """The rows of the users of some events, before and after them, as SciPy matrices."""

    old: Any
    new: Any
    event_rows: Any

    @classmethod
    def from_events(cls, counts: KneserNeyCounts, events: Events, item_count: int) -> "_ChangedRows":
        users, rows = np.unique(events.history[0], return_inverse=True)
        old = counts.levels[1].read_rows(hash_histories(users[None])).to_scipy(item_count)
        return cls(old, old + scipy.sparse.csr_array((events.weights, (rows, events.words)), old.shape), rows)


def _has_short_history(counts: KneserNeyCounts, users: Int32Array) -> BoolArray:
    """Return whether each of ``users``, which has an entry for each event, has few items even after them."""
    distinct_users, indices, event_counts = np.unique(users, return_inverse=True, return_counts=True)
    lengths = counts.levels[1].read_summaries(hash_histories(distinct_users[None]))[:, 1:].sum(axis=1)
    return np.asarray(lengths + event_counts <= _MAX_LIVE_HISTORY)[indices]


def is_graph_stale(change_count: int, counts: KneserNeyCounts) -> bool:
    """Return whether ``change_count`` changes since the last refinement call for another."""
    return change_count > max(_MIN_STALE_CHANGES, _STALE_FRACTION * counts.levels[1].nonzero_count)


@dataclass(frozen=True)
class Recommender:
    """It is empty until the first refinement, and in a model that was stored in format 1."""

    graph: ItemGraph = field(default_factory=ItemGraph)
    factors_part: Part | None = None
    weights: ScoringWeights = field(default_factory=ScoringWeights)
    fitted_changes: int = 0
    """The model's count of changes when ``weights`` were fitted, or 0."""
    hits: HitCounts = field(default_factory=HitCounts)
    write_count: int = 0
    last_erasure: int = 0
    """The ``write_count`` at which an erasure last replaced the base of ``graph``, or 0."""

    @classmethod
    def from_state(cls, state: ModelState) -> "Recommender":
        layers, factors_part = list_numbered_parts(state.parts, GRAPH_ROLE), state.parts.get(FACTORS_ROLE)
        if not (layers and factors_part):
            return cls()
        scalars = state.scalar_state["recommender"]
        return cls(
            ItemGraph(tuple(layers)),
            factors_part,
            ScoringWeights(**scalars["weights"]),
            scalars["fitted_changes"],
            HitCounts(**scalars["hits"]),
            scalars["writes"],
            scalars["last_erasure"],
        )

    def to_state(self) -> ModelState:
        if self.factors_part is None:
            return ModelState({}, {})
        scalars: Mapping[str, Any] = {
            "weights": self.weights._asdict(),
            "fitted_changes": self.fitted_changes,
            "hits": self.hits._asdict(),
            "writes": self.write_count,
            "last_erasure": self.last_erasure,
        }
        parts = {f"{GRAPH_ROLE}/{index}": layer for index, layer in enumerate(self.graph.layers)}
        return ModelState({"recommender": scalars}, parts | {FACTORS_ROLE: self.factors_part})

    @property
    def is_empty(self) -> bool:
        return self.factors_part is None

    def create_scorer(self, item_count: int) -> ItemScorer:
        assert self.factors_part is not None
        return ItemScorer(self.graph, item_count, ItemFactors.from_part(self.factors_part), self.weights)

    def rank_new_pairs(self, counts: KneserNeyCounts, events: Events, item_count: int) -> "Recommender":
        """Add to the running recall a sample of the distinct ``events``, which ``counts`` still lack.

        The history of a pair is everything else that its user has, including the rest of ``events``.
        """
        if self.is_empty or not len(events.words):
            return self
        scorer = self.create_scorer(item_count)
        if self.write_count % (item_count * scorer.rank // _RANKING_WORK_PER_WRITE + 1):
            return self
        rng, users = np.random.default_rng(self.write_count), events.history[0]
        sample = rng.choice(len(users), min(len(users), _MAX_RANKED_PAIRS), replace=False)
        indices = np.flatnonzero(np.isin(users, users[sample]))
        indices = indices[_has_short_history(counts, users[indices])]
        changed = _ChangedRows.from_events(counts, events.take(indices), item_count)
        is_sampled = np.isin(indices, sample)
        rows, targets = changed.event_rows[is_sampled], events.words[indices[is_sampled]]
        if not len(rows) or not (is_new := changed.old[rows, targets] == 0).any():
            return self
        histories, targets = changed.new[rows[is_new]], targets[is_new]
        is_other = histories.indices != targets.repeat(np.diff(histories.indptr))
        others = select_entries(
            CountRows(histories.indptr, histories.indices.astype(np.int32), histories.data), is_other
        )
        return replace(self, hits=self.hits.add_with_decay(count_hits(scorer, others, targets)))

    def add_events(
        self, counts: KneserNeyCounts, events: Events, item_count: int, earlier_change_count: int
    ) -> "Recommender":
        """Add to the graph the distinct ``events``, which ``counts`` still lack. Weights may be negative.

        A large write changes only degrees if, with the ``earlier_change_count`` changes since the last
        refinement, it makes another due.
        """
        if self.is_empty:
            return self
        event_count, graph = len(events.words), self.graph
        if event_count <= _MAX_SMALL_WRITE or not is_graph_stale(earlier_change_count + event_count, counts):
            is_live = _has_short_history(counts, events.history[0])
            changed = _ChangedRows.from_events(counts, events.take(is_live), item_count)
            graph = graph.push_layer(build_change_layer(changed.old, changed.new))
            events = events.take(~is_live)
        old_counts = counts.read_raw_counts(events.history, events.words)
        graph = graph.push_layer(build_degree_layer(events.words, old_counts, old_counts + events.weights))
        return replace(self, graph=graph, write_count=self.write_count + 1)

    def erase_removed(self, table: CountRows, item_count: int) -> "Recommender":
        """Return the recommender with the graph of ``table``, which is what remains after deletions.

        A change layer cancels a deleted history only approximately, and its entries reveal that history.
        """
        if self.is_empty:
            return self
        graph, write_count = ItemGraph((build_base_layer(table, item_count),)), self.write_count + 1
        return replace(self, graph=graph, write_count=write_count, last_erasure=write_count)

    def select_items(self, is_retained: BoolArray) -> "Recommender":
        """Return the recommender with only the items that ``is_retained`` marks, renumbered in order."""
        if self.factors_part is None or is_retained.all():
            return self
        factors = ItemFactors.from_part(self.factors_part)
        factors = factors._replace(vectors=factors.vectors[is_retained[: len(factors.vectors)]])
        new_ids = invert_indices(np.flatnonzero(is_retained), len(is_retained))
        return replace(self, graph=self.graph.renumber_items(new_ids), factors_part=factors.to_part())

    def rebuild(
        self,
        table: CountRows,
        item_count: int,
        settings: PairSettings,
        association_basis: Basis | None = None,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
    ) -> "Recommender":
        """Return the recommender with the graph and the factors of ``table``."""
        rng = np.random.default_rng(settings.seed)
        factors = compute_item_factors(
            table, item_count, settings.rank, rng, check_cancelled, association_basis
        )
        graph = ItemGraph((persist_part(build_base_layer(table, item_count)),))
        return replace(self, graph=graph, factors_part=persist_part(factors.to_part()))

    def refit_weights(
        self,
        table: CountRows,
        item_count: int,
        settings: PairSettings,
        change_count: int,
        check_cancelled: CancellationCheck,
    ) -> "Recommender":
        """Fit the weights to ``table``, unless it is too small or has changed little since the last fit.

        ``change_count`` is the model's total. After a fit, ``hits`` are those on the held-out pairs.
        """
        if change_count - self.fitted_changes < _REFIT_FRACTION * len(table.counts) and self.fitted_changes:
            return self
        rng = np.random.default_rng(settings.seed)
        if (fold := create_fold(table, rng)) is None:
            return self
        factors = compute_item_factors(fold.training, item_count, settings.rank, rng, check_cancelled)
        layer = build_base_layer(fold.training, item_count, fold.mark_history_items(item_count))
        scorer = ItemScorer(ItemGraph((layer,)), item_count, factors, ScoringWeights())
        weights, hits = fit_weights(scorer, fold, rng, check_cancelled)
        return replace(self, weights=weights, fitted_changes=change_count, hits=hits)

    def apply_refinement(self, source: "Recommender", refined: "Recommender") -> "Recommender":
        """Return ``refined``, which was computed from the earlier version ``source``, with later changes."""
        graph = refined.graph
        if self.last_erasure > source.write_count:
            graph = self.graph
        elif self.write_count != source.write_count:
            graph = graph.add_changes(source.graph, self.graph)
        # The recall of a model that had a small fraction of the data does not describe the new one.
        is_obsolete = refined.fitted_changes > OBSOLETE_GROWTH_FACTOR * self.fitted_changes
        hits = refined.hits if is_obsolete else self.hits
        return replace(
            refined, graph=graph, hits=hits, write_count=self.write_count, last_erasure=self.last_erasure
        )
