"""The thread that processes one model: its claim, its time slice, and its recovery from errors."""

import gc
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Thread

from eigenstream.errors import (
    CorruptionError,
    StaleVersionError,
    UnavailableError,
    UnreadableModelError,
)
from eigenstream.storage.log.base import Log
from eigenstream.storage.version_store import VersionStore
from eigenstream.workers.batch_isolation import BatchIsolator, describe_error
from eigenstream.workers.compactor import Compactor
from eigenstream.workers.dry_run import DryRunner
from eigenstream.workers.log_consumer import LogConsumer
from eigenstream.workers.publisher import OwnershipLostError, Publisher
from eigenstream.workers.refinement_policy import RefinementPolicy
from eigenstream.workers.refinement_runner import (
    INTERRUPTIONS_BEFORE_DRY_RUN,
    RefinementBackend,
    RefinementRunner,
)
from eigenstream.workers.task_scheduler import TaskScheduler

_logger = logging.getLogger(__name__)

_IDLE_TIMEOUT_S = 10.0
_SETTLED_POLL_INTERVAL_S = 1.0
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 1.0, 30.0
_OWNERSHIP_CHECK_INTERVAL_S = 0.5
_RECLAIM_ERRORS = (OwnershipLostError, UnavailableError, CorruptionError, UnreadableModelError)
"""Errors that end the thread. The next claim verifies the model, and rebuilds it if necessary."""


class ModelThread(Thread):
    """Runs while its model has work and its time slice lasts. The caller manages the lease.

    Every version is durable before the log is trimmed to its offset, so each is also a checkpoint.
    ``policy`` and ``compactor`` carry over from the model's previous thread. With ``erase_only``, a
    draining thread leaves the backlog in the log.
    """

    # Assigned when the thread has claimed the model.
    _publisher: Publisher
    _refinement_runner: RefinementRunner
    _scheduler: TaskScheduler

    def __init__(
        self,
        name: str,
        version_store: VersionStore,
        log: Log,
        policy: RefinementPolicy,
        compactor: Compactor,
        backend: RefinementBackend,
        release_memory: Callable[[], None],
        erase_only: bool = False,
    ) -> None:
        super().__init__(name=name)
        self._version_store, self._log = version_store, log
        self._policy, self._compactor = policy, compactor
        self._backend, self._release_memory, self._erase_only = backend, release_memory, erase_only
        self._dry_runner = DryRunner(log.settings, name)
        self._wake_event, self._yield_event = Event(), Event()
        self._deadline = math.inf
        self._ownership_checked_at = -math.inf
        self._has_claimed = False

    @property
    def is_yielding(self) -> bool:
        return self._yield_event.is_set()

    def wake(self) -> None:
        self._wake_event.set()

    def request_yield(self) -> None:
        """Request an exit once the model is idle or its time slice is over. A refinement may finish."""
        if not self.is_yielding:
            self._yield_event.set()
            self.wake()

    def request_stop(self, drain_timeout_s: float = 0) -> None:
        """Request an exit once the model is drained, or after the first task that passes the timeout."""
        self._deadline = min(self._deadline, time.monotonic() + drain_timeout_s)
        self._yield_event.set()
        self.wake()

    def run(self) -> None:
        error_type = self._call_and_log(self._claim_and_process)
        if self._has_claimed:
            self._refinement_runner.stop()
        if error_type:
            # Tracebacks retain mapped parts in reference cycles. A mapped part occupies disk space, and
            # one that was never published is exempt from deletion.
            gc.collect()
        if self._has_claimed:
            error_type = self._call_and_log(self._publisher.close) or error_type
        if error_type is None or error_type is OwnershipLostError:
            return
        # The worker starts another thread for the model as soon as this one exits.
        self._wake_event.clear()
        self._yield_event.wait(_MIN_RETRY_DELAY_S)
        transient_errors = _RECLAIM_ERRORS if self._has_claimed else UnavailableError
        if not issubclass(error_type, transient_errors) and not self.is_yielding:
            self._wake_event.wait(_IDLE_TIMEOUT_S)

    def _call_and_log(self, function: Callable[[], None]) -> type[Exception] | None:
        """Call ``function``, and return only the type of any exception, so that its traceback is freed."""
        try:
            function()
        except Exception as error:
            if not isinstance(error, OwnershipLostError):
                _logger.warning(
                    "a model is released after an error", exc_info=error, extra={"model": self.name}
                )
            return type(error)
        return None

    def _claim_and_process(self) -> None:
        publisher = self._publisher = Publisher.claim_model(
            self._version_store, self._log, applies_backlog=not self._erase_only
        )
        dry_run = partial(self._dry_runner.apply_batches, check_cancelled=self._check_deadline)
        isolator = BatchIsolator(self.name, publisher.persist_part, dry_run)
        consumer = LogConsumer(self._log, publisher, isolator, self._policy)
        self._refinement_runner = RefinementRunner(
            publisher, self._policy, self._backend, self._dry_runner, self.wake, self._release_memory
        )
        self._scheduler = TaskScheduler(
            publisher, consumer, self._refinement_runner, self._compactor, self._policy
        )
        self._has_claimed = True
        if publisher.manifest.claim_count:
            # The model was claimed with a backlog, so it is not idle.
            self._policy.record_write(time.monotonic())
        self._run_tasks()

    def _run_tasks(self) -> None:
        started_at = busy_at = time.monotonic()
        scheduler, retry_delay_s = self._scheduler, _MIN_RETRY_DELAY_S
        while (now := time.monotonic()) < self._deadline:
            self._wake_event.clear()
            is_yielding, is_draining = self.is_yielding, self._deadline < math.inf
            is_slice_over = now - started_at > self._log.config.time_slice_s
            if is_yielding and is_slice_over and not (self._refinement_runner.is_running or is_draining):
                return
            try:
                if self._publisher.manifest.corruption:
                    self._rebuild_model()
                if scheduler.run_drain_task(self._erase_only) if is_draining else scheduler.run_next_task():
                    busy_at, retry_delay_s = time.monotonic(), _MIN_RETRY_DELAY_S
                    continue
                is_settled = self._publisher.manifest.settled and not scheduler.has_pending_work
                if is_draining or (is_settled and (is_yielding or now - busy_at > _IDLE_TIMEOUT_S)):
                    return
                interval_s = self._policy.get_poll_interval_s(time.monotonic())
                self._wake_event.wait(_SETTLED_POLL_INTERVAL_S if is_settled else interval_s)
                continue
            except StaleVersionError:
                # Nothing is lost: the next task starts from the newer version.
                continue
            except CorruptionError:
                # A block of text that fails to decompress does not know its part, so the part is sought here.
                self._publisher.validate_current_parts()
                raise
            except _RECLAIM_ERRORS:
                raise
            except Exception as error:
                # After a lost claim, the new owner's log trims and part deletions would look like data loss.
                self._publisher.refresh_manifest()
                _logger.exception("a model failed", extra={"model": self.name, "retry_s": retry_delay_s})
                cause = describe_error(error)
            self._record_failure(cause)
            if not self._wait_for_retry(retry_delay_s):
                return
            retry_delay_s = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S)

    def _record_failure(self, cause: str) -> None:
        """Delete the parts that the failed task wrote, and publish ``cause``."""
        self._refinement_runner.stop()
        gc.collect()
        self._publisher.refresh_manifest()
        # Deletion may be the operation that failed.
        with suppress(OSError):
            self._publisher.delete_unused_parts(force=True)
        manifest = self._publisher.manifest
        if manifest.failure != cause or manifest.refining:
            self._publisher.commit_version(refining=False, settled=False, failure=cause)

    def _wait_for_retry(self, delay_s: float) -> bool:
        """Return False if the thread must exit instead. Raise if the model is deleted meanwhile."""
        for _ in range(math.ceil(delay_s / _MIN_RETRY_DELAY_S)):
            if self._yield_event.wait(_MIN_RETRY_DELAY_S):
                return False
            self._publisher.refresh_manifest()
        return True

    def _check_deadline(self) -> None:
        if time.monotonic() >= self._deadline:
            raise OwnershipLostError

    def _check_ownership(self) -> None:
        """Raise ``OwnershipLostError`` to cancel a rebuild. Reading the manifest is rate-limited."""
        self._check_deadline()
        if time.monotonic() - self._ownership_checked_at >= _OWNERSHIP_CHECK_INTERVAL_S:
            self._publisher.refresh_manifest()
            self._ownership_checked_at = time.monotonic()

    def _rebuild_model(self) -> None:
        self._publisher.refresh_manifest()
        # An interrupted rebuild leaves up to a whole copy of the model.
        self._publisher.delete_unused_parts()
        if self._publisher.manifest.interrupted_refinements >= INTERRUPTIONS_BEFORE_DRY_RUN:
            self._dry_runner.rebuild_model(self._check_ownership)
        self._publisher.rebuild_model(self._check_ownership)
        self._release_memory()
