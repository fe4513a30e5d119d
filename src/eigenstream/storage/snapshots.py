"""Named versions that are retained after they are superseded.

    models/NAME/snapshots/IDENTITY/SNAPSHOT.json  the manifest
    models/NAME/snapshots/IDENTITY/TOKEN/         its parts: hard links in a directory, and copies on S3

The manifest is created last and deleted first, so a snapshot is either complete or absent. It is stored
under the model's identity, so a later model of the same name never inherits it, even if a deletion was
interrupted.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from eigenstream.errors import ConflictError, CorruptionError, StorageError, UnavailableError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Manifest, decode_manifest, encode_manifest, generate_token
from eigenstream.storage.object_store.base import ObjectStore
from eigenstream.storage.parts import PartStore, StoredPart, VerificationCache
from eigenstream.storage.version_store import VersionSource, VersionStore


def _list_part_directories(manifest: Manifest | None) -> set[str]:
    """Return the TOKEN directories that contain the parts of a snapshot's ``manifest``."""
    return {file.partition("/")[0] for file in manifest.parts.values()} if manifest else set()


def _create_snapshot_manifest(manifest: Manifest, name: str, parts: dict[str, str]) -> Manifest:
    """Return a copy under ``name``, which has no stream, so that it cannot access the live model's log."""
    return manifest.replace(name=name, parts=parts, settled=True, refining=False, failure=None)


class SnapshotSource(VersionSource):
    """One snapshot, which need not exist."""

    def __init__(self, objects: ObjectStore, parts: PartStore, manifest_key: str, name: str) -> None:
        super().__init__(objects, parts)
        self.manifest_key, self.name = manifest_key, name
        self._cached_manifest: tuple[bytes, Manifest] | None = None

    def get_latest_manifest(self) -> Manifest | None:
        try:
            content = self._objects.read_object(self.manifest_key)
        except FileNotFoundError:
            return None
        cached = self._cached_manifest
        if cached is None or cached[0] != content:
            cached = self._cached_manifest = content, decode_manifest(content, f"snapshot {self.name}")
        return cached[1]


class SnapshotStore:
    """The snapshots of one model name. Their names must be safe as file names, and contain no dot."""

    def __init__(
        self,
        objects: ObjectStore,
        version_store: VersionStore,
        model_name: str,
        get_verification_cache: Callable[[str], VerificationCache],
        orphan_age_s: float,
    ) -> None:
        self._objects, self._version_store, self._model_name = objects, version_store, model_name
        self._get_verification_cache, self._orphan_age_s = get_verification_cache, orphan_age_s
        self._root = f"models/{model_name}/snapshots"

    def list_names(self, identity: str) -> list[str]:
        files = self._objects.list_children(f"{self._root}/{identity}")
        return sorted(file.removesuffix(".json") for file in files if file.endswith(".json"))

    def get_source(self, identity: str, snapshot: str) -> SnapshotSource:
        directory = f"{self._root}/{identity}"
        name = f"{self._model_name}@{snapshot}"
        parts = PartStore(self._objects, directory, name, self._get_verification_cache(name))
        return SnapshotSource(self._objects, parts, f"{directory}/{snapshot}.json", name)

    def create_snapshot(self, manifest: Manifest, parts: Mapping[str, bundle.Arrays], snapshot: str) -> None:
        """Store ``manifest`` under the name ``snapshot``, with ``parts`` instead of those it references."""
        source = self.get_source(manifest.identity, snapshot)
        token = generate_token()
        part_directory = source.parts.format_key(token)
        conflict_error = ConflictError(
            f"snapshot {source.name} exists, and never changes; delete it, or choose another name",
            param="name",
            code="snapshot_exists",
        )
        if snapshot in self.list_names(manifest.identity):
            raise conflict_error
        try:
            files = {
                role: f"{token}/{self._store_part(part, part_directory)}" for role, part in parts.items()
            }
            self._objects.sync_directory(part_directory)
            content = encode_manifest(_create_snapshot_manifest(manifest, source.name, files))
            is_created = self._objects.create_if_absent(source.manifest_key, content)
            # If the first response was lost, the key is reported as taken, but by this same content.
            if not is_created and self._read_manifest_content(source) != content:
                raise conflict_error
        except UnavailableError:
            # The manifest may still be written, so the parts are left to ``delete_unused_files``.
            raise
        except Exception:
            self._objects.delete_directory(part_directory)
            raise

    def _read_manifest_content(self, source: SnapshotSource) -> bytes:
        try:
            return self._objects.read_object(source.manifest_key)
        except FileNotFoundError as error:
            raise UnavailableError(
                f"the store has not finished writing snapshot {source.name}; retry shortly"
            ) from error

    def _store_part(self, part: bundle.Arrays, directory: str) -> str:
        """Store ``part`` in ``directory``, and return its file name. A stored part shares its file."""
        if isinstance(part, StoredPart):
            # A worker may have deleted the file, but the mapping still has its content.
            with suppress(FileNotFoundError):
                source_key = self._version_store.parts.format_key(part.file)
                self._objects.copy_object(source_key, f"{directory}/{part.file}")
                return part.file
        file = f"0-{generate_token()}"
        self._objects.write_object(
            f"{directory}/{file}", bundle.iter_chunks(part), bundle.count_bytes(part)
        ).close()
        return file

    def delete_snapshot(self, identity: str, snapshot: str) -> bool:
        """Return whether it existed. If its manifest is corrupt, its parts are deleted later, as orphans."""
        source = self.get_source(identity, snapshot)
        manifest = None
        with suppress(CorruptionError):
            if (manifest := source.get_latest_manifest()) is None:
                return False
        self._objects.delete_objects([source.manifest_key])
        self._objects.sync_directory(source.parts.directory)
        for token in _list_part_directories(manifest):
            self._objects.delete_directory(source.parts.format_key(token))
        return True

    def delete_all(self, identity: str) -> None:
        self._objects.delete_directory(f"{self._root}/{identity}")

    def delete_unused_files(self) -> None:
        """Delete the snapshots of deleted models, and the files of an interrupted creation or deletion."""
        # List first, so that a model created in between cannot be mistaken for a deleted one.
        for identity in self._objects.list_children(self._root):
            manifest = self._version_store.get_latest_manifest()
            if manifest is None or manifest.deleted or manifest.identity != identity:
                self.delete_all(identity)
            else:
                # An unreadable manifest may be restored, and will then need its parts.
                with suppress(StorageError):
                    self._delete_orphans(identity)

    def _delete_orphans(self, identity: str) -> None:
        directory = f"{self._root}/{identity}"
        orphans = {file for file in self._objects.list_children(directory) if not file.endswith(".json")}
        for snapshot in self.list_names(identity):
            orphans -= _list_part_directories(self.get_source(identity, snapshot).get_latest_manifest())
        for key in (f"{directory}/{orphan}" for orphan in orphans):
            if self._objects.get_age_s(key) > self._orphan_age_s:
                self._objects.delete_directory(key)
                self._objects.delete_objects([key])
