"""Compare recommendations with implicit's ALS, EASE and item-kNN, and word vectors with WordSim353."""

import gzip
import json
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from gensim.test.utils import datapath
from scipy.stats import spearmanr

from benchmarks import recommendation_peers as peers
from benchmarks.measurement import time_call
from benchmarks.results import COMPARISON_HEADER, Comparison
from benchmarks.server import load_model, start_service
from eigenstream.models.pairs import PairModel
from eigenstream.schemas.settings import PairSettings
from harness.api import encode_ndjson

DATA_SETS = ("lastfm", "games", "groceries")
_MAX_QUERY_USERS = 20_000
_WINDOW, _MIN_WORD_COUNT = 5, 20


def _read_split(directory):
    """Return ``train.tsv`` and ``test.tsv`` as binary matrices of equal shape, with a row for each user."""
    parts = [np.loadtxt(directory / f"{name}.tsv", dtype=np.int32) for name in ("train", "test")]
    shape = tuple(np.vstack(parts).max(axis=0) + 1)
    return [scipy.sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.T), shape) for pairs in parts]


def _generate_split(pair_count):
    """Return about ``pair_count`` pairs: 112 draws a user, from three of 200 genres with Zipf popularity."""
    rng, user_count, item_count, genre_count = np.random.default_rng(0), pair_count // 80, 50_000, 200
    users = np.arange(user_count).repeat(112)
    genres = rng.integers(genre_count, size=(user_count, 3))[users, rng.integers(3, size=len(users))]
    weights = 1 / (np.arange(item_count // genre_count) + 20)
    items = genres + genre_count * rng.choice(len(weights), len(users), p=weights / weights.sum())
    users, items = np.divmod(np.unique(users * item_count + items), item_count)
    is_test = (rng.random(len(users)) < 0.2) & (users < _MAX_QUERY_USERS)
    return [
        scipy.sparse.csr_matrix(
            (np.ones(mask.sum(), np.float32), (users[mask], items[mask])), (user_count, item_count)
        )
        for mask in (~is_test, is_test)
    ]


def _compute_ndcg(ranked_items, test):
    """Return the mean NDCG@10 of the first users, of whom ``ranked_items`` has a row for each."""
    test, discounts = test[: len(ranked_items)], 1 / np.log2(np.arange(10) + 2)
    hits = test[np.arange(len(ranked_items))[:, None], ranked_items].toarray()
    counts = test.getnnz(axis=1)
    return float((hits @ discounts / discounts.cumsum()[counts.clip(1, 10) - 1])[counts > 0].mean())


def _encode_pairs(matrix):
    entries = matrix.tocoo()
    rows = zip(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True)
    return "".join(
        f'{{"left":"{left}","right":"{right}","count":{count:g}}}\n' for left, right, count in rows
    ).encode()


def _list_histories(matrix):
    histories = enumerate(np.split(matrix.indices, matrix.indptr[1:-1]))
    return [{"left": user, "right": items.tolist()} for user, items in histories if len(items)]


def _encode_histories(matrix):
    return encode_ndjson(_list_histories(matrix))


def _request_recommendations(api, user_count):
    """Return the parsed response for the first users."""
    return api.post_query("recommend", queries=[{"user": str(user)} for user in range(user_count)])


def _to_item_matrix(response):
    return np.array([[int(entry["item"]) for entry in result["items"]] for result in response["results"]])


def _measure_service(service, train, test):
    api, _ = load_model(service, _encode_pairs(train), kind="pairs")
    return _compute_ndcg(_to_item_matrix(_request_recommendations(api, train.shape[0])), test)


def _add_repeat_counts(train):
    """Return log-normal counts with a scale for each user, like plays. They carry no information."""
    rng, counted = np.random.default_rng(0), train.astype(float)
    user_effects = rng.normal(5.4, 1.3, train.shape[0]).repeat(train.getnnz(axis=1))
    counted.data = np.ceil(np.exp(user_effects + rng.normal(0, 0.9, train.nnz)))
    return counted


def measure_quality(data):
    """Report NDCG@10. Each peer has the best settings of a grid, chosen on the test split."""
    splits = [_read_split(data / "interactions" / name) for name in DATA_SETS]

    def format_row(label, measure):
        values = [measure(train, test) for train, test in splits]
        return [label, *(f"{value:.4f}" for value in [*values, np.mean(values)])]

    def measure_peer(rank_variants, train, test):
        return max(_compute_ndcg(items, test) for items in rank_variants(train))

    yield ["NDCG@10", *DATA_SETS, "Mean"]
    with start_service() as (service, _):
        yield format_row("Eigenstream", partial(_measure_service, service))
        yield format_row(
            "Eigenstream, with random repeat counts",
            lambda train, test: _measure_service(service, _add_repeat_counts(train), test),
        )
    for label, rank_variants in peers.GRID_SEARCHES.items():
        yield format_row(label, partial(measure_peer, rank_variants))


def _compare_speed(service, name, train, test):
    user_count = min(train.shape[0], _MAX_QUERY_USERS)
    load_s, (api, _) = time_call(partial(load_model, service, _encode_histories(train), kind="pairs"))
    query_s, response = time_call(partial(_request_recommendations, api, user_count))
    fit_s, als = time_call(partial(peers.fit_als, train, *peers.ALS_SETTINGS[name]))
    peer_query_s, (items, _) = time_call(partial(als.recommend, np.arange(user_count), train[:user_count]))
    quality = (
        f"NDCG@10 {_compute_ndcg(_to_item_matrix(response), test):.3f}; {_compute_ndcg(items, test):.3f}"
    )
    histories = _list_histories(train)
    library_s, _ = time_call(lambda: PairModel.create(PairSettings()).learn(histories).settled())
    yield Comparison("Histories to `converged`, as a library", "implicit's ALS", library_s, fit_s).to_row(
        name
    )
    yield Comparison("Histories to `converged`, by HTTP", "implicit's ALS", load_s, fit_s, quality).to_row(
        name
    )
    yield Comparison(
        f"Top 10 for {user_count:,} users, by HTTP", "implicit's `recommend`", query_s, peer_query_s
    ).to_row(name)


def measure_speed(data):
    yield COMPARISON_HEADER
    with start_service() as (service, _):
        for name in DATA_SETS:
            yield from _compare_speed(service, name, *_read_split(data / "interactions" / name))


def measure_large_speed(data, pair_count=10_000_000):
    yield COMPARISON_HEADER
    with start_service() as (service, _):
        yield from _compare_speed(service, "generated", *_generate_split(pair_count))


def measure_loading(data, pair_count=1_000_000):
    """Time generated pairs from the first byte to ``converged``, in each form of record."""
    train, _ = _generate_split(pair_count)
    yield ["Form", "Pairs", "Seconds"]
    with start_service() as (service, _):
        for label, encode in [
            ("A record for each pair", _encode_pairs),
            ("A record for each user", _encode_histories),
        ]:
            yield [
                label,
                f"{train.nnz:,}",
                time_call(partial(load_model, service, encode(train), kind="pairs"))[0],
            ]


def _count_word_pairs(path):
    """Return the ids of the frequent words in ``path``, and their counts within ``_WINDOW`` of each other."""
    with gzip.open(path) as file:
        texts = [re.findall("[a-z]+", json.loads(line)["text"].lower()) for line in file]
    frequencies = Counter(word for text in texts for word in text)
    word_ids = {
        word: index
        for index, word in enumerate(word for word, count in frequencies.items() if count >= _MIN_WORD_COUNT)
    }
    padded_texts = ([word_ids[word] for word in text if word in word_ids] + [-1] * _WINDOW for text in texts)
    ids = np.concatenate(list(padded_texts))
    pairs = np.hstack([[ids[:-distance], ids[distance:]] for distance in range(1, _WINDOW + 1)])
    pairs = pairs[:, (pairs >= 0).all(axis=0)]
    counts = scipy.sparse.csr_array((np.ones(pairs.shape[1]), pairs), (len(word_ids),) * 2)
    return word_ids, counts + counts.T


def measure_word_similarity(data):
    """Report the Spearman correlation with the ratings of WordSim353 (Finkelstein and others, 2002)."""
    word_ids, counts = _count_word_pairs(data / "20news.jsonl.gz")
    lines = Path(datapath("wordsim353.tsv")).read_text().lower().splitlines()
    ratings = [line.split("\t") for line in lines if not line.startswith("#")]
    ratings = [
        (str(word_ids[a]), str(word_ids[b]), float(value))
        for a, b, value in ratings
        if {a, b} <= word_ids.keys()
    ]
    a, b, expected = zip(*ratings, strict=True)
    yield ["`singular_value_exponent`", f"Spearman correlation on {len(ratings)} pairs"]
    with start_service() as (service, _):
        api, _ = load_model(service, _encode_pairs(counts), kind="pairs", rank=200)
        for exponent in (None, 0, 1):
            cosines = api.post_query("similarity", a=a, b=b, singular_value_exponent=exponent)["similarities"]
            yield [json.dumps(exponent), float(spearmanr(np.diag(cosines), expected).statistic)]


JOBS = {
    "recommend": measure_quality,
    "recommend-speed": measure_speed,
    "recommend-large": measure_large_speed,
    "load-pairs": measure_loading,
    "wordsim": measure_word_similarity,
}
