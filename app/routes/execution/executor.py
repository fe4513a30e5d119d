"""Run short calls in sequence on one thread, and longer ones in parallel.

A small query is mostly Python, between dozens of kernels that each release the GIL for microseconds.
Several at once would pass the GIL around at every kernel, which costs more than the queries themselves.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any, TypeVar

Result = TypeVar("Result")

MAX_SEQUENTIAL_CALL_S = 0.002
"""Once a call has run this long, those that are queued behind it start on other threads."""


def _complete_future(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)


def _run_call(function: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    def report_outcome(result: Any, error: Exception | None) -> None:
        # The event loop is closed if the server has stopped meanwhile.
        with suppress(RuntimeError):
            future.get_loop().call_soon_threadsafe(_complete_future, future, result, error)

    try:
        report_outcome(function(), None)
    except Exception as error:
        report_outcome(None, error)


class AdaptiveExecutor:
    """A thread pool for one event loop. At most one of its threads, the *consumer*, takes queued calls."""

    def __init__(self, max_threads: int, thread_name: str) -> None:
        self._threads = ThreadPoolExecutor(max_threads, thread_name)
        self._lock = Lock()
        self._queue: deque[Callable[[], None]] = deque()
        self._consumer: object | None = None
        self._call_deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def submit_call(self, function: Callable[[], Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append(partial(_run_call, function, future))
        self._dispatch_calls()
        return future

    def _dispatch_calls(self) -> None:
        """Start a consumer if there is none or its call is overdue, and otherwise check again later."""
        with self._lock:
            if not self._queue:
                return
            if self._consumer is None or time.monotonic() > self._call_deadline:
                while self._consumer and len(self._queue) > 1:
                    self._threads.submit(self._queue.popleft())
                self._consumer, self._call_deadline = object(), math.inf
                self._threads.submit(self._consume_queue, self._consumer)
            elif self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(MAX_SEQUENTIAL_CALL_S, self._handle_timer)

    def _handle_timer(self) -> None:
        self._timer = None
        self._dispatch_calls()

    def _consume_queue(self, consumer: object) -> None:
        while call := self._take_call(consumer):
            call()

    def _take_call(self, consumer: object) -> Callable[[], None] | None:
        with self._lock:
            if consumer is not self._consumer:
                return None
            if not self._queue:
                self._consumer = None
                return None
            self._call_deadline = time.monotonic() + MAX_SEQUENTIAL_CALL_S
            return self._queue.popleft()
