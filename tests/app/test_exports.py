"""Exported vectors, compared with the results of queries."""

import io
from urllib.parse import unquote

import numpy as np
import pytest

from harness.api import assert_problem
from tests.support.examples import create_handle, create_trained_model, take_snapshot, write_and_settle
from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def get_export(model, export_format, **options):
    return model.http.get(f"{model.path}/export", params={"format": export_format, **options})


def load_npz(model):
    return dict(np.load(io.BytesIO(get_export(model, "npz").content), allow_pickle=False))


def load_word2vec(model, **options):
    header, *lines = get_export(model, "word2vec", **options).text.splitlines()
    rows = {unquote(term): np.array(vector, float) for term, *vector in map(str.split, lines)}
    row_count, column_count = map(int, header.split())
    assert [len(row) for row in rows.values()] == [column_count] * row_count
    return rows


@pytest.mark.parametrize("variant", ["documents", "documents-indexed"])
def test_npz_rows_match_term_projections(service, variant):
    model = create_trained_model(service.http, variant)
    arrays = load_npz(model)
    terms = arrays["terms"].tolist()
    np.testing.assert_allclose(
        arrays["vectors"], model.post_query("project", inputs=terms)["vectors"], atol=1e-5
    )
    np.testing.assert_allclose(arrays["singular_values"], model.get_singular_values())
    weights = [model.get(f"terms/{term}")["global_weight"] for term in terms]
    np.testing.assert_allclose(arrays["global_weights"], weights, rtol=1e-6)


@pytest.mark.parametrize("variant", ["pairs", "pairs-indexed", "ngrams"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_npz_contains_left_and_right_vectors(service, variant, side):
    model = create_trained_model(service.http, variant)
    arrays = load_npz(model)
    rows = dict(zip(arrays[f"{side}_terms"].tolist(), arrays[f"{side}_vectors"], strict=True))
    for entry in model.get("components")["components"][1][side]:
        assert rows[entry["term"] or ""][1] == pytest.approx(entry["weight"])


@pytest.mark.parametrize(
    ("variant", "term", "options"),
    [("documents-indexed", "w1", {}), ("pairs", "rw1", {"side": "right"}), ("ngrams", "w1", {})],
)
def test_word2vec_cosines_match_neighbor_scores(service, variant, term, options):
    model = create_trained_model(service.http, variant)
    unit_vectors = {key: row / np.linalg.norm(row) for key, row in load_word2vec(model, **options).items()}
    neighbors = model.post_query("neighbors", term=term, **options)["neighbors"]
    assert len(neighbors) == 10
    for neighbor in neighbors:
        cosine = unit_vectors[term] @ unit_vectors[neighbor["term"]]
        assert cosine == pytest.approx(neighbor["score"], abs=1e-5)


def test_special_terms_round_trip_and_vectors_are_padded_to_rank(model_api):
    terms = ["new york", "a\nb", "%20", "%s", "é\xa0", "東京"]
    model_api.create(rank=5, weighting="none").write([{"tokens": terms}])
    arrays = load_npz(model_api)
    assert sorted(load_word2vec(model_api)) == sorted(arrays["terms"]) == sorted(terms)
    assert (arrays["vectors"] != 0).tolist() == [[True, False, False, False, False]] * 6


def test_empty_model_exports_empty_files(model_api):
    assert load_npz(model_api.create(rank=3))["vectors"].shape == (0, 3)
    assert get_export(model_api, "word2vec").text == "0 3\n"


@pytest.mark.parametrize("export_format", ["npz", "word2vec", "arpa"])
def test_snapshot_export_is_unaffected_by_later_writes(service, export_format):
    model = create_trained_model(service.http, "ngrams")
    original_export, snapshot = get_export(model, export_format), take_snapshot(model)
    write_and_settle(model, "ngrams", seed=1)
    assert get_export(snapshot, export_format).content == original_export.content
    assert get_export(model, export_format).content != original_export.content
    assert original_export.headers["Eigenstream-Version"] == str(snapshot.get()["version"])


def test_invalid_export_is_rejected_before_streaming(service, model_api):
    assert assert_problem(get_export(model_api.create(), "word2vec", side="right"), 422)["param"] == "side"
    assert_problem(get_export(model_api, "npz", side="right"), 422)
    assert assert_problem(get_export(model_api, "pickle"), 422)["param"] == "format"
    assert "'word2vec'" in assert_problem(model_api.http.get(f"{model_api.path}/export"), 422)["detail"]
    long_term_model = create_handle(service.http, "documents").create(rank=1, weighting="none")
    long_term_model.write([{"tokens": ["x" * 8192, *map(str, range(132_000))]}])
    problem = assert_problem(get_export(long_term_model, "npz"), 422, "invalid_input")
    assert problem["param"] == "format"
    assert "word2vec" in problem["detail"]
