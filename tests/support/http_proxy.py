"""An HTTP proxy in front of the tests' S3 server, which records requests and can inject faults."""

from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple


class ProxyRequest(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def is_commit(self):
        return self.method == "PUT" and self.path.endswith(".json")


class ProxyResponse(NamedTuple):
    status: int
    headers: tuple = (("Content-Length", "0"), ("ETag", '"0"'))
    body: bytes = b""


class _ProxyRequestHandler(BaseHTTPRequestHandler):
    def proxy_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            request := ProxyRequest(self.command, self.path, dict(self.headers), body)
        )
        response = self.server.handler(request)
        self.send_response_only(response.status)
        for name, value in response.headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = proxy_request  # noqa: N815


class HttpProxy(ThreadingHTTPServer):
    """A proxy to ``target_port``. Set ``handler`` to intercept requests instead of calling ``forward``."""

    request_queue_size = 64

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _ProxyRequestHandler)
        self._target_port = target_port
        self.requests = []
        self.handler = self.forward_request
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forward_request(self, request):
        with closing(HTTPConnection("127.0.0.1", self._target_port)) as connection:
            connection.request(request.method, request.path, request.body, request.headers)
            response = connection.getresponse()
            return ProxyResponse(response.status, response.getheaders(), response.read())

    def drop_commit_responses(self):
        """Forward each commit, but respond to a successful one with 503, so that the client retries."""

        def handle_request(request):
            response = self.forward_request(request)
            return ProxyResponse(503) if request.is_commit and response.status == 200 else response

        self.handler = handle_request

    def close(self):
        self.shutdown()
        self.server_close()
