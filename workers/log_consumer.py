"""Read a model's backlog from the log, and publish it as a version or as a dead letter."""

import time

from eigenstream.dead_letters import supersede_dead_letters
from eigenstream.errors import (
    StoreFullError,
)
from eigenstream.models.base import Model
from eigenstream.storage.log.base import Log, Stream, StreamStatus
from eigenstream.storage.log.deferral import is_deferrable
from eigenstream.storage.manifest import DeadLetter
from eigenstream.storage.source_positions import SourcePositions, advance_positions
from eigenstream.workers import metrics
from eigenstream.workers.batch_isolation import BatchIsolator
from eigenstream.workers.publisher import Publisher
from eigenstream.workers.refinement_policy import MAX_GATHERED_BYTES, RefinementPolicy

_CLAIMS_BEFORE_DRY_RUN = 3


class LogConsumer:
    """Applies the entries after the offset of ``publisher``, and records the writes in ``policy``."""

    def __init__(
        self, log: Log, publisher: Publisher, isolator: BatchIsolator, policy: RefinementPolicy
    ) -> None:
        self._log, self._publisher, self._isolator, self._policy = log, publisher, isolator, policy
        self._deferrable_through: tuple[Stream | None, int] = None, 0
        """The offset up to which the backlog is known to have no entry that a client waits for."""

    def can_defer_backlog(self, status: StreamStatus) -> bool:
        """Return whether the backlog may stay in the log, to be applied together with later writes."""
        is_small = status.backlog_bytes < MAX_GATHERED_BYTES
        if status.is_urgent or not (is_small and self._policy.should_gather(time.monotonic())):
            return False
        manifest = self._publisher.manifest
        stream, offset = self._deferrable_through
        offset = max(offset, manifest.offset) if stream == manifest.stream else manifest.offset
        if offset >= status.head:
            return True
        entries = self._log.wal.read_entries(manifest.stream, offset, MAX_GATHERED_BYTES)
        if not (entries and all(map(is_deferrable, entries))):
            return False
        self._deferrable_through = manifest.stream, entries[-1].stop
        return True

    def apply_entries(self, model: Model) -> bool:
        """Apply and publish the next entries of the log, and return whether there were any."""
        started_at = time.monotonic()
        manifest = self._publisher.manifest
        # If a child process survives entries that killed the worker, fewer of them may fit in memory.
        max_bytes = model.max_batch_bytes >> max(manifest.claim_count - _CLAIMS_BEFORE_DRY_RUN, 0)
        entries = self._log.wal.read_entries(manifest.stream, manifest.offset, max(max_bytes, 1))
        if not entries:
            return False
        if manifest.claim_count >= _CLAIMS_BEFORE_DRY_RUN:
            self._isolator.require_dry_run(entries)
        result = self._isolator.apply_entries(model, entries)
        kind = model.settings.kind
        record_count = result.stop - manifest.offset
        consumed_entries = [entry for entry in entries if entry.stop <= result.stop]
        positions = advance_positions(manifest.source_positions, consumed_entries)
        if isinstance(result, DeadLetter):
            self._add_dead_letter(result, positions)
            self._log.wal.trim_entries(manifest.stream, result.stop)
            metrics.DEAD_LETTERS.labels(kind).inc()
        else:
            supersede_dead_letters(self._log, manifest, model, consumed_entries)
            self._publisher.publish_model(
                result.model, offset=result.stop, source_positions=positions, claim_count=0
            )
            metrics.RECORDS_APPLIED.labels(kind).inc(record_count)
            metrics.APPLY_SECONDS.labels(kind).observe(time.monotonic() - started_at)
            self._log.wal.trim_entries(
                manifest.stream, result.stop, purge=result.model.has_discarded_text(model, record_count)
            )
        now = time.monotonic()
        byte_count = sum(len(entry.payload) for entry in consumed_entries)
        is_awaited = not all(map(is_deferrable, consumed_entries))
        self._policy.record_write(now, byte_count, now - started_at, is_awaited)
        return True

    def _add_dead_letter(self, dead_letter: DeadLetter, positions: SourcePositions) -> None:
        manifest, max_count = self._publisher.manifest, self._log.config.max_dead_letters
        stored_offsets = self._log.dead_letters.list_dead_letters(manifest.stream)
        earlier_letters = [letter for letter in manifest.dead_letters if letter.stop in stored_offsets]
        if len(earlier_letters) >= max_count:
            raise StoreFullError(
                f"{max_count} batches are set aside, and later writes wait in the log; resend or discard "
                f"them at /v1/models/{manifest.name}/set-aside. The next fails with {dead_letter.cause}"
            )
        # A corrupt part also crashes the learner, whatever the batch.
        self._publisher.validate_current_parts()
        self._log.dead_letters.add_dead_letter(manifest.stream, dead_letter.stop)
        self._publisher.commit_version(
            offset=dead_letter.stop,
            source_positions=positions,
            dead_letters=(*earlier_letters, dead_letter),
            claim_count=0,
            failure=None,
        )
