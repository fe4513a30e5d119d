"""Behaviour specific to a store in the data directory."""

import resource
import time

import psutil
import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.errors import StartupError, StoreFullError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage, open_store
from eigenstream.storage.object_store.filesystem import FilesystemObjectStore
from eigenstream.storage.store import Store
from harness.processes import wait_until
from tests.support.versions import limit_file_size, list_files, publish_version


def test_new_data_directory_has_mode_0700(tmp_path):
    open_store(ServiceSettings(data_dir=tmp_path / "new/data"))
    assert (tmp_path / "new/data").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("blocked_file", ["log.json", "log.lock"])
def test_unusable_data_directory_is_reported_with_the_cause(tmp_path, blocked_file):
    (tmp_path / blocked_file).mkdir()
    with pytest.raises(StartupError, match=f"cannot be used: .*{blocked_file}.*--data-dir"):
        open_storage(ServiceSettings(data_dir=tmp_path))


def test_commit_on_full_disk_leaves_no_temporary_file(tmp_path):
    store = Store(tmp_path)
    manifest = publish_version(version_store := store.get_version_store("m"))
    with limit_file_size(64), pytest.raises(StoreFullError):
        version_store.commit_version(manifest.create_successor())
    assert list_files(store, "versions") == {"1.json"}


def test_open_file_limit_is_raised_for_mapped_parts(tmp_path):
    original_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    low_limit = psutil.Process().num_fds() + 10
    resource.setrlimit(resource.RLIMIT_NOFILE, (low_limit, original_limits[1]))
    try:
        version_store = open_store(ServiceSettings(data_dir=tmp_path)).get_version_store("m")
        parts = [version_store.write_part({}, fencing_token=1) for _ in range(30)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
    assert len({part.file for part in parts}) == 30


def test_data_directory_rejects_second_log_until_unbound(tmp_path):
    sqlite_settings = ServiceSettings(data_dir=tmp_path)
    redis_settings = ServiceSettings(data_dir=tmp_path, redis="redis://127.0.0.1")
    open_store(sqlite_settings)
    with pytest.raises(StartupError, match="in use with the embedded log"):
        open_store(redis_settings)
    (tmp_path / "log.json").unlink()
    open_store(redis_settings)
    with pytest.raises(StartupError, match="in use with Redis"):
        open_store(sqlite_settings)


def test_cached_listing_is_invalidated_by_a_change(tmp_path):
    config = RuntimeConfig(timestamp_resolution_s=0.05)
    reader, writer = FilesystemObjectStore(tmp_path, config), FilesystemObjectStore(tmp_path, config)
    writer.create_if_absent("versions/1.json", b"")
    wait_until(lambda: time.time() - (tmp_path / "versions").stat().st_ctime > 0.05)
    assert reader.list_children("versions") == ["1.json"]
    writer.create_if_absent("versions/2.json", b"")
    assert sorted(reader.list_children("versions")) == ["1.json", "2.json"]
    wait_until(lambda: time.time() - (tmp_path / "versions").stat().st_ctime > 0.05)
    assert sorted(reader.list_children("versions")) == ["1.json", "2.json"]
