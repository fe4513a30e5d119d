"""Which entries become dead letters, with a fake model that only records its input."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.errors import StoreFullError, UnavailableError
from eigenstream.storage import bundle
from eigenstream.storage.log.base import LogEntry
from eigenstream.storage.manifest import DeadLetter
from eigenstream.workers.batch_isolation import BatchIsolator


@dataclass
class FakeModel:
    failure_counts: list
    """How many more times each entry will raise."""
    applied_indices: tuple = ()

    def apply_batches(self, batches, persist_part):
        indices = [int(persist_part(batch)["index"][0]) for batch in batches]
        for index in indices:
            if self.failure_counts[index]:
                self.failure_counts[index] -= 1
                raise ValueError(index)
        return FakeModel(self.failure_counts, (*self.applied_indices, *indices))


def create_entries(count):
    return [
        LogEntry(index, index + 1, bundle.pack_arrays({"index": np.array([index])})) for index in range(count)
    ]


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, np.inf]), min_size=1, max_size=40))
def test_only_permanent_failures_become_dead_letters_and_order_is_preserved(failure_counts):
    model = FakeModel(list(failure_counts))
    isolator = BatchIsolator("model", lambda part: part, dry_run=None)
    entries, dead_letter_indices = create_entries(len(failure_counts)), []
    while entries:
        result = isolator.apply_entries(model, entries)
        if isinstance(result, DeadLetter):
            dead_letter_indices.append(result.start)
        else:
            model = result.model
        entries = [entry for entry in entries if entry.stop > result.stop]
    assert dead_letter_indices == [index for index, count in enumerate(failure_counts) if count == np.inf]
    assert list(model.applied_indices) == [
        index for index, count in enumerate(failure_counts) if count != np.inf
    ]


@pytest.mark.parametrize("error_type", [StoreFullError, UnavailableError, OSError, RuntimeError])
def test_store_error_is_not_attributed_to_entry(error_type):
    def persist_part(part):
        raise error_type("from the store")

    with pytest.raises(error_type, match="from the store"):
        BatchIsolator("model", persist_part, dry_run=None).apply_entries(FakeModel([0]), create_entries(1))
