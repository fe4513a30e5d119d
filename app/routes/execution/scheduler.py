"""Schedule queries by their measured cost, as a feedback queue with two levels.

A query starts in the *short* pool. After ``SHORT_QUERY_CPU_S`` on any thread it is *long*, and needs a slot
of the smaller long pool. If none is free, it is preempted: it discards its work, waits with neither a thread
nor working memory, and runs again from the start, which is safe because a query changes nothing. A query
that is long or has had to wait is cancelled when its client disconnects.
"""

import asyncio
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import filterfalse
from threading import get_ident
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from eigenstream.app.routes.execution.executor import AdaptiveExecutor
from eigenstream.errors import ComputationCancelledError, UnavailableError
from eigenstream.models.cancellation import cancellation_check

Result = TypeVar("Result")

SHORT_QUERY_CPU_S = 0.1
MAX_SHORT_QUERIES, MAX_SHORT_QUERIES_PER_MODEL = 16, 8
MAX_LONG_QUERIES, MAX_LONG_QUERIES_PER_MODEL = 2, 1
MAX_WAITING_QUERIES_PER_MODEL = 1000


class SlotPool:
    """Slots that models take in turn, so that one model's queue does not delay another. Not thread-safe."""

    def __init__(self, max_slots: int, max_slots_per_model: int) -> None:
        self._max_slots, self._max_slots_per_model = max_slots, max_slots_per_model
        self._used_slots: Counter[str] = Counter()
        self._queues: dict[str, list[asyncio.Future[None]]] = {}
        """The waiters of each model. The first model is the next to be served."""

    def try_acquire(self, model_name: str) -> bool:
        """Take a slot if one is free, and return whether it was."""
        used_slots = self._used_slots
        is_free = used_slots[model_name] < self._max_slots_per_model and used_slots.total() < self._max_slots
        if is_free:
            used_slots[model_name] += 1
        return is_free

    def count_waiters(self, model_name: str) -> int:
        """Remove the cancelled waiters of ``model_name``, and return the number of the others."""
        queue = self._queues.get(model_name, [])
        queue[:] = filterfalse(asyncio.Future.cancelled, queue)
        return len(queue)

    def enqueue(self, model_name: str) -> asyncio.Future[None]:
        """Return a future that completes once the caller holds a slot. Cancelling it leaves the queue."""
        if self.count_waiters(model_name) >= MAX_WAITING_QUERIES_PER_MODEL:
            raise UnavailableError(
                f"the limit of {MAX_WAITING_QUERIES_PER_MODEL} queries waiting for one model is reached; "
                "send this one again shortly",
                code="busy",
            )
        waiter = asyncio.get_running_loop().create_future()
        self._queues.setdefault(model_name, []).append(waiter)
        return waiter

    def release(self, model_name: str) -> None:
        """Free a slot, and give it to the first model in turn that may use it."""
        self._used_slots[model_name] -= 1
        if not self._used_slots[model_name]:
            del self._used_slots[model_name]
        for waiting_model in list(self._queues):
            if not self.count_waiters(waiting_model):
                del self._queues[waiting_model]
            elif self.try_acquire(waiting_model):
                self._queues[waiting_model].pop(0).set_result(None)
                self._queues[waiting_model] = self._queues.pop(waiting_model)
                return


class QueryScheduler:
    """The slots and threads of one API server's queries. No other request uses these threads."""

    def __init__(self) -> None:
        self.short_pool = SlotPool(MAX_SHORT_QUERIES, MAX_SHORT_QUERIES_PER_MODEL)
        self.long_pool = SlotPool(MAX_LONG_QUERIES, MAX_LONG_QUERIES_PER_MODEL)
        self.executor = AdaptiveExecutor(MAX_SHORT_QUERIES + MAX_LONG_QUERIES, "query")


class ScheduledQuery:
    """One request's passage through ``scheduler``. ``receive`` is its ASGI channel, after the body."""

    def __init__(self, scheduler: QueryScheduler, model_name: str, receive: Receive) -> None:
        self._scheduler, self._model_name, self._receive = scheduler, model_name, receive
        self._loop = asyncio.get_running_loop()
        self._pool: SlotPool | None = None
        """The pool of the slot that it holds."""
        self._waiter: asyncio.Future[None] | None = None
        self._disconnect_watcher: asyncio.Task[None] | None = None
        self._is_preempted = self._is_disconnected = False
        self._cpu_deadlines_s: dict[int, float] = {}
        """For each thread that has worked on the query, the CPU time at which the query becomes long."""

    @property
    def _is_short(self) -> bool:
        return self._pool is self._scheduler.short_pool and not self._is_preempted

    async def run(self, function: Callable[[], Result], is_long: bool) -> Result:
        """Return ``function()``, which runs on a thread, and again if it is preempted.

        ``is_long`` skips the short pool. Raise ``ClientDisconnect`` if the query is cancelled.
        """
        long_pool = self._scheduler.long_pool
        try:
            for pool in (long_pool,) if is_long else (self._scheduler.short_pool, long_pool):
                if self._is_disconnected:
                    break
                with suppress(ComputationCancelledError):
                    return await self._run_in_pool(pool, function)
            raise ClientDisconnect
        finally:
            if self._disconnect_watcher:
                self._disconnect_watcher.cancel()

    def _call_with_cancellation(self, function: Callable[[], Result]) -> Result:
        """Return ``function()``, whose cancellation checks this query answers."""
        self._cpu_deadlines_s[get_ident()] = time.thread_time() + SHORT_QUERY_CPU_S
        cancellation_check.set(self._check_cancelled)
        try:
            return function()
        except Exception as error:
            # A reference cycle through the traceback would keep the working memory until a collection.
            traceback.clear_frames(error.__traceback__)
            raise

    async def _run_in_pool(self, pool: SlotPool, function: Callable[[], Result]) -> Result:
        self._is_preempted = False
        try:
            if pool is self._scheduler.long_pool:
                self._watch_for_disconnect()
            if not pool.try_acquire(self._model_name):
                await self._wait_for_slot(pool)
            self._pool = pool
            return await self._scheduler.executor.submit_call(
                partial(Context().run, self._call_with_cancellation, function)
            )
        finally:
            self._release_slot()

    async def _wait_for_slot(self, pool: SlotPool) -> None:
        waiter = self._waiter = pool.enqueue(self._model_name)
        # Most waits are brief, and a timer costs less than a task.
        timer = self._loop.call_later(SHORT_QUERY_CPU_S, self._watch_for_disconnect)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                pool.release(self._model_name)
            elif self._is_disconnected:
                raise ClientDisconnect from None
            raise
        finally:
            timer.cancel()

    def _release_slot(self) -> None:
        if self._pool:
            self._pool.release(self._model_name)
        self._pool = None

    def _watch_for_disconnect(self) -> None:
        async def cancel_on_disconnect() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            self._is_disconnected = True
            if self._waiter:
                self._waiter.cancel()

        if self._disconnect_watcher is None:
            self._disconnect_watcher = self._loop.create_task(cancel_on_disconnect())

    async def _move_to_long_pool(self) -> None:
        """Exchange the short slot for a long one if that is free, and otherwise preempt the attempt."""
        if not self._is_short:
            return
        if self._scheduler.long_pool.try_acquire(self._model_name):
            self._release_slot()
            self._pool = self._scheduler.long_pool
            self._watch_for_disconnect()
        else:
            self._is_preempted = True

    def _check_cancelled(self) -> None:
        """This is called on the query's thread, and on those of the kernel pool."""
        if self._is_short:
            cpu_s = time.thread_time()
            if cpu_s > self._cpu_deadlines_s.setdefault(get_ident(), cpu_s + SHORT_QUERY_CPU_S):
                asyncio.run_coroutine_threadsafe(self._move_to_long_pool(), self._loop).result()
        if self._is_preempted or self._is_disconnected:
            raise ComputationCancelledError("the query was preempted, or its client disconnected")
