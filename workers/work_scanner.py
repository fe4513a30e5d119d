"""Scan all models periodically for work whose notification was missed or whose worker has died."""

import logging
import time
from enum import Enum
from queue import SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from eigenstream import integrity
from eigenstream.errors import CorruptionError, UnavailableError
from eigenstream.models import registry
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.store import Store
from eigenstream.storage.version_store import VersionStore

_logger = logging.getLogger(__name__)

_SCAN_INTERVAL_S = 5.0
_POLL_INTERVAL_S = 0.05
"""Replaces ``_SCAN_INTERVAL_S`` if the log cannot notify workers."""
_PAUSE_FACTOR = 10
"""The minimum pause after a scan, as a multiple of its duration."""
MAX_CLEANUP_ATTEMPTS = 3
"""Unused parts that outlast this many versions cannot be deleted, and no longer count as work."""


class WorkType(Enum):
    BACKLOG = "backlog"
    REFINEMENT = "refinement"
    """A refinement, a compaction, a reindex or a rebuild."""
    CLEANUP = "cleanup"
    """The deletion of part files that the manifest does not reference."""


class _UnusedParts(NamedTuple):
    """The result of listing a model's parts at ``version``."""

    version: int
    files: frozenset[str]
    attempt_count: int


class WorkScanner:
    """Scans on its own thread, since a remote store requires a request for each model."""

    def __init__(self, store: Store, log: Log) -> None:
        self._store, self._log = store, log
        self.results: SimpleQueue[tuple[str, WorkType]] = SimpleQueue()
        self._unused_parts: dict[str, _UnusedParts] = {}
        self._stop_event = Event()
        self._thread = Thread(target=self._scan_until_closed, name="work-scanner", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def find_work(self, name: str) -> WorkType | None:
        """Return the most urgent work of the model ``name``. An unreadable model has none."""
        try:
            return self._classify_model(self._store.get_version_store(name))
        except UnavailableError:
            raise
        except Exception:
            _logger.exception("a model cannot be read", extra={"model": name})
            return None

    def needs_erasure(self, name: str) -> bool:
        """Return whether the files of the model ``name`` may contain removed text."""
        version_store = self._store.get_version_store(name)
        manifest = version_store.get_latest_manifest()
        if manifest is None or manifest.deleted or manifest.corruption:
            return False
        if self._has_unused_parts(version_store, manifest):
            return True
        if manifest.settled:
            return False
        manifest, parts = version_store.open_latest() or (manifest, {})
        return (
            bool(parts)
            and registry.restore_model(manifest.settings, manifest.scalar_state, parts).needs_compaction
        )

    def _classify_model(self, version_store: VersionStore) -> WorkType | None:
        try:
            manifest = version_store.get_latest_manifest()
        except CorruptionError:
            manifest = integrity.verify_model(version_store, self._log)
        if manifest is None or (manifest.corruption and manifest.corruption.data_loss):
            return None
        if manifest.deleted:
            # A worker may have written parts after the deletion, and died. Deleting them needs no claim.
            if self._has_unused_parts(version_store, manifest):
                self._store.delete_unused_files(manifest.name)
            return None
        # Entries that were applied but never trimmed also count, since they can keep the backlog full.
        status = self._log.wal.get_status(manifest.stream)
        if status and (status.backlog_bytes or status.head > manifest.offset):
            return WorkType.BACKLOG
        is_idle = manifest.settled and not manifest.refining
        if not is_idle or registry.needs_reindex(manifest.settings, manifest.scalar_state):
            return WorkType.REFINEMENT
        return WorkType.CLEANUP if self._has_unused_parts(version_store, manifest) else None

    def _has_unused_parts(self, version_store: VersionStore, manifest: Manifest) -> bool:
        """Return whether a claim would delete part files. A version that has none is listed only once."""
        previous = self._unused_parts.get(manifest.name, _UnusedParts(0, frozenset(), 0))
        is_new_version = manifest.version != previous.version
        if not (is_new_version or (previous.files and previous.attempt_count < MAX_CLEANUP_ATTEMPTS)):
            return False
        # A part's name starts with its writer's fencing token. An import in progress has a higher one.
        files = frozenset(
            file
            for file in self._store.objects.list_children(version_store.parts.directory)
            if (token := file.partition("-")[0]).isdecimal() and int(token) <= manifest.version
        ).difference(manifest.parts.values())
        # Each attempt commits a claim, and therefore a new version.
        attempt_count = previous.attempt_count + is_new_version if files == previous.files else 0
        self._unused_parts[manifest.name] = _UnusedParts(manifest.version, files, attempt_count)
        return bool(files) and attempt_count < MAX_CLEANUP_ATTEMPTS

    def _scan_until_closed(self) -> None:
        pause_s = 0.0
        while not self._stop_event.wait(pause_s):
            started_at = time.monotonic()
            pause_s = _SCAN_INTERVAL_S
            try:
                self._scan_models()
                pause_s = max(
                    _SCAN_INTERVAL_S if self._log.coordinator.has_notifications else _POLL_INTERVAL_S,
                    _PAUSE_FACTOR * (time.monotonic() - started_at),
                )
                self._log.shrink_files()
            except Exception as error:
                _logger.warning("some models could not be scanned: %s", error)

    def _scan_models(self) -> None:
        """Scan every model, even if some are unavailable, as when one node of a cluster is down."""
        unavailable_error = None
        for name in self._store.list_model_names():
            if self._stop_event.is_set():
                return
            try:
                if work_type := self.find_work(name):
                    self.results.put((name, work_type))
            except UnavailableError as error:
                unavailable_error = error
        if unavailable_error:
            raise unavailable_error
