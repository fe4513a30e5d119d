"""A worker's claim on one stored model, and the versions that it commits under that claim."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from eigenstream import integrity
from eigenstream.errors import StaleVersionError
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models import registry
from eigenstream.models.base import Model
from eigenstream.models.parts import Part
from eigenstream.storage.log.base import Log, StreamStatus
from eigenstream.storage.manifest import Manifest, ModelSize
from eigenstream.storage.parts import StoredPart
from eigenstream.storage.version_store import VersionStore

_LARGE_PART_BYTES = 64 << 20


class OwnershipLostError(Exception):
    """The model was deleted or marked corrupt, another worker has claimed it, or this worker is stopping."""


def _get_stream_status(log: Log, manifest: Manifest) -> StreamStatus:
    return log.wal.get_status(manifest.stream) or StreamStatus(head=0, backlog_bytes=0, is_urgent=False)


def _count_bytes(part: Part) -> int:
    return sum(array.nbytes for array in part.values())


def _open_verified_version(version_store: VersionStore, log: Log) -> tuple[Manifest, dict[str, StoredPart]]:
    """Return the current manifest and its parts by role. A model that must be rebuilt has no parts."""
    while True:
        latest = integrity.verify_model(version_store, log)
        if latest is None or latest.deleted or (latest.corruption and latest.corruption.data_loss):
            raise OwnershipLostError
        if latest.corruption:
            return latest, {}
        manifest, parts = version_store.open_latest() or (None, {})
        if manifest and not (manifest.deleted or manifest.corruption):
            return manifest, parts


class Publisher:
    """The only writer of a model's parts. Create it with ``claim_model``.

    All its state is that of a stored version, so loading the latest version recovers from any error.
    """

    def __init__(
        self, version_store: VersionStore, log: Log, claim: Manifest, parts: Mapping[str, StoredPart]
    ) -> None:
        self._version_store, self._log, self._fencing_token = version_store, log, claim.fencing_token
        self.manifest = claim
        """The latest manifest that this object has committed or read."""
        self._parts = parts
        self._model: Model | None = None
        if not claim.corruption:
            self._model = registry.restore_model(claim.settings, claim.scalar_state, parts)
        self._cleaned_version = 0

    @classmethod
    def claim_model(cls, version_store: VersionStore, log: Log, applies_backlog: bool = True) -> Self:
        """Commit a version with a new fencing token, which makes the commits of earlier workers fail.

        Without ``applies_backlog``, the claim does not count as an attempt to apply the backlog.
        If the resulting ``manifest.corruption`` is set, call ``rebuild_model`` before ``get_model``.
        Raise ``OwnershipLostError`` if the model is deleted or has lost data.
        """
        while True:
            latest, parts = _open_verified_version(version_store, log)
            # The claim also binds the model to the log's current server, after a restart or a failover.
            rebound = latest.replace(replication_id=log.wal.resolve_replication_id(latest.stream))
            has_backlog = _get_stream_status(log, rebound).head > latest.offset
            claim = rebound.create_successor(
                fencing_token=latest.version + 1,
                refining=False,
                claim_count=latest.claim_count + (applies_backlog and has_backlog),
                interrupted_refinements=latest.interrupted_refinements + latest.refining,
            )
            publisher = cls(version_store, log, claim, parts)
            with suppress(StaleVersionError):
                version_store.commit_version(claim)
                log.wal.trim_entries(claim.stream, claim.offset, purge=True)
                return publisher

    @property
    def latest_model(self) -> Model | None:
        """The model of the latest version, if it is loaded. Other threads may read this."""
        return self._model

    def get_stream_status(self) -> StreamStatus:
        """Return the status of the model's stream. A stream that the log has lost reads as empty."""
        return _get_stream_status(self._log, self.manifest)

    def refresh_manifest(self) -> None:
        """Read the latest manifest, since API servers commit changes of settings and of stream.

        Raise ``OwnershipLostError`` if the claim is no longer valid.
        """
        latest = self._version_store.get_latest_manifest()
        if (
            latest is None
            or latest.deleted
            or latest.corruption != self.manifest.corruption
            or latest.fencing_token != self._fencing_token
        ):
            raise OwnershipLostError
        if latest.version != self.manifest.version:
            # It may follow a commit of this object that appeared to fail, so that the log was not trimmed.
            self._log.wal.trim_entries(latest.stream, latest.offset, purge=True)
            self.manifest, self._model, self._parts = latest, None, {}

    def get_model(self) -> Model:
        """Return the model of the latest version."""
        self.refresh_manifest()
        while self._model is None:
            manifest, parts = self._version_store.open_latest() or (None, {})
            if manifest and manifest.version == self.manifest.version:
                self._model = registry.restore_model(manifest.settings, manifest.scalar_state, parts)
                self._parts = parts
            self.refresh_manifest()
        return self._model

    def rebuild_model(self, check_cancelled: CancellationCheck = never_cancel) -> None:
        """Derive the corrupt parts again from the intact ones, and publish the result."""
        # If the rebuild kills this process, the next claim counts it as an interrupted refinement.
        self.commit_version(refining=True)
        manifest = self.manifest
        model = integrity.rebuild_model(
            self._version_store, manifest, self.persist_part, False, check_cancelled
        )
        self.refresh_manifest()
        corrupt_files = manifest.corruption.files if manifest.corruption else ()
        self._parts = {
            role: self._version_store.parts.map_part(file)
            for role, file in manifest.parts.items()
            if file not in corrupt_files
        }
        # The settings may have changed during the rebuild, so the next step decides ``settled``.
        self.publish_model(model, corruption=None, refining=False, interrupted_refinements=0, settled=False)

    def persist_part(self, part: Part) -> StoredPart:
        """Return the arrays of ``part``, mapped from a file that a later version may reference."""
        if not isinstance(part, StoredPart) and _count_bytes(part) > _LARGE_PART_BYTES:
            # It was merged from other parts, whose pages would stay resident until the next version.
            self._version_store.release_pages()
        return self._version_store.write_part(part, self._fencing_token)

    def commit_version(self, **changes: Any) -> None:
        """Commit a version of the same model, with ``changes`` to its manifest."""
        manifest = self.manifest.create_successor(**changes)
        self._version_store.commit_version(manifest)
        self.manifest = manifest

    def publish_model(self, model: Model, **changes: Any) -> None:
        """Commit a version that contains ``model``, with ``changes`` to its manifest.

        Raise ``CorruptionError``, and commit nothing of ``model``, if a part that it replaces is corrupt.
        """
        scalar_state, parts = model.to_state()
        # New parts are written in parallel, since each write waits for the disk.
        new_parts = {role: part for role, part in parts.items() if not isinstance(part, StoredPart)}
        written_parts = dict(zip(new_parts, parallel_map(self.persist_part, new_parts.values()), strict=True))
        stored_parts = {
            role: self.persist_part(written_parts.get(role, part)) for role, part in parts.items()
        }
        files = {role: part.file for role, part in stored_parts.items()}
        self._validate_replaced_parts(files)
        # This model's arrays are mapped from their files, and use none of the worker's heap.
        # Nothing may fail after the commit, or the next batch would be applied to the previous model.
        mapped_model = registry.restore_model(self.manifest.settings, scalar_state, stored_parts)
        model_fields = {
            "scalar_state": scalar_state,
            "parts": files,
            "size": ModelSize(model.observations, model.vocabulary_size),
            "settled": model.is_settled,
            "failure": None,
        }
        self.commit_version(**model_fields | changes)
        self._model, self._parts = mapped_model, stored_parts

    def validate_current_parts(self) -> None:
        """Raise ``CorruptionError`` if a part of the current version has changed since it was mapped."""
        self._validate_parts(self._parts.values())

    def _validate_replaced_parts(self, new_files: Mapping[str, str]) -> None:
        """Verify the parts that ``new_files`` omits, whose bytes were copied under new checksums."""
        retained_files = set(new_files.values())
        # Projections on a new basis are computed from the data, not copied from the old projections.
        has_new_basis = new_files.get("basis") != self.manifest.parts.get("basis")
        self._validate_parts(
            part
            for role, part in self._parts.items()
            if part.file not in retained_files and not (has_new_basis and role.startswith("projection/"))
        )

    def _validate_parts(self, parts: Iterable[StoredPart]) -> None:
        resident_bytes = 0
        for part in parts:
            integrity.validate_mapped_parts(self._version_store, self._log, [part])
            resident_bytes += _count_bytes(part)
            if resident_bytes > _LARGE_PART_BYTES:
                self._version_store.release_pages()
                resident_bytes = 0

    def delete_unused_parts(self, force: bool = False) -> None:
        """Delete the parts that the latest version does not reference: once per version, unless ``force``."""
        if force or self._cleaned_version != self.manifest.version:
            self._version_store.delete_unused_parts(self.manifest, self._fencing_token)
            self._cleaned_version = self.manifest.version

    def close(self) -> None:
        """Delete the unused parts, even if the claim is no longer valid. No refinement may be running."""
        self._model, self._parts = None, {}
        latest = self._version_store.get_latest_manifest() or self.manifest
        self._version_store.delete_unused_parts(latest, self._fencing_token)
        if latest.refining and latest.fencing_token == self._fencing_token and not latest.deleted:
            # Otherwise the next claim would count a refinement that killed its worker.
            self._version_store.commit_version(latest.create_successor(refining=False))
