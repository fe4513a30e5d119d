"""Lookups in a layer of counts, against dictionaries."""

import numpy as np
import pytest

from eigenstream.kernels import count_aggregation, count_lookup
from eigenstream.kernels.count_table import (
    SUMMARY_SIZE,
    build_key_directory,
    hash_histories,
)
from tests.kernels.count_events import SHAPES, build_layer, generate_events, sum_events


def compute_summary(counts):
    class_weights = [np.interp(counts, [0, 1, 2, 3], knots) for knots in np.eye(4)[1:]]
    return [sum(counts), *map(sum, class_weights)]


@SHAPES
@pytest.mark.parametrize("size", [30, 4000])
def test_lookups_overwrite_only_existing_entries(context_count, word_count, size):
    events = generate_events(context_count, word_count)
    queries = generate_events(context_count + 2, word_count + 2, size, seed=1)
    layer, expected = build_layer(events), sum_events(events)
    csr_arrays = layer.indptr, layer.columns, layer.counts
    keys, _, query_rows = count_aggregation.aggregate_events(queries)
    rows = count_lookup.find_rows(layer.keys, layer.directory, keys)
    actual = np.full(len(query_rows.columns), -7.0)
    count_lookup.read_sorted_counts(*csr_arrays, rows, query_rows.indptr, query_rows.columns, actual)
    pairs = zip(keys[query_rows.row_indices], query_rows.columns, strict=True)
    assert actual.tolist() == [expected.get(key, {}).get(word, -7) for key, word in pairs]

    queries.history[0, ::5], queries.words[::3] = -1, -1
    keys = hash_histories(queries.history)
    actual = np.full(size, -7.0)
    summaries = np.zeros((size, SUMMARY_SIZE))
    rows = count_lookup.find_rows(layer.keys, layer.directory, keys)
    count_lookup.read_counts(*csr_arrays, rows, queries.words, actual)
    assert actual.tolist() == [
        expected.get(key, {}).get(word, -7) for key, word in zip(keys, queries.words, strict=True)
    ]
    count_lookup.read_summaries(
        layer.indptr, layer.counts, layer.summary_indices, layer.summaries, rows, summaries
    )
    expected_summaries = {
        key: compute_summary(list(expected.get(key, {}).values())) for key in set(keys.tolist())
    }
    np.testing.assert_allclose(summaries, [expected_summaries[key] for key in keys.tolist()])


@pytest.mark.parametrize("columns", [[0], [5], range(40), [0, 1, 2, 4, 5], range(3, 90, 7)])
def test_single_row_lookup_handles_missing_columns(columns):
    words, actual = np.arange(-1, 100, dtype=np.int32), np.zeros(101)
    count_lookup.read_single_row(np.array(columns, np.int32), np.array(columns) + 0.5, words, actual)
    assert actual.tolist() == [word + 0.5 if word in columns else 0 for word in words]


def test_find_rows_handles_many_keys_in_one_bucket():
    keys, query_keys = np.r_[np.arange(0, 200, 2), 2**62], np.r_[np.arange(-1, 202), 2**62, 2**63 - 1]
    expected = [keys.tolist().index(key) if key in keys else -1 for key in query_keys]
    assert count_lookup.find_rows(keys, build_key_directory(keys), query_keys).tolist() == expected
