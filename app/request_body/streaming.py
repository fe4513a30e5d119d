"""Receive a request body: completely, or as a blocking file for code that runs on a thread."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Event
from typing import Any, TypeVar

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import Request

from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.errors import InvalidInputError, TooLargeError, UnavailableError
from eigenstream.schemas.fields import MAX_QUERY_BYTES
from eigenstream.streams import ChunkReader

Result = TypeVar("Result")

STREAM_IDLE_TIMEOUT_S = 600
BODY_TIMEOUT_S = 300
BODY_COPY_COUNT = 2
_MAX_LATENCY_S = 0.1
_POLL_INTERVAL_S = 0.5


def get_content_length(request: Request) -> int | None:
    """Return the value of ``Content-Length``, or None if it is absent or invalid."""
    size = request.headers.get("Content-Length", "")
    return int(size) if size.isdecimal() else None


def _validate_body_size(size: int) -> None:
    if size > MAX_QUERY_BYTES:
        raise TooLargeError(f"the body is above the limit of {MAX_QUERY_BYTES} bytes; split the request")


def _raise_if_shutting_down(shutdown_event: Event) -> None:
    if shutdown_event.is_set():
        raise UnavailableError("the service is stopping; send the rest shortly", code="shutting_down")


async def read_body(request: Request, reservation: MemoryReservation) -> bytes:
    """Read the complete body without occupying a thread. A fast body costs only one unused timer."""
    _validate_body_size(get_content_length(request) or 0)
    shutdown_event: Event = request.app.state.catalog.shutdown_event
    loop = asyncio.get_running_loop()
    body = bytearray()
    timer: asyncio.TimerHandle

    def check_deadline(elapsed_s: float) -> None:
        nonlocal timer
        if elapsed_s >= BODY_TIMEOUT_S or shutdown_event.is_set():
            timeout.reschedule(loop.time())
        else:
            timer = loop.call_later(_POLL_INTERVAL_S, check_deadline, elapsed_s + _POLL_INTERVAL_S)

    timer = loop.call_later(_POLL_INTERVAL_S, check_deadline, _POLL_INTERVAL_S)
    try:
        async with asyncio.timeout(None) as timeout:
            async for chunk in request.stream():
                body += chunk
                _validate_body_size(len(body))
                reservation.resize(len(body), BODY_COPY_COUNT)
    except TimeoutError:
        _raise_if_shutting_down(shutdown_event)
        raise InvalidInputError(
            f"the body did not arrive within {BODY_TIMEOUT_S} s; send it again", code="body_timeout"
        ) from None
    finally:
        timer.cancel()
    return bytes(body)


class StreamThreadPool:
    """A thread pool for streamed bodies, separate from that of queries because a stream may never end.

    ``description`` names the requests in the error message, as in "imports".
    """

    def __init__(self, max_threads: int, description: str) -> None:
        self._max_threads, self._description = max_threads, description
        self._active_count = 0
        self._limiter = CapacityLimiter(max_threads)

    async def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call ``function`` on a thread. Raise if none is free, since a wait might never end."""
        if self._active_count >= self._max_threads:
            raise UnavailableError(
                f"the limit of {self._max_threads} concurrent {self._description} is reached; "
                "send this one when another has ended",
                code="busy",
            )
        self._active_count += 1
        try:
            return await run_sync(function, *arguments, limiter=self._limiter)
        finally:
            self._active_count -= 1


class BlockingBodyReader(ChunkReader):
    """A request body as a blocking file. Create it on the event loop and read it on another thread.

    ``on_stall`` is called whenever reads have waited ``_MAX_LATENCY_S`` in total, so that the records of a
    slow or endless stream take effect as they arrive.
    """

    def __init__(
        self, chunks: AsyncIterator[bytes], on_stall: Callable[[], None], shutdown_event: Event
    ) -> None:
        super().__init__(iter(_ChunkReceiver(chunks, on_stall, shutdown_event).receive_chunk, b""))


class _ChunkReceiver:
    """The source of an ``Upload``, separate so that no reference cycle keeps a finished request in memory."""

    def __init__(
        self, chunks: AsyncIterator[bytes], on_stall: Callable[[], None], shutdown_event: Event
    ) -> None:
        self._chunks, self._on_stall, self._shutdown_event = chunks, on_stall, shutdown_event
        self._loop = asyncio.get_running_loop()
        self._waited_s = 0.0

    async def _await_chunk(self) -> bytes:
        return await anext(self._chunks, b"")

    def receive_chunk(self) -> bytes:
        _raise_if_shutting_down(self._shutdown_event)
        start_time = time.monotonic()
        future: Future[bytes] = asyncio.run_coroutine_threadsafe(self._await_chunk(), self._loop)
        try:
            with suppress(TimeoutError):
                chunk = future.result(max(_MAX_LATENCY_S - self._waited_s, 0))
                self._waited_s += time.monotonic() - start_time
                return chunk
            self._waited_s = 0
            self._on_stall()
            while time.monotonic() - start_time < STREAM_IDLE_TIMEOUT_S:
                with suppress(TimeoutError):
                    return future.result(_MAX_LATENCY_S)
                _raise_if_shutting_down(self._shutdown_event)
            raise InvalidInputError(
                f"no data arrived for {STREAM_IDLE_TIMEOUT_S} s; send blank lines to keep a stream open",
                code="body_timeout",
            )
        finally:
            future.cancel()
