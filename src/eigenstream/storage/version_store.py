"""The versions of one model name.

    models/NAME/versions/N.json             manifests; the highest is current
    models/NAME/parts/FENCING_TOKEN-RANDOM  bundles of arrays, shared between versions

Creating manifest N + 1, only if it is absent, is the single commit point. A stale process cannot
overwrite anything, however long it was paused.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from eigenstream.errors import CorruptionError, StaleVersionError, UnavailableError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Manifest, decode_manifest, encode_manifest
from eigenstream.storage.object_store.base import ObjectStore
from eigenstream.storage.parts import PartStore, StoredPart, VerificationCache

_RETAINED_VERSION_COUNT = 2


class VersionSource(ABC):
    """A model or a snapshot, as a reader sees it. It caches what it has read, so reuse the instance."""

    def __init__(self, objects: ObjectStore, parts: PartStore) -> None:
        self._objects = objects
        self.parts = parts

    @abstractmethod
    def get_latest_manifest(self) -> Manifest | None:
        """Return the current manifest, which may be a tombstone, or None if there is none."""

    def open_latest(self) -> tuple[Manifest, dict[str, StoredPart]] | None:
        """Return the current manifest and its parts by role. There are no parts if it records corruption."""
        mapped_parts: dict[str, StoredPart] = {}
        while manifest := self.get_latest_manifest():
            if manifest.corruption:
                return manifest, {}
            try:
                # Retaining the mappings lets each retry make progress, however fast versions are committed.
                for file in manifest.parts.values():
                    mapped_parts[file] = self.parts.map_part(file)
            except FileNotFoundError as error:
                if self.get_latest_manifest() == manifest:
                    raise CorruptionError(self.parts.describe_part(file), "is missing") from error
            else:
                self.parts.forget_unreferenced(mapped_parts)
                return manifest, {role: mapped_parts[file] for role, file in manifest.parts.items()}
        return None


def _find_highest_version(files: Iterable[str]) -> int:
    """Return the highest N among the ``files`` named ``N.json``, or 0."""
    stems = (file.removesuffix(".json") for file in files if file.endswith(".json"))
    return max((int(stem) for stem in stems if stem.isdecimal()), default=0)


class VersionStore(VersionSource):
    def __init__(self, objects: ObjectStore, name: str, verification_cache: VerificationCache) -> None:
        super().__init__(objects, PartStore(objects, f"models/{name}/parts", name, verification_cache))
        self._name = name
        self._manifest_directory = f"models/{name}/versions"
        self._cached_listing: tuple[list[str], Manifest | None] = [], None
        """The last listing of the manifests, and the one that was current in it."""
        self._unconfirmed_commit: Manifest | None = None
        """A commit that got no response, and may still take effect."""

    def get_latest_version(self) -> int:
        """Return the current version number, even if its manifest is corrupt, or 0 for an unused name."""
        return _find_highest_version(self._objects.list_children(self._manifest_directory))

    def read_manifest(self, version: int) -> Manifest:
        """Return the manifest of ``version``. Only the current version and its predecessor are retained."""
        content = self._objects.read_object(self._format_manifest_key(version))
        return decode_manifest(content, self._describe_version(version))

    def _format_manifest_key(self, version: int) -> str:
        return f"{self._manifest_directory}/{version}.json"

    def _describe_version(self, version: int) -> str:
        return f"version {version} of model {self._name}"

    def get_latest_manifest(self) -> Manifest | None:
        cached_files, manifest = self._cached_listing
        while (files := self._objects.list_children(self._manifest_directory)) != cached_files:
            version = _find_highest_version(files)
            try:
                if manifest is None or manifest.version != version:
                    manifest = self.read_manifest(version) if version else None
            except FileNotFoundError as error:
                # Usually newer commits have pruned it since the listing.
                if self.get_latest_version() == version:
                    raise CorruptionError(self._describe_version(version), "is missing") from error
            else:
                self._cached_listing = files, manifest
                break
        return manifest

    def write_part(self, arrays: bundle.Arrays, fencing_token: int) -> StoredPart:
        """Write ``arrays`` to a new part file, unless they are already in one, and return the mapped part."""
        if isinstance(arrays, StoredPart) and not arrays.is_deleted:
            return arrays
        return self.parts.write_part(arrays, fencing_token)

    def commit_version(self, manifest: Manifest) -> None:
        """Make ``manifest`` current.

        ``StaleVersionError`` means that ``manifest.version`` is taken, usually by another process; continue
        from ``get_latest_manifest``. A commit whose response was lost, or that already has a successor,
        raises the same error, so check the latest manifest before undoing anything.
        """
        self._objects.sync_directory(self.parts.directory)
        self._unconfirmed_commit = manifest
        is_created = self._objects.create_if_absent(
            self._format_manifest_key(manifest.version), encode_manifest(manifest)
        )
        files = self._objects.list_children(self._manifest_directory)
        if (highest_version := _find_highest_version(files)) < manifest.version:
            description = self._describe_version(manifest.version)
            raise UnavailableError(f"the store has not finished writing {description}; retry shortly")
        self._unconfirmed_commit = None
        self.parts.mark_published(manifest.parts.values())
        self._prune_manifests(files, highest_version)
        # A pruned number can be created again, but the highest is never pruned, which exposes a stale writer.
        if not is_created or highest_version != manifest.version:
            raise StaleVersionError(f"version {manifest.version} has been superseded")

    def _prune_manifests(self, files: Iterable[str], highest_version: int) -> None:
        """Delete old manifests, and the temporary files of versions up to ``highest_version``."""
        retained_files = [f"{highest_version - age}.json" for age in range(_RETAINED_VERSION_COUNT)]
        self._objects.delete_objects(
            f"{self._manifest_directory}/{file}"
            for file in files
            if file not in retained_files
            and (version := file.partition(".")[0]).isdecimal()
            and int(version) <= highest_version
        )

    def release_pages(self) -> None:
        """Release the resident pages of the mapped parts. They are read from the files again on demand."""
        self.parts.release_pages()

    def delete_unused_parts(self, current: Manifest, fencing_token: int) -> None:
        """Delete the parts written under ``fencing_token`` or below that ``current`` does not reference.

        Parts that this process has mapped for a future version are retained, unless ``current`` is a
        tombstone. So are those of an unconfirmed commit, until its version number is taken.
        """
        referenced_files = set(current.parts.values())
        unconfirmed_commit = self._unconfirmed_commit
        if unconfirmed_commit and unconfirmed_commit.version > current.version:
            referenced_files.update(unconfirmed_commit.parts.values())
        self.parts.delete_unused(referenced_files, fencing_token, retain_unpublished=not current.deleted)

    def delete_orphaned_parts(self, orphan_age_s: float) -> None:
        """Delete the parts of an interrupted deletion or import, since no worker visits such a name.

        Those of an import are deleted once none has been written for ``orphan_age_s``.
        """
        files = self._objects.list_children(self.parts.directory)
        if not files:
            return
        # The age is read before the manifest, so an import that finishes in between retains its parts.
        is_expired = self._objects.get_age_s(self.parts.directory) > orphan_age_s
        manifest = self.get_latest_manifest()
        if manifest and not manifest.deleted:
            return
        if is_expired:
            self.parts.delete_files(files)
        elif manifest:
            # A running import writes under the next version number, so its parts are retained.
            self.parts.delete_unused((), manifest.version)
