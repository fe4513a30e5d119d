"""Models, the options of queries, and errors."""

import asyncio
import json
import threading
from pathlib import Path

import httpx
import pytest
from fastapi import Depends
from pydantic import BaseModel, field_validator

from eigenstream.app.routes.api_route import MAX_INLINE_BODY_BYTES, ApiRoute
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.app.server import create_app
from harness.api import assert_problem, assert_success, encode_ndjson
from harness.processes import wait_until
from tests.support import corpora
from tests.support.corpora import PRINTER_DOCUMENTS


def test_openapi_file_is_current():
    published = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
    assert published == create_app().openapi(), "run make openapi"


def test_liveness_and_readiness_probes_succeed(service):
    for path in ("/healthz", "/readyz"):
        assert assert_success(service.http.get(path)) == {"status": "ok"}


def test_repeated_creation_requires_same_settings(model_api):
    def put_model(body):
        return model_api.http.put(model_api.path, json=body)

    assert put_model({"kind": "documents", "rank": 8}).status_code == 201
    assert put_model({"rank": 8, "tolerance": 0.03}).status_code == 200
    assert put_model({"kind": "documents", "settings": model_api.get()["settings"]}).status_code == 200
    assert assert_problem(put_model({"rank": 9}), 409)["param"] == "rank"
    assert model_api.get("convergence", wait=60)["state"] == "empty"
    assert model_api.post_query("project", inputs=["ink"])["vectors"] == [[0] * 8]
    assert model_api.search_scores("ink") == {}


def test_first_write_creates_model_with_defaults(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    [description] = [
        model
        for model in assert_success(model_api.http.get("/v1/models"))["models"]
        if model["name"] == model_api.name
    ]
    assert (description["kind"], description["observations"], description["vocabulary_size"]) == (
        "documents",
        3,
        4,
    )
    assert model_api.http.put(model_api.path).status_code == 200


def test_deleted_model_leaves_no_parts_and_rejects_writes_until_recreated(model_api, service):
    model_api.write(PRINTER_DOCUMENTS)
    model_api.search_scores("ink")
    assert model_api.http.delete(model_api.path).status_code == 204
    wait_until(lambda: not list((service.data_dir / "models" / model_api.name / "parts").iterdir()))
    for response in (
        model_api.send(encode_ndjson(PRINTER_DOCUMENTS)),
        model_api.http.get(model_api.path),
        model_api.http.delete(model_api.path),
    ):
        assert_problem(response, 404, "model_not_found")
    assert model_api.name not in model_api.http.get("/v1/models").text
    model_api.create(rank=2).write(PRINTER_DOCUMENTS[:1])
    assert (model_api.get()["observations"], list(model_api.search_scores("ink"))) == (1, ["d1"])


def test_rank_and_tolerance_can_change(model_api):
    model_api.create(rank=5).write(corpora.generate_texts(600))
    model_api.wait_until_settled()
    description = assert_success(model_api.http.patch(model_api.path, json={"rank": 12, "tolerance": 1e-4}))
    report = model_api.poll_until_converged()
    assert description["settings"]["rank"] == report["effective_rank"] == 12
    assert report["residual"] <= report["tolerance"] == 1e-4


def test_search_paginates_applies_min_score_and_excludes_query_document(model_api):
    model_api.create(rank=10).write(corpora.to_documents(corpora.generate_texts(100)))
    all_scores = model_api.search_scores({"id": "3"}, limit=20)
    assert "3" not in all_scores
    assert list(model_api.search_scores({"id": "3"}, limit=5, offset=15)) == list(all_scores)[15:]
    assert (
        list(model_api.search_scores({"id": "3"}, min_score=list(all_scores.values())[2]))
        == list(all_scores)[:3]
    )
    assert len(model_api.search_scores({"id": "3"}, min_score=-1, limit=1000)) == 99
    assert model_api.search_scores({"id": "3"}, offset=10**30) == {}


@pytest.mark.parametrize(
    ("method", "route", "body", "status", "param"),
    [
        ("PUT", "", {"rnak": 5}, 422, "rnak"),
        ("PUT", "", {"rank": 5000}, 422, "rank"),
        ("PUT", "", {"kind": "graphs"}, 422, "kind"),
        ("PATCH", "", {"weighting": "none"}, 422, "weighting"),
        ("POST", "/search", {"query": "ink", "top_k": 5}, 422, "top_k"),
        ("POST", "/search", {"query": "ink", "limit": 0}, 422, "limit"),
        ("POST", "/search", {}, 422, None),
        ("POST", "/search", {"query": {"id": "d9"}}, 404, "id"),
        ("POST", "/search", {"query": {"features": {"ink": -1}}}, 422, "features"),
        ("POST", "/search", {"query": "\ud800"}, 422, "query.text"),
        ("POST", "/search", {"query": {"features": {"\ud800": 1}}}, 422, ...),
        ("POST", "/search", {"query": "ink", "\ud800": 1}, 422, ...),
        ("POST", "/project", {"inputs": [{"text": "ink", "id": "d1"}]}, 422, "inputs.0"),
        ("POST", "/project", {"inputs": ["ink"], "dimensions": 201}, 422, "dimensions"),
        ("POST", "/similarity", {"a": ["ink"] * 2001}, 422, None),
        ("POST", "/neighbors", {"term": "zzzz"}, 404, "term"),
        ("GET", "/terms/zzzz", None, 404, "term"),
        ("GET", "/documents/d9", None, 404, "id"),
        ("GET", "/convergence?wait=soon", None, 422, "wait"),
        ("GET", "/components?limt=3", None, 422, "limt"),
        ("GET", "/search", None, 405, None),
        ("GET", "/nothing", None, 404, None),
        ("GET", "Upper", None, 422, "name"),
        ("GET", "%0A", None, 422, "name"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_request_gets_problem_with_param(model_api, method, route, body, status, param):
    model_api.write(PRINTER_DOCUMENTS)
    content = None if body is None else json.dumps(body)
    response = model_api.http.request(
        method, model_api.path + route, content=content, headers={"Content-Type": "application/json"}
    )
    assert param in (assert_problem(response, status)["param"], ...)


def test_unparseable_query_body_is_rejected(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    path, headers = f"{model_api.path}/search", {"Content-Type": "application/json"}
    assert_problem(model_api.http.post(path, content=b'{"query": ', headers=headers), 422, "invalid_json")
    assert_problem(model_api.http.post(path, data={"query": "ink"}), 415)
    assert_problem(model_api.http.post(path, content=b" " * (65 << 20), headers=headers), 413)


def test_large_query_gets_same_result_and_errors_as_small_one(model_api):
    def post_search(query, padding_bytes):
        content = json.dumps(query) + " " * padding_bytes
        headers = {"Content-Type": "application/json"}
        return model_api.http.post(f"{model_api.path}/search", content=content, headers=headers).json()

    model_api.write(PRINTER_DOCUMENTS)
    model_api.wait_until_settled()
    for query in ({"query": "ink"}, {"query": "ink", "limit": 0}, {"query": "\ud800"}, []):
        assert post_search(query, MAX_INLINE_BODY_BYTES) == post_search(query, 0)


@pytest.mark.parametrize(
    ("route_class", "text_length", "is_on_event_loop"),
    [(ApiRoute, 1, True), (ApiRoute, MAX_INLINE_BODY_BYTES, False), (QueryRoute, 1, False)],
)
def test_route_runs_dependencies_and_validates_body_once(app, route_class, text_length, is_on_event_loop):
    validation_threads, dependency_calls = [], []

    class TextQuery(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def record_thread(cls, text):
            validation_threads.append(threading.current_thread())
            return text

    def get_length(query: TextQuery):
        return len(query.text)

    async def await_length(query: TextQuery):
        return get_length(query)

    endpoint = get_length if route_class is QueryRoute else await_length
    dependencies = [Depends(lambda: dependency_calls.append(True))]
    app.routes.append(route_class("/query", endpoint, methods=["POST"], dependencies=dependencies))

    async def post_query():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            return await http.post("/query", json={"text": "x" * text_length})

    assert (asyncio.run(post_query()).json(), dependency_calls) == (text_length, [True])
    assert [thread is threading.current_thread() for thread in validation_threads] == [is_on_event_loop]


@pytest.mark.parametrize(
    ("record", "expected_code"),
    [
        (rb'{"text": "\ud800"}', "invalid_encoding"),
        (rb'{"text": "\udc00 ink"}', "invalid_encoding"),
        (b'{"text": "caf\xe9"}', "invalid_encoding"),
        (rb'{"text": "\ud83d\ude00"', "invalid_json"),
        (b'{"hex escape": 1}', "invalid_record"),
    ],
)
def test_rejected_record_is_classified_by_error_type(model_api, record, expected_code):
    assert_problem(model_api.send(record), 422, expected_code)
