"""The client, the command line and redirects behind a proxy that adds a prefix and limits the body."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import httpx
import pytest

from eigenstream import Client
from harness.api import encode_ndjson
from tests.support.http_proxy import HttpProxy, ProxyResponse
from tests.support.markers import sqlite_only

pytestmark = sqlite_only

PREFIX = "/tools/search"
MAX_BODY_BYTES = 2000
PAIRS = [
    {"left": "u" * MAX_BODY_BYTES if index == 60 else f"u{index}", "right": "tea"} for index in range(150)
]
"""Only the 61st is above the limit by itself."""


@pytest.fixture
def proxy_url(service):
    def handle_request(request):
        if not request.path.startswith(f"{PREFIX}/"):
            return ProxyResponse(404)
        if len(request.body) > MAX_BODY_BYTES:
            return ProxyResponse(413)
        return proxy.forward_request(request._replace(path=request.path.removeprefix(PREFIX)))

    with closing(HttpProxy(urlsplit(service.url).port)) as proxy:
        proxy.handler = handle_request
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"


def test_client_splits_rejected_batch(proxy_url, model_name):
    with Client(proxy_url, api_key="") as client:
        model = client.model(model_name)
        result = model.add_pairs(PAIRS, wait=True)
        assert [(error.line, error.code) for error in result.errors] == [(61, "too_large")]
        assert (result.accepted, result.visible, model.describe().observations) == (149, True, 149)


def test_ingest_splits_rejected_batch_and_later_sends_only_the_rest(run_cli, proxy_url, model_name):
    Path("pairs.jsonl").write_bytes(encode_ndjson(PAIRS))
    arguments = ["ingest", model_name, "pairs.jsonl", "--kind", "pairs", "--wait", "--json"]
    result = run_cli(*arguments, "--url", proxy_url)
    assert result.json["accepted"] == 149
    assert "pairs.jsonl:61: a proxy" in result.stderr
    assert run_cli(*arguments).json["accepted"] == 1


@pytest.mark.parametrize(
    ("path", "expected_path"), [("/docs/", "/docs"), ("/v1/models/?a=%20", "/v1/models?a=%20")]
)
def test_trailing_slash_redirects_within_prefix(proxy_url, path, expected_path):
    response = httpx.get(proxy_url + path, follow_redirects=True, trust_env=False)
    assert (response.status_code, str(response.url)) == (200, proxy_url + expected_path)


def test_unknown_path_is_not_redirected(proxy_url):
    assert httpx.get(f"{proxy_url}/missing/", trust_env=False).status_code == 404


def test_openapi_server_resolves_to_prefix(proxy_url):
    document_url = f"{proxy_url}/openapi.json"
    [server] = httpx.get(document_url, trust_env=False).json()["servers"]
    assert urljoin(document_url, server["url"]) == f"{proxy_url}/"
