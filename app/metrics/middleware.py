"""Count and time the requests of this process."""

import time
from functools import cache
from http import HTTPMethod, HTTPStatus

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_REQUESTS = Counter("eigenstream_requests", "Requests completed.", ["method", "route", "status"])
_DURATIONS = Histogram(
    "eigenstream_request_duration_seconds",
    "The time from a request's headers to the end of its response.",
    ["method", "route"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
_STATUS_WITHOUT_RESPONSE = int(HTTPStatus.INTERNAL_SERVER_ERROR)
_METHODS = frozenset(HTTPMethod.__members__)


@cache
def _get_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, route, status), _DURATIONS.labels(method, route)


class MetricsMiddleware:
    """ASGI middleware. Its labels are route templates, so a client cannot raise their cardinality."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started_at = time.perf_counter()
        status = _STATUS_WITHOUT_RESPONSE

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_and_record_status)
        finally:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path_format", "none")
            counter, histogram = _get_series(method, route, int(status))
            counter.inc()
            histogram.observe(time.perf_counter() - started_at)
