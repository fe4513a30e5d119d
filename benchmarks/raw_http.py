"""A minimal HTTP client, whose overhead is small enough to measure the server."""

import json
import re
import selectors
import socket
import time
from itertools import cycle


def _encode_request(method, path, content, media_type="application/json", content_length=None):
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {media_type}\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), content_length or len(content), content)


def open_request(port, method, path, content=b"", media_type="application/json", content_length=None):
    """Return a loopback socket on which ``content`` has been sent. The response is not read."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(_encode_request(method, path, content, media_type, content_length))
    return connection


class RawConnection:
    """A loopback connection that POSTs ``bodies`` to ``path`` in rotation. They are encoded in advance."""

    def __init__(self, port, path, bodies):
        self._requests = cycle([_encode_request("POST", path, json.dumps(body).encode()) for body in bodies])
        self.socket = socket.create_connection(("127.0.0.1", port))

    def send_request(self):
        self.socket.sendall(next(self._requests))

    def receive_response(self):
        response = self.socket.recv(1 << 16)
        assert response.startswith(b"HTTP/1.1 2"), response
        body_offset = response.index(b"\r\n\r\n") + 4
        total_size = body_offset + int(re.search(rb"content-length: (\d+)", response)[1])
        while len(response) < total_size:
            response += self.socket.recv(total_size - len(response))

    def time_request(self):
        """Send the next request, and return its latency in seconds."""
        started_at = time.perf_counter()
        self.send_request()
        self.receive_response()
        return time.perf_counter() - started_at

    def close(self):
        self.socket.close()


def measure_request_rate(port, path, bodies, duration_s=1.0, connection_count=8):
    """Return the responses per second, with a request always in flight on each connection."""
    connections = [RawConnection(port, path, bodies) for _ in range(connection_count)]
    response_count = 0
    with selectors.DefaultSelector() as selector:
        started_at = time.perf_counter()
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.send_request()
        while (elapsed_s := time.perf_counter() - started_at) < duration_s:
            for key, _ in selector.select():
                key.data.receive_response()
                key.data.send_request()
                response_count += 1
    for connection in connections:
        connection.receive_response()
        connection.close()
    return response_count / elapsed_s
