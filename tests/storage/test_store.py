"""One contract, run on a directory and on S3."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.errors import ConflictError, StaleVersionError, StorageError, StoreFullError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Manifest, encode_manifest
from eigenstream.storage.store import Store
from tests.support.versions import (
    corrupt_object,
    flip_middle_bit,
    limit_file_size,
    list_files,
    publish_version,
)


@pytest.fixture
def store(open_test_store):
    store = open_test_store()
    store.get_version_store("m").commit_version(Manifest(name="m", version=1))
    return store


@pytest.fixture
def verified_origins(monkeypatch):
    """The origin of each bundle that is read in full."""
    origins, verify_checksum = [], bundle.verify_checksum

    def record_and_verify(source, origin):
        origins.append(origin)
        verify_checksum(source, origin)

    monkeypatch.setattr(bundle, "verify_checksum", record_and_verify)
    return origins


def expire_orphans(store):
    """Return a view of ``store`` to which every file is old enough to be an orphan."""
    return Store(store.data_dir, store.objects, RuntimeConfig(orphan_age_s=-10))


def test_reader_maps_the_latest_version_aligned_and_read_only(store, open_test_store):
    published = publish_version(store.get_version_store("m"))
    manifest, parts = open_test_store().get_version_store("m").open_latest()
    values = parts["role"]["values"]
    assert (manifest, values.tolist()) == (published, list(range(100)))
    assert (values.flags.writeable, values.ctypes.data % 64) == (False, 0)
    assert (
        open_test_store().list_model_names(),
        open_test_store().get_version_store("other").open_latest(),
    ) == (["m"], None)


@pytest.mark.parametrize("versions_since", [1, 2, 3, 6])
def test_stale_writer_cannot_commit(store, open_test_store, versions_since):
    stale_manifest = store.get_version_store("m").get_latest_manifest()
    for _ in range(versions_since):
        current = publish_version(store.get_version_store("m"))
    with pytest.raises(StaleVersionError):
        open_test_store().get_version_store("m").commit_version(stale_manifest.create_successor(offset=99))
    assert store.get_version_store("m").get_latest_manifest() == current
    assert list_files(store, "versions") == {f"{current.version - age}.json" for age in (0, 1)}


def test_stale_writer_is_not_misled_by_a_leftover_manifest(store):
    for _ in range(6):
        current = publish_version(store.get_version_store("m"))
    store.objects.create_if_absent(
        "models/m/versions/2.json", encode_manifest(leftover_manifest := Manifest(name="m", version=2))
    )
    with pytest.raises(StaleVersionError):
        store.get_version_store("m").commit_version(leftover_manifest.create_successor(offset=99))
    assert store.get_version_store("m").get_latest_manifest() == current


def test_exactly_one_host_wins_a_commit_race(store, open_test_store):
    def try_commit(version_store, manifest):
        with suppress(StaleVersionError):
            version_store.commit_version(manifest)
            return manifest

    version_stores = [open_test_store().get_version_store("m") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        # SeaweedFS makes each loser of a race wait for a second.
        for _ in range(1 if store.objects.is_remote else 20):
            latest = version_stores[0].get_latest_manifest()
            results = pool.map(
                try_commit, version_stores, [latest.create_successor(offset=offset) for offset in range(4)]
            )
            assert list(filter(None, results)) == [version_stores[0].get_latest_manifest()]


def test_readers_and_snapshots_are_consistent_during_part_deletion(store, open_test_store):
    def publish_versions(version_store):
        for size in range(1, 40):
            version_store.delete_unused_parts(
                publish_version(version_store, size=size, offset=size), fencing_token=1
            )

    reader, versions = open_test_store(), []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(publish_versions, store.get_version_store("m"))
        while not (versions and future.done()):
            manifest, parts = version = reader.get_version_store("m").open_latest()
            reader.get_snapshot_store("m").create_snapshot(manifest, parts, name := f"s{len(versions)}")
            versions += [
                version,
                reader.get_snapshot_store("m").get_source(manifest.identity, name).open_latest(),
            ]
        future.result()
    assert all(
        len(parts["role"]["values"] if parts else ()) == manifest.offset for manifest, parts in versions
    )


def test_part_deletion_retains_referenced_unpublished_and_newer_parts(store, open_test_store):
    version_store = store.get_version_store("m")
    publish_version(version_store)
    mapped_elsewhere = open_test_store().get_version_store("m").open_latest()[1]["role"]
    current = publish_version(version_store)
    unpublished_part = version_store.write_part({}, fencing_token=1)
    newer_file = open_test_store().get_version_store("m").write_part({}, fencing_token=9).file
    version_store.delete_unused_parts(current, fencing_token=1)
    assert list_files(store) == {current.parts["role"], unpublished_part.file, newer_file}
    assert mapped_elsewhere["values"].sum() == 4950


def test_replaced_part_is_removed_although_a_refinement_still_maps_it(store):
    version_store = store.get_version_store("m")
    publish_version(version_store)
    replaced = version_store.open_latest()[1]["role"]
    version_store.delete_unused_parts(current := publish_version(version_store), fencing_token=1)
    assert list_files(store) == {current.parts["role"]}
    rewritten = version_store.write_part(replaced, fencing_token=1)
    assert (list_files(store), rewritten["values"].sum()) == ({current.parts["role"], rewritten.file}, 4950)


def test_tombstone_deletes_unpublished_parts_that_are_still_mapped(store):
    version_store = store.get_version_store("m")
    manifest = publish_version(version_store)
    unpublished_part = version_store.write_part({}, fencing_token=1)
    imported_part = store.get_version_store("m").write_part({}, fencing_token=4)
    version_store.commit_version(tombstone := manifest.create_successor(deleted=True, parts={}))
    version_store.delete_unused_parts(tombstone, fencing_token=1)
    assert (list_files(store), unpublished_part.is_deleted) == ({imported_part.file}, True)


def test_manifest_update_with_an_unknown_field_is_an_error(store):
    with pytest.raises(ValueError, match="ofset"):
        store.get_version_store("m").get_latest_manifest().create_successor(ofset=1)


@pytest.mark.parametrize(
    ("target", "transform", "cause"),
    [
        ("part", lambda data: data[:200], "is corrupt"),
        ("part", lambda data: b"", "is corrupt"),
        ("part", flip_middle_bit, "checksum"),
        ("part", lambda data: data[:4] + b"\2" + data[5:], "format 2"),
        ("part", None, "is missing"),
        ("manifest", lambda data: data[:20], "is corrupt"),
        ("manifest", lambda data: data.replace(b'"offset":0', b'"offset":1'), "checksum"),
        ("manifest", lambda data: data.replace(b'"format":2', b'"format":3'), "format 3"),
    ],
)
def test_corrupt_or_newer_version_is_rejected_with_the_cause(
    store, open_test_store, target, transform, cause
):
    file = publish_version(store.get_version_store("m")).parts["role"]
    corrupt_object(
        store, f"models/m/parts/{file}" if target == "part" else "models/m/versions/2.json", transform
    )
    with pytest.raises(StorageError, match=cause):
        open_test_store().get_version_store("m").open_latest()


def test_part_is_verified_once_by_each_process_except_its_writer(store, open_test_store, verified_origins):
    publish_version(store.get_version_store("m"))
    store.get_version_store("m").open_latest()
    assert verified_origins == []
    reader = open_test_store()
    for _ in range(3):
        reader.get_version_store("m").open_latest()
    assert len(verified_origins) == 1


def test_verifying_a_large_part_does_not_make_it_resident(store, open_test_store):
    file = publish_version(store.get_version_store("m"), size=5_000_000).parts["role"]
    values = open_test_store().get_version_store("m").open_latest()[1]["role"]["values"]
    [mapping] = [region for region in psutil.Process().memory_maps() if region.path.endswith(file)]
    assert mapping.rss < values.nbytes / 8
    assert values[-1] == 4_999_999


def test_full_disk_is_reported_and_leaves_no_partial_file(store):
    manifest = publish_version(version_store := store.get_version_store("m"))
    with limit_file_size(4096), pytest.raises(StoreFullError, match="is full"):
        publish_version(version_store, size=10_000)
    assert (version_store.get_latest_manifest(), list_files(store)) == (
        manifest,
        set(manifest.parts.values()),
    )
    assert all(path.stat().st_size < 4096 for path in store.data_dir.rglob("*") if path.is_file())
    assert publish_version(version_store, size=10_000) == version_store.get_latest_manifest()


def test_commit_deletes_temporary_files_of_committed_versions(store):
    for number in (2, 3):
        store.objects.create_if_absent(f"models/m/versions/{number}.json.0.draft", b"{")
    publish_version(store.get_version_store("m"))
    assert list_files(store, "versions") == {"1.json", "2.json", "3.json.0.draft"}


def test_parts_of_a_deletion_are_removed_at_once_and_of_an_import_once_expired(store):
    version_store = store.get_version_store("m")
    version_store.commit_version(publish_version(version_store).create_successor(deleted=True, parts={}))
    imported_file = version_store.write_part({}, fencing_token=4).file
    store.delete_unused_files("m")
    assert list_files(store) == {imported_file}
    expire_orphans(store).delete_unused_files("m")
    assert list_files(store) == set()


def test_snapshot_outlives_its_version_and_deletes_its_parts(store, open_test_store):
    version_store, snapshots = store.get_version_store("m"), store.get_snapshot_store("m")
    original_manifest = publish_version(version_store)
    snapshots.create_snapshot(*version_store.open_latest(), "jan")
    version_store.delete_unused_parts(publish_version(version_store, size=5), fencing_token=1)
    with pytest.raises(ConflictError):
        snapshots.create_snapshot(*version_store.open_latest(), "jan")
    store.objects.create_if_absent(
        orphan_key := f"models/m/snapshots/{original_manifest.identity}/half/made", b""
    )
    store.delete_unused_files("m")
    assert store.objects.read_object(orphan_key) == b""
    expire_orphans(store).delete_unused_files("m")
    with pytest.raises(FileNotFoundError):
        store.objects.read_object(orphan_key)

    snapshot_source = open_test_store().get_snapshot_store("m").get_source(original_manifest.identity, "jan")
    manifest, parts = snapshot_source.open_latest()
    assert (manifest.version, len(parts["role"]["values"])) == (original_manifest.version, 100)
    assert len(open_test_store().get_version_store("m").open_latest()[1]["role"]["values"]) == 5
    assert [snapshots.delete_snapshot(original_manifest.identity, "jan") for _ in range(2)] == [True, False]
    assert (snapshot_source.open_latest(), snapshots.list_names(original_manifest.identity)) == (None, [])
    with pytest.raises(FileNotFoundError):
        store.objects.read_object(snapshot_source.parts.format_key(manifest.parts["role"]))
