"""Run one model's refinements on a background thread, and publish each result or failure."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from threading import Event, Semaphore, Thread
from typing import Any

from eigenstream.errors import ComputationCancelledError, UnavailableError
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory, create_local_operator
from eigenstream.models.base import Model
from eigenstream.schemas.settings import ModelSettings
from eigenstream.workers import metrics
from eigenstream.workers.batch_isolation import describe_error
from eigenstream.workers.dry_run import DryRunner
from eigenstream.workers.publisher import Publisher
from eigenstream.workers.refinement_policy import RefinementPolicy

_logger = logging.getLogger(__name__)

RefinementBackend = Callable[[CancellationCheck], AbstractContextManager[GramOperatorFactory]]
"""Provides the operator for the passes of one refinement."""

INTERRUPTIONS_BEFORE_DRY_RUN = 2
"""After this many consecutive workers have died in a refinement or a rebuild, a dry run precedes it."""
_MAX_GROWTH_FACTOR = 1.25
_CATCH_UP_ROUNDS = 2

# Each refinement uses every core, so more of them would only add memory. The second slot keeps a small
# model from waiting for a large one.
_refinement_slots = Semaphore(2)


def use_local_backend(_: CancellationCheck) -> AbstractContextManager[GramOperatorFactory]:
    return nullcontext(create_local_operator)


class RefinementRunner:
    """Runs one refinement at a time, and records its outcome in ``policy``.

    ``on_done`` is called from the background thread when ``publish_if_done`` has something to publish.
    ``release_memory`` is called before and after each refinement.
    """

    def __init__(
        self,
        publisher: Publisher,
        policy: RefinementPolicy,
        backend: RefinementBackend,
        dry_runner: DryRunner,
        on_done: Callable[[], None],
        release_memory: Callable[[], None],
    ) -> None:
        self._publisher, self._policy, self._backend = publisher, policy, backend
        self._dry_runner, self._on_done, self._release_memory = dry_runner, on_done, release_memory
        self._thread: Thread | None = None
        self._result: Future[Any] = Future()
        """Resolves to None if the refinement was cancelled."""
        self._cancel_event = Event()
        self._started_at = 0.0
        self._initial_observations = 0.0
        self._initial_settings: ModelSettings | None = None
        self._started_while_idle = False

    @property
    def is_running(self) -> bool:
        """True from ``start`` until the result is published or ``stop`` is called."""
        return self._thread is not None

    def start(self, model: Model, is_idle: bool, must_converge: bool = True) -> None:
        """Start to refine ``model``, or only to correct it, unless other models occupy every slot."""
        if not _refinement_slots.acquire(blocking=False):
            return
        try:
            self._publisher.commit_version(refining=True, refinement_failure=None)
            self._cancel_event.clear()
            self._started_at = time.monotonic()
            self._initial_observations, self._started_while_idle = model.observations, is_idle
            self._initial_settings = model.settings
            thread = Thread(target=self._run, args=(model, must_converge), name="refine")
            thread.start()
        except BaseException:
            _refinement_slots.release()
            raise
        self._thread = thread

    def cancel(self) -> None:
        """Request that the refinement stop at its next pass over the data. Do not wait for it."""
        self._cancel_event.set()

    def cancel_if_outdated(self, model: Model, is_idle: bool) -> None:
        """Cancel the refinement if the settings have changed, or ``model.observations`` has grown by 25%.

        Despite growth, a refinement that started under a backlog continues until ``is_idle``, after which
        it would only delay the next one.
        """
        has_grown = model.observations > _MAX_GROWTH_FACTOR * self._initial_observations
        if model.settings != self._initial_settings or (has_grown and (self._started_while_idle or is_idle)):
            self.cancel()

    def publish_if_done(self, model: Model) -> bool:
        """If the refinement has ended, apply it to ``model``, publish the outcome and return True."""
        if not (self.is_running and self._result.done()):
            return False
        self._publish_result(model)
        self.stop()
        return True

    def stop(self) -> None:
        """Cancel the refinement, wait for its thread and discard its result."""
        if self._thread:
            self.cancel()
            self._thread.join()
            now = time.monotonic()
            self._policy.record_refinement(now, now - self._started_at)
            self._thread, self._result = None, Future()
            self._release_memory()

    def _publish_result(self, model: Model) -> None:
        """Publish the refined model. After a failure, publish its cause and retain the old basis."""
        publisher = self._publisher
        try:
            refinement = self._result.result()
            refined_model = model.apply_refinement(refinement, publisher.persist_part) if refinement else None
        except UnavailableError:
            raise
        except Exception as error:
            _logger.exception("a refinement failed", extra={"model": publisher.manifest.name})
            publisher.commit_version(
                refining=False, refinement_failure=f"the last refinement failed: {describe_error(error)}"
            )
            self._policy.record_failure()
        else:
            if refined_model is None:
                publisher.commit_version(refining=False)
            else:
                publisher.publish_model(refined_model, refining=False, interrupted_refinements=0)
                self._policy.reset_failures()

    def _check_cancelled(self) -> None:
        if self._cancel_event.is_set():
            raise ComputationCancelledError("the refinement was cancelled")

    def _run(self, model: Model, must_converge: bool) -> None:
        try:
            self._result.set_result(self._compute_refinement(model, must_converge))
        except ComputationCancelledError:
            self._result.set_result(None)
        except Exception as error:
            self._result.set_exception(error)
        finally:
            _refinement_slots.release()
            self._on_done()

    def _compute_refinement(self, model: Model, must_converge: bool) -> Any:
        self._release_memory()
        if self._publisher.manifest.interrupted_refinements >= INTERRUPTIONS_BEFORE_DRY_RUN:
            self._dry_runner.refine_model(self._check_cancelled)
        started_at = time.monotonic()
        compute = model.compute_refinement if must_converge else model.compute_correction
        persist_part = self._publisher.persist_part
        with self._backend(self._check_cancelled) as create_operator:
            refinement = compute(persist_part, self._check_cancelled, create_operator)
        # Each round learns the writes that arrived during the one before.
        for _ in range(_CATCH_UP_ROUNDS):
            self._check_cancelled()
            refinement = (self._publisher.latest_model or model).advance_refinement(refinement, persist_part)
        metrics.REFINE_SECONDS.labels(model.settings.kind).observe(time.monotonic() - started_at)
        return refinement
