"""Decomposition of the tables of a count model at every distance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.jit import Int32Array
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.factors import (
    Factorization,
    Factors,
    SpaceBuilder,
    WeightedTable,
    adjust_factors,
    factorize_by_blocks,
)
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.schemas.settings import ModelSettings

TableSolver = Callable[[WeightedTable], Factorization]


class CountDecomposition(NamedTuple):
    primary: Factorization
    """The factorization at distance 1, which is the one that the model exposes."""
    primary_energy: float
    factors_by_distance: list[Factors]
    low_rank: LowRankPredictor


@dataclass(frozen=True)
class CountDecomposer:
    """The parameters that all decompositions within one refinement share."""

    settings: ModelSettings
    power: float | None
    build_spaces: SpaceBuilder
    max_covered_words: int
    rng: np.random.Generator
    check_cancelled: CancellationCheck
    create_operator: GramOperatorFactory
    is_warm_start: bool
    """Whether the live factors are near enough to the solution at distance 1 to start from them."""

    def _weight_table(
        self, counts: KneserNeyCounts, covered_words: Int32Array, distance: int
    ) -> WeightedTable:
        # Beyond distance 1 the factors are used only for prediction, which needs only the covered words.
        columns = covered_words if distance > 1 else None
        return WeightedTable.from_counts(
            counts.read_distance_rows(distance), counts.word_count, self.power, self.build_spaces, columns
        )

    def decompose_counts(
        self, counts: KneserNeyCounts, previous_right: Basis, primary_solver: TableSolver | None = None
    ) -> CountDecomposition:
        """Factorize all distances in parallel. ``primary_solver`` replaces the block solver at distance 1."""
        covered_words = counts.select_frequent_words(self.max_covered_words)
        rngs = self.rng.spawn(counts.depth)

        def solve_distance(distance: int) -> tuple[WeightedTable, Factorization]:
            table, rng = self._weight_table(counts, covered_words, distance), rngs[distance - 1]
            if primary_solver and distance == 1:
                return table, primary_solver(table)
            return table, factorize_by_blocks(
                table,
                previous_right,
                self.settings,
                rng,
                self.check_cancelled,
                self.create_operator,
                self.is_warm_start and distance == 1,
            )

        tables, results = zip(*parallel_map(solve_distance, range(1, counts.depth + 1)), strict=True)
        factors = [result.factors for result in results]
        low_rank = LowRankPredictor.from_factors(counts, tables, factors, covered_words)
        return CountDecomposition(results[0], tables[0].matrix.energy, factors, low_rank)

    def build_low_rank(
        self, warm_start: Sequence[Factors] | None, counts: KneserNeyCounts
    ) -> LowRankPredictor:
        """Return the low-rank predictor of ``counts``.

        ``warm_start`` has the factors of nearly equal counts, which are adjusted instead of solving again.
        """
        if warm_start is None or any(left.effective_rank < left.rank for left, _ in warm_start):
            return self.decompose_counts(counts, Basis.create_empty(self.settings.rank)).low_rank
        covered_words = counts.select_frequent_words(self.max_covered_words)
        tables = parallel_map(partial(self._weight_table, counts, covered_words), range(1, counts.depth + 1))
        factors = list(map(adjust_factors, tables, warm_start))
        return LowRankPredictor.from_factors(counts, tables, factors, covered_words)
