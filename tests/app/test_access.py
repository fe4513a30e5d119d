"""The access rules, tested on the middleware in this process. No port is opened."""

import asyncio
import json
import re

import pytest
from fastapi import APIRouter
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from eigenstream.app.auth import AuthMiddleware, PublicRoute
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.app.server import create_app
from eigenstream.settings import AccessSettings

KEYS = {"api_key": ["old-key", "new-key"], "read_only_key": ["reader-key"]}
PUBLIC_PATHS = ["/", "/static/app.js", "/docs", "/openapi.json", "/healthz", "/readyz"]
QUERY_ROUTES = {
    "search",
    "project",
    "similarity",
    "neighbors",
    "probability",
    "score",
    "next",
    "trends",
    "recommend",
}
ROUTES = create_app().routes


@pytest.fixture(scope="module")
def openapi():
    return create_app().openapi()


@pytest.fixture(scope="module")
def operations(openapi):
    return [
        (method.upper(), re.sub(r"{\w+}", "x", path))
        for path, methods in openapi["paths"].items()
        for method in methods
    ]


def get_problem(
    settings, method="GET", path="/v1/models", server_address="127.0.0.1", routes=ROUTES, **headers
):
    """Return the middleware's problem, or None if it passes the request on."""
    messages = []

    async def receive():
        raise AssertionError("the middleware read the body")

    async def send(message):
        messages.append(message)

    fields = ({"host": "127.0.0.1:8000"} | headers).items()
    scope = {
        "type": "http",
        "method": method,
        "path": path,
        "server": (server_address, 8000),
        "headers": [(name.encode(), value.encode("latin-1")) for name, value in fields],
    }
    middleware = AuthMiddleware(Response(status_code=204), AccessSettings(**settings), routes)
    asyncio.run(middleware(scope, receive, send))
    return None if messages[0]["status"] == 204 else json.loads(messages[1]["body"])


def get_status(*arguments, **headers):
    return (get_problem(*arguments, **headers) or {"status": 204})["status"]


def test_without_keys_every_route_is_allowed_on_loopback(operations):
    assert {get_status({}, *operation) for operation in operations} == {204}


def test_with_keys_only_pages_and_probes_are_public(operations):
    assert {get_status(KEYS, method, path) for method in ("GET", "HEAD") for path in PUBLIC_PATHS} == {204}
    protected = [operation for operation in operations if operation[1] not in PUBLIC_PATHS] + [
        ("POST", path) for path in PUBLIC_PATHS
    ]
    protected += [
        ("GET", path) for path in ("/docs/x", "/healthz\n", "//v1/models", "/static", "/added-later")
    ]
    assert ("GET", "/metrics") in protected
    assert {get_status(KEYS, *operation) for operation in protected} == {401}


@pytest.mark.parametrize("header", ["Bearer old-key", "Bearer new-key", "bearer  new-key"])
def test_each_read_write_key_is_allowed_on_every_route(operations, header):
    assert {get_status(KEYS, *operation, authorization=header) for operation in operations} == {204}


def test_read_only_key_is_allowed_only_get_and_queries(operations):
    statuses = {
        operation: get_status(KEYS, *operation, authorization="Bearer reader-key") for operation in operations
    }
    queries = {f"/v1/models/x/{name}" for name in QUERY_ROUTES} | {"/v1/embeddings", "/v2/rerank"}
    allowed = {operation for operation in operations if operation[0] == "GET"} | {
        ("POST", path) for path in queries
    }
    assert {operation for operation in statuses if statuses[operation] == 204} == allowed
    assert set(statuses.values()) == {204, 403}


@pytest.mark.parametrize(
    ("method", "route"),
    [
        ("POST", "added-later"),
        ("POST", "documents/search"),
        ("POST", "search/more"),
        ("DELETE", "documents/search"),
        ("PUT", "search"),
    ],
)
def test_read_only_key_is_forbidden_on_paths_that_resemble_queries(method, route):
    assert get_status(KEYS, method, f"/v1/models/x/{route}", authorization="Bearer reader-key") == 403


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer old-ke", "Bearer old-key2", "Bearer OLD-KEY", "Basic old-key", "old-key"]
)
def test_invalid_key_is_rejected_and_not_echoed(header):
    problem = get_problem(KEYS, authorization=header)
    assert (problem["status"], problem["code"]) == (401, "unauthorized")
    assert "old-ke" not in json.dumps(problem).lower()


@given(*[st.text(st.characters(codec="latin-1"), max_size=12)] * 3)
def test_arbitrary_headers_are_rejected_without_exception(host, origin, key):
    assert get_status(KEYS, host=host, origin=f"http://{origin}") in (401, 403)
    assert get_status(KEYS, authorization=f"Bearer .{key}") == 401


@pytest.mark.parametrize(
    ("host", "origin", "code"),
    [
        ("localhost:8000", None, None),
        ("LOCALHOST", None, None),
        ("[::1]:8000", "http://[::1]:8000", None),
        ("127.0.0.1:8000", "http://localhost:8000", None),
        ("search.example", "https://search.example", None),
        ("127.0.0.1:8000", "https://search.example", None),
        ("other.example:8000", None, "foreign_host"),
        ("localhost.other.example", None, "foreign_host"),
        ("127.0.0.1.other.example", None, "foreign_host"),
        ("localhost:8000@other.example", None, "foreign_host"),
        ("192.0.2.1:8000", None, "foreign_host"),
        ("", None, "foreign_host"),
        ("localhost:8000", "http://other.example:8000", "foreign_origin"),
        ("localhost:8000", "http://localhost:3000", "foreign_origin"),
        ("search.example", "http://localhost", "foreign_origin"),
        ("localhost", "null", "foreign_origin"),
    ],
)
def test_loopback_accepts_only_local_and_allowed_hosts(host, origin, code):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    problem = get_problem({"allowed_host": ["Search.Example"]}, "POST", "/v1/models/x/documents", **headers)
    assert (problem and problem["code"]) == code


def test_valid_key_does_not_bypass_host_check():
    assert get_status(KEYS, host="other.example", authorization="Bearer old-key") == 403


def test_public_address_accepts_any_host_unless_allowed_host_is_set():
    any_host = KEYS | {"host": "0.0.0.0"}
    one_host = any_host | {"allowed_host": ["search.example"]}
    assert get_status(any_host, host="other.example") == 401
    assert get_status(any_host, host="other.example", authorization="Bearer old-key") == 204
    assert get_status(one_host, host="other.example", authorization="Bearer old-key") == 403
    assert get_status(one_host, "GET", "/readyz", "192.0.2.1", host="192.0.2.1:8000") == 204


def test_openapi_declares_bearer_scheme_on_protected_routes(openapi):
    assert openapi["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert {"bearer": []} in openapi["security"]
    public_paths = [
        path for path, methods in openapi["paths"].items() if methods.get("get", {}).get("security") == []
    ]
    assert public_paths == ["/healthz", "/readyz"]


def test_access_level_follows_route_class():
    router = APIRouter()
    router.add_api_route("/public", lambda: None, route_class_override=PublicRoute)
    router.add_api_route("/query", lambda: None, methods=["POST"], route_class_override=QueryRoute)
    router.add_api_route("/v1/models/{name}/search", lambda: None, methods=["POST"])
    reader = {"routes": router.routes, "authorization": "Bearer reader-key"}
    assert get_status(KEYS, "GET", "/public", routes=router.routes) == 204
    assert get_status(KEYS, "POST", "/query", routes=router.routes) == 401
    assert get_status(KEYS, "POST", "/query", **reader) == 204
    assert get_status(KEYS, "POST", "/v1/models/x/search", **reader) == 403
