"""Behaviour specific to the embedded log: its lock, its file system, and erasure from its files."""

import fcntl
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psutil
import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.errors import StartupError, UnavailableError, UnsupportedFormatError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.log.base import IdempotencyUpdate, Stream
from eigenstream.storage.log.sqlite_log import SqliteLog

STREAM = Stream("model", "epoch")


def open_log(directory, **config):
    return closing(SqliteLog(ServiceSettings(data_dir=directory), RuntimeConfig(**config)))


@pytest.mark.parametrize("seed", range(5))
def test_purge_leaves_no_fragment_of_a_trimmed_entry(tmp_path, seed):
    """Entries of several streams and sizes share pages, and make SQLite rebalance them."""
    rng = random.Random(seed)
    streams = [Stream(f"model{index}", f"epoch{index}") for index in range(3)]
    live_entries, trimmed_markers = {stream: [] for stream in streams}, []
    with open_log(tmp_path) as log:
        for stream in streams:
            log.wal.create_stream(stream, 0)
        for step in range(400):
            stream, marker = rng.choice(streams), b"<%05d>" % step
            payload = marker * rng.choice([3, 30, 100, 400, 900, 5000])
            live_entries[stream].append(
                (log.wal.append_entry(stream, payload, 1, 0, IdempotencyUpdate(str(step), None, "")), payload)
            )
            if stream != streams[0] and rng.random() < 0.1:
                trimmed_count = rng.randint(1, len(live_entries[stream]))
                trimmed, live_entries[stream] = (
                    live_entries[stream][:trimmed_count],
                    live_entries[stream][trimmed_count:],
                )
                log.wal.trim_entries(stream, trimmed[-1][0], purge=True)
                trimmed_markers += [payload[:7] for _, payload in trimmed]
        log.purge_deleted(delay_s=0)
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert [marker for marker in trimmed_markers if marker in content] == []
        stored_entries = log.wal.read_entries(streams[0], 0, 1 << 30)
        assert [(entry.stop, entry.payload) for entry in stored_entries] == live_entries[streams[0]]


def test_purge_that_a_reader_blocks_is_repeated(tmp_path):
    with open_log(tmp_path) as log, closing(sqlite3.connect(tmp_path / "log.sqlite")) as reader:
        log.wal.create_stream(STREAM, 0)
        log.wal.append_entry(STREAM, b"xylophonist", 1, 0)
        reader.executescript("BEGIN; SELECT * FROM streams")
        log.wal.trim_entries(STREAM, 1, purge=True)
        log.purge_deleted(delay_s=0)
        assert b"xylophonist" in (tmp_path / "log.sqlite-wal").read_bytes()
        reader.rollback()
        log.purge_deleted(delay_s=0)
        assert b"xylophonist" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_no_write_or_checkpoint_runs_while_another_process_holds_the_file_lock(tmp_path):
    with open_log(tmp_path) as log, (tmp_path / "log.lock").open() as lock_file, ThreadPoolExecutor() as pool:
        log.wal.create_stream(STREAM, 0)
        wal_content = (tmp_path / "log.sqlite-wal").read_bytes()
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        operations = [
            pool.submit(log.wal.append_entry, STREAM, b"a", 1, 0),
            pool.submit(log.purge_deleted, 0),
        ]
        assert not wait(operations, timeout=0.3).done
        assert (tmp_path / "log.sqlite-wal").read_bytes() == wal_content
        fcntl.flock(lock_file, fcntl.LOCK_UN)
        assert [operation.result() for operation in operations] == [1, None]


def test_probe_fails_while_the_log_is_locked(tmp_path):
    with (
        open_log(tmp_path, log_lock_timeout_s=0.1) as log,
        closing(sqlite3.connect(tmp_path / "log.sqlite")) as other,
    ):
        log.probe_writes()
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match="locked"):
            log.probe_writes()


def test_network_file_system_is_rejected(tmp_path, monkeypatch):
    mounts = psutil.disk_partitions(all=True)
    nfs_mount = mounts[0]._replace(mountpoint=str(tmp_path / "share"), fstype="nfs4")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [*mounts, nfs_mount])
    for name in ("share/data", "shared"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "share/data")
    with pytest.raises(StartupError, match="is on nfs4"):
        open_log(tmp_path / "link")
    with open_log(tmp_path / "shared") as log:
        log.probe_writes()


def test_newer_log_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UnsupportedFormatError, match="format 99"):
        open_log(tmp_path)


def test_opening_times_out_while_another_process_holds_the_file_lock(tmp_path):
    with (tmp_path / "log.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with pytest.raises(UnavailableError, match="locked") as raised:
            open_log(tmp_path, log_lock_timeout_s=0.05)
    assert raised.value.code == "log_unavailable"
    with open_log(tmp_path) as log:
        log.probe_writes()


@pytest.mark.parametrize(("purge_delay_s", "is_erased"), [(0, True), (600, False)])
def test_purge_delay_defaults_to_the_config(tmp_path, purge_delay_s, is_erased):
    with open_log(tmp_path, purge_delay_s=purge_delay_s) as log:
        log.wal.create_stream(STREAM, 0)
        log.wal.trim_entries(STREAM, log.wal.append_entry(STREAM, b"xylophonist", 1, 0), purge=True)
        log.purge_deleted()
        assert (b"xylophonist" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())) == is_erased
