"""One contract, run on the embedded log, on Redis and on Redis Cluster."""

import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.errors import BacklogFullError, IdempotencyConflictError, StorageError, StreamLostError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage
from eigenstream.storage.log.base import (
    IdempotencyRecord,
    IdempotencyUpdate,
    LogEntry,
    NewEntry,
    Stream,
    StreamStatus,
)
from harness.processes import wait_until


@pytest.fixture(params=["sqlite", "private_redis", "redis_cluster"])
def settings(request, tmp_path):
    url = None if request.param == "sqlite" else request.getfixturevalue(request.param).url
    return ServiceSettings(data_dir=tmp_path, redis=url, max_backlog_bytes=1000)


@pytest.fixture
def log(settings):
    with closing(open_storage(settings)[1]) as log:
        yield log


@pytest.fixture
def stream(log):
    stream = Stream(uuid.uuid4().hex, uuid.uuid4().hex)
    log.wal.create_stream(stream, 0)
    return stream


def test_entries_are_read_in_order_with_record_offsets(log, stream):
    assert log.wal.append_entry(stream, b"a", 3, 0) == 3
    assert log.wal.append_entry(stream, b"\0\xff", 1, 0) == 4
    assert log.wal.read_entries(stream, 0, 100) == [LogEntry(0, 3, b"a"), LogEntry(3, 4, b"\0\xff")]
    assert log.wal.read_entries(stream, 3, 100) == [LogEntry(3, 4, b"\0\xff")]
    assert log.wal.read_entries(stream, 0, 1) == [LogEntry(0, 3, b"a")]
    assert log.wal.read_entries(stream, 4, 100) == []
    assert log.wal.get_status(stream).head == 4


def test_group_is_appended_with_an_offset_for_each_entry(log, stream):
    entries = [
        NewEntry(b"a", 2, IdempotencyUpdate("first", None, "1")),
        NewEntry(b"", 0, IdempotencyUpdate("empty", None, "2")),
        NewEntry(b"bc", 1),
        NewEntry(b"d", 4, IdempotencyUpdate("last", None, "3")),
    ]
    assert log.wal.append_entries(stream, entries, 0) == 7
    assert log.wal.read_entries(stream, 0, 100) == [(0, 2, b"a"), (2, 3, b"bc"), (3, 7, b"d")]
    assert log.wal.get_status(stream)[:2] == (7, 4)
    records = [log.wal.get_idempotency_record(stream, key) for key in ("first", "empty", "last")]
    assert records == [("1", 2), ("2", 2), ("3", 7)]


def test_group_that_repeats_an_idempotency_key_appends_nothing(log, stream):
    with pytest.raises(IdempotencyConflictError):
        log.wal.append_entries(stream, [NewEntry(b"a", 1, IdempotencyUpdate("key", None, "1"))] * 2, 0)
    assert log.wal.get_status(stream).head == 0
    assert log.wal.get_idempotency_record(stream, "key") is None


def test_read_of_many_entries_stops_at_max_bytes(log, stream):
    log.wal.append_entries(stream, [NewEntry(b"x", 1)] * 2100, 0)
    for max_bytes in (1023, 1024, 1025, 2100, 5000):
        stops = [entry.stop for entry in log.wal.read_entries(stream, 0, max_bytes)]
        assert stops == list(range(1, min(max_bytes, 2100) + 1))


def test_entries_survive_reopening(settings, log, stream):
    log.wal.append_entry(stream, b"a", 1, 0)
    log.close()
    with closing(open_storage(settings)[1]) as reopened_log:
        assert reopened_log.wal.read_entries(stream, 0, 100) == [LogEntry(0, 1, b"a")]


def test_concurrent_appends_get_dense_offsets(log, stream):
    with ThreadPoolExecutor(8) as pool:
        heads = list(pool.map(lambda _: log.wal.append_entry(stream, b"x", 1, 0), range(80)))
    assert sorted(heads) == list(range(1, 81))


def test_stream_can_start_at_a_very_high_offset(log):
    stream = Stream(uuid.uuid4().hex, "epoch")
    log.wal.create_stream(stream, 10**15)
    assert log.wal.append_entry(stream, b"a", 1, 10**15) == 10**15 + 1
    assert log.wal.read_entries(stream, 10**15, 1) == [LogEntry(10**15, 10**15 + 1, b"a")]


def test_reading_trimmed_entries_is_an_error(log, stream):
    for _ in range(3):
        log.wal.append_entry(stream, b"a", 2, 0)
    log.wal.trim_entries(stream, 4)
    assert log.wal.read_entries(stream, 4, 100) == [LogEntry(4, 6, b"a")]
    with pytest.raises(StorageError, match="resumes at offset 4"):
        log.wal.read_entries(stream, 2, 100)
    log.wal.trim_entries(stream, 6)
    with pytest.raises(StorageError, match="resumes at offset 6"):
        log.wal.read_entries(stream, 2, 100)


def test_full_backlog_rejects_appends_until_trimmed(log, stream):
    log.wal.append_entry(stream, bytes(1000), 1, 0)
    with pytest.raises(BacklogFullError):
        log.wal.append_entry(stream, b"a", 1, 0, IdempotencyUpdate("key", None, "value"))
    assert log.wal.get_idempotency_record(stream, "key") is None
    log.wal.trim_entries(stream, 1)
    log.wal.trim_entries(stream, 1)
    assert log.wal.append_entry(stream, bytes(1000), 1, 0) == 2
    with pytest.raises(BacklogFullError):
        log.wal.append_entry(stream, b"a", 1, 0)


def test_missing_or_older_stream_rejects_appends(log, stream):
    with pytest.raises(StreamLostError):
        log.wal.append_entry(stream, b"a", 1, min_head=5)
    with pytest.raises(StreamLostError):
        log.wal.append_entry(stream._replace(epoch="other"), b"a", 1, 0)
    log.wal.append_entry(stream, b"a", 1, 0)
    log.wal.drop_stream(stream)
    assert (log.wal.get_status(stream), log.wal.read_entries(stream, 0, 100)) == (None, [])


def test_idempotency_update_requires_the_expected_value(log, stream):
    log.wal.append_entry(stream, b"a", 2, 0, IdempotencyUpdate("key", None, "half"))
    for stale_value in (None, "other"):
        with pytest.raises(IdempotencyConflictError):
            log.wal.append_entry(stream, b"a", 2, 0, IdempotencyUpdate("key", stale_value, "half"))
    assert log.wal.append_entry(stream, b"", 0, 0, IdempotencyUpdate("key", "half", "whole")) == 2
    assert log.wal.get_idempotency_record(stream, "key") == IdempotencyRecord("whole", 2)
    assert len(log.wal.read_entries(stream, 0, 100)) == 1


def test_lease_is_exclusive_until_released_or_expired(log, stream):
    assert log.coordinator.acquire_lease(stream.name, "first", 60)
    assert not log.coordinator.acquire_lease(stream.name, "second", 60)
    assert not log.coordinator.acquire_lease(stream.name, "second", 0)
    assert log.coordinator.acquire_lease(stream.name, "first", 0)
    assert log.coordinator.acquire_lease(stream.name, "second", 0.05)
    wait_until(lambda: log.coordinator.acquire_lease(stream.name, "first", 60), timeout_s=10)


def test_append_and_notification_reach_a_waiting_worker(log, stream):
    log.coordinator.wait_for_notifications(0.01)
    log.wal.append_entry(stream, b"a", 1, 0)
    assert stream.name in log.coordinator.wait_for_notifications(10)
    assert stream.name not in log.coordinator.wait_for_notifications(0.01)
    assert not log.wal.get_status(stream).is_urgent
    log.coordinator.notify_workers(stream, urgent_for_s=60)
    assert stream.name in log.coordinator.wait_for_notifications(10)
    assert log.wal.get_status(stream).is_urgent
    log.coordinator.notify_workers(stream, urgent_for_s=0.001)
    assert stream.name in log.coordinator.wait_for_notifications(10)
    assert stream.name not in log.coordinator.wait_for_notifications(0.01)
    assert log.wal.get_status(stream).is_urgent, "a shorter urgency does not shorten a longer one"


def test_dead_letter_survives_trim_and_is_resent_once(log, stream):
    for payload in (b"a", b"bb", b"c"):
        log.wal.append_entry(stream, payload, 2, 0)
    log.dead_letters.add_dead_letter(stream, 2)
    log.dead_letters.add_dead_letter(stream, 4)
    log.wal.trim_entries(stream, 6)
    log.dead_letters.add_dead_letter(stream, 6)
    assert (log.dead_letters.list_dead_letters(stream), log.wal.get_status(stream)) == (
        {2, 4},
        StreamStatus(head=6, backlog_bytes=0, is_urgent=False),
    )
    log.dead_letters.discard_dead_letter(stream, 2)
    for stop in (2, 4, 4):
        log.dead_letters.resend_dead_letter(stream, stop, 2)
    assert (log.dead_letters.list_dead_letters(stream), log.wal.read_entries(stream, 6, 100)) == (
        set(),
        [LogEntry(6, 8, b"bb")],
    )
    assert log.wal.get_status(stream).backlog_bytes == 2
    log.dead_letters.add_dead_letter(stream, 8)
    log.wal.drop_stream(stream)
    assert log.dead_letters.list_dead_letters(stream) == set()


def test_load_reports_are_visible_until_withdrawn_or_expired(log):
    # The cluster is shared, and may still list the workers of an earlier test.
    wait_until(lambda: log.coordinator.report_load("first", 3, 60) == [])
    assert log.coordinator.report_load("second", 1, 60) == [3]
    assert log.coordinator.report_load("third", 2, 0.05) == [1, 3]
    wait_until(lambda: log.coordinator.report_load("first", 3, 60) == [1], timeout_s=10)
    log.coordinator.report_load("second", 0, 0)
    assert log.coordinator.report_load("first", 0, 0) == []


def test_shrink_releases_the_space_of_trimmed_sqlite_entries(tmp_path):
    def measure_log_bytes():
        return sum(file.stat().st_size for file in tmp_path.glob("log.sqlite*"))

    with closing(open_storage(ServiceSettings(data_dir=tmp_path))[1]) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        for _ in range(40):
            log.wal.append_entry(stream, bytes(1 << 20), 1, 0)
        log.wal.append_entry(stream, b"last", 1, 0)
        assert measure_log_bytes() > 40 << 20
        log.wal.trim_entries(stream, 40)
        log.shrink_files()
        assert measure_log_bytes() < 1 << 20
        assert log.wal.read_entries(stream, 40, 100) == [LogEntry(40, 41, b"last")]


def test_long_running_sqlite_reader_does_not_block_writes_during_shrink(tmp_path):
    """A paused process can be such a reader. No write begins while SQLite waits for it."""
    config = RuntimeConfig(log_lock_timeout_s=600)
    with (
        closing(open_storage(ServiceSettings(data_dir=tmp_path), config)[1]) as log,
        ThreadPoolExecutor(1) as pool,
        closing(sqlite3.connect(tmp_path / "log.sqlite")) as reader,
    ):
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        log.wal.append_entry(stream, bytes(4 << 20), 1, 0)
        reader.executescript("BEGIN; SELECT * FROM streams")
        log.wal.trim_entries(stream, 1)
        pool.submit(log.shrink_files).result(timeout=120)
        assert log.wal.append_entry(stream, b"a", 1, 0) == 2
