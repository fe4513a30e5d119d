"""The state of a count model, and the operations that keep its counts, symbols and factors consistent."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.models.base import Model
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.cell_changes import CellChanges
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.decay import MIN_EXPIRED_FRACTION, CountDecay, find_expired, scale_events
from eigenstream.models.count_model.factors import Factors, compute_marginals
from eigenstream.models.count_model.live_factors import LiveFactors
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.symbols import SymbolTable
from eigenstream.models.count_model.tuning import Tuning
from eigenstream.models.fit_statistics import FitStatistics, StreamProgress
from eigenstream.models.parts import PersistPart, keep_in_memory
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas.settings import ModelSettings


@dataclass(frozen=True)
class CountState(Model):
    settings: ModelSettings
    counts: KneserNeyCounts
    live: LiveFactors
    """The factors of the table at distance 1."""
    fit: FitStatistics
    low_rank: LowRankPredictor | None
    tuning: Tuning
    seen: StreamProgress
    event_count: float
    id_generation: int
    """The number of times that symbols have been renumbered. Ids are valid within one generation."""
    reference_time: float
    """With a half-life, the time to which the counts are decayed. Later events are scaled up."""

    compaction_renumbers_ids = True

    @property
    @abstractmethod
    def count_power(self) -> float | None:
        """The exponent of the counts in the association matrix, or None to decompose the raw counts."""

    @property
    @abstractmethod
    def symbol_tables(self) -> tuple[SymbolTable, SymbolTable]:
        """The symbols of the contexts, and those of the words."""

    @abstractmethod
    def _subtract_symbols(self, removed: Events) -> Self:
        """Update the symbol totals, and any other state of a subclass, once the counts lack ``removed``.

        Its weights are decayed to the present.
        """

    @abstractmethod
    def _renumber_symbols(self, renumbering: Renumbering) -> Self:
        """Apply ``renumbering`` to the symbol tables, and to any other state of a subclass."""

    @property
    def live_fit(self) -> FitStatistics:
        return self.live.fit if self.live.is_estimated else self.fit

    @property
    def needs_step(self) -> bool:
        return self.live.is_tracking and self.live.fit.seen.changes < self.seen.changes

    @cached_property
    def stepped_live(self) -> LiveFactors:
        """``live`` after any step that is due. A query takes the step that the worker has yet to publish."""
        if not self.needs_step:
            return self.live
        return self.live.apply_step(self.count_power, self.seen, self.settings.seed)

    def apply_step(self, persist_part: PersistPart = keep_in_memory) -> Self:
        return replace(self, live=self.stepped_live) if self.needs_step else self

    @property
    def factors(self) -> Factors:
        return self.stepped_live.factors

    @cached_property
    def visible_factors(self) -> Factors:
        """The factors that queries use, which have no rows for unused symbols."""
        if not self.counts.has_tombstones:
            return self.factors
        sides = zip(self.factors, self.symbol_tables, strict=True)
        return Factors(*(basis.select_terms(symbols.is_used[basis.terms]) for basis, symbols in sides))

    @cached_property
    def scaled_bases(self) -> dict[bool, Basis]:
        """The default results of ``similarity.scale_basis``, by whether the side is the right."""
        return {}

    def get_term_basis(self, side: str | None) -> tuple[Basis, Vocabulary]:
        """Return the basis and vocabulary of ``side``, which defaults to the left."""
        return self.visible_factors.get_side(side), self.symbol_tables[side == "right"]

    def _complete_changes(self, changes: CellChanges) -> CellChanges:
        """Return ``changes`` of the stored counts as changes of the table that the factors describe."""
        return changes

    def _replace_counts(self, counts: KneserNeyCounts, events: Events) -> Self:
        """Return the model with ``counts``, which have one more layer for ``events``, queued for a step."""
        live, old_table, new_table = self.live, self.counts.levels[1], counts.levels[1]
        if len(new_table.layers) > len(old_table.layers):
            layer = new_table.layers[-1]
            if live.can_track(len(layer["counts"]), new_table.nonzero_count):
                changes = CellChanges.from_layer(old_table, layer, np.unique(events.history[0]))
                live = live.add_changes(self._complete_changes(changes))
            else:
                live = live.stop_tracking()
        merged_tables = [table.merge_recent_layers() for table in counts.tables]
        return replace(self, counts=counts.replace_tables(merged_tables), live=live)

    def subtract_events(self, events: Events, record_count: int, observation_count: float) -> Self:
        """Return the model as if ``events`` had not been learned, at a cost that follows their number.

        Weights are in the units of the tables, and an infinite one removes its entry. An event that the
        tables lack is ignored. The events make up ``record_count`` records and ``observation_count``
        observations. Symbols left without counts are unknown at once, and compaction erases them.
        """
        removed = self.counts.clamp_events(events)
        if not len(removed.words):
            return self
        counts, change_count = self.counts.subtract_events(removed), self.seen.changes + record_count
        has_events, observations = counts.levels[1].nonzero_count > 0, self.observations
        # With a half-life, the number of observations is the clock, which does not run backwards.
        if not self.decay.is_enabled:
            observations = max(observations - observation_count, 0) * has_events
        return replace(
            self._replace_counts(counts, removed),
            seen=StreamProgress(change_count, change_count, observations),
            event_count=max(self.event_count - float(removed.weights.sum()), 0) * has_events,
        )._subtract_symbols(removed._replace(weights=removed.weights * self.table_decay_factor))

    @property
    def needs_compaction(self) -> bool:
        return self.counts.has_tombstones

    def compact_step(
        self, cursor: int, persist_part: PersistPart = keep_in_memory
    ) -> tuple[Self, int | None]:
        return self.erase_removed(persist_part), None

    def erase_removed(self, persist_part: PersistPart = keep_in_memory) -> Self:
        return self.rebuild_counts(self.counts.list_events()) if self.needs_compaction else self

    def _find_used_symbols(self, events: Events) -> Renumbering:
        """Return the renumbering that retains the symbols of ``events``."""
        contexts, words = (np.zeros(symbols.size, np.bool_) for symbols in self.symbol_tables)
        contexts[events.history[0]] = words[events.words] = True
        return Renumbering(contexts, words)

    def rebuild_counts(self, events: Events) -> Self:
        """Return the model with only ``events`` in its tables, and without the symbols that it then lacks.

        The remaining symbols are renumbered. The cost is proportional to the size of the model.
        """
        renumbering = self._find_used_symbols(events)
        sizes = (int(is_retained.sum()) for is_retained in renumbering)
        counts = self.counts.rebuild_tables(renumbering.map_events(events), *sizes)
        model = replace(self.apply_step(), counts=counts)._renumber_symbols(renumbering)
        if renumbering.is_identity:
            return model
        fit, low_rank = self.fit, renumbering.map_low_rank(self.low_rank)
        if self.live.base.left.space.codes is None:
            fit = replace(fit, part=renumbering.map_training_arrays(fit))
        return replace(
            model,
            live=model.live.renumber_symbols(renumbering),
            fit=fit,
            low_rank=low_rank,
            tuning=self.tuning if low_rank else Tuning(),
            id_generation=self.id_generation + 1,
        )

    @property
    def decay(self) -> CountDecay:
        return CountDecay(getattr(self.settings, "half_life", None))

    @property
    def table_decay_factor(self) -> float:
        """The present value of a count of 1 in the tables."""
        return float(self.decay.compute_factor(self.observations - self.reference_time))

    def _replace_events(self, events: Events) -> Self:
        """Return the model with only ``events`` in its tables, and the same ids."""
        counts = self.counts.rebuild_tables(events, self.counts.context_count, self.counts.word_count)
        return replace(self, counts=replace(counts, has_tombstones=self.counts.has_tombstones))

    def apply_decay(self, now: float) -> Self:
        """Return the model with its counts decayed to ``now``. This rewrites all of its tables."""
        if not self.decay.is_enabled or now == self.reference_time:
            return self
        factor = float(self.decay.compute_factor(now - self.reference_time))
        model = self._replace_events(scale_events(self.counts.list_events(), factor))
        return replace(model, reference_time=now)._decay_factors(factor)

    def _decay_factors(self, factor: float) -> Self:
        """Make the factors follow the counts, which have just been multiplied by ``factor``."""
        if not self.live.is_tracking:
            return self
        marginals = compute_marginals(
            self.counts.read_distance_rows(1), self.counts.word_count, self.count_power
        )
        return replace(self, live=self.stepped_live.rescale_counts(marginals, self.count_power))

    def _select_unexpired(self, events: Events) -> Events:
        """Return those of all ``events`` that have not decayed to nothing."""
        return events.take(~find_expired(np.abs(events.weights)))

    def get_refinement_source(self) -> Self:
        """Return the version that a refinement decomposes: decayed to the present, with no expired counts."""
        if not (self.decay.is_enabled and self.counts.nonzero_count):
            return self
        model = self.apply_decay(self.observations)
        unexpired = self._select_unexpired(events := model.counts.list_events())
        return model if len(unexpired.words) == len(events.words) else model._replace_events(unexpired)

    def drop_expired(self) -> Self:
        """Drop expired counts and symbols, if they are many or the last refinement has seen every write.

        Renumbering invalidates a running refinement, so under a stream it has to be rare.
        """
        if not self.decay.is_enabled:
            return self
        events = self.counts.list_events()
        expired_count = np.count_nonzero(find_expired(np.abs(events.weights)))
        max_expired_count = MIN_EXPIRED_FRACTION * len(events.words) if self.unlearned_count else 0
        return (
            self.rebuild_counts(self._select_unexpired(events)) if expired_count > max_expired_count else self
        )
