"""In-process catalogs on a real store and log: corruption, limits, disk space and cache freshness."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

import psutil
import pytest

from eigenstream.app.catalog import Catalog, snapshots
from eigenstream.app.catalog.maintenance import start_maintenance
from eigenstream.config import RuntimeConfig
from eigenstream.errors import ConflictError, NotFoundError, StorageError, StoreFullError
from eigenstream.models import registry
from eigenstream.schemas.settings import DocumentSettings, SettingsChange
from eigenstream.settings import ServiceSettings
from eigenstream.storage import bundle
from eigenstream.storage.log.sqlite_log import SqliteLog
from eigenstream.storage.object_store.filesystem import FilesystemObjectStore
from eigenstream.storage.store import Store
from harness.processes import wait_until
from tests.support.versions import corrupt_object, flip_middle_bit, list_files

SETTINGS = DocumentSettings(rank=2)


@pytest.fixture
def open_catalog(tmp_path):
    """A function that opens a catalog on a store. All the catalogs share one log."""
    with closing(SqliteLog(ServiceSettings(data_dir=tmp_path))) as log, ExitStack() as stack:

        def create_catalog(store, max_models=10):
            catalog = Catalog(store, log, max_models)
            stack.callback(catalog.shutdown_event.set)
            return catalog

        yield create_catalog


def write_and_publish(catalog, text, trim=True):
    """Append ``text`` to model m and publish it as a worker would, but delete no unused part."""
    version_store = catalog.store.get_version_store("m")
    manifest, parts = version_store.open_latest()
    offset = catalog.log.wal.append_entry(manifest.stream, bundle.pack_arrays({}), 1, 0)
    scalar_state, parts = (
        registry.restore_model(manifest.settings, manifest.scalar_state, parts).learn([text]).to_state()
    )
    files = {role: version_store.write_part(part, 1).file for role, part in parts.items()}
    version_store.commit_version(
        published := manifest.create_successor(scalar_state=scalar_state, parts=files, offset=offset)
    )
    if trim:
        catalog.log.wal.trim_entries(manifest.stream, offset)
    return published


def publish_two_versions(catalog, trim):
    catalog.create_model("m", SETTINGS)
    return write_and_publish(catalog, "vpn drops"), write_and_publish(catalog, "printer jams", trim)


def corrupt_newest_version(store, target, newest):
    file = newest.parts["data/1"]
    key = f"versions/{newest.version}.json" if target == "manifest" else f"parts/{file}"
    mutate = (
        flip_middle_bit if target == "manifest" else lambda content: content.replace(b"printer", b"painter")
    )
    corrupt_object(store, f"models/m/{key}", None if target == "missing part" else mutate)


@pytest.mark.parametrize("target", ["manifest", "part", "missing part"])
def test_corrupt_version_falls_back_if_log_can_replay_it(open_catalog, open_test_store, target):
    store = open_test_store()
    _, newest = publish_two_versions(open_catalog(store), trim=False)
    corrupt_newest_version(store, target, newest)
    catalog = open_catalog(open_test_store())
    manifest, model, _ = catalog.get_version("m")
    assert (manifest.version, manifest.fencing_token) == (newest.version + 1,) * 2
    assert (manifest.offset, model.observations) == (1, 1)
    backlog = catalog.log.wal.read_entries(manifest.stream, manifest.offset, 1000)
    assert [entry.stop for entry in backlog] == [2]


@pytest.mark.parametrize("target", ["manifest", "part"])
def test_corruption_with_data_loss_affects_only_that_model(open_catalog, open_test_store, target):
    store = open_test_store()
    _, newest = publish_two_versions(open_catalog(store), trim=True)
    corrupt_newest_version(store, target, newest)
    catalog = open_catalog(open_test_store())
    catalog.create_model("other", SETTINGS)
    with pytest.raises(StorageError, match=r"of model m .*restore it from a backup") as raised:
        catalog.get_version("m")
    assert raised.value.code == "storage_error"
    descriptions, unreadable = catalog.reader.list_descriptions()
    assert ([description.name for description in descriptions], list(unreadable)) == (["other"], ["m"])
    assert list_files(store) >= set(newest.parts.values())

    catalog.deleter.delete_model("m")
    assert (list_files(store), catalog.log.wal.get_status(newest.stream)) == (set(), None)
    assert catalog.create_model("m", SETTINGS)
    assert catalog.get_version("m").model.observations == 0


def test_fallback_reverts_neither_settings_change_nor_deletion(open_catalog, open_test_store):
    def corrupt_and_reopen():
        corrupt_object(store, f"models/m/versions/{store.get_version_store('m').get_latest_version()}.json")
        return open_catalog(open_test_store())

    store = open_test_store()
    open_catalog(store).create_model("m", SETTINGS)
    open_catalog(store).writer.update_settings("m", SettingsChange(rank=5))
    assert corrupt_and_reopen().get_manifest("m").settings["rank"] == 5
    open_catalog(store).deleter.delete_model("m")
    with pytest.raises(StorageError):
        corrupt_and_reopen().get_manifest("m")


def test_corrupt_snapshot_is_listed_as_unreadable_and_can_be_deleted(open_catalog, open_test_store):
    manifest, _ = publish_two_versions(catalog := open_catalog(open_test_store()), trim=True)
    for name in ("jan", "feb"):
        snapshots.create_snapshot(catalog, "m", name)
    corrupt_object(catalog.store, f"models/m/snapshots/{manifest.identity}/jan.json")
    descriptions, unreadable = snapshots.list_snapshots(other_catalog := open_catalog(open_test_store()), "m")
    assert ([description.name for description in descriptions], list(unreadable)) == (["feb"], ["jan"])
    snapshots.delete_snapshot(other_catalog, "m", "jan")
    assert snapshots.list_snapshots(other_catalog, "m") == (descriptions, {})


def test_every_way_of_creating_a_model_enforces_max_models(open_catalog, open_test_store):
    catalog = open_catalog(open_test_store(), max_models=3)
    with ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(catalog.create_model, name, SETTINGS) for name in "abcdef"]
    assert [error.code for attempt in attempts if (error := attempt.exception())] == ["too_many_models"] * 3
    existing_name = catalog.reader.list_descriptions()[0][0].name
    assert not catalog.create_model(existing_name, SETTINGS)
    for create_model in (
        lambda: catalog.writer.create_on_first_write("g", SETTINGS),
        lambda: catalog.writer.install_model(catalog.get_manifest(existing_name).replace(name="g"), {}),
    ):
        with pytest.raises(ConflictError, match="limit of 3 models") as raised:
            create_model()
        assert raised.value.code == "too_many_models"
    catalog.deleter.delete_model(existing_name)
    assert catalog.create_model("g", SETTINGS)


def test_model_can_be_deleted_from_full_disk(open_catalog, tmp_path):
    class FullObjectStore(FilesystemObjectStore):
        def create_if_absent(self, key, content):
            if self.list_children("models/m/parts"):
                raise StoreFullError("the disk is full")
            return super().create_if_absent(key, content)

    publish_two_versions(open_catalog(Store(tmp_path)), trim=True)
    catalog = open_catalog(Store(tmp_path, FullObjectStore(tmp_path)))
    catalog.deleter.delete_model("m")
    with pytest.raises(NotFoundError, match="was deleted"):
        catalog.get_version("m")


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_idle_server_unmaps_deleted_files(open_catalog, tmp_path, change):
    def list_deleted_mappings():
        paths = [mapping.path for mapping in psutil.Process().memory_maps()]
        return [path for path in paths if path.startswith(str(tmp_path)) and not Path(path).exists()]

    busy_catalog, idle_catalog = open_catalog(Store(tmp_path)), open_catalog(Store(tmp_path))
    start_maintenance(idle_catalog)
    publish_two_versions(busy_catalog, trim=True)
    snapshots.create_snapshot(busy_catalog, "m", "jan")
    mapped_versions = [idle_catalog.get_version("m"), idle_catalog.get_version("m@jan")]
    if change == "deleted":
        busy_catalog.deleter.delete_model("m")
    else:
        busy_catalog.store.get_version_store("m").delete_unused_parts(
            write_and_publish(busy_catalog, "screen flickers"), fencing_token=1
        )
        snapshots.delete_snapshot(busy_catalog, "m", "jan")
    assert list_deleted_mappings()
    mapped_versions.clear()
    wait_until(lambda: not list_deleted_mappings(), timeout_s=30)


def test_model_keeps_its_stream_when_commit_response_is_lost(open_catalog, open_s3_store, s3_proxy):
    catalog = open_catalog(open_s3_store())
    s3_proxy.drop_commit_responses()
    assert catalog.create_model("m", SETTINGS)
    assert catalog.log.wal.get_status(catalog.get_manifest("m").stream).head == 0
    catalog.writer.update_settings("m", SettingsChange(rank=5))
    assert catalog.get_manifest("m").settings["rank"] == 5
    catalog.deleter.delete_model("m")
    assert catalog.reader.get_latest_manifest("m").deleted


@pytest.mark.parametrize("change", ["write", "settings", "snapshot", "deletion"])
def test_cached_manifest_needs_no_request_but_changes_are_seen_immediately(
    open_catalog, open_s3_store, s3_proxy, change
):
    config = RuntimeConfig(manifest_cache_ttl_s=600)
    local_catalog, peer_catalog = (
        open_catalog(Store(store.data_dir, store.objects, config))
        for store in (open_s3_store(), open_s3_store())
    )
    publish_two_versions(peer_catalog, trim=True)
    snapshots.create_snapshot(peer_catalog, "m", "jan")
    cached_versions = [local_catalog.get_version("m"), local_catalog.get_version("m@jan")]
    s3_proxy.requests.clear()
    assert [local_catalog.get_version("m"), local_catalog.get_version("m@jan")] == cached_versions
    assert s3_proxy.requests == []

    if change == "write":
        assert write_and_publish(peer_catalog, "screen flickers") == local_catalog.get_version("m").manifest
    elif change == "settings":
        peer_catalog.writer.update_settings("m", SettingsChange(rank=5))
        assert local_catalog.get_version("m").model.settings.rank == 5
    else:
        if change == "deletion":
            peer_catalog.deleter.delete_model("m")
        else:
            snapshots.delete_snapshot(peer_catalog, "m", "jan")
        with pytest.raises(NotFoundError):
            local_catalog.get_version("m@jan")


def test_query_never_shares_an_earlier_manifest_fetch(open_catalog, open_s3_store, s3_proxy):
    def delay_response(request):
        s3_proxy.handler = s3_proxy.forward_request
        response = s3_proxy.forward_request(request)
        response_ready.set()
        assert may_respond.wait(60)
        return response

    local_catalog, peer_catalog = open_catalog(open_s3_store()), open_catalog(open_s3_store())
    response_ready, may_respond = Event(), Event()
    peer_catalog.create_model("m", SETTINGS)
    s3_proxy.handler = delay_response
    with ThreadPoolExecutor(9) as pool:
        early_fetch = pool.submit(local_catalog.get_manifest, "m")
        assert response_ready.wait(60)
        published = write_and_publish(peer_catalog, "vpn drops")
        late_fetches = [pool.submit(local_catalog.get_manifest, "m") for _ in range(8)]
        may_respond.set()
    assert (early_fetch.result().offset, [fetch.result() for fetch in late_fetches]) == (0, [published] * 8)
