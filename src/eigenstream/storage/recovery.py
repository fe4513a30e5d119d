"""Fall back from a corrupt version to its predecessor, if the log still has every record since then."""

import logging
from contextlib import suppress

from eigenstream.errors import StaleVersionError, StorageError
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.version_store import VersionStore

_logger = logging.getLogger(__name__)


def fall_back(version_store: VersionStore, log: Log, corrupt_version: int) -> bool:
    """Commit the predecessor of ``corrupt_version`` again, so that a worker replays the log from there.

    Return False if that would lose data.
    """
    if (predecessor := _find_recoverable_manifest(version_store, log, corrupt_version - 1)) is None:
        return False
    version = corrupt_version + 1
    with suppress(StaleVersionError):
        version_store.commit_version(
            predecessor.replace(version=version, fencing_token=version, settled=False, refining=False)
        )
        _logger.warning(
            "a version is corrupt, and the log is replayed from its predecessor",
            extra={"model": predecessor.name, "version": corrupt_version},
        )
    log.coordinator.notify_workers(predecessor.stream)
    return True


def _find_recoverable_manifest(version_store: VersionStore, log: Log, version: int) -> Manifest | None:
    """Return the manifest of ``version`` if its parts are intact and the log has every later record.

    Its successor cannot have been an acknowledged change by an API server: a deletion or a new stream
    drops the old stream, and new settings are committed twice.
    """
    with suppress(StorageError, FileNotFoundError):
        manifest = version_store.read_manifest(version)
        status = None if manifest.deleted else log.wal.get_status(manifest.stream)
        if status and (
            status.head == manifest.offset
            or log.wal.read_entries(manifest.stream._replace(replication_id=None), manifest.offset, 1)
        ):
            return manifest if all(map(version_store.parts.is_intact, manifest.parts.values())) else None
    return None
