"""Delete a model, even if it is corrupt or the disk is full."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from eigenstream.app.catalog import names
from eigenstream.app.catalog.reader import CatalogReader
from eigenstream.errors import StaleVersionError, StorageError, StoreFullError
from eigenstream.storage.disk_space import release_reserve
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.store import Store

_FULL_DISK_TIMEOUT_S = 5


class ModelDeleter:
    def __init__(self, store: Store, log: Log, reader: CatalogReader) -> None:
        self._store, self._log, self._reader = store, log, reader

    def delete_model(self, name: str) -> None:
        """Commit a tombstone for the model ``name``, then delete its files and its stream."""
        self._log.ping()
        names.validate_writable_name(name)
        manifest = latest = names.require_model(name, self._read_or_infer_manifest(name))
        while not latest.deleted and latest.identity == manifest.identity:
            manifest = latest
            self._retry_on_full_disk(partial(self._commit_tombstone, manifest), manifest)
            latest = self._read_or_infer_manifest(name) or manifest
        self._delete_files(manifest)
        self._reader.unmap_replaced_parts()
        # The traceback of a failed query can keep a model's mappings in a reference cycle.
        gc.collect()
        # The model is deleted either way, and the scrubber calls finish_deletion.
        with suppress(StoreFullError):
            self._retry_on_full_disk(partial(self._log.wal.drop_stream, manifest.stream), manifest)
            self._log.coordinator.notify_workers(manifest.stream)

    def finish_deletion(self, tombstone: Manifest) -> None:
        """Delete what a crash or a full disk left of a model, and any parts that a worker wrote later."""
        self._store.delete_unused_files(tombstone.name)
        if self._log.wal.get_status(tombstone.stream):
            self._log.wal.drop_stream(tombstone.stream)

    def _retry_on_full_disk(self, operation: Callable[[], None], manifest: Manifest) -> None:
        """Free disk space between attempts. Other processes may need a moment to unmap the files."""
        for attempt in Retrying(
            retry=retry_if_exception_type(StoreFullError),
            stop=stop_after_delay(_FULL_DISK_TIMEOUT_S),
            wait=wait_exponential(multiplier=0.01),
            before_sleep=lambda state: self._free_disk_space(manifest, state.attempt_number),
            reraise=True,
        ):
            with attempt:
                operation()

    def _free_disk_space(self, manifest: Manifest, attempt_number: int) -> None:
        release_reserve(self._store.data_dir)
        # Deleting parts before the tombstone is committed leaves a corrupt model if this process dies.
        if attempt_number > 1:
            self._delete_files(manifest)
            self._reader.clear_caches()

    def _commit_tombstone(self, manifest: Manifest) -> None:
        tombstone = manifest.create_successor(
            deleted=True,
            settings={},
            scalar_state={},
            parts={},
            source_positions={},
            dead_letters=(),
            corruption=None,
        )
        with suppress(StaleVersionError):
            self._store.get_version_store(manifest.name).commit_version(tombstone)

    def _delete_files(self, manifest: Manifest) -> None:
        name = manifest.name
        # A new VersionStore has no mapped parts to spare, so those of running queries are deleted too.
        self._store.get_version_store(name).parts.delete_unused((), manifest.version)
        self._store.get_snapshot_store(name).delete_all(manifest.identity)
        self._store.delete_unused_files(name)

    def _read_or_infer_manifest(self, name: str) -> Manifest | None:
        """Return the latest manifest or, if it is unreadable, one with its version and probable stream."""
        version_store = self._store.get_version_store(name)
        version = version_store.get_latest_version()
        try:
            return version_store.get_latest_manifest()
        except StorageError:
            with suppress(StorageError, FileNotFoundError):
                return version_store.read_manifest(version - 1).create_successor(deleted=False)
            return Manifest(name=name, version=version, identity="")
