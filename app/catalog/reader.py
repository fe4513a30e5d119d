"""Read models and snapshots by name, and keep the recently used ones memory-mapped."""

import os
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from eigenstream import integrity
from eigenstream.app.catalog import names
from eigenstream.app.catalog.version_cache import (
    ModelVersion,
    RemoteVersionCache,
    VersionCache,
    build_description,
)
from eigenstream.errors import (
    CorruptionError,
    InvalidInputError,
    NotFoundError,
    ReindexingError,
    StorageError,
)
from eigenstream.models.budgeted_cache import BudgetedCache
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.reports import Description
from eigenstream.storage.log.base import IdempotencyRecord, Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.parts import StoredPart
from eigenstream.storage.store import Store
from eigenstream.storage.version_store import VersionSource

T = TypeVar("T")

MAX_MAPPED_BYTES = 4 << 30
_MODEL_OVERHEAD_BYTES = 1 << 20
_MAX_MAPPED_PARTS = 1 << 14
"""A quarter of Linux's default limit on the mappings of a process."""
_REBUILD_TIMEOUT_S, _REBUILD_POLL_INTERVAL_S = 3.0, 0.02
"""The request that detects corruption waits this long, which is enough to rebuild a small model."""


class CatalogReader:
    def __init__(self, store: Store, log: Log) -> None:
        self._store, self._log = store, log
        self._recent_caches: BudgetedCache[Hashable, VersionCache] = BudgetedCache(MAX_MAPPED_BYTES)
        """By model name, or for a snapshot by its model's name and identity and its own name."""
        # Each mapped part holds a file descriptor. A minimum size for a part bounds their number.
        max_parts = min(_MAX_MAPPED_PARTS, os.sysconf("SC_OPEN_MAX") // 2)
        self._min_part_bytes = MAX_MAPPED_BYTES // max_parts
        # Unlike a WeakSet, this can be listed while other threads add to it.
        self._caches: WeakValueDictionary[int, VersionCache] = WeakValueDictionary()
        self._rebuild_deadlines: dict[str, tuple[object, float]] = {}

    def _create_cache(self, key: Hashable, source: VersionSource, model_name: str) -> VersionCache:
        cache = (
            RemoteVersionCache(source, self._log, model_name, self._store.config.manifest_cache_ttl_s)
            if self._store.objects.is_remote
            else VersionCache(source)
        )
        self._caches[id(cache)] = cache
        self._recent_caches.put_value(key, cache, _MODEL_OVERHEAD_BYTES)
        return cache

    def _get_model_cache(self, name: str) -> VersionCache:
        return self._recent_caches.get_value(name) or self._create_cache(
            name, self._store.get_version_store(names.validate_writable_name(name)), name
        )

    def _open_latest_version(self, key: Hashable, cache: VersionCache) -> ModelVersion | None:
        """Return ``cache.open_latest_version()``, and charge a newly mapped version to the budget."""

        def charge_parts(parts: Iterable[StoredPart]) -> None:
            sizes = (sum(array.nbytes for array in part.values()) for part in parts)
            part_bytes = sum(max(size, self._min_part_bytes) for size in sizes)
            self._recent_caches.put_value(key, cache, _MODEL_OVERHEAD_BYTES + part_bytes)

        return cache.open_latest_version(charge_parts)

    def _get_snapshot_source(self, name: str, identity: str, snapshot_name: str) -> VersionSource:
        names.validate_snapshot_name(snapshot_name)
        return self._store.get_snapshot_store(name).get_source(identity, snapshot_name)

    def read_with_recovery(self, name: str, read: Callable[[], T]) -> T:
        """Return ``read()``. If it finds corruption, verify the model ``name`` and call it once more."""
        try:
            return read()
        except CorruptionError:
            integrity.verify_model(self._store.get_version_store(name), self._log)
            return read()

    def list_model_names(self) -> list[str]:
        """Return every name ever used, including those of deleted models."""
        return self._store.list_model_names()

    def read_uncached_manifest(self, name: str) -> Manifest | None:
        """Read the latest manifest without recovery, and without evicting another model from the cache."""
        return self._store.get_version_store(name).get_latest_manifest()

    def get_latest_manifest(self, name: str) -> Manifest | None:
        """Return the latest manifest, which may be a tombstone. None if ``name`` was never used."""
        return self.read_with_recovery(name, self._get_model_cache(name).get_latest_manifest)

    def get_manifest(self, name: str) -> Manifest:
        """Return the latest manifest, or raise ``NotFoundError``."""
        return names.require_model(name, self.get_latest_manifest(name))

    def find_manifest(self, name: str) -> Manifest | None:
        """Return ``get_manifest(name)``, or None if ``name`` was never used, so that a write may take it."""
        latest = self.get_latest_manifest(name)
        return latest and names.require_model(name, latest)

    def get_head_offset(self, manifest: Manifest) -> int:
        """Return the offset at which the model's stream ends, or 0 if the log has no such stream."""
        status = self._log.wal.get_status(manifest.stream)
        return status.head if status else 0

    def get_idempotency_record(self, manifest: Manifest, key: str) -> IdempotencyRecord | None:
        return self._log.wal.get_idempotency_record(manifest.stream, key)

    def get_version(self, name: str) -> ModelVersion:
        """Return the latest version of ``model`` or ``model@live``, or the only one of ``model@snapshot``."""
        model_name, _, snapshot_name = name.partition("@")
        if names.is_snapshot(name):
            return self.get_snapshot_version(model_name, snapshot_name)
        while (version := self._open_after_rebuild(model_name)) is None:
            # This raises NotFoundError, unless the model has been created meanwhile.
            self.get_manifest(model_name)
        return version

    def _open_after_rebuild(self, name: str) -> ModelVersion | None:
        """Wait only at the start of a rebuild, so that a long one does not occupy every thread."""
        while True:
            try:
                return self.read_with_recovery(
                    name, partial(self._open_latest_version, name, self._get_model_cache(name))
                )
            except ReindexingError:
                corruption = self.get_manifest(name).corruption
                if corruption and self._rebuild_deadlines.get(name, (None, 0))[0] != corruption:
                    self._rebuild_deadlines[name] = corruption, time.monotonic() + _REBUILD_TIMEOUT_S
                if corruption and time.monotonic() > self._rebuild_deadlines[name][1]:
                    raise
                time.sleep(_REBUILD_POLL_INTERVAL_S)

    def get_snapshot_version(self, name: str, snapshot_name: str) -> ModelVersion:
        key = name, self.get_manifest(name).identity, snapshot_name
        cache = self._recent_caches.get_value(key) or self._create_cache(
            key, self._get_snapshot_source(*key), name
        )
        if version := self._open_latest_version(key, cache):
            return version
        raise names.create_snapshot_not_found_error(name, snapshot_name)

    def find_source(self, name: str) -> tuple[VersionSource, Manifest]:
        """Return the source and manifest of the model or snapshot ``name``, without opening its parts."""
        model_name, _, snapshot_name = name.partition("@")
        manifest = self.get_manifest(model_name)
        if not names.is_snapshot(name):
            return self._store.get_version_store(model_name), manifest
        source = self._get_snapshot_source(model_name, manifest.identity, snapshot_name)
        if (snapshot_manifest := source.get_latest_manifest()) is None:
            raise names.create_snapshot_not_found_error(model_name, snapshot_name)
        return source, snapshot_manifest

    def validate_mapped_parts(self, version: ModelVersion) -> None:
        """Raise ``CorruptionError`` if a part of ``version`` has become corrupt since it was mapped.

        Call this before the parts' data gets a new checksum. The corruption of a live model is recorded.
        """
        name, parts = version.manifest.name, version.mapped_parts.values()
        try:
            if not names.is_snapshot(name):
                integrity.validate_mapped_parts(self._store.get_version_store(name), self._log, parts)
            elif corrupt_files := [part.file for part in parts if not part.has_valid_checksum()]:
                part_store = self.find_source(name)[0].parts
                # This discards the earlier verification, and on S3 replaces the local copy.
                part_store.is_intact(corrupt_files[0], force=True)
                raise CorruptionError(part_store.describe_part(corrupt_files[0]), "is corrupt")
        except CorruptionError:
            # The manifest may be unchanged, in which case its cache would go on serving the corrupt mapping.
            self.clear_caches()
            raise

    def list_descriptions(self) -> tuple[list[Description], dict[str, str]]:
        """Return the description of each readable model, and the error message of each other by name."""
        descriptions, unreadable = [], {}
        for name in self.list_model_names():
            try:
                with suppress(NotFoundError, InvalidInputError):
                    descriptions.append(self._describe_model(name))
            except (StorageError, ReindexingError) as error:
                unreadable[name] = str(error)
        return descriptions, unreadable

    def _describe_model(self, name: str) -> Description:
        """Use the manifest alone where possible, so that a listing neither fetches nor verifies parts."""
        version_store = self._store.get_version_store(names.validate_writable_name(name))
        manifest = names.require_model(name, self.read_with_recovery(name, version_store.get_latest_manifest))
        integrity.validate_no_data_loss(manifest)
        if manifest.size is None:
            return self.get_version(name).get_description()
        settings = KIND_SPECS[manifest.settings["kind"]].settings_class.model_validate(manifest.settings)
        return build_description(manifest, settings, *manifest.size)

    def ping_log(self) -> None:
        """Raise ``UnavailableError`` unless the log can be read."""
        self._log.ping()

    def unmap_replaced_parts(self) -> None:
        """Unmap every file that has been replaced or deleted, which frees its disk space."""
        for reference in self._caches.valuerefs():
            if cache := reference():
                with suppress(StorageError):
                    cache.unmap_replaced_parts()

    def clear_caches(self) -> None:
        """Drop every mapped version. Running queries keep theirs until they end."""
        self._recent_caches.clear()
