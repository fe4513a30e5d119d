"""Detect corruption in a stored model, and determine whether data is lost.

The process that detects it records it in a manifest, so that all processes act on the same diagnosis.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress

from eigenstream.errors import (
    CorruptionError,
    EigenstreamError,
    ReindexingError,
    StaleVersionError,
    StoreFullError,
    UnreadableModelError,
)
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.models import registry
from eigenstream.models.base import Model
from eigenstream.models.parts import CorruptState, Part, PersistPart
from eigenstream.storage import recovery
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Corruption, Manifest
from eigenstream.storage.parts import StoredPart
from eigenstream.storage.version_store import VersionSource, VersionStore

_logger = logging.getLogger(__name__)


def _find_corrupt_files(source: VersionSource, manifest: Manifest) -> tuple[str, ...]:
    # Another process may have detected corruption that arose after this one verified the file.
    suspect_files = manifest.corruption.files if manifest.corruption else ()
    return tuple(
        file for file in manifest.parts.values() if not source.parts.is_intact(file, file in suspect_files)
    )


def _read_corrupt_state(
    source: VersionSource, manifest: Manifest, corrupt_files: tuple[str, ...]
) -> CorruptState:
    parts = manifest.parts.items()
    return CorruptState(
        manifest.scalar_state,
        {role: source.parts.map_part(file) for role, file in parts if file not in corrupt_files},
        {role: source.parts.map_unverified(file) for role, file in parts if file in corrupt_files},
    )


def _diagnose_corruption(
    source: VersionSource, manifest: Manifest, corrupt_files: tuple[str, ...]
) -> Corruption:
    model_class, settings = registry.parse_settings(manifest.settings)
    state = _read_corrupt_state(source, manifest, corrupt_files)
    return Corruption(corrupt_files, model_class.describe_data_loss(settings, state))


def verify_model(version_store: VersionStore, log: Log) -> Manifest | None:
    """Verify the current version's parts, and return a current manifest whose ``corruption`` is accurate.

    Fall back to the previous version if that loses no data. Raise ``CorruptionError`` without a
    valid manifest.
    """
    while True:
        manifest = _read_manifest_or_fall_back(version_store, log)
        if manifest is None or manifest.deleted:
            return manifest
        if corrupt_files := _find_corrupt_files(version_store, manifest):
            if _record_corruption(version_store, log, manifest, corrupt_files):
                return manifest
        elif manifest.corruption is None:
            return manifest
        else:
            _commit_corruption(version_store, log, manifest, None)


def _read_manifest_or_fall_back(version_store: VersionStore, log: Log) -> Manifest | None:
    while True:
        version = version_store.get_latest_version()
        try:
            return version_store.get_latest_manifest()
        except CorruptionError:
            is_superseded = version_store.get_latest_version() != version
            if not (is_superseded or recovery.fall_back(version_store, log, version)):
                raise


def _record_corruption(
    version_store: VersionStore, log: Log, verified_manifest: Manifest, corrupt_files: tuple[str, ...]
) -> bool:
    """Record ``corrupt_files`` in a new version, unless they have been replaced.

    Return True if ``verified_manifest`` already has the same diagnosis. Otherwise the caller verifies again.
    Verifying and diagnosing a large part takes longer than the interval between a busy worker's commits, so
    the diagnosis is applied to whichever version is the latest, and a lost race repeats only the commit.
    """
    corruption = None
    while True:
        manifest = _read_manifest_or_fall_back(version_store, log)
        if manifest is None or manifest.corruption != verified_manifest.corruption:
            return False
        # A file that a newer version has replaced fails verification merely because it has been deleted.
        referenced_files = tuple(file for file in manifest.parts.values() if file in corrupt_files)
        if not referenced_files:
            return False
        # The predecessor of any newer version references the corrupt files too.
        is_verified_version = manifest.version == verified_manifest.version
        can_fall_back = is_verified_version and not manifest.corruption
        if can_fall_back and recovery.fall_back(version_store, log, manifest.version):
            return False
        if corruption is None or set(corruption.files) != set(referenced_files):
            try:
                corruption = _diagnose_corruption(version_store, manifest, referenced_files)
            except (FileNotFoundError, CorruptionError) as error:
                if version_store.get_latest_version() != manifest.version:
                    continue
                if is_verified_version and isinstance(error, CorruptionError):
                    raise
                # Another part is missing or corrupt too.
                return False
        if corruption == manifest.corruption:
            return is_verified_version
        if _commit_corruption(version_store, log, manifest, corruption):
            return False


def _commit_corruption(
    version_store: VersionStore, log: Log, manifest: Manifest, corruption: Corruption | None
) -> bool:
    """Commit a successor of ``manifest`` with ``corruption``. Return False if ``manifest`` is stale."""
    is_committed = False
    try:
        with suppress(StaleVersionError):
            version_store.commit_version(
                manifest.create_successor(corruption=corruption, settled=False, refining=False)
            )
            is_committed = True
    except StoreFullError as error:
        if corruption:
            origin = version_store.parts.describe_part(corruption.files[0])
            raise CorruptionError(origin, "is corrupt") from error
        raise
    if is_committed and corruption:
        _logger.warning(
            "a model has corrupt parts", extra={"model": manifest.name, "parts": corruption.files}
        )
    # A commit that is reported as stale may still have taken effect.
    with suppress(EigenstreamError):
        log.coordinator.notify_workers(manifest.stream)
    return is_committed


def validate_mapped_parts(version_store: VersionStore, log: Log, parts: Iterable[Part]) -> None:
    """Verify ``parts`` again before data derived from them is stored or exported under new checksums.

    If one has become corrupt since it was mapped, record that and raise ``CorruptionError``.
    """
    for part in parts:
        if isinstance(part, StoredPart) and not part.has_valid_checksum():
            # This discards the earlier verification, and on S3 replaces the local copy.
            version_store.parts.is_intact(part.file, force=True)
            verify_model(version_store, log)
            raise CorruptionError(version_store.parts.describe_part(part.file), "is corrupt")


def validate_no_data_loss(manifest: Manifest) -> None:
    """Raise ``UnreadableModelError`` if ``manifest`` records corruption that cannot be repaired."""
    if manifest.corruption and manifest.corruption.data_loss:
        can_export = manifest.settings["kind"] == "documents" and manifest.settings["store"]
        raise UnreadableModelError(
            f"part {manifest.corruption.files[0]} of model {manifest.name} is corrupt, and "
            f"{manifest.corruption.data_loss}; restore it from a backup, or "
            f"{'export an archive of the intact documents and ' * can_export}delete the model"
        )


def validate_readable(manifest: Manifest) -> None:
    """Raise if ``manifest`` records any corruption."""
    validate_no_data_loss(manifest)
    if manifest.corruption:
        raise ReindexingError(
            f"part {manifest.corruption.files[0]} of model {manifest.name} is corrupt, and a worker is "
            "rebuilding it from the stored data; send the request again shortly"
        )


def rebuild_model(
    source: VersionSource,
    manifest: Manifest,
    persist_part: PersistPart,
    allow_data_loss: bool,
    check_cancelled: CancellationCheck = never_cancel,
) -> Model:
    """Derive the model of ``manifest`` from its intact data.

    Raise ``UnreadableModelError`` if data is lost, unless ``allow_data_loss`` is true and it is documents.
    """
    corrupt_files = _find_corrupt_files(source, manifest)
    state = _read_corrupt_state(source, manifest, corrupt_files)
    model_class, settings = registry.parse_settings(manifest.settings)
    if corrupt_files and not (allow_data_loss and settings.kind == "documents" and settings.stores_data):
        data_loss = model_class.describe_data_loss(settings, state)
        validate_no_data_loss(manifest.replace(corruption=Corruption(corrupt_files, data_loss)))
    if not corrupt_files:
        return registry.restore_model(manifest.settings, manifest.scalar_state, state.intact_parts)
    return model_class.rebuild_derived_state(settings, state, persist_part, check_cancelled)
