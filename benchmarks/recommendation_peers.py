"""Other recommenders. Each search yields every user's ten best unseen items, once for each setting."""

import numpy as np
import scipy.linalg
import scipy.sparse
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

ALS_SETTINGS = {
    "lastfm": (96, 40, 15),
    "games": (128, 100, 30),
    "groceries": (32, 100, 6),
    "generated": (128, 100, 30),
}
"""The factors, regularization and confidence that were best in a wider search on each real data set."""
_USER_BATCH_SIZE = 1024


def fit_als(train, factor_count, regularization, confidence):
    # implicit has its own threads, and its manual asks for one BLAS thread.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factor_count, regularization, confidence, random_state=0)
        model.fit(train, show_progress=False)
    return model


def _rank_by_item_weights(train, weights):
    """Rank by the scores ``train · weights``."""
    blocks = []
    for start in range(0, train.shape[0], _USER_BATCH_SIZE):
        histories = train[start : start + _USER_BATCH_SIZE]
        scores = histories @ weights
        scores[histories.nonzero()] = -np.inf
        items = np.argpartition(-scores, 10)[:, :10]
        blocks.append(np.take_along_axis(items, np.argsort(-np.take_along_axis(scores, items, 1)), 1))
    return np.vstack(blocks)


def search_als(train):
    for settings in dict.fromkeys(ALS_SETTINGS.values()):
        yield fit_als(train, *settings).recommend(np.arange(train.shape[0]), train)[0]


def search_ease(train):
    """Steck's closed form (2019): ``I − P / diag(P)``, where P is the inverse of ``XᵀX + ridge · I``."""
    gram, identity = (train.T @ train).toarray(), np.eye(train.shape[1], dtype=np.float32)
    for ridge in (30, 100, 300):
        inverse = scipy.linalg.inv(gram + ridge * identity)
        yield _rank_by_item_weights(train, identity - inverse / np.diag(inverse))


def search_item_knn(train):
    """Sum the cosines between items, with shrinkage, over each item's 200 nearest neighbors."""
    gram, norms = (train.T @ train).toarray(), np.sqrt(train.getnnz(axis=0), dtype=np.float32)
    np.fill_diagonal(gram, 0)
    for shrinkage in (1, 20, 200):
        cosines = gram / (np.outer(norms, norms) + shrinkage)
        neighbor_count = min(200, len(gram))
        cosines[cosines < np.partition(cosines, -neighbor_count)[:, [-neighbor_count]]] = 0
        yield _rank_by_item_weights(train, cosines)


def search_popular(train):
    yield _rank_by_item_weights(train, np.tile(train.getnnz(axis=0).astype(np.float32), (train.shape[1], 1)))


GRID_SEARCHES = {
    "implicit's ALS": search_als,
    "EASE": search_ease,
    "Item-kNN": search_item_knn,
    "Most popular": search_popular,
}
