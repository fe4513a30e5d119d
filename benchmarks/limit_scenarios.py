"""The limits of docs/limits.md that take several requests to reach. Each scenario asserts its outcome."""

import resource
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http import HTTPStatus

import psutil

from benchmarks.limit_queries import QUERIES
from benchmarks.limit_requests import WORDS
from benchmarks.limit_writes import WRITES
from benchmarks.raw_http import open_request
from benchmarks.server import iter_chunks
from eigenstream.app.request_body.memory_budget import EXEMPT_BYTES
from eigenstream.app.routes.execution.scheduler import MAX_WAITING_QUERIES_PER_MODEL
from eigenstream.app.routes.imports import MAX_CONCURRENT_IMPORTS
from eigenstream.app.routes.writes import MAX_CONCURRENT_STREAMS
from eigenstream.schemas.fields import MAX_RANK, MAX_TERM_CHARACTERS
from eigenstream.settings import ApiServerSettings, ServiceSettings
from eigenstream.storage.source_positions import MAX_SOURCES
from harness.api import ModelApi, assert_problem, assert_success
from harness.processes import wait_until

_CONCURRENT_REQUEST_COUNT = 12
_TEXT = {"Content-Type": "text/plain"}


@contextmanager
def _create_temporary_model(service, **settings):
    api = ModelApi(service.http).create(**{"rank": 2} | settings)
    yield api
    service.http.delete(api.path)


def _send_concurrently(request, service, _):
    """Send more copies of a request than the memory budget admits."""
    content = request.encode_body()

    def send_request(_):
        response = request.send_content(service, content)
        return (
            "busy"
            if response.status_code == HTTPStatus.SERVICE_UNAVAILABLE
            else request.classify_response(response)
        )

    with ThreadPoolExecutor(_CONCURRENT_REQUEST_COUNT) as pool:
        outcomes = Counter(pool.map(send_request, range(_CONCURRENT_REQUEST_COUNT)))
    assert set(outcomes) - {"busy"} == {"correct"}, outcomes


def _open_uploads(stack, service, path, count, prefix):
    """Start ``count`` uploads, each of which stalls after ``prefix``."""
    for _ in range(count):
        port = service.http.base_url.port
        stack.enter_context(open_request(port, "POST", path, prefix, "text/plain", 2 * len(prefix)))


def _fill_streams(service, api_server):
    """The cap counts the threads' stacks, though little of them is ever resident, so it is raised by that."""
    cap, hard_limit = api_server.rlimit(psutil.RLIMIT_DATA)
    stack_bytes = MAX_CONCURRENT_STREAMS * resource.getrlimit(resource.RLIMIT_STACK)[0]
    api_server.rlimit(psutil.RLIMIT_DATA, (cap + stack_bytes, hard_limit))
    with _create_temporary_model(service) as api, ExitStack() as stack:
        _open_uploads(
            stack, service, f"{api.path}/documents", MAX_CONCURRENT_STREAMS, b"w1 " * (EXEMPT_BYTES // 3)
        )
        wait_until(lambda: api.send(iter([b""]), _TEXT).json().get("code") == "busy", 30)
        assert_success(api.send(b"w1", _TEXT))


def _fill_imports(service, _):
    with ExitStack() as stack:
        _open_uploads(stack, service, "/v1/models/imported/import", MAX_CONCURRENT_IMPORTS, b"m")
        wait_until(lambda: service.http.post("/v1/models/imported/import").json()["code"] == "busy", 10)


def _fill_query_queue(service, _):
    """Each query is long, and stops when its connection closes."""
    api, port = ModelApi(service.http, name="documents"), service.http.base_url.port
    body = QUERIES["search-queries"].encode_body()
    with ExitStack() as stack:
        for _ in range(MAX_WAITING_QUERIES_PER_MODEL + 1):
            stack.enter_context(open_request(port, "POST", f"{api.path}/search", body))
        assert api.search_scores("w1")
        assert_problem(
            QUERIES["search-queries"].send_content(service, body), HTTPStatus.SERVICE_UNAVAILABLE, "busy"
        )


def _fill_backlog(service, api_server):
    [worker], line = api_server.children(), b"w1 " * 300_000 + b"\n"
    with ExitStack() as stack, _create_temporary_model(service) as api:
        service.pause(worker)
        stack.callback(worker.resume)
        lines = [line] * (ServiceSettings().max_backlog_bytes * 99 // 100 // len(line))
        assert assert_success(api.send(iter_chunks(*lines), _TEXT, wait=False))["accepted"] == len(lines)
        wait_until(lambda: api.send(line, _TEXT, wait=False).status_code == HTTPStatus.TOO_MANY_REQUESTS, 60)


def _fill_sources(service, _):
    with _create_temporary_model(service) as api:
        for number in range(MAX_SOURCES + 1):
            options = {"source": f"{number:064}", "batch": 1, "wait": number == MAX_SOURCES}
            assert_success(service.http.post(f"{api.path}/documents", json={"text": "w1"}, params=options))
        assert api.get(f"sources/{0:064}") != api.get(f"sources/{1:064}") == api.get(f"sources/{2:064}")


def _use_max_rank(service, _):
    with _create_temporary_model(service, rank=MAX_RANK, tolerance=0.5) as api:
        api.write(" ".join(WORDS[start : start + 3]) for start in range(2 * MAX_RANK))
        assert api.wait_until_settled()["effective_rank"] == MAX_RANK
        assert len(api.post_query("project", inputs=["w1"])["vectors"][0]) == MAX_RANK


def _export_padded_terms(service, _):
    """Export ``npz`` with terms that take almost 4 GiB once padded to the longest."""
    term_count = (4 << 30) // (4 * MAX_TERM_CHARACTERS)
    with _create_temporary_model(service, weighting="none") as api:
        api.write([{"tokens": ["w" * MAX_TERM_CHARACTERS, *map(str, range(term_count - 1))]}])
        api.wait_until_settled()
        with service.http.stream("GET", f"{api.path}/export?format=npz") as response:
            assert sum(map(len, response.raise_for_status().iter_raw())) > term_count


def _fill_models(service, _):
    max_models = ApiServerSettings().max_models
    for _ in range(max_models - len(service.http.get("/v1/models").json()["models"])):
        ModelApi(service.http).create()
    assert_problem(service.http.put("/v1/models/excess"), HTTPStatus.CONFLICT)
    assert len(assert_success(service.http.get("/v1/models"))["models"]) == max_models


SCENARIOS = {
    "concurrent-queries": partial(_send_concurrently, QUERIES["search-body"]),
    "concurrent-lines": partial(_send_concurrently, WRITES["line"]),
    "concurrent-deletions": partial(_send_concurrently, WRITES["deletion-dry-run"]),
    "waiting-queries": _fill_query_queue,
    "imports": _fill_imports,
    "backlog": _fill_backlog,
    "sources": _fill_sources,
    "rank": _use_max_rank,
    "npz-terms": _export_padded_terms,
    # These two come last, since they leave a higher cap, and no room for another model.
    "streams": _fill_streams,
    "models": _fill_models,
}
