"""Choose a model's next task: apply writes, step, compact, or start or publish a refinement."""

import logging
import time

from eigenstream.models.base import Model
from eigenstream.workers import metrics
from eigenstream.workers.compactor import Compactor
from eigenstream.workers.log_consumer import LogConsumer
from eigenstream.workers.publisher import Publisher
from eigenstream.workers.refinement_policy import RefinementPolicy
from eigenstream.workers.refinement_runner import RefinementRunner

_logger = logging.getLogger(__name__)


class TaskScheduler:
    """Runs one task at a time on the model's thread. Each commits at most one new model."""

    def __init__(
        self,
        publisher: Publisher,
        consumer: LogConsumer,
        refinement_runner: RefinementRunner,
        compactor: Compactor,
        policy: RefinementPolicy,
    ) -> None:
        self._publisher, self._consumer, self._refinement_runner = publisher, consumer, refinement_runner
        self._compactor, self._policy = compactor, policy
        self._has_deferred_backlog = self._last_task_compacted = self._last_task_learned = False

    @property
    def has_pending_work(self) -> bool:
        """Whether a refinement is running, or the last task left writes in the log to gather more."""
        return self._refinement_runner.is_running or self._has_deferred_backlog

    def run_next_task(self) -> bool:
        """Do the most urgent work, and return whether there was any."""
        publisher, runner, policy = self._publisher, self._refinement_runner, self._policy
        model = publisher.get_model()
        publisher.delete_unused_parts()
        if runner.publish_if_done(model):
            return True
        manifest, status = publisher.manifest, publisher.get_stream_status()
        has_backlog = status.head > manifest.offset
        policy.record_backlog(status.backlog_bytes)
        self._has_deferred_backlog = has_backlog and self._consumer.can_defer_backlog(status)
        # Such a compaction and a refinement alternate, or continual deletions would discard every refinement.
        is_renumbering_due = model.compaction_renumbers_ids and self._compactor.is_due(model, False)
        if runner.is_running:
            runner.cancel_if_outdated(model, policy.is_idle(time.monotonic(), has_backlog))
        elif not is_renumbering_due:
            self._refine_if_due(model, status.is_urgent, has_backlog)
        if runner.is_running and not model.settings.stores_data:
            # Applying may run its own pass, which would double the memory and invalidate this refinement.
            return False
        # A refinement also erases removed documents, so a running one is enough for a waiting client.
        is_urgent = status.is_urgent and not (has_backlog or runner.is_running)
        can_compact = not (is_renumbering_due and runner.is_running)
        if can_compact and self._compact_if_due(model, is_urgent, has_backlog):
            return True
        if not self._last_task_learned and self._learn_if_due(model, has_backlog):
            return True
        self._last_task_learned = False
        if has_backlog:
            return not self._has_deferred_backlog and self._consumer.apply_entries(model)
        if manifest.failure or (model.is_settled and not manifest.settled):
            publisher.commit_version(settled=model.is_settled, failure=None)
        return False

    def _refine_if_due(self, model: Model, is_urgent: bool, has_backlog: bool) -> None:
        policy, now = self._policy, time.monotonic()
        if not model.staleness or (self._publisher.manifest.refinement_failure and not policy.can_retry(now)):
            return
        must_converge = model.needs_reindex or policy.should_converge(now, has_backlog, is_urgent)
        if must_converge or (policy.should_correct(now, has_backlog) and model.needs_correction):
            self._refinement_runner.start(model, is_idle=not has_backlog, must_converge=must_converge)

    def _learn_if_due(self, model: Model, has_backlog: bool) -> bool:
        """Publish a Hebbian step if one is due. With ``has_backlog``, steps alternate with writes."""
        started_at = time.monotonic()
        if not (self._policy.should_step(started_at, has_backlog) and model.needs_step):
            return False
        try:
            stepped_model = model.apply_step(self._publisher.persist_part)
        except (ArithmeticError, ValueError, MemoryError):
            _logger.exception("a Hebbian step failed", extra={"model": self._publisher.manifest.name})
            self._policy.record_step_failure(started_at)
            return False
        self._publisher.publish_model(stepped_model)
        self._policy.record_step(started_at)
        self._last_task_learned = has_backlog
        metrics.STEP_SECONDS.labels(model.settings.kind).observe(time.monotonic() - started_at)
        return True

    def run_drain_task(self, erase_only: bool) -> bool:
        """Erase removed text or, unless ``erase_only``, apply writes. Return whether there was any work."""
        self._refinement_runner.cancel()
        publisher = self._publisher
        model = publisher.get_model()
        has_backlog = not erase_only and publisher.get_stream_status().head > publisher.manifest.offset
        return self._compact_if_due(model, True, has_backlog) or (
            has_backlog and self._consumer.apply_entries(model)
        )

    def _compact_if_due(self, model: Model, is_urgent: bool, has_backlog: bool) -> bool:
        """Run a compaction step if one is due. With ``has_backlog``, steps alternate with writes."""
        is_due = self._compactor.is_due(model, is_urgent)
        self._last_task_compacted = is_due and not (has_backlog and self._last_task_compacted)
        if self._last_task_compacted:
            self._compactor.run_step(model, self._publisher)
        return self._last_task_compacted
