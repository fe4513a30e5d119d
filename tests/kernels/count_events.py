"""Random events for the count kernels, and a dictionary reference implementation of their sums."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from eigenstream.kernels import count_aggregation
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import (
    COUNTS_OF_COUNTS_SIZE,
    SUMMARY_SIZE,
    LayerPartition,
    concatenate_partitions,
    hash_histories,
    update_summaries,
)

SHAPES = pytest.mark.parametrize(
    ("context_count", "word_count"), [(1, 1), (1, 3000), (3, 900), (40, 30), (900, 3)]
)


def generate_events(context_count, word_count, size=4000, seed=0, weights=(0.25, 1, 2)):
    rng = np.random.default_rng(seed)
    history = rng.integers(context_count, size=(2, size), dtype=np.int32)
    history[1] %= 2
    return Events(
        history, rng.integers(word_count, size=size, dtype=np.int32), rng.choice(weights, size) * 1.0
    )


def sum_events(events):
    rows = defaultdict(Counter)
    for key, word, weight in zip(hash_histories(events.history).tolist(), *events[1:], strict=True):
        rows[key][word] += weight
    return rows


def build_layer(events):
    keys, _, count_rows = count_aggregation.aggregate_events(events)
    summaries = np.zeros((len(keys), SUMMARY_SIZE))
    update_summaries(
        count_rows.row_indices,
        np.zeros(len(count_rows.counts)),
        count_rows.counts,
        summaries,
        np.zeros(COUNTS_OF_COUNTS_SIZE),
    )
    return concatenate_partitions([LayerPartition.from_rows(keys, count_rows, summaries)])
