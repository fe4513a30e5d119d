"""Append the entries of one write to a model's log, through backpressure, failovers and a lost stream."""

import time
from collections.abc import Callable

from eigenstream import integrity
from eigenstream.app.catalog import Catalog
from eigenstream.app.writes.idempotency import WriteDeduplicator
from eigenstream.errors import (
    BacklogFullError,
    ConflictError,
    FailoverError,
    IdempotencyConflictError,
    StreamLostError,
    UnavailableError,
)
from eigenstream.storage.log.base import NewEntry
from eigenstream.storage.manifest import Manifest

_APPEND_TIMEOUT_S, _BACKLOG_RETRY_INTERVAL_S = 15, 0.2


class LogAppender:
    """One write's position in the log of the model of ``manifest``."""

    def __init__(self, catalog: Catalog, manifest: Manifest, deduplicator: WriteDeduplicator) -> None:
        self._catalog, self._deduplicator = catalog, deduplicator
        self.manifest = manifest
        self.offset = 0
        """Where the last entry of this write or of an earlier attempt ends, or 0 if there is none."""
        self._load_idempotency_record()

    def append_entry(self, encode_entry: Callable[[], NewEntry | None], can_wait: bool) -> NewEntry | None:
        """Append and return ``encode_entry()``, which is called again after each recoverable error.

        With ``can_wait``, a full backlog delays the append instead of failing it.
        """
        deadline = time.monotonic() + _APPEND_TIMEOUT_S
        while entry := encode_entry():
            try:
                min_head = max(self.manifest.offset, self.offset)
                self.offset = self._catalog.writer.append_entries(self.manifest, [entry], min_head)
                return entry
            except BacklogFullError:
                if not can_wait or time.monotonic() > deadline:
                    raise
                time.sleep(_BACKLOG_RETRY_INTERVAL_S)
            except IdempotencyConflictError:
                self._load_idempotency_record()
            except FailoverError:
                if time.monotonic() > deadline:
                    raise
                self._follow_failover()
            except StreamLostError:
                self._recover_stream()
        return None

    def refresh_manifest(self) -> None:
        """Detect data loss or a failover since ``manifest``, which a streamed request can long outlive."""
        latest = self._catalog.get_manifest(self.manifest.name)
        if latest.identity == self.manifest.identity:
            integrity.validate_no_data_loss(latest)
            if latest.replication_id != self.manifest.replication_id:
                self._follow_failover()

    def _load_idempotency_record(self) -> None:
        if key := self._deduplicator.hashed_key:
            try:
                record = self._catalog.reader.get_idempotency_record(self.manifest, key)
            except FailoverError:
                self._follow_failover()
                record = self._catalog.reader.get_idempotency_record(self.manifest, key)
            self._deduplicator.load_record(record)
            self.offset = record.offset if record else 0

    def _follow_failover(self) -> None:
        """Continue on the log's new server, above every offset that a worker applied from the old one."""
        rebound = self._catalog.writer.bind_to_log(self.manifest)
        # If the stream has been replaced, this offset makes the next append raise StreamLostError.
        self.manifest = self.manifest.replace(
            replication_id=rebound.replication_id, offset=max(rebound.offset, self.manifest.offset)
        )

    def _recover_stream(self) -> None:
        manifest = self._catalog.writer.replace_stream(self.manifest)
        if manifest.identity != self.manifest.identity:
            raise ConflictError(
                f"model {manifest.name} was deleted and recreated during this write; send it again"
            )
        if self.offset:
            raise UnavailableError(
                "the log was emptied during this write; send it again", code="log_unavailable"
            )
        integrity.validate_no_data_loss(manifest)
        self.manifest = manifest
        self._load_idempotency_record()
