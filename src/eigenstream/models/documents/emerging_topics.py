"""Find groups of similar documents in which the recent ones are too many to be chance.

Neighborhoods are found without knowing which documents are recent, so in a stream with no change the recent
ones among them are binomial. The most unlikely neighborhoods then take Hebbian steps, in which a document
never votes for itself, and are tested again.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from eigenstream.kernels.csr import from_scipy
from eigenstream.kernels.dense import pad_columns
from eigenstream.kernels.jit import (
    BoolArray,
    Float32Array,
    Float32Matrix,
    Float64Array,
    Int64Array,
    Int64Matrix,
    Matrix,
)
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.models.cancellation import check_cancelled, map_cancellable
from eigenstream.models.spectrum import normalize_rows

_MIN_TERM_DOCUMENTS = 5
"""A rarer term joins only a document and its copies or replies."""
_MAX_TERM_DOCUMENTS, _MAX_TERM_FRACTION, _MIN_COMMON_WEIGHT = 1000, 0.1, 0.2
"""A more common term is costly to compare, so it counts only in the documents where it has that weight."""
_MAX_SEEDS, _SEED_BLOCK_SIZE = 1000, 125
_CANDIDATE_COUNT = 128
_SIZES = np.round(6 * 1.5 ** np.arange(16)).astype(np.int64)
"""The sizes of neighborhood that are tested."""
_SEED_SIZES = _SIZES[:7]
_MAX_CORE_FRACTION = 1 / 20
"""Of the recent documents. Where everything has drifted, more voters would only name the drift."""
_MIN_RELATIVE_SCORE = 0.25
"""A member of a topic scores at least this fraction of what the last of its smallest core does."""
_MIN_VOTER_RANK = 20
_STEP_COUNT = 2
_CONTRAST = 2
"""A term counts for what the topic has of it beyond this multiple of its usual rate."""
_SIGNIFICANCE_LEVEL = 0.0005
"""For all seeds together. It is low because each is tested at several sizes, and again after the steps."""
_MAX_OVERLAP, _MAX_FULL_OVERLAP, _MAX_COSINE = 0.3, 0.7, 0.4


class Topic(NamedTuple):
    columns: Int64Array
    """Its terms, strongest first."""
    weights: Float32Array
    recent_rows: Int64Array
    """Its recent documents, strongest first."""
    background_count: int


class _Neighborhoods(NamedTuple):
    rows: Int64Matrix
    """For each neighborhood, the most similar documents in order, or −1 past those that share a term."""
    sizes: Int64Array
    window_indices: Int64Array
    """With ``sizes``, where it is most surprising."""
    surprises: Float64Array
    """−ln of the probability of so many recent documents."""


def _weight_rows(rows: Any) -> tuple[Any, Int64Array]:
    """Return unit TF-IDF rows over the terms that can define a topic, and the columns of those terms."""
    row_count, frequencies = rows.shape[0], np.bincount(rows.indices)
    columns = np.flatnonzero((frequencies >= _MIN_TERM_DOCUMENTS) & (frequencies < row_count))
    weighted = abs(rows[:, columns]).astype(float)
    entry_frequencies = frequencies[columns][weighted.indices]
    weighted.data *= np.log(row_count / entry_frequencies)
    weighted.data /= np.sqrt(weighted.power(2).sum(axis=1)).repeat(np.diff(weighted.indptr))
    is_common = entry_frequencies > max(_MAX_TERM_DOCUMENTS, _MAX_TERM_FRACTION * row_count)
    weighted.data[is_common & (weighted.data < _MIN_COMMON_WEIGHT)] = 0
    weighted.eliminate_zeros()
    used = np.flatnonzero(np.bincount(weighted.indices))
    return weighted[:, used].astype(np.float32), columns[used]


def _test_neighborhoods(scores: Matrix, windows: BoolArray, sizes: Int64Array) -> _Neighborhoods:
    """Rank the documents by each row of ``scores``, and test the leading ones against each of ``windows``."""
    sizes = np.unique(sizes.clip(max=scores.shape[1]))
    rows = np.argpartition(scores, -sizes[-1], axis=1)[:, -sizes[-1] :]
    rows = np.take_along_axis(rows, np.argsort(-np.take_along_axis(scores, rows, 1), axis=1), 1)
    rows[np.take_along_axis(scores, rows, 1) <= 0] = -1
    counts = (windows[:, rows] & (rows >= 0)).cumsum(axis=2)[:, :, sizes - 1].swapaxes(0, 1)
    rates, fractions = windows.mean(axis=1, keepdims=True), counts / sizes
    tails = scipy.special.bdtrc(counts - 1, sizes, rates).clip(np.finfo(float).tiny)
    # Chernoff's bound orders the tails that underflow.
    divergences = scipy.special.rel_entr(fractions, rates) + scipy.special.rel_entr(1 - fractions, 1 - rates)
    surprises = np.maximum(-np.log(tails), sizes * divergences * (fractions > rates)).reshape(len(rows), -1)
    window_indices, size_indices = np.divmod(surprises.argmax(axis=1), len(sizes))
    return _Neighborhoods(rows, sizes[size_indices], window_indices, surprises.max(axis=1))


def _select_rows(rows: Int64Array, is_selected: BoolArray) -> Int64Array:
    return rows[(rows >= 0) & is_selected[rows]]


def _select_candidates(rows: Any, windows: BoolArray, seeds: Int64Array) -> BoolArray:
    """Return a column of recent members for each of the most surprising neighborhoods of ``seeds``."""
    transposed = rows.T.tocsr()

    def test_block(first: int) -> _Neighborhoods:
        block = seeds[first : first + _SEED_BLOCK_SIZE]
        cosines = (rows[block] @ transposed).toarray()
        cosines[np.arange(len(block)), block] = 0
        return _test_neighborhoods(cosines, windows, _SEED_SIZES)

    blocks = map_cancellable(test_block, range(0, len(seeds), _SEED_BLOCK_SIZE))
    neighbors, sizes, window_indices, surprises = map(np.concatenate, zip(*blocks, strict=True))
    members, cover_counts = np.zeros((rows.shape[0], _CANDIDATE_COUNT), np.bool_), np.zeros(rows.shape[0])
    candidate_count = 0
    for index in np.argsort(-surprises, kind="stable"):
        # One large topic would otherwise supply every candidate.
        if cover_counts[seeds[index]] < 2 and candidate_count < _CANDIDATE_COUNT:
            neighborhood = np.append(seeds[index], neighbors[index, : sizes[index]])
            recent_rows = _select_rows(neighborhood, windows[window_indices[index]])
            members[recent_rows, candidate_count] = True
            cover_counts[recent_rows] += 1
            candidate_count += 1
    return members


def _score_documents(rows: Any, members: BoolArray) -> tuple[Float32Matrix, Float32Matrix]:
    """Return term weights for each column of ``members``, and each document's score without its vote."""
    rates = (np.bincount(rows.indices, minlength=rows.shape[1]) / rows.shape[0]).astype(np.float32)[:, None]
    member_counts = members.sum(axis=0, dtype=np.float32)
    voters = np.flatnonzero(members.any(axis=1))
    votes = multiply_sparse_dense(from_scipy(rows[voters].sign().T), pad_columns(members[voters], np.float32))
    excess_votes = votes - _CONTRAST * member_counts * rates
    weights, member_weights = ((excess_votes - discount).clip(0) * -np.log(rates) for discount in (1, 2))
    scores = multiply_sparse_dense(from_scipy(rows), weights)
    member_scores = multiply_sparse_dense(from_scipy(rows[voters]), member_weights)
    scores[voters] = np.where(members[voters], member_scores, scores[voters])
    return weights, scores


def _select_distinct(order: Int64Array, members: BoolArray, weights: Float32Matrix) -> list[int]:
    """Return those candidates in ``order`` whose members and terms differ from those of earlier ones."""
    memberships, directions = members.astype(np.float32), normalize_rows(weights.T)
    overlaps = memberships.T @ memberships
    is_similar = (overlaps > _MAX_OVERLAP * overlaps.diagonal()[:, None]) | (
        directions @ directions.T > _MAX_COSINE
    )
    selected: list[int] = []
    for index in order.tolist():
        if not is_similar[index, selected].any():
            selected.append(index)
    return selected


def _build_topic(
    columns: Int64Array, weights: Float32Array, scores: Float32Array, is_recent: BoolArray
) -> Topic:
    """Return the topic with every document that clearly belongs to it, which can be more than voted."""
    scores = scores * (scores >= _MIN_RELATIVE_SCORE * np.sort(scores)[-_SIZES[0] :][0])
    [ranked], [size], _, _ = _test_neighborhoods(scores[None], is_recent[None], np.arange(1, len(scores)))
    recent_rows, background_rows = (_select_rows(ranked[:size], mask) for mask in (is_recent, ~is_recent))
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return Topic(columns[order], weights[order] / np.linalg.norm(weights), recent_rows, len(background_rows))


def find_topics(local_weights: Any, windows: BoolArray, limit: int) -> list[Topic]:
    """Return up to ``limit`` topics of the SciPy rows ``local_weights``, the most surprising first.

    The first row of ``windows`` marks the recent documents, and any other a subset in which a burst may be
    concentrated. The documents must be in random order, which breaks ties and samples the seeds.
    """
    rows, columns = _weight_rows(local_weights)
    if not len(columns):
        return []
    is_recent = windows[0]
    seeds = np.flatnonzero(is_recent)[:_MAX_SEEDS]
    members = _select_candidates(rows, windows, seeds)
    core_sizes = _SIZES[
        : _SIZES.searchsorted(max(_SEED_SIZES[-1], _MAX_CORE_FRACTION * is_recent.sum()), "right")
    ]
    for _ in range(_STEP_COUNT):
        check_cancelled()
        weights, scores = _score_documents(rows, members)
        ranked, sizes, window_indices, surprises = _test_neighborhoods(
            np.ascontiguousarray(scores.T), windows, core_sizes
        )
        members = np.zeros_like(members)
        for index, size in enumerate(sizes.clip(_MIN_VOTER_RANK)):
            members[_select_rows(ranked[index, :size], windows[window_indices[index]]), index] = True
    order = np.argsort(-surprises, kind="stable")
    order = order[surprises[order] > np.log(len(seeds) / _SIGNIFICANCE_LEVEL)]

    topics: list[Topic] = []
    for index in _select_distinct(order, members, weights):
        topic = _build_topic(columns, weights[:, index], scores[:, index], is_recent)
        # Two distinct cores can belong to one large topic.
        if all(np.isin(topic.recent_rows, other.recent_rows).mean() <= _MAX_FULL_OVERLAP for other in topics):
            topics.append(topic)
        if len(topics) == limit:
            break
    return topics
