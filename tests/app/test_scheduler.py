"""Long queries wait their turn, stop when their client leaves, and hold no slot that a short one needs."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from starlette.requests import ClientDisconnect

from eigenstream.app.routes.execution import executor, scheduler
from eigenstream.app.routes.execution.scheduler import QueryScheduler, ScheduledQuery, SlotPool
from eigenstream.errors import UnavailableError
from eigenstream.models.cancellation import check_cancelled, map_cancellable


@pytest.fixture(autouse=True)
def make_first_check_long(monkeypatch):
    monkeypatch.setattr(scheduler, "SHORT_QUERY_CPU_S", -1)


class QueryClient:
    """A query that passes cancellation checks until ``finish_event`` is set."""

    def __init__(self, query_scheduler, model_name, is_long=False):
        self.attempt_count, self.is_running_long = 0, False
        self.finish_event, self.disconnect_event = threading.Event(), asyncio.Event()
        query = ScheduledQuery(query_scheduler, model_name, self._receive)
        self.task = asyncio.create_task(query.run(self._compute, is_long))

    async def _receive(self):
        await self.disconnect_event.wait()
        return {"type": "http.disconnect"}

    def _compute(self):
        self.attempt_count += 1
        try:
            while not self.finish_event.wait(0.001):
                map_cancellable(abs, [1, 2])
                check_cancelled()
                self.is_running_long = True
        finally:
            self.is_running_long = False
        return "result"

    async def finish(self):
        self.finish_event.set()
        return await self.task

    async def disconnect(self):
        self.disconnect_event.set()
        with pytest.raises(ClientDisconnect):
            await self.task


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


async def start_long_query(query_scheduler, model_name):
    client = QueryClient(query_scheduler, model_name)
    await wait_until(lambda: client.is_running_long)
    return client


def test_preempted_query_runs_again_when_slot_is_free():
    async def run_queries():
        query_scheduler = QueryScheduler()
        first = await start_long_query(query_scheduler, "a")
        second = QueryClient(query_scheduler, "a")
        await wait_until(lambda: second.attempt_count and query_scheduler.long_pool.count_waiters("a"))
        assert await first.finish() == "result"
        await wait_until(lambda: second.is_running_long)
        assert await second.finish() == "result"
        return first.attempt_count, second.attempt_count

    assert asyncio.run(run_queries()) == (1, 2)


def test_queue_of_long_queries_delays_neither_short_queries_nor_other_models():
    async def run_queries():
        query_scheduler = QueryScheduler()
        running = await start_long_query(query_scheduler, "a")
        waiting = [QueryClient(query_scheduler, "a") for _ in range(45)]
        await wait_until(lambda: query_scheduler.long_pool.count_waiters("a") == len(waiting))
        assert await QueryClient(query_scheduler, "a").finish() == "result"
        assert await (await start_long_query(query_scheduler, "b")).finish() == "result"
        for client in (*waiting, running):
            await client.disconnect()
        assert {client.attempt_count for client in waiting} == {1}
        assert await (await start_long_query(query_scheduler, "a")).finish() == "result"

    asyncio.run(run_queries())


def test_query_with_large_body_does_not_start_without_long_slot():
    async def run_queries():
        query_scheduler = QueryScheduler()
        running = await start_long_query(query_scheduler, "a")
        waiting = QueryClient(query_scheduler, "a", is_long=True)
        await wait_until(lambda: query_scheduler.long_pool.count_waiters("a"))
        await waiting.disconnect()
        await running.finish()
        return waiting.attempt_count

    assert asyncio.run(run_queries()) == 0


def test_waiting_short_query_is_dropped_when_client_disconnects():
    async def run_query():
        query_scheduler = QueryScheduler()
        while query_scheduler.short_pool.try_acquire("a"):
            pass
        waiting = QueryClient(query_scheduler, "a")
        await waiting.disconnect()
        return waiting.attempt_count

    assert asyncio.run(run_query()) == 0


def test_query_that_checks_only_on_another_thread_is_cancelled():
    def check_until_cancelled():
        for _ in range(10_000):
            check_cancelled()
            time.sleep(0.001)

    def delegate_to_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(copy_context().run, check_until_cancelled).result()

    async def receive_disconnect():
        return {"type": "http.disconnect"}

    async def run_query():
        await ScheduledQuery(QueryScheduler(), "a", receive_disconnect).run(delegate_to_thread, False)

    with pytest.raises(ClientDisconnect):
        asyncio.run(run_query())


def test_models_take_slots_in_turn():
    async def list_served_models():
        pool, served_models, holder = SlotPool(1, 1), [], "a"
        assert pool.try_acquire(holder)
        waiters = {pool.enqueue(name): name for name in "aaabbc"}
        while waiters:
            pool.release(holder)
            [waiter] = filter(asyncio.Future.done, waiters)
            served_models.append(holder := waiters.pop(waiter))
        return "".join(served_models)

    assert asyncio.run(list_served_models()) == "abcaba"


def test_full_queue_rejects_only_its_own_model():
    async def fill_queue():
        pool = SlotPool(1, 1)
        waiters = [pool.enqueue("a") for _ in range(scheduler.MAX_WAITING_QUERIES_PER_MODEL)]
        with pytest.raises(UnavailableError) as caught:
            pool.enqueue("a")
        assert caught.value.code == "busy"
        pool.enqueue("b")
        waiters[0].cancel()
        pool.enqueue("a")

    asyncio.run(fill_queue())


def test_short_calls_run_in_sequence_on_one_thread(monkeypatch):
    monkeypatch.setattr(executor, "MAX_SEQUENTIAL_CALL_S", 60)

    async def list_threads():
        pool, start_event = executor.AdaptiveExecutor(4, "test"), threading.Event()
        first = pool.submit_call(lambda: start_event.wait() and threading.get_ident())
        others = [pool.submit_call(threading.get_ident) for _ in range(10)]
        start_event.set()
        return await asyncio.gather(first, *others)

    assert len(set(asyncio.run(list_threads()))) == 1


def test_calls_behind_slow_call_run_in_parallel():
    async def meet_at_barrier():
        pool, barrier = executor.AdaptiveExecutor(4, "test"), threading.Barrier(4, timeout=30)
        return await asyncio.gather(*(pool.submit_call(barrier.wait) for _ in range(barrier.parties)))

    assert sorted(asyncio.run(meet_at_barrier())) == [0, 1, 2, 3]
