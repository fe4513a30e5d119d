"""The worker's main loop: find the models that have work, and give each a thread for a time slice."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from threading import Event

from eigenstream.errors import EigenstreamError
from eigenstream.storage.log.base import Log
from eigenstream.storage.store import Store
from eigenstream.workers.compactor import Compactor
from eigenstream.workers.leases import LeaseManager
from eigenstream.workers.model_thread import ModelThread
from eigenstream.workers.refinement_policy import RefinementPolicy
from eigenstream.workers.refinement_runner import RefinementBackend, use_local_backend
from eigenstream.workers.work_scanner import WorkScanner, WorkType

_logger = logging.getLogger(__name__)

_POLL_INTERVAL_S, _RETRY_DELAY_S = 0.25, 1.0
_DRAIN_POLL_INTERVAL_S = 0.005
_DEFERRAL_S = 0.75
"""How long a model is left for a worker that has fewer models."""
_PRIORITY_PENALTY_S = {WorkType.BACKLOG: 0.0, WorkType.REFINEMENT: 10.0, WorkType.CLEANUP: 10.0}
"""Writes have priority over other work, but cannot starve it."""


@dataclass
class _QueuedModel:
    priority: float
    """The time of enqueueing plus the work's penalty. The lowest starts first."""
    not_before: float = 0
    was_deferred: bool = False


class Worker:
    """Runs a ``ModelThread``, under a lease, for each model that has work. Call ``run`` once.

    ``release_memory`` is called before and after each refinement.
    """

    def __init__(
        self,
        store: Store,
        log: Log,
        backend: RefinementBackend = use_local_backend,
        release_memory: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._log, self._config = store, log, log.config
        self._backend, self._release_memory = backend, release_memory
        self._threads: dict[str, ModelThread] = {}
        self._queue: dict[str, _QueuedModel] = {}
        # These outlive a thread, or a model that always has to yield would never be refined or compacted.
        self._model_states: dict[str, tuple[RefinementPolicy, Compactor]] = {}
        self._leases = LeaseManager(log, self._handle_lost_lease)
        # The first call subscribes, which determines whether the scanner must poll.
        with suppress(EigenstreamError):
            log.coordinator.wait_for_notifications(0)
        self._scanner = WorkScanner(store, log)
        self._scanner.start()

    @property
    def active_model_count(self) -> int:
        return len(self._threads)

    def run(self, stop_event: Event) -> None:
        """Work until ``stop_event`` is set, then drain. Any remaining backlog stays in the log."""
        with closing(self._leases), closing(self._scanner):
            try:
                while not stop_event.is_set():
                    if not self._dispatch_work(_POLL_INTERVAL_S):
                        stop_event.wait(_RETRY_DELAY_S)
                self._dispatch_work(0)
                self._drain_models()
            finally:
                for thread in self._threads.values():
                    thread.request_stop(self._config.drain_timeout_s)
                for name, thread in self._threads.items():
                    thread.join()
                    self._leases.release(name)

    def _dispatch_work(self, timeout_s: float) -> bool:
        """Run one iteration of the main loop. Return False if the log was unavailable."""
        try:
            notified_names = self._log.coordinator.wait_for_notifications(timeout_s)
        except EigenstreamError as error:
            _logger.warning("%s; retrying", error)
            notified_names = None
        for name in notified_names or ():
            self._enqueue_model(name, WorkType.BACKLOG)
        while not self._scanner.results.empty():
            self._enqueue_model(*self._scanner.results.get())
        for name in self._remove_exited_threads():
            self._requeue_model(name)
        self._start_queued_models()
        self._rebalance_load()
        return notified_names is not None

    def _enqueue_model(self, name: str, work_type: WorkType) -> None:
        if name in self._threads:
            self._threads[name].wake()
            return
        priority = time.monotonic() + _PRIORITY_PENALTY_S[work_type]
        queued_model = self._queue.setdefault(name, _QueuedModel(priority))
        queued_model.priority = min(queued_model.priority, priority)

    def _remove_exited_threads(self) -> list[str]:
        """Release the leases of the threads that have exited, and return their models' names."""
        names = [name for name, thread in self._threads.items() if not thread.is_alive()]
        for name in names:
            del self._threads[name]
            self._leases.release(name)
            self._leases.report_load()
        return names

    def _requeue_model(self, name: str) -> None:
        """Enqueue a model whose thread has exited, if it has work left."""
        try:
            work_type = self._scanner.find_work(name)
        except EigenstreamError:
            work_type = WorkType.BACKLOG
        if work_type:
            self._enqueue_model(name, work_type)
        else:
            del self._model_states[name]

    def _start_queued_models(self) -> None:
        """Start models in order of priority. At the limit, request that the running threads yield."""
        now = time.monotonic()
        ready_names = [name for name, queued_model in self._queue.items() if queued_model.not_before <= now]
        for name in sorted(ready_names, key=lambda name: self._queue[name].priority):
            if len(self._threads) >= self._config.max_concurrent_models:
                for thread in self._threads.values():
                    thread.request_yield()
                return
            queued_model = self._queue[name]
            if not queued_model.was_deferred and self._threads and self._leases.report_load() > 0:
                queued_model.was_deferred = True
                queued_model.not_before = now + _DEFERRAL_S
                continue
            try:
                # The lease holder may be dead, so a model that is leased to another worker stays queued.
                queued_model.not_before = now + _POLL_INTERVAL_S
                if self._leases.acquire(name):
                    self._start_if_pending(name)
                    del self._queue[name]
            except EigenstreamError as error:
                _logger.warning("a model cannot be started: %s", error, extra={"model": name})
                queued_model.not_before = now + _RETRY_DELAY_S

    def _start_if_pending(self, name: str) -> None:
        """Start a thread under the lease just acquired, or release the lease if the model has no work."""
        try:
            if self._scanner.find_work(name):
                self._start_thread(name)
                self._leases.report_load()
            else:
                self._model_states.pop(name, None)
        finally:
            if name not in self._threads:
                self._leases.release(name)

    def _start_thread(self, name: str, erasure_timeout_s: float | None = None) -> None:
        """Start the model's thread. With ``erasure_timeout_s``, it only erases removed text and exits."""
        policy, compactor = self._model_states.setdefault(
            name, (RefinementPolicy(time.monotonic()), Compactor(self._config.compaction_interval_s))
        )
        thread = ModelThread(
            name,
            self._store.get_version_store(name),
            self._log,
            policy,
            compactor,
            self._backend,
            self._release_memory,
            erase_only=erasure_timeout_s is not None,
        )
        if erasure_timeout_s is not None:
            thread.request_stop(erasure_timeout_s)
        thread.start()
        self._threads[name] = thread

    def _rebalance_load(self) -> None:
        """Release one model at a time, while another worker has at least two fewer."""
        threads = list(self._threads.values())
        if self._leases.excess_load >= 2 and threads and not any(thread.is_yielding for thread in threads):
            threads[-1].request_yield()

    def _handle_lost_lease(self, name: str) -> None:
        if thread := self._threads.get(name):
            thread.request_stop()

    def _drain_models(self) -> None:
        """Drain the running models and erase removed text from the queued ones, until the drain timeout."""
        deadline = time.monotonic() + self._config.drain_timeout_s
        for thread in self._threads.values():
            thread.request_stop(self._config.drain_timeout_s)
        running_names, waiting_names = set(self._threads), deque(self._queue)
        while (waiting_names or self._threads) and (remaining_s := deadline - time.monotonic()) > 0:
            # A running thread may have yielded just before the request to drain.
            exited_names = running_names.intersection(self._remove_exited_threads())
            running_names -= exited_names
            waiting_names.extend(exited_names)
            # Threads with long backlogs could occupy every slot, so one erasure may exceed the limit.
            has_slot = len(self._threads) < max(self._config.max_concurrent_models, len(running_names) + 1)
            if waiting_names and has_slot:
                self._start_erasure(waiting_names.popleft(), remaining_s)
            else:
                time.sleep(_DRAIN_POLL_INTERVAL_S)

    def _start_erasure(self, name: str, timeout_s: float) -> None:
        try:
            # A model that is leased to another worker is erased by that worker.
            if self._leases.acquire(name) and self._scanner.needs_erasure(name):
                self._start_thread(name, timeout_s)
        except Exception as error:
            _logger.warning("a model cannot be compacted at shutdown", exc_info=error, extra={"model": name})
        if name not in self._threads:
            self._leases.release(name)
