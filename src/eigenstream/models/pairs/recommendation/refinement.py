"""The part of a pair model's refinement that renews its recommender."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.count_model.training import CountRefinement
from eigenstream.models.pairs.recommendation.scorer import ItemScorer
from eigenstream.models.pairs.training import PairRefinement
from eigenstream.models.parts import PersistPart

if TYPE_CHECKING:
    from eigenstream.models.pairs.model import PairModel


def create_scorer(model: "PairModel") -> ItemScorer:
    """Return the scorer of ``model``. One that has stored no recommender computes it here, in O(nnz)."""
    recommender = model.recommender
    if recommender.is_empty:
        recommender = recommender.rebuild(
            model.counts.read_distance_rows(1), model.right.size, model.settings
        )
    return recommender.create_scorer(model.right.size)


def compute_refinement(
    model: "PairModel",
    persist_part: PersistPart,
    check_cancelled: CancellationCheck,
    create_operator: GramOperatorFactory,
) -> CountRefinement:
    """Return the refinement of ``model.strategy``, with a recommender for the same counts."""
    model = model.get_refinement_source()
    table, item_count, settings = model.counts.read_distance_rows(1), model.right.size, model.settings
    # Much of each task is single-threaded, so they run concurrently.
    tasks: list[Callable[[], Any]] = [
        partial(model.strategy.compute_refinement, model, persist_part, check_cancelled, create_operator),
        partial(
            model.recommender.refit_weights, table, item_count, settings, model.seen.changes, check_cancelled
        ),
    ]
    refinement, recommender = parallel_map(lambda task: task(), tasks)
    basis = None if settings.is_sequential else refinement.factors.right
    recommender = recommender.rebuild(table, item_count, settings, basis, persist_part, check_cancelled)
    return cast(CountRefinement, refinement)._replace(recommender=recommender)


def apply_refinement(model: "PairModel", refinement: PairRefinement) -> "PairModel":
    """Give ``model`` the recommender of ``refinement``, if its strategy has just applied the rest."""
    if not (
        isinstance(refinement, CountRefinement) and refinement.recommender and model.fit is refinement.fit
    ):
        return model
    source = cast("PairModel", refinement.source).recommender
    return replace(model, recommender=model.recommender.apply_refinement(source, refinement.recommender))
