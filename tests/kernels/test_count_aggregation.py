"""Aggregation and merging of counts, against dictionaries."""

import numpy as np
import pytest

from eigenstream.kernels import count_aggregation, count_lookup
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import (
    CountRows,
    hash_histories,
)
from tests.kernels.count_events import SHAPES, build_layer, generate_events, sum_events


def to_row_lists(count_rows):
    pairs = list(zip(count_rows.columns.tolist(), count_rows.counts.tolist(), strict=True))
    return [pairs[start:stop] for start, stop in zip(count_rows.indptr, count_rows.indptr[1:], strict=False)]


@SHAPES
@pytest.mark.parametrize("weights", [(1,), (0.25, 1, -2)])
def test_aggregate_events_sums_weights_in_sorted_order(context_count, word_count, weights):
    events = generate_events(context_count, word_count, weights=weights)
    (keys, history, count_rows), expected = count_aggregation.aggregate_events(events), sum_events(events)
    assert keys.tolist() == hash_histories(history).tolist() == sorted(expected)
    assert to_row_lists(count_rows) == [sorted(expected[key].items()) for key in sorted(expected)]


def test_partition_events_retains_keyed_events_in_range_order(monkeypatch):
    monkeypatch.setattr(count_aggregation, "MIN_EVENTS_PER_RANGE", 100)
    monkeypatch.setattr(count_aggregation, "PARTITION_BATCH_SIZE", 1500)
    events = generate_events(300, 50)
    events.history[1, ::7] = -1
    partitions = [Events.concatenate(batches) for batches in count_aggregation.partition_events(events)]
    assert len(partitions) == 32
    assert sum_events(Events.concatenate(partitions)) == {
        key: row for key, row in sum_events(events).items() if key >= 0
    }
    assert np.all(
        np.diff(np.concatenate([np.sort(hash_histories(partition.history)) for partition in partitions])) >= 0
    )


@SHAPES
def test_merge_prefers_newer_entries(context_count, word_count):
    older = generate_events(context_count, word_count)
    newer = generate_events(context_count + 1, word_count, 500, seed=1)
    layer, (keys, _, count_rows) = build_layer(older), count_aggregation.aggregate_events(newer)
    rows = count_lookup.find_rows(layer.keys, layer.directory, keys)
    merged = count_aggregation.merge_older_rows(
        count_rows, CountRows(layer.indptr, layer.columns, layer.counts), rows
    )
    old, new = sum_events(older), sum_events(newer)
    assert to_row_lists(merged) == [sorted({**old[key], **new[key]}.items()) for key in keys.tolist()]
