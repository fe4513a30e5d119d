"""Sampling of documents for the dashboard's map."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.errors import InvalidInputError
from eigenstream.models import documents, registry
from eigenstream.models.documents import edits, maps
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.maps import MapQuery
from eigenstream.schemas.queries import ProjectQuery
from tests.support.models import round_trip


def create_model(**settings):
    return registry.restore_model({"kind": "documents", "rank": 5, **settings}, {}, {})


def generate_records(ids):
    """Return a document for each integer in ``ids``. Multiples of 10 are not indexed."""
    return [
        {"id": number, "text": f"a{number % 7} b{number % 5} c{number % 3}", "index": number % 10 > 0}
        for number in ids
    ]


def get_map_points(model, **query):
    return {int(point.id): point for point in maps.build_document_map(model, MapQuery(**query)).points}


def test_points_are_leading_coordinates_of_normalized_projections():
    model = create_model().learn(generate_records(range(40)))
    points = get_map_points(model, dimensions=3)
    vectors = np.array(
        documents.project_inputs(
            model, ProjectQuery(inputs=[{"id": document_id} for document_id in points])
        ).vectors
    )
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(
        [point.coordinates for point in points.values()], unit_vectors[:, :3], atol=1e-4
    )
    assert len(get_map_points(model, dimensions=32)[1].coordinates) == 5


@given(deleted_ids=st.sets(st.integers(0, 69), min_size=1), limit=st.integers(1, 80))
def test_only_searchable_documents_are_mapped(deleted_ids, limit):
    model = create_model().learn(generate_records(range(60))).learn(generate_records(range(60, 70)))
    model = model.learn([{"id": 1, "text": "rewritten"}])
    model = model.apply_batches(
        [DocumentBatch.from_records(edits.create_deletion_records(Deletion(ids=list(deleted_ids)))).to_part()]
    )
    searchable_ids = {document_id for document_id in range(70) if document_id % 10} - deleted_ids
    document_map = maps.build_document_map(round_trip(model), MapQuery(limit=limit))
    excerpts = {int(point.id): point.excerpt for point in document_map.points}
    assert excerpts.keys() <= searchable_ids
    assert len(document_map.points) == len(excerpts) == min(limit, len(searchable_ids))
    assert excerpts.get(1, "rewritten") == "rewritten"
    assert document_map.documents == len(searchable_ids)


def test_sample_of_large_model_is_uniform_stable_and_memory_bounded(monkeypatch):
    monkeypatch.setattr(maps, "MAX_CANDIDATES", 256)
    model = create_model().learn(generate_records(range(40_000)))
    model = round_trip(
        model.apply_batches(
            [DocumentBatch.from_records(edits.create_deletion_records(Deletion(ids=[1]))).to_part()]
        )
    )
    get_map_points(round_trip(model), limit=1)
    tracemalloc.start()
    get_map_points(model, limit=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40_000

    sampled_ids = get_map_points(model, limit=100).keys()
    assert np.bincount([document_id // 10_000 for document_id in sampled_ids]).min() >= 15
    assert np.bincount([document_id % 2 for document_id in sampled_ids]).min() >= 30
    extended_model = model.learn(generate_records(range(40_000, 41_000)))
    assert len(sampled_ids & get_map_points(extended_model, limit=100).keys()) >= 90


@given(document_count=st.integers(0, 10**12))
def test_candidates_are_distinct_and_bounded_at_any_size(document_count):
    indices = maps.sample_candidates(document_count)
    assert min(document_count, maps.MAX_CANDIDATES // 2) <= len(indices) <= maps.MAX_CANDIDATES
    assert (np.diff(indices, prepend=-1, append=document_count) > 0).all()


def test_excerpt_ends_at_character_boundary():
    assert get_map_points(create_model().learn([{"id": 1, "text": "語" * 1000}]))[1].excerpt == "語" * 53


def test_map_requires_stored_documents():
    assert get_map_points(create_model()) == {}
    with pytest.raises(InvalidInputError, match="map") as raised:
        get_map_points(create_model(store=False))
    assert raised.value.code == "not_stored"
