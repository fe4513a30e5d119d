"""The training strategies of a pair model, and the selection of one from its settings."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import scipy.sparse

from eigenstream.kernels.gha import get_factor_width
from eigenstream.kernels.jit import Float64Array, Int32Array
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory, never_cancel
from eigenstream.models.count_model.decay import EXPIRY_HALF_LIVES
from eigenstream.models.count_model.factors import Factorization, Factors, build_aligned_factors
from eigenstream.models.count_model.training import (
    MAX_SMALL_NONZEROS,
    CountRefinement,
    StoredBlockTraining,
    TrainingStrategy,
    select_stored_strategy,
)
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.pairs import one_pass
from eigenstream.models.pairs.one_pass import OnePassSummary
from eigenstream.models.parts import PersistPart
from eigenstream.models.sequential import TrainingData, TrainingResult, train_on_stream
from eigenstream.schemas.settings import PairSettings

if TYPE_CHECKING:
    from eigenstream.models.pairs.model import PairModel

_BASIS_ENTRIES_PER_PENDING_NONZERO = 16


class PairMatrices(NamedTuple):
    """Pairs in arrival order: SciPy matrices with a row for each pair, and the term id of each column."""

    left: Any
    left_ids: Int32Array
    right: Any
    right_ids: Int32Array
    counts: Float64Array


PairRefinement = CountRefinement | OnePassSummary
PairStrategy = TrainingStrategy["PairModel", PairMatrices, PairRefinement]


def _build_full_spaces(model: "PairModel") -> tuple[FeatureSpace, FeatureSpace]:
    return model.build_spaces(np.arange(model.left.size), np.arange(model.right.size))


def _embed_columns(matrix: Any, column_ids: Int32Array, space: FeatureSpace) -> Any:
    """Map a SciPy ``matrix`` over the terms ``column_ids`` to the coordinates of a ``space`` of all terms."""
    return space.embed_matrix(matrix @ scipy.sparse.eye_array(len(space.terms), format="csr")[column_ids])


def _summarize_pending(model: "PairModel", trained: TrainingResult | None = None) -> OnePassSummary:
    """Learn the table's pending counts by block AGHA, unless ``trained`` already includes them."""
    spaces, seed, rank = _build_full_spaces(model), model.settings.seed, model.settings.rank
    delta = model.counts.read_distance_rows(1).to_scipy(model.right.size)
    delta.resize((model.left.size, model.right.size))
    delta = spaces[0].embed_matrix(spaces[1].embed_matrix(delta).T).T
    summary = model.summary
    if summary and model.decay.is_enabled and spaces[0].codes is None:
        summary = summary.clear_expired_rows(delta)
    if trained:
        sides, eigenvalues, snapshot = trained.sides, trained.eigenvalues, trained.training
    else:
        # Steps, and factors with no summary, describe counts in the table, which would be learned twice.
        initial = Factors.create_empty(rank) if summary is None else summary.factors
        (sides, eigenvalues), snapshot = one_pass.update_factors(initial, delta, seed), None
    factors, movement = build_aligned_factors(spaces, sides, eigenvalues, model.live.factors.right, rank)
    sketches, residuals, energy = one_pass.update_sketches(
        factors,
        summary.sketches if summary else None,
        delta,
        seed,
        0 if spaces[0].codes is not None else model.id_generation,
    )
    factorization = Factorization(factors, residuals, movement, measured=False, training=snapshot)
    return OnePassSummary(factors, model.create_next_fit(factorization, energy), sketches)


class OnePassTraining(PairStrategy):
    """The base of strategies for ``store`` false, where the table is a buffer of counts not yet learned."""

    stores_counts = False

    def compute_refinement(
        self,
        model: "PairModel",
        persist_part: PersistPart,
        check_cancelled: CancellationCheck,
        create_operator: GramOperatorFactory,
    ) -> PairRefinement:
        return _summarize_pending(model.apply_decay(model.observations))

    def apply_refinement(self, model: "PairModel", refinement: PairRefinement) -> "PairModel":
        assert isinstance(refinement, OnePassSummary)
        # Each pair must be learned once, and the table cannot separate later pairs from summarized ones.
        if refinement.fit.seen != model.seen:
            return model
        return replace(
            model,
            counts=model.create_empty_counts(),
            reference_time=model.observations,
            live=refinement.to_live_factors(),
            fit=refinement.fit,
            sketches=refinement.sketches,
        )


class OnePassBlockTraining(OnePassTraining):
    """Exact refinement while the complete table is small, and block AGHA from then on."""

    _exact_strategy = cast(PairStrategy, StoredBlockTraining())

    @staticmethod
    def _has_small_complete_table(model: "PairModel") -> bool:
        # The first AGHA step empties the table, and no later fit is measured.
        return model.fit.measured and model.counts.nonzero_count <= MAX_SMALL_NONZEROS

    def needs_inline_refinement(self, model: "PairModel") -> bool:
        if self._has_small_complete_table(model):
            return self._exact_strategy.needs_inline_refinement(model)
        # Only a summary drops what has expired.
        if model.observations - model.fit.seen.observations > EXPIRY_HALF_LIVES * (
            model.decay.half_life or np.inf
        ):
            return True
        # A summary rewrites the bases, so counts are buffered until learning them costs about as much.
        basis_entry_count = model.vocabulary_size * get_factor_width(model.settings.rank)
        return model.counts.nonzero_count * _BASIS_ENTRIES_PER_PENDING_NONZERO >= basis_entry_count

    def compute_refinement(
        self,
        model: "PairModel",
        persist_part: PersistPart,
        check_cancelled: CancellationCheck,
        create_operator: GramOperatorFactory,
    ) -> PairRefinement:
        if self._has_small_complete_table(model):
            return self._exact_strategy.compute_refinement(
                model, persist_part, check_cancelled, create_operator
            )
        return super().compute_refinement(model, persist_part, check_cancelled, create_operator)

    def apply_refinement(self, model: "PairModel", refinement: PairRefinement) -> "PairModel":
        if isinstance(refinement, OnePassSummary):
            return super().apply_refinement(model, refinement)
        # An exact refinement is obsolete if an AGHA step has emptied the table since it started.
        return self._exact_strategy.apply_refinement(model, refinement) if model.fit.measured else model


class OnePassSequentialTraining(OnePassTraining):
    """The sequential learner, trained within each write because the table loses the order of the pairs."""

    def needs_inline_refinement(self, model: "PairModel") -> bool:
        return False

    def partial_fit(self, model: "PairModel", batch: PairMatrices, persist_part: PersistPart) -> "PairModel":
        if not len(batch.counts):
            return model
        left_space, right_space = _build_full_spaces(model)
        data = TrainingData.from_pairs(
            _embed_columns(batch.left, batch.left_ids, left_space),
            _embed_columns(batch.right, batch.right_ids, right_space),
            batch.counts,
            [left_space.coordinates, right_space.coordinates],
        )
        trained = train_on_stream(data, model.settings, model.fit, never_cancel)
        return self.apply_refinement(model, _summarize_pending(model, trained))


def select_pair_strategy(settings: PairSettings) -> PairStrategy:
    """Return the strategy that ``settings.store`` and ``settings.learner`` select."""
    if settings.store:
        return cast(PairStrategy, select_stored_strategy(settings))
    return OnePassSequentialTraining() if settings.is_sequential else OnePassBlockTraining()
