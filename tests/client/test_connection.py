"""The client's handling of network failures and error responses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import tenacity

from eigenstream import Client, errors
from harness.processes import find_free_port

WRITE_RESPONSE = 202, {"accepted": 1, "rejected": 0, "errors": [], "offset": 1, "ids": []}


def create_problem(status):
    return status, {"title": "", "status": status, "detail": "the cause", "code": "test_code"}


class ScriptedHandler(BaseHTTPRequestHandler):
    """A handler that sends ``server.responses`` in order. None closes the connection without a response."""

    def do_POST(self):
        self.server.requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        if response := self.server.responses.pop(0):
            self.send_response(response[0])
            self.send_header("Retry-After", "7" if response[0] == 429 else "soon")
            self.end_headers()
            self.wfile.write(json.dumps(response[1]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def retry_delays(monkeypatch):
    delays, retrying_class = [], tenacity.Retrying
    monkeypatch.setattr(tenacity, "Retrying", lambda **kwargs: retrying_class(sleep=delays.append, **kwargs))
    return delays


def test_write_retries_reuse_key_and_honor_retry_after(server, retry_delays):
    server.responses = [
        None,
        create_problem(429),
        create_problem(503),
        (502, "a proxy's page"),
        WRITE_RESPONSE,
    ]
    with Client(server.url) as client:
        assert client.model("m").add_pairs([("a", "b")]).accepted == 1
    [(key, _)] = {(headers["Idempotency-Key"], body) for headers, body in server.requests}
    assert key
    assert [delay >= 7 for delay in retry_delays] == [False, True, False, False]


@pytest.mark.parametrize(
    ("status", "error_class"),
    [
        (401, errors.UnauthorizedError),
        (403, errors.ForbiddenError),
        (429, errors.BacklogFullError),
        (507, errors.StoreFullError),
    ],
)
def test_final_error_response_raises_matching_error_class(server, status, error_class):
    server.responses = [create_problem(status)]
    with Client(server.url, retry_s=1) as client, pytest.raises(error_class, match="the cause") as exc_info:
        client.model("m").add_pairs([("a", "b")])
    assert exc_info.value.code == "test_code"


def test_non_idempotent_request_is_not_retried(server):
    server.responses = [None, WRITE_RESPONSE]
    with Client(server.url) as client, pytest.raises(errors.UnavailableError):
        client.model("m").take_snapshot("jan")
    assert len(server.requests) == 1


def test_loopback_request_bypasses_proxy_and_sends_first_api_key(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("EIGENSTREAM_URL", server.url.replace("http://127.0.0.1", "localhost"))
    monkeypatch.setenv("EIGENSTREAM_API_KEY", "first,second")
    server.responses = [WRITE_RESPONSE]
    with Client() as client:
        client.model("m").add_pairs([("a", "b")])
    assert server.requests[0][0]["Authorization"] == "Bearer first"


@pytest.mark.parametrize("arguments", [{"api_key": "hunter2\nx"}, {"url": "http://me:hunter2@localhost"}])
def test_error_message_omits_secret(arguments):
    with pytest.raises(errors.InvalidInputError) as exc_info:
        Client(**arguments)
    assert "hunter2" not in str(exc_info.value)
