"""The failure modes of a remote store, and its local cache."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.errors import StaleVersionError, StartupError, UnavailableError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_store
from tests.support.http_proxy import ProxyResponse
from tests.support.versions import flip_middle_bit, list_files, publish_version


def list_copies(store):
    return list((store.data_dir / "cache/copies").iterdir())


def count_downloads(s3_proxy):
    return sum(request.method == "GET" and "/parts/" in request.path for request in s3_proxy.requests)


def test_store_without_conditional_writes_is_rejected(open_s3_store, s3_proxy):
    s3_proxy.handler = lambda request: (
        ProxyResponse(200) if (response := s3_proxy.forward_request(request)).status == 412 else response
    )
    with pytest.raises(StartupError, match="conditional writes"):
        open_s3_store()


def test_missing_library_or_invalid_url_is_reported_with_the_remedy(open_s3_store, monkeypatch):
    for url in ("/srv/models", "s3://"):
        with pytest.raises(StartupError, match="s3://bucket/prefix"):
            open_s3_store(store=url)
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(StartupError, match=r"pip install '\.\[s3\]'"):
        open_s3_store()


def test_store_with_embedded_log_is_bound_to_one_data_directory(open_s3_store):
    first = open_s3_store(redis=None)
    open_s3_store(redis=None, data_dir=first.data_dir)
    for settings_override in ({"redis": None}, {}):
        with pytest.raises(StartupError, match="give every process the same --redis"):
            open_s3_store(**settings_override)
    first.objects.delete_objects(["log.json"])
    open_s3_store()
    with pytest.raises(StartupError, match="in use with Redis"):
        open_s3_store(redis=None, data_dir=first.data_dir)


@pytest.mark.parametrize("status", [403, 404])
def test_store_that_rejects_requests_is_unavailable_and_not_empty(open_s3_store, s3_proxy, status):
    store = open_s3_store()
    publish_version(version_store := store.get_version_store("m"))
    s3_proxy.handler = lambda _: ProxyResponse(status)
    for operation in (
        open_s3_store,
        store.list_model_names,
        version_store.get_latest_manifest,
        version_store.open_latest,
        lambda: version_store.write_part({}, fencing_token=1),
    ):
        with pytest.raises(UnavailableError):
            operation()
    assert not list((store.data_dir / "cache/drafts").iterdir())


def test_commit_and_snapshot_survive_a_lost_response(open_s3_store, s3_proxy):
    store = open_s3_store()
    version_store = store.get_version_store("m")
    s3_proxy.drop_commit_responses()
    with pytest.raises(StaleVersionError):
        publish_version(version_store, offset=7)
    manifest, parts = version_store.open_latest()
    assert manifest.offset == 7
    store.get_snapshot_store("m").create_snapshot(manifest, parts, "jan")
    assert (
        store.get_snapshot_store("m")
        .get_source(manifest.identity, "jan")
        .open_latest()[1]["role"]["values"]
        .sum()
        == 4950
    )


@pytest.mark.parametrize("status", [403, 409])
def test_commit_that_arrives_after_its_writer_failed_retains_its_parts(open_s3_store, s3_proxy, status):
    manifest = publish_version(version_store := open_s3_store().get_version_store("m"))
    s3_proxy.handler = lambda request: (
        ProxyResponse(status) if request.is_commit else s3_proxy.forward_request(request)
    )
    file = version_store.write_part({"values": np.arange(5)}, fencing_token=1).file
    with pytest.raises(UnavailableError):
        version_store.commit_version(manifest.create_successor(parts={"role": file}))
    version_store.delete_unused_parts(version_store.get_latest_manifest(), fencing_token=1)
    s3_proxy.handler = s3_proxy.forward_request
    s3_proxy.forward_request([request for request in s3_proxy.requests if request.is_commit][-1])
    assert len(open_s3_store().get_version_store("m").open_latest()[1]["role"]["values"]) == 5


def test_part_is_fetched_once_per_host_and_never_by_its_writer(open_s3_store, s3_proxy):
    writer = open_s3_store()
    publish_version(writer.get_version_store("m"))
    open_s3_store(data_dir=writer.data_dir).get_version_store("m").open_latest()
    assert count_downloads(s3_proxy) == 0
    directory = open_s3_store().data_dir
    with ThreadPoolExecutor(4) as pool:
        versions = list(
            pool.map(
                lambda store: store.get_version_store("m").open_latest(),
                [open_s3_store(data_dir=directory) for _ in range(4)],
            )
        )
    assert [parts["role"]["values"].sum() for _, parts in versions] == [4950] * 4
    assert count_downloads(s3_proxy) == 1


def test_cache_evicts_least_recently_used_unmapped_copies(open_s3_store, s3_proxy):
    writer, reader = open_s3_store(), open_s3_store(cache_bytes=30_000)
    for name in "abcdef":
        publish_version(writer.get_version_store(name), size=1000)
    mapped_version = reader.get_version_store("a").open_latest()
    for name in "bcbdbebf":
        assert reader.get_version_store(name).open_latest()[1]["role"]["values"][-1] == 999
        assert sum(path.stat().st_size for path in list_copies(reader)) <= 30_000
    assert sorted(path.name.split("%2F")[1] for path in list_copies(reader)) == ["a", "b", "f"]
    assert (count_downloads(s3_proxy), mapped_version[1]["role"]["values"][-1]) == (6, 999)


def test_model_larger_than_the_cache_is_served(open_s3_store):
    publish_version(open_s3_store(cache_bytes=1).get_version_store("m"))
    assert (
        open_s3_store(cache_bytes=1).get_version_store("m").open_latest()[1]["role"]["values"].sum() == 4950
    )


def test_corrupt_copy_is_fetched_again(open_s3_store):
    store = open_s3_store()
    publish_version(store.get_version_store("m"))
    [copy] = list_copies(store)
    copy.write_bytes(flip_middle_bit(copy.read_bytes()))
    assert (
        open_s3_store(data_dir=store.data_dir).get_version_store("m").open_latest()[1]["role"]["values"].sum()
        == 4950
    )


def test_copies_of_deleted_parts_are_evicted(open_s3_store):
    writer, busy, idle = open_s3_store(), open_s3_store(), open_s3_store()
    publish_version(version_store := writer.get_version_store("m"))
    idle.get_version_store("m").open_latest()
    for _ in range(5):
        version_store.delete_unused_parts(publish_version(version_store), fencing_token=1)
        busy.get_version_store("m").open_latest()
    assert [len(list_copies(store)) for store in (writer, busy, idle)] == [1, 1, 1]
    for store in (busy, idle):
        store.objects.evict_stale_copies()
    assert [len(list_copies(store)) for store in (busy, idle)] == [1, 0]


def test_part_above_the_copy_limit_is_streamed_into_its_snapshot(open_s3_store, s3_proxy, seaweed, tmp_path):
    settings = ServiceSettings(
        data_dir=tmp_path / "writer", store=seaweed.generate_url(), redis="redis://127.0.0.1"
    )
    store = open_store(settings, RuntimeConfig(max_s3_copy_bytes=100))
    manifest = publish_version(store.get_version_store("m"))
    store.get_snapshot_store("m").create_snapshot(*store.get_version_store("m").open_latest(), "jan")
    assert count_downloads(s3_proxy) == len(list_files(store)) == 1
    assert (
        open_s3_store(store=settings.store)
        .get_snapshot_store("m")
        .get_source(manifest.identity, "jan")
        .open_latest()[1]["role"]["values"]
        .sum()
        == 4950
    )


def test_cleanup_of_a_fully_deleted_model_only_lists(open_s3_store, s3_proxy):
    store = open_s3_store()
    publish_version(store.get_version_store("m"), deleted=True)
    store.delete_unused_files("m")
    assert list_files(store) == set()
    s3_proxy.requests.clear()
    store.delete_unused_files("m")
    # Unlike S3, SeaweedFS can go on listing an empty directory for a while.
    assert len(s3_proxy.requests) <= 2
    assert all("list-type=2" in request.path for request in s3_proxy.requests)
