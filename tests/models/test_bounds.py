"""Limits on the work that a short query or a single record can cause."""

import tracemalloc

import numpy as np
import pytest

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.string_table import MAX_TERM_BYTES
from eigenstream.models import documents, registry
from eigenstream.models.pairs import batch
from eigenstream.schemas.queries import ProjectQuery, SearchQuery


def train_model(*records, **settings):
    return registry.restore_model({"kind": "documents", **settings}, {}, {}).learn(records)


def test_stored_bytes_read_by_one_query_are_limited():
    model = train_model({"id": "a", "text": "ink" + " " * 4_000_000}, {"id": "b", "text": "jam"})
    assert len(documents.search(model, SearchQuery(queries=["ink"] * 3)).results) == 3
    with pytest.raises(InvalidInputError, match="bytes of stored documents"):
        documents.search(model, SearchQuery(queries=["ink"] * 100, max_text_length=4_000_000))
    with pytest.raises(InvalidInputError, match="bytes of stored documents"):
        documents.project_inputs(model, ProjectQuery(inputs=[{"id": "a"}] * 100))


def test_projected_coordinate_count_is_limited():
    with pytest.raises(InvalidInputError, match="coordinates") as raised:
        documents.project_inputs(train_model("ink", rank=1024), ProjectQuery(inputs=["ink"] * 13_000))
    assert raised.value.param == "inputs"


def generate_wide_pairs(pair_count, feature_count):
    """Return pairs with disjoint features.

    Each adds ``feature_count²`` entries, and a singular value of ``feature_count`` times its count.
    """
    sides = [{f"{index}-{feature}": 1 for feature in range(feature_count)} for index in range(pair_count)]
    return [{"left": side, "right": side, "count": index + 1} for index, side in enumerate(sides)]


@pytest.mark.parametrize("store", [True, False])
def test_wide_pairs_are_expanded_in_bounded_batches(store, monkeypatch):
    monkeypatch.setattr(batch, "MAX_BATCH_NONZEROS", 40_000)
    model = train_model(*generate_wide_pairs(1, 300), kind="pairs", rank=2, weighting="none", store=store)
    records, nonzero_count = generate_wide_pairs(21, 200)[1:], 20 * 200**2
    tracemalloc.start()
    try:
        model = model.learn(records)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 70 * nonzero_count
    assert model.observations == sum(range(1, 22))
    np.testing.assert_allclose(model.settled().factors.left.singular_values, [4200, 4000], rtol=1e-3)


def test_oversized_term_is_truncated_at_character_boundary_and_searchable():
    word = "a" + "é" * MAX_TERM_BYTES
    model = train_model({"id": "a", "text": word}, {"id": "b", "text": "jam"})
    truncated = word[: MAX_TERM_BYTES // 2]
    expected_terms = {truncated, truncated.replace("é", "e"), "jam"}
    assert set(model.corpus.vocabulary.get_terms(model.basis.terms)) == expected_terms
    assert [hit.id for hit in documents.search(model, SearchQuery(query=word)).hits] == ["a"]


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0301\xad\u0316", "\u0301\uff9e"])
def test_combining_marks_are_truncated_before_canonical_ordering(marks):
    assert len(fold_text("x" + marks * 5000)) == 31
