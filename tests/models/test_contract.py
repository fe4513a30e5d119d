"""The contract of every kind of model."""

import numpy as np
import pytest

from eigenstream.models import registry
from tests.support import corpora
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip

DOCUMENTS = corpora.to_documents(corpora.generate_texts(900))
SENTENCES = corpora.generate_sentences(3000)
PAIRS = corpora.to_bigrams(SENTENCES)
STORED_CASES = [
    ({"kind": "documents"}, DOCUMENTS),
    ({"kind": "pairs"}, PAIRS),
    ({"kind": "ngrams", "order": 4}, corpora.to_token_records(SENTENCES)),
    ({"kind": "documents", "random_indexing": 256, "epoch_size": 100}, DOCUMENTS),
    ({"kind": "pairs", "weighting": "none", "random_indexing": 256}, PAIRS),
]
SEQUENTIAL = {"learner": {"type": "sequential"}, "rank": 3}
OTHER_CASES = [
    ({"kind": "documents", **SEQUENTIAL}, DOCUMENTS),
    ({"kind": "pairs", **SEQUENTIAL}, PAIRS),
    ({"kind": "documents", "store": False, "random_indexing": 64, **SEQUENTIAL}, DOCUMENTS),
    ({"kind": "pairs", "store": False, "weighting": "none", **SEQUENTIAL}, PAIRS),
    ({"kind": "pairs", "store": False, "weighting": "none", "random_indexing": 64, **SEQUENTIAL}, PAIRS),
    ({"kind": "documents", "store": False, "random_indexing": 64}, DOCUMENTS),
    ({"kind": "documents", "store": False}, DOCUMENTS),
    ({"kind": "pairs", "store": False, "weighting": "none"}, PAIRS),
]


def parametrize_cases(cases):
    return pytest.mark.parametrize(
        ("settings", "records"), cases, ids=[str(settings) for settings, _ in cases]
    )


def create_model(settings):
    return registry.restore_model({"rank": 20} | settings, {}, {})


_settled_models = {}


def get_settled_model(settings, records):
    """Return the model of a case. Models are immutable, so tests can share it."""
    if (key := str(settings)) not in _settled_models:
        _settled_models[key] = create_model(settings).learn(records).settled()
    return _settled_models[key]


@parametrize_cases(STORED_CASES + OTHER_CASES)
def test_restored_model_continues_identically(settings, records):
    midpoint, batch_size = len(records) // 2, len(records) // 6
    partial_model = learn_in_batches(batch_size, create_model(settings), records[:midpoint])
    uninterrupted, resumed = (
        learn_in_batches(batch_size, model, records[midpoint:]).settled()
        for model in (partial_model, round_trip(partial_model))
    )
    assert uninterrupted.get_progress() == resumed.get_progress()
    assert uninterrupted.to_state().parts.keys() == resumed.to_state().parts.keys()
    for role, part in uninterrupted.to_state().parts.items():
        for name, array in part.items():
            np.testing.assert_array_equal(array, resumed.to_state().parts[role][name])


@parametrize_cases(STORED_CASES + OTHER_CASES)
def test_model_starts_empty_and_counts_records(settings, records):
    assert (create_model(settings).get_progress().state, create_model(settings).vocabulary_size) == (
        "empty",
        0,
    )
    model = get_settled_model(settings, records)
    assert (model.observations, model.get_progress().unlearned, model.staleness) == (len(records), 0, 0)
    assert model.get_progress().state == ("converged" if model.settings.stores_data else "caught_up")


@parametrize_cases(STORED_CASES)
def test_write_to_converged_model_rewrites_little_state(settings, records):
    model = create_model(settings).learn(records[:-1]).settled()
    updated = model.learn(records[-1:])
    assert (updated.get_progress().state, updated.unlearned_count) == ("caught_up", 1)
    assert measure_state_bytes(updated, beyond=model) < 0.25 * measure_state_bytes(model)
    assert updated.apply_refinement(model.compute_refinement()).observations == len(records)


@parametrize_cases(STORED_CASES)
def test_old_basis_serves_until_new_rank_is_refined(settings, records):
    higher_rank = round_trip(get_settled_model(settings, records), rank=30)
    assert (higher_rank.get_progress().state, higher_rank.get_progress().effective_rank) == ("caught_up", 20)
    report = higher_rank.settled().get_progress()
    assert (report.state, report.effective_rank) == ("converged", 30)
