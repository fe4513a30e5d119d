"""The ``recommend`` query."""

from collections.abc import Sequence
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import scipy.sparse

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_table import CountRows, hash_histories
from eigenstream.kernels.jit import BoolArray, Int32Array, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.cancellation import map_cancellable
from eigenstream.models.pairs.model import PairModel
from eigenstream.models.pairs.recommendation.scorer import Ranking
from eigenstream.schemas.recommendations import (
    HistoryQuery,
    RecommendationBatch,
    Recommendations,
    RecommendedItem,
    RecommendQuery,
)


def _find_items(model: PairModel, items: Sequence[str]) -> Int32Array:
    return model.right.find_ids(StringArray.from_texts(items))


def _select_allowed_items(model: PairModel, query: RecommendQuery) -> BoolArray:
    # The last entry is for the −1 of an unknown symbol.
    is_allowed = np.full(model.right.size + 1, query.candidates is None)
    is_allowed[_find_items(model, query.candidates or ())] = True
    is_allowed[_find_items(model, query.exclude or ())] = False
    return is_allowed[:-1] & model.right.is_used


def _read_histories(model: PairModel, queries: Sequence[HistoryQuery]) -> tuple[CountRows, list[list[str]]]:
    """Return a row of counts for each of ``queries``, and its unknown terms."""
    # The empty symbol is in no vocabulary.
    users = model.left.find_ids(StringArray.from_texts(query.user or "" for query in queries))
    histories = model.counts.levels[1].read_rows(hash_histories(users[None]))
    unknown_terms = [
        [query.user] if query.user and user < 0 else []
        for query, user in zip(queries, users.tolist(), strict=True)
    ]
    if not (items := list(chain.from_iterable(query.items or () for query in queries))):
        return histories, unknown_terms
    rows = np.arange(len(queries)).repeat([len(query.items or ()) for query in queries])
    is_known = (columns := _find_items(model, items)) >= 0
    for row, item in zip(rows[~is_known].tolist(), compress(items, ~is_known), strict=True):
        unknown_terms[row].append(item)
    rows = np.concatenate([histories.row_indices, rows[is_known]])
    columns = np.concatenate([histories.columns, columns[is_known]])
    counts = np.concatenate([histories.counts, np.ones(is_known.sum())])
    summed = scipy.sparse.csr_array((counts, (rows, columns)), (len(queries), model.right.size))
    return CountRows(
        summed.indptr.astype(np.int64), summed.indices.astype(np.int32), summed.data
    ), unknown_terms


def _format_results(
    model: PairModel, ranking: Ranking, unknown_terms: list[list[str]]
) -> list[dict[str, Any]]:
    is_filled = ranking.items >= 0
    item_ids, indices = np.unique(ranking.items[is_filled], return_inverse=True)
    symbols = np.array(model.right.get_terms(item_ids), object)[indices]
    entries = map(RecommendedItem, symbols.tolist(), ranking.scores[is_filled].tolist())
    columns = is_filled.sum(axis=1).tolist(), ranking.is_personalized.tolist(), unknown_terms
    return [
        {"items": list(islice(entries, length)), "personalized": is_personalized, "unknown_terms": terms}
        for length, is_personalized, terms in zip(*columns, strict=True)
    ]


@limit_blas_threads()
def recommend_items(model: PairModel, query: RecommendQuery) -> Recommendations | RecommendationBatch:
    """Return the best items for a user or a list of items, or for each of ``query.queries``."""
    if not model.supports_recommendations:
        raise InvalidInputError(
            "recommendations need weighting association, and this model has weighting none; "
            "create a model with the default settings",
            code="not_counts" if model.settings.store else "not_stored",
        )
    queries = [query] if query.queries is None else query.queries
    scorer, is_allowed = model.item_scorer, _select_allowed_items(model, query)

    def rank_block(indices: Int64Array) -> tuple[Ranking, list[list[str]]]:
        histories, unknown_terms = _read_histories(model, [queries[index] for index in indices.tolist()])
        return scorer.rank_items(histories, query.limit, is_allowed, query.exclude_seen), unknown_terms

    rankings, unknown_terms = zip(
        *map_cancellable(rank_block, scorer.split_blocks(len(queries))), strict=True
    )
    ranking = Ranking(*map(np.concatenate, zip(*rankings, strict=True)))
    results = _format_results(model, ranking, list(chain.from_iterable(unknown_terms)))
    if query.queries is None:
        return Recommendations.model_validate(results[0])
    return RecommendationBatch.model_validate({"results": results})
