"""Data frames, matrices and invalid records through the client."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse

from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def test_frame_with_blank_cells_is_accepted(model):
    frame = pd.DataFrame(
        {"id": ["a", "b"], "text": ["lamp", "door"], "cost": [2, None], "due": pd.to_datetime([None, "2023"])}
    )
    assert model.add_documents(frame, wait=True).accepted == 2
    assert [model.document(id).metadata for id in "ab"] == [{"cost": 2}, {"due": "2023-01-01T00:00:00"}]


def test_unencodable_record_does_not_stop_later_records(model):
    result = model.add_documents(["lamp", {"text": "door", "owner": object()}, "\ud800", float("nan"), "tap"])
    assert (result.accepted, [error.line for error in result.errors]) == (2, [2, 3, 4])
    assert "object" in result.errors[0].detail


def test_queries_return_result_for_each_row(client, model):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "text": ["lamp flickers", "door squeaks", None]})
    assert model.create(rank=2).add_documents(frame, wait=True).accepted == 2
    expected = model.project(["lamp flickers", "door squeaks", ""]).vectors
    np.testing.assert_array_equal(model.project(frame).vectors, expected)

    language_model = client.model(f"{model.name}-words")
    language_model.add_sentences(frame, wait=True)
    assert len(language_model.score(frame).results) == 3
    pairs = pd.DataFrame({"left": ["lamp", "door"], "right": ["flickers", None]})
    np.testing.assert_array_equal(
        language_model.probability(pairs), language_model.probability([("lamp", "flickers"), ("door", None)])
    )


def test_sparse_matrix_is_decomposed_and_projected(model):
    matrix = scipy.sparse.csr_array([[3.0, 0, 4], [0, 2, 0]])
    model.create(rank=2, weighting="none", normalize=False).add_documents(matrix, wait=True)
    np.testing.assert_allclose(abs(model.project(matrix).vectors), [[5, 0], [0, 2]], atol=1e-5)
