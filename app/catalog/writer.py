"""Create models, change their settings, and append to their streams."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

from eigenstream.app.catalog import names
from eigenstream.app.catalog.deleter import ModelDeleter
from eigenstream.app.catalog.reader import CatalogReader
from eigenstream.errors import (
    ConflictError,
    InvalidInputError,
    StaleVersionError,
    StorageError,
    StoreFullError,
    UnavailableError,
)
from eigenstream.models.parts import Part
from eigenstream.schemas.settings import ModelSettings, SettingsChange
from eigenstream.storage.disk_space import MIN_FREE_BYTES_FOR_APPEND, validate_free_space
from eigenstream.storage.log.base import Log, NewEntry
from eigenstream.storage.manifest import Manifest, generate_token
from eigenstream.storage.store import Store
from eigenstream.storage.version_store import VersionStore

_PROBE_PREFIX = "ready"
"""Nothing is stored under it, so listing it takes one request however many models there are."""


def _get_next_version(latest: Manifest | None) -> int:
    """Return the version number after ``latest``. Numbers continue past a tombstone."""
    return latest.version + 1 if latest else 1


@contextmanager
def _stage_parts(
    version_store: VersionStore, draft: Manifest, parts: Mapping[str, Part], version: int
) -> Iterator[Manifest]:
    """Write ``parts`` and yield the manifest that names them. Delete them if the caller's commit fails."""
    files: dict[str, str] = {}
    try:
        for role, part in parts.items():
            # This fencing token is above any under which a deleted model's worker could still delete files.
            files[role] = version_store.write_part(part, version).file
        yield draft.replace(version=version, parts=files)
    except UnavailableError:
        # The commit may yet arrive, so the parts are left to a later garbage collection.
        raise
    except Exception:
        if (latest := version_store.get_latest_manifest()) is None or latest.identity != draft.identity:
            version_store.parts.delete_files(files.values())
        raise


def _validate_changed_settings(manifest: Manifest, settings: Mapping[str, Any]) -> None:
    """Raise ``InvalidInputError`` unless the model of ``manifest`` can change to ``settings``."""
    if "language" in settings and "language" not in manifest.settings:
        raise InvalidInputError(
            f"language is a setting of documents, and model {manifest.name} is of kind {settings['kind']}",
            param="language",
            code="wrong_kind",
        )
    for field in ("rank", "language"):
        if settings.get(field) != manifest.settings.get(field) and not settings.get("store", True):
            raise InvalidInputError(
                f"{field} {settings[field]} would have to be learned from stored data, and model "
                f"{manifest.name} has store false; create a new model",
                param=field,
                code="not_stored",
            )


class CatalogWriter:
    """Each change to a model is the commit of one version, so API servers need no lock between them."""

    def __init__(
        self, store: Store, log: Log, reader: CatalogReader, deleter: ModelDeleter, max_models: int
    ) -> None:
        self._store, self._log, self._reader, self._deleter = store, log, reader, deleter
        self._max_models = max_models
        self._creation_lock = Lock()

    def _commit_update(self, name: str, update: Callable[[Manifest | None], Manifest | None]) -> bool:
        """Commit ``update(latest manifest)``, retrying after a conflict. Return False if that is None."""
        version_store = self._store.get_version_store(names.validate_writable_name(name))
        while manifest := update(
            latest := self._reader.read_with_recovery(name, version_store.get_latest_manifest)
        ):
            with suppress(StaleVersionError):
                if latest is None or latest.deleted:
                    if latest:
                        self._deleter.finish_deletion(latest)
                    with self._creation_lock:
                        self._validate_model_count()
                        self._commit_with_stream(manifest)
                elif manifest.epoch != latest.epoch:
                    self._commit_with_stream(manifest)
                else:
                    version_store.commit_version(manifest)
                return True
        return False

    def _commit_with_stream(self, manifest: Manifest) -> None:
        version_store = self._store.get_version_store(manifest.name)
        self._validate_store_space()
        replication_id = self._log.wal.create_stream(manifest.stream, manifest.offset)
        try:
            version_store.commit_version(manifest.replace(replication_id=replication_id))
        except (StaleVersionError, StoreFullError):
            # If the commit did succeed, the stream may have acknowledged writes by now.
            if (latest := version_store.get_latest_manifest()) is None or latest.epoch != manifest.epoch:
                self._log.wal.drop_stream(manifest.stream)
                raise

    def _validate_model_count(self) -> None:
        """Enforce ``max_models``. API servers do not coordinate, so each may admit one model above it."""
        model_names, limit = self._store.list_model_names(), self._max_models
        if len(model_names) >= limit and sum(map(self._is_in_use, model_names)) >= limit:
            raise ConflictError(
                f"the limit of {limit} models has been reached; delete one, or raise --max-models",
                param="name",
                code="too_many_models",
            )

    def _is_in_use(self, name: str) -> bool:
        try:
            latest = self._reader.read_uncached_manifest(name)
        except StorageError:
            return True
        return latest is not None and not latest.deleted

    def _validate_store_space(self) -> None:
        """Raise ``StoreFullError`` if a local store's disk is full. The embedded log checks that itself."""
        if self._log.settings.redis and not self._store.objects.is_remote:
            validate_free_space(self._store.data_dir, MIN_FREE_BYTES_FOR_APPEND)

    def probe_writes(self) -> None:
        """Raise ``UnavailableError`` unless both the log and the store can accept a write."""
        data_directory = self._store.data_dir
        if not data_directory.is_dir():
            raise UnavailableError(
                f"the data directory {data_directory.name} is missing; restore it, and restart the service"
            )
        if not os.access(data_directory, os.W_OK):
            raise UnavailableError(f"the data directory {data_directory.name} is read-only; make it writable")
        try:
            # The log is probed first, because the embedded one frees disk space by truncating its WAL.
            self._log.probe_writes()
            validate_free_space(data_directory, MIN_FREE_BYTES_FOR_APPEND)
        except StoreFullError as error:
            raise UnavailableError(str(error), code=error.code) from error
        self._store.objects.list_children(_PROBE_PREFIX)

    def append_entries(self, manifest: Manifest, entries: Sequence[NewEntry], min_head: int) -> int:
        """Append ``entries`` to the model's stream, whose head must be at least ``min_head``.

        Return the new head.
        """
        self._validate_store_space()
        return self._log.wal.append_entries(manifest.stream, entries, min_head)

    def notify_change(self, manifest: Manifest) -> None:
        """Notify the workers, and other API servers, of a change that is not in the log."""
        urgent_for_s = self._store.config.manifest_cache_ttl_s if self._store.objects.is_remote else 0
        self._log.coordinator.notify_workers(manifest.stream, urgent_for_s)

    def create_model(self, name: str, settings: ModelSettings) -> bool:
        """Create the model ``name``. Return False if it exists with the same ``settings``."""

        def build_manifest(latest: Manifest | None) -> Manifest | None:
            if latest is None or latest.deleted:
                return Manifest(name=name, version=_get_next_version(latest), settings=settings.model_dump())
            for field, value in settings.model_dump().items():
                stored_value = latest.settings.get(field)
                # A model that was created with the former default language matches a request that names none.
                is_former_default = (
                    field == "language" and field not in settings.model_fields_set and not stored_value
                )
                if stored_value != value and not is_former_default:
                    raise ConflictError(
                        f"model {name} exists with {field} {stored_value}, not {value}; "
                        "PATCH changes rank, tolerance and language, and anything else needs a new model",
                        param=field,
                    )
            return None

        return self._commit_update(name, build_manifest)

    def create_on_first_write(self, name: str, settings: ModelSettings) -> Manifest:
        """Return the manifest of ``name``, creating the model with ``settings`` if the name is unused."""
        first_manifest = Manifest(name=name, version=1, settings=settings.model_dump())
        self._commit_update(name, lambda latest: None if latest else first_manifest)
        return self._reader.get_manifest(name)

    def validate_name_available(self, name: str) -> int:
        """Raise ``ConflictError`` unless a model ``name`` can be created. Return its first version number."""
        if (latest := self._reader.get_latest_manifest(name)) and not latest.deleted:
            raise ConflictError(
                f"model {name} exists; import under another name, or delete it first",
                param="name",
                code="model_exists",
            )
        self._validate_model_count()
        return _get_next_version(latest)

    def install_model(self, draft: Manifest, parts: Mapping[str, Part]) -> None:
        """Create a model from ``parts`` and the manifest ``draft``, whose version and files are ignored."""
        name = draft.name
        version = self.validate_name_available(name)

        def get_staged_manifest(_: Manifest | None) -> Manifest:
            if self.validate_name_available(name) != version:
                raise ConflictError(f"model {name} was created and deleted during this import; send it again")
            return manifest

        with _stage_parts(self._store.get_version_store(name), draft, parts, version) as manifest:
            self._commit_update(name, get_staged_manifest)
        self._log.coordinator.notify_workers(draft.stream)

    def update_settings(self, name: str, changes: SettingsChange) -> None:
        # A successful commit can be reported as stale, so any attempt may have succeeded.
        attempts: list[Manifest] = []

        def apply_changes(latest: Manifest | None) -> Manifest | None:
            manifest = names.require_model(name, latest)
            settings = manifest.settings | changes.get_changed_fields()
            _validate_changed_settings(manifest, settings)
            if settings == manifest.settings:
                return None
            attempts.append(manifest.create_successor(settings=settings, settled=not manifest.scalar_state))
            return attempts[-1]

        self._commit_update(name, apply_changes)
        if attempts:
            # The log does not record settings, so a fallback to the previous version must find them too.
            self._commit_update(
                name, lambda latest: attempts[-1].create_successor() if latest == attempts[-1] else None
            )
            self.notify_change(self._reader.get_manifest(name))

    def bind_to_log(self, manifest: Manifest) -> Manifest:
        """Return a manifest of the model that names the log's current server, committing one if necessary.

        The commit fences off a worker that is about to publish entries which that server never had.
        """

        def set_replication_id(latest: Manifest | None) -> Manifest | None:
            current = names.require_model(manifest.name, latest)
            replication_id = self._log.wal.resolve_replication_id(current.stream)
            if replication_id == current.replication_id:
                return None
            return current.create_successor(replication_id=replication_id)

        if self._commit_update(manifest.name, set_replication_id):
            self.notify_change(manifest)
        return self._reader.get_manifest(manifest.name)

    def replace_stream(self, manifest: Manifest) -> Manifest:
        """Start a new stream at the published offset, after the log has lost the stream of ``manifest``."""

        def set_new_epoch(latest: Manifest | None) -> Manifest | None:
            current = names.require_model(manifest.name, latest)
            return (
                current.create_successor(epoch=generate_token()) if current.epoch == manifest.epoch else None
            )

        if self._commit_update(manifest.name, set_new_epoch):
            self._log.wal.drop_stream(manifest.stream)
        return self._reader.get_manifest(manifest.name)
