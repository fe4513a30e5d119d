"""Create, describe and delete snapshots."""

from contextlib import suppress
from functools import partial

from eigenstream.app.catalog import Catalog, names
from eigenstream.app.catalog.version_cache import ModelVersion
from eigenstream.errors import InvalidInputError, NotFoundError, StorageError, StoreFullError
from eigenstream.schemas.snapshots import LIVE, Snapshot
from eigenstream.storage.scratch import spill_part


def describe_snapshot(catalog: Catalog, name: str, snapshot_name: str) -> Snapshot:
    description = catalog.reader.get_snapshot_version(name, snapshot_name).get_description()
    return Snapshot(**vars(description) | {"name": snapshot_name, "model": description.name})


def list_snapshots(catalog: Catalog, name: str) -> tuple[list[Snapshot], dict[str, str]]:
    """Return the readable snapshots, oldest first, and the error message of each other by name."""
    identity = catalog.get_manifest(name).identity
    snapshots, unreadable = [], {}
    for snapshot_name in catalog.store.get_snapshot_store(name).list_names(identity):
        try:
            with suppress(NotFoundError):
                snapshots.append(describe_snapshot(catalog, name, snapshot_name))
        except StorageError as error:
            unreadable[snapshot_name] = str(error)
    return sorted(snapshots, key=lambda snapshot: snapshot.version), unreadable


def _get_validated_version(catalog: Catalog, name: str) -> ModelVersion:
    version = catalog.get_version(name)
    # Erasing removed text rewrites parts under new checksums. Without any, the files are only linked.
    if version.model.needs_compaction:
        catalog.reader.validate_mapped_parts(version)
    return version


def create_snapshot(catalog: Catalog, name: str, snapshot_name: str) -> Snapshot:
    if names.validate_name(snapshot_name, "snapshot", "name") == LIVE:
        raise InvalidInputError(
            f"the name {LIVE} is reserved for the model's latest version; choose another name", param="name"
        )
    snapshot_store = catalog.store.get_snapshot_store(names.validate_writable_name(name))
    manifest, model, _ = catalog.reader.read_with_recovery(
        name, partial(_get_validated_version, catalog, name)
    )
    # A snapshot never changes, so it must not capture text that was removed before it.
    persist_part = partial(spill_part, catalog.store.data_dir)
    scalar_state, parts = model.erase_removed(persist_part).to_state() if manifest.scalar_state else ({}, {})
    try:
        snapshot_store.create_snapshot(manifest.replace(scalar_state=scalar_state), parts, snapshot_name)
        return describe_snapshot(catalog, name, snapshot_name)
    finally:
        snapshot_store.delete_unused_files()


def delete_snapshot(catalog: Catalog, name: str, snapshot_name: str) -> None:
    manifest = catalog.get_manifest(name)
    names.validate_snapshot_name(snapshot_name)
    if not catalog.store.get_snapshot_store(name).delete_snapshot(manifest.identity, snapshot_name):
        raise names.create_snapshot_not_found_error(name, snapshot_name)
    catalog.reader.unmap_replaced_parts()
    # The snapshot is deleted, even if the disk is still too full to notify other processes.
    with suppress(StoreFullError):
        catalog.writer.notify_change(manifest)
