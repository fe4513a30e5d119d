"""Create, describe and delete snapshots: named, immutable versions of a model."""

from http import HTTPStatus

from eigenstream.app.catalog import snapshots
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.schemas.snapshots import NewSnapshot, Snapshot, SnapshotList

router = create_router("snapshots", f"{MODEL_PATH}/snapshots")


@router.post("", status_code=HTTPStatus.CREATED, name="take_snapshot")
def create_snapshot(name: ModelNameParameter, snapshot: NewSnapshot, catalog: CatalogDependency) -> Snapshot:
    """Snapshot the version that queries see now. It excludes writes that are still in the backlog."""
    return snapshots.create_snapshot(catalog, name, snapshot.name)


@router.get("", name="list_snapshots")
def list_snapshots(name: ModelNameParameter, catalog: CatalogDependency) -> SnapshotList:
    descriptions, unreadable = snapshots.list_snapshots(catalog, name)
    return SnapshotList(snapshots=descriptions, unreadable=unreadable)


@router.get("/{snapshot}", name="describe_snapshot")
def describe_snapshot(name: ModelNameParameter, snapshot: str, catalog: CatalogDependency) -> Snapshot:
    return snapshots.describe_snapshot(catalog, name, snapshot)


@router.delete("/{snapshot}", status_code=HTTPStatus.NO_CONTENT, name="delete_snapshot")
def delete_snapshot(name: ModelNameParameter, snapshot: str, catalog: CatalogDependency) -> None:
    """Delete the snapshot, and the files that neither another snapshot nor the live model shares."""
    snapshots.delete_snapshot(catalog, name, snapshot)
