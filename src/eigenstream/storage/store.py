"""Immutable versions of models, in the data directory or on S3."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig
from eigenstream.errors import StorageError
from eigenstream.storage.object_store.base import ObjectStore
from eigenstream.storage.object_store.filesystem import FilesystemObjectStore
from eigenstream.storage.parts import VerificationCache
from eigenstream.storage.snapshots import SnapshotStore
from eigenstream.storage.version_store import VersionStore

_MAX_VERIFICATION_CACHES = 4096


class Store:
    """The version store and the snapshot store of each model name. Names must be safe as file names."""

    def __init__(
        self, data_dir: Path, objects: ObjectStore | None = None, config: RuntimeConfig = DEFAULT_CONFIG
    ) -> None:
        self.config = config
        self.data_dir = data_dir
        self.objects = objects or FilesystemObjectStore(data_dir, config)
        # Version stores are short-lived, so each model's verification cache is retained here.
        cache_by_name = lru_cache(_MAX_VERIFICATION_CACHES)
        self._get_verification_cache: Callable[[str], VerificationCache] = cache_by_name(lambda _: {})

    def list_model_names(self) -> list[str]:
        """Return every name ever used, including those of deleted models."""
        return sorted(name for name in self.objects.list_children("models") if not name.startswith("."))

    def get_version_store(self, name: str) -> VersionStore:
        return VersionStore(self.objects, name, self._get_verification_cache(name))

    def get_snapshot_store(self, name: str) -> SnapshotStore:
        version_store = self.get_version_store(name)
        return SnapshotStore(
            self.objects, version_store, name, self._get_verification_cache, self.config.orphan_age_s
        )

    def forget_verifications(self) -> None:
        """Force every part to be verified again, since bit rot leaves a file's timestamps unchanged."""
        for name in self.list_model_names():
            self._get_verification_cache(name).clear()

    def delete_unused_files(self, name: str) -> None:
        """Delete the files that no worker will: those of a deleted model, and those orphaned by a crash.

        It is called every few seconds for each tombstone. If nothing is left, it reads no manifest, and on
        S3, which has no empty directories, it costs one listing.
        """
        directories = self.objects.list_children(f"models/{name}")
        with suppress(StorageError):
            if "parts" in directories:
                self.get_version_store(name).delete_orphaned_parts(self.config.orphan_age_s)
            if "snapshots" in directories:
                self.get_snapshot_store(name).delete_unused_files()
