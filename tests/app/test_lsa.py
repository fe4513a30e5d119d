"""Latent semantic analysis through HTTP, on inputs with known results."""

import itertools
import json
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.api import ModelApi, assert_problem
from tests.support import corpora, reference
from tests.support.corpora import PRINTER_DOCUMENTS, WALK_SENTENCES
from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def test_decomposition_matches_thesis_example(model_api):
    model_api.create(rank=3, weighting="none", normalize=False).write(WALK_SENTENCES)
    assert model_api.get_singular_values() == pytest.approx([5.0325, 1.5745, 1.0930], abs=1e-4)
    [vector] = model_api.post_query("project", inputs=["the dog walked"], dimensions=2)["vectors"]
    assert np.abs(vector) == pytest.approx([1.2465, 0.6482], abs=1e-4)
    [component] = model_api.get("components", limit=1, terms=1)["components"]
    assert component["terms"] == [{"term": "the", "text": "the", "weight": pytest.approx(0.8187, abs=1e-4)}]


def test_global_weights_match_thesis_example(model_api):
    model_api.write(WALK_SENTENCES)
    expected = {"the": 0.017859, "dog": 0, "walked": 1} | dict.fromkeys(["man", "to", "park"], 0.369070)
    assert {term: model_api.get(f"terms/{term}")["global_weight"] for term in expected} == pytest.approx(
        expected, abs=1e-6
    )
    statistics = model_api.get("terms/The")
    assert (statistics["count"], statistics["documents"]) == (7, 3)
    assert statistics["entropy"] == pytest.approx(1.079, abs=1e-3)


def test_new_terms_project_immediately_with_constant_dimension(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    before_write = model_api.post_query("project", inputs=["toner"])
    model_api.write(["toner leak"])
    after_write = model_api.post_query("project", inputs=["toner", "leak"])
    assert (before_write["novelty"], any(before_write["vectors"][0])) == ([1], False)
    assert [(len(vector), any(vector)) for vector in after_write["vectors"]] == [(200, True)] * 2


def test_document_matches_own_text_throughout_stream(model_api):
    model_api.write(PRINTER_DOCUMENTS[:1])
    texts = [f"{text} {('ink', 'jam')[index % 2]}" for index, text in enumerate(corpora.generate_texts(500))]
    for start in range(0, 500, 20):
        model_api.write(texts[start : start + 20], wait=start % 40 == 0)
        assert model_api.search_scores("ink ink jam", latent_weight=1, limit=3)["d1"] == pytest.approx(
            1, abs=1e-4
        )


def test_projection_is_equal_for_id_text_tokens_and_features(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    inputs = [{"id": "d2"}, "Ink, tray!", {"tokens": ["tray", "ink"]}, {"features": {"ink": 1, "tray": 1}}]
    vectors = model_api.post_query("project", inputs=inputs)["vectors"]
    assert vectors[0] == vectors[1]
    np.testing.assert_allclose(vectors, [vectors[0]] * 4, atol=1e-7)
    assert np.linalg.norm(vectors[0]) == pytest.approx(1)


def test_dimensions_beyond_effective_rank_are_zero(model_api):
    model_api.create(rank=10).write(PRINTER_DOCUMENTS)
    [vector] = model_api.post_query("project", inputs=["ink jam"])["vectors"]
    assert model_api.get("convergence")["effective_rank"] == 3
    assert vector[3:] == [0] * 7


def test_single_document_gives_every_term_weight_one(model_api):
    model_api.write(PRINTER_DOCUMENTS[:1])
    assert [model_api.get(f"terms/{term}")["global_weight"] for term in ("ink", "jam")] == [1, 1]
    assert (
        model_api.post_query("similarity", a=["ink", "jam"])["similarities"] == [[pytest.approx(1)] * 2] * 2
    )


def test_global_weight_is_independent_of_order_and_batching(service):
    weights = []
    for permutation, one_per_request in itertools.product(
        itertools.permutations(PRINTER_DOCUMENTS), [True, False]
    ):
        model_api = ModelApi(service.http)
        for batch in [[record] for record in permutation] if one_per_request else [permutation]:
            model_api.write(batch)
        weights.append(model_api.get("terms/ink")["global_weight"])
    assert weights[0] == pytest.approx(0.053605, abs=1e-6)
    assert np.ptp(weights) < 1e-9


def test_inputs_without_known_terms_score_zero(model_api):
    model_api.write([*PRINTER_DOCUMENTS, {"id": "empty", "text": ""}, {"id": "punctuation", "text": "?!"}])
    assert model_api.get("documents/empty")["text"] == ""
    assert model_api.get("documents/punctuation")["text"] == "?!"
    similarity_result = model_api.post_query(
        "similarity", a=[{"id": "empty"}, {"id": "punctuation"}, "zzzz"], b=["ink jam", ""]
    )
    assert similarity_result["similarities"] == [[0, 0]] * 3
    search_result = model_api.post_query("search", query="zzzz", min_score=-1)
    assert (search_result["hits"], search_result["unknown_terms"]) == ([], ["zzzz"])


@pytest.mark.parametrize("settings", [{}, {"weighting": "none", "normalize": False}])
def test_term_repeated_million_times_keeps_state_finite(model_api, settings):
    model_api.create(**settings).write([*PRINTER_DOCUMENTS, "ink " * 1_000_000])
    assert model_api.wait_until_settled()["state"] == "converged"
    assert model_api.get("terms/ink")["count"] == 1_000_004
    assert np.isfinite(np.array(model_api.post_query("project", inputs=["ink jam"])["vectors"], float)).all()
    assert next(iter(model_api.search_scores("jam"))) == "d1"


def test_non_latin_and_decomposed_text_is_searchable(model_api):
    model_api.write(corpora.to_documents(["किताब पानी", "打印机没墨", "café", "C R 5 go"]))
    assert model_api.get()["vocabulary_size"] == 2 + 9 + 2 + 4
    queries = ["पानी", "打印机坏了", unicodedata.normalize("NFD", "café"), "r"]
    results = model_api.post_query("search", queries=queries)["results"]
    assert [[hit["id"] for hit in result["hits"]] for result in results] == [["0"], ["1"], ["2"], ["3"]]


def test_model_converges_in_background_and_reports_true_residual(model_api):
    texts = corpora.generate_texts(2500, vocabulary=2000)
    model_api.create(rank=50).write(texts, wait=False)
    report = model_api.poll_until_converged()
    terms, matrix = reference.build_weighted_matrix(texts)
    basis = model_api.get_basis(terms)
    assert (report["backlog"], report["observations"], report["effective_rank"]) == (0, 2500, 50)
    assert reference.compute_energy(matrix, basis) >= 0.999
    assert report["residual"] == pytest.approx(reference.compute_residuals(matrix, basis).max(), rel=0.1)
    assert report["history"][-1]["residual"] == report["residual"] <= report["tolerance"]


def test_converged_state_includes_newly_written_vocabulary(model_api):
    latin_texts, cyrillic_texts = corpora.generate_texts(700), corpora.generate_texts(700, seed=1, prefix="ж")
    model_api.create(rank=20).write(latin_texts)
    assert model_api.wait_until_settled()["state"] == "converged"
    model_api.write(cyrillic_texts, wait=False)
    singular_values = [
        component["singular_value"] for component in model_api.poll_until_converged()["components"]
    ]
    _, matrix = reference.build_weighted_matrix(latin_texts + cyrillic_texts)
    assert singular_values == pytest.approx(reference.compute_singular_values(matrix, 20), rel=0.01)


def test_identical_documents_have_rank_zero_but_are_searchable(model_api):
    model_api.write(corpora.to_documents(["ink ink jam"] * 5))
    report = model_api.wait_until_settled()
    assert (report["state"], report["effective_rank"]) == ("converged", 0)
    assert [model_api.get(f"terms/{term}")["global_weight"] for term in ("ink", "jam")] == [0, 0]
    assert list(model_api.search_scores("jam")) == ["0", "1", "2", "3", "4"]
    assert model_api.post_query("neighbors", term="jam")["neighbors"] == []


def test_long_document_among_short_ones_converges_on_raw_counts(model_api):
    texts = [*corpora.generate_texts(800, length=8), " ".join(corpora.generate_texts(4000, seed=1))]
    model_api.create(rank=30, weighting="none", normalize=False, tolerance=0.01).write(texts)
    assert model_api.wait_until_settled()["state"] == "converged"
    expected_values = reference.compute_singular_values(
        reference.build_weighted_matrix(texts, "none", normalize=False)[1], 30
    )
    assert model_api.get_singular_values() == pytest.approx(expected_values, rel=1e-3)


def test_model_without_store_learns_in_one_pass_and_rejects_stored_operations(model_api):
    texts = corpora.generate_texts(3000, vocabulary=1000)
    model_api.create(rank=30, store=False)
    for start in range(0, 3000, 500):
        model_api.write(texts[start : start + 500])
    report = model_api.wait_until_settled()
    terms, matrix = reference.build_weighted_matrix(texts)
    assert (report["state"], report["observations"]) == ("caught_up", 3000)
    assert report["residual_estimated"] is True
    assert reference.compute_energy(matrix, model_api.get_basis(terms)) > 0.97
    for response in (
        model_api.post("search", query="w1"),
        model_api.post("project", inputs=[{"id": "1"}]),
        model_api.http.get(f"{model_api.path}/documents/1"),
        model_api.http.patch(model_api.path, json={"rank": 40}),
    ):
        assert "store false" in assert_problem(response, 422, "not_stored")["detail"]


def test_each_query_reads_one_version_during_bulk_load(model_api):
    records = corpora.to_documents(corpora.generate_texts(24_000))
    model_api.create(rank=40).write(records[:300])

    def write_remaining_records():
        for start in range(300, len(records), 1000):
            model_api.write(records[start : start + 1000])
        return model_api.wait_until_settled()

    versions = []
    with ThreadPoolExecutor(1) as pool:
        write_future = pool.submit(write_remaining_records)
        while not write_future.done():
            result = model_api.post_query("search", query=records[7]["text"], latent_weight=1, limit=1)
            assert (result["hits"][0]["id"], result["hits"][0]["score"]) == ("7", pytest.approx(1, abs=1e-4))
            versions.append(result["version"])
    assert write_future.result()["state"] == "converged"
    assert versions == sorted(versions)
    assert len(set(versions)) > 5


def test_convergence_events_stream_until_model_is_deleted(model_api):
    model_api.create()
    with model_api.http.stream("GET", f"{model_api.path}/convergence/events") as stream:
        reports = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(reports)["state"] == "empty"
        model_api.write(PRINTER_DOCUMENTS)
        assert next(report for report in reports if report["state"] == "converged")["observations"] == 3
        model_api.http.delete(model_api.path)
        assert all(report["state"] == "converged" for report in reports)
    assert_problem(model_api.http.get(f"{model_api.path}/convergence/events"), 404)


def test_list_as_single_input_is_rejected_with_token_syntax(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    assert (
        '{"tokens": [...]}' in assert_problem(model_api.post("search", query=["paper", "jam"]), 422)["detail"]
    )
