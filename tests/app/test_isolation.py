"""Large responses, shared event streams, and the caches that have a memory budget."""

import asyncio
import gc
import json
import tracemalloc
import weakref
from contextlib import AsyncExitStack, aclosing

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.app.catalog import reader, report_feed
from eigenstream.app.request_body import memory_budget
from eigenstream.app.routes import ROUTERS
from eigenstream.app.routes.execution import encoding
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.errors import InvalidInputError, UnavailableError
from eigenstream.kernels import json_scan
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import registry, row_blocks
from eigenstream.models.budgeted_cache import BudgetedCache
from eigenstream.models.documents import DocumentModel, filters, metadata_index
from eigenstream.schemas import embeddings, predictions, queries
from eigenstream.schemas.settings import DocumentSettings, SettingsChange
from harness.api import assert_problem
from tests.support.corpora import PRINTER_DOCUMENTS

TEXTS = [f"ink paper jam{index % 7} tray{index % 5} toner{index}" for index in range(40)]


@pytest.fixture(scope="module")
def models():
    return {
        kind: registry.restore_model({"kind": kind, "rank": 4}, {}, {})
        .learn({"text": text} for text in TEXTS)
        .settled()
        for kind in ("documents", "ngrams")
    }


def receive_body(response):
    chunks = []

    async def send(message):
        chunks.append(message.get("body", b""))

    asyncio.run(response({"type": "http"}, None, send))
    body = b"".join(chunks)
    assert int(response.headers["Content-Length"]) == len(body)
    return body


def execute_deferred(model, operation, query):
    with row_blocks.defer_rows():
        return registry.execute_query("m", model, operation, query)


def test_every_route_that_takes_a_version_is_scheduled():
    routes = [route for router in ROUTERS for route in router.routes]
    query_routes = [route for route in routes if "version" in route.endpoint.__annotations__]
    assert query_routes
    assert [route.path for route in query_routes if not isinstance(route, QueryRoute)] == []


@pytest.mark.parametrize(
    ("kind", "operation", "query"),
    [
        ("documents", "project", queries.ProjectQuery(inputs=TEXTS)),
        ("documents", "similarity", queries.SimilarityQuery(a=TEXTS)),
        ("documents", "components", queries.ComponentsQuery(terms=30)),
        ("documents", "search", queries.SearchQuery(query="ink", limit=40)),
        ("documents", "embeddings", embeddings.EmbeddingsQuery(model="m@live", input=TEXTS)),
        ("documents", "rerank", embeddings.RerankQuery(model="m", query="jam1", documents=TEXTS)),
        ("ngrams", "components", queries.ComponentsQuery(terms=30)),
        ("ngrams", "next", predictions.NextQuery(limit=40)),
        ("ngrams", "score", predictions.ScoreQuery(inputs=[*TEXTS, ""], per_token=True)),
        ("ngrams", "score", predictions.ScoreQuery(inputs=["", " ".join(TEXTS), "ink"], per_token=True)),
    ],
)
def test_response_in_blocks_equals_complete_response(models, monkeypatch, kind, operation, query):
    expected = registry.execute_query("m", models[kind], operation, query).model_dump(mode="json")
    for module in (row_blocks, encoding):
        monkeypatch.setattr(module, "VALUES_PER_BLOCK", 10)
    monkeypatch.setattr(encoding, "_CHUNK_BYTES", 100)
    response = encoding.create_json_response(execute_deferred(models[kind], operation, query))
    assert json.loads(receive_body(response)) == expected


def test_large_response_needs_little_more_memory_than_its_size(models):
    query = queries.SimilarityQuery(a=TEXTS * 15)
    execute_deferred(models["documents"], "similarity", query)
    tracemalloc.start()
    response = encoding.create_json_response(execute_deferred(models["documents"], "similarity", query))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * int(response.headers["Content-Length"])


def test_response_above_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_RESPONSE_BYTES", 100)
    with pytest.raises(InvalidInputError):
        encoding.create_json_response(predictions.Probabilities(probabilities=[0.5] * 100))


def test_unsent_response_counts_against_memory_budget(monkeypatch):
    monkeypatch.setattr(memory_budget, "MAX_RESERVED_BYTES", 0)
    response = encoding.create_json_response(predictions.Probabilities(probabilities=[1 / 3] * 100_000))
    with pytest.raises(UnavailableError):
        receive_body(response)


def test_invalid_large_body_is_reported_as_small_one_is(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    small, large = (model_api.post("project", inputs=[[], "ink " * count]).json() for count in (1, 100_000))
    assert (small["code"], small["param"]) == ("invalid_input", "inputs.0")
    assert large == small


@pytest.mark.parametrize("route", ["project", "documents/delete"])
def test_rejected_body_is_freed_without_garbage_collection(app, catalog, route):
    catalog.create_model("m", DocumentSettings())
    body_bytes = 4 << 20

    async def measure_retained_bytes():
        async def iter_body():
            yield b"{" + b" " * body_bytes

        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            for _ in range(5):
                headers = {"Content-Type": "application/json"}
                assert_problem(
                    await http.post(f"/v1/models/m/{route}", content=iter_body(), headers=headers), 422
                )
        return tracemalloc.get_traced_memory()[0]

    json_scan.measure_json([b"{"])
    gc.disable()
    tracemalloc.start()
    try:
        # An idle thread may still refer to its last call.
        assert asyncio.run(measure_retained_bytes()) < 3 * body_bytes
    finally:
        tracemalloc.stop()
        gc.enable()


def test_event_streams_share_reports_and_build_none_while_idle(catalog, monkeypatch):
    catalog.create_model("m", DocumentSettings())
    reports, build_report = [], report_feed.build_report

    def record_report(*arguments):
        reports.append(build_report(*arguments))
        return reports[-1]

    monkeypatch.setattr(report_feed, "build_report", record_report)

    async def read_streams():
        async with AsyncExitStack() as stack:
            streams = [
                await stack.enter_async_context(aclosing(report_feed.stream_reports(catalog, "m")))
                for _ in range(20)
            ]
            assert {json.loads(await anext(stream))["state"] for stream in streams} == {"empty"}
            assert len(reports) == 1
            catalog.writer.update_settings("m", SettingsChange(tolerance=0.5))
            assert {json.loads(await anext(stream))["tolerance"] for stream in streams} == {0.5}
            catalog.shutdown_event.set()
            assert [report for stream in streams async for report in stream] == []

    asyncio.run(read_streams())
    assert len(reports) == 2


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 100))))
def test_cache_retains_most_recent_values_that_fit(insertions):
    cache, sizes = BudgetedCache(400), {}
    for key, size in insertions:
        cache.put_value(key, str(key), size)
        sizes.pop(key, None)
        sizes[key] = min(size, 50)
        while sum(sizes.values()) > 400:
            del sizes[next(iter(sizes))]
    assert {key for key in range(31) if cache.get_value(key)} == set(sizes)


@pytest.mark.parametrize(("max_bytes", "is_retained"), [(reader.MAX_MAPPED_BYTES, True), (10 << 20, False)])
def test_mapped_models_are_limited_by_size_and_not_by_count(catalog, monkeypatch, max_bytes, is_retained):
    monkeypatch.setattr(reader, "MAX_MAPPED_BYTES", max_bytes)
    catalog.create_model("m", DocumentSettings())
    catalog_reader = reader.CatalogReader(catalog.store, catalog.log)
    version = catalog_reader.get_version("m")
    for index in range(100):
        catalog_reader.get_latest_manifest(f"other{index}")
    assert (catalog_reader.get_version("m") is version) == is_retained


def test_filter_indexes_only_its_own_fields_until_metadata_is_freed():
    metadata = StringArray.from_texts(['{"a": {"b": 1, "c": 2}, "d": 3}', '{"a.b": [4]}'])
    first_index = metadata_index.get_index(metadata, ["a.b"])
    assert list(first_index.fields) == ["a.b"]
    assert first_index.fields["a.b"].present_groups.tolist() == [0, 1]
    assert metadata_index.get_index(metadata, ["d", "a.b"]).fields["a.b"] is first_index.fields["a.b"]
    field_reference = weakref.ref(first_index.fields["a.b"])
    del first_index, metadata
    assert field_reference() is None


def test_unknown_fields_take_one_pass_even_if_their_indexes_exceed_the_budget(monkeypatch):
    model = DocumentModel.create(DocumentSettings(rank=2)).learn([{"text": "ink", "team": "red"}])
    build_index, indexed_names = metadata_index.build_index, []

    def record_pass(metadata, field_names):
        indexed_names.append(field_names)
        return build_index(metadata, field_names)

    monkeypatch.setattr(metadata_index, "_cache", BudgetedCache(64 << 10))
    monkeypatch.setattr(metadata_index, "build_index", record_pass)
    unknown_names = [f"field{index}" for index in range(50)]
    report = filters.report_unknown_fields(model.corpus.segments, dict.fromkeys(["team", *unknown_names], 1))
    assert report["unknown_fields"] == unknown_names
    assert indexed_names == [["team", *unknown_names]]
