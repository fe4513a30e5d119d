"""A full disk, corrupt files, and a Redis that is down, flushed or full."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest

from eigenstream.errors import StoreFullError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.disk_space import MIN_FREE_BYTES_FOR_APPEND
from eigenstream.storage.log.base import Stream
from eigenstream.storage.log.sqlite_log import SqliteLog
from eigenstream.storage.store import Store
from harness.api import NDJSON, ModelApi, assert_problem, encode_ndjson
from harness.processes import wait_until
from harness.stored_text import find_files_containing
from tests.faults.writers import RetryingWriter, create_writers, wait_for_progress, write_in_background
from tests.support.corpora import PRINTER_DOCUMENTS
from tests.support.forks import ForkedService

on_redis = pytest.mark.parametrize("redis", ["redis"], indirect=True)


@pytest.fixture
def small_disk(tmp_path):
    """A directory that is a 32 MiB tmpfs, if this user may mount one."""
    (directory := tmp_path / "data").mkdir()
    with ExitStack() as stack:
        with suppress(OSError, subprocess.CalledProcessError):
            mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", directory]
            subprocess.run(mount, check=True, capture_output=True)
            stack.callback(subprocess.run, ["umount", "--lazy", directory], check=True)
        yield directory


@pytest.fixture
def small_service(redis, small_disk):
    with closing(ForkedService(small_disk, redis and redis.url)) as service:
        yield service


@contextmanager
def exhaust_disk_space(directory, processes):
    """Fill the small disk, or without one, forbid the processes to write to any file."""
    with ExitStack() as cleanup:
        if os.path.ismount(directory):
            cleanup.callback((directory / "filler").unlink)
            with suppress(OSError), (directory / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 16))
        elif hasattr(psutil, "RLIMIT_FSIZE"):
            for process in (psutil.Process(child.pid) for child in processes):
                soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
                cleanup.callback(process.rlimit, psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
                process.rlimit(psutil.RLIMIT_FSIZE, (0, hard_limit))
        else:
            pytest.skip("this system can neither mount a tmpfs nor limit another process")
        yield


def test_full_disk_loses_nothing_and_work_resumes_once_space_is_freed(small_service, redis):
    processes = [small_service.start("api"), small_service.start("worker")]
    writers = create_writers(small_service.http)
    with write_in_background(writers, pause_s=0.1):
        wait_for_progress(*writers)
        with exhaust_disk_space(small_service.data_dir, processes):
            # A file size limit leaves free space, so Redis accepts writes that the worker cannot publish.
            accepts_writes = redis and not os.path.ismount(small_service.data_dir)
            blocked_model = writers[0].model
            wait_until(
                lambda: (
                    blocked_model.get("convergence")["backlog"] > 500
                    if accepts_writes
                    else writers[0].retry_count > 20
                )
            )
            # A file that may not grow is an I/O error to SQLite.
            expected_status = 507 if redis or os.path.ismount(small_service.data_dir) else 503
            wait_until(
                lambda: (
                    small_service.http.put(ModelApi(small_service.http).path, json={}).status_code
                    == expected_status
                )
            )
            assert blocked_model.search_scores("w1")
        wait_for_progress(*writers)
    assert [process.poll() for process in processes] == [None, None]
    for writer in writers:
        # A refinement that ran out of disk space is reported until it has been retried.
        wait_until(
            lambda writer=writer: writer.model.wait_until_settled()["state"] in ("converged", "caught_up")
        )
        writer.assert_exactly_once()


def fill_through_service(model):
    rng = random.Random(0)
    for _ in range(1000):
        response = model.send(
            encode_ndjson({"text": rng.randbytes(500).hex(" ", 4)} for _ in range(100)), wait=False
        )
        if response.is_error:
            return assert_problem(response, 507, "disk_full")
    pytest.fail("the disk never filled")


@pytest.mark.parametrize("redis", ["sqlite"], indirect=True)
@pytest.mark.parametrize("fault", ["own writes", "backlog alone", "another program", "restart"])
def test_deleting_a_model_frees_a_full_disk(small_service, fault):
    if not os.path.ismount(small_service.data_dir):
        pytest.skip("this user may not mount a tmpfs")
    processes = [small_service.start("api")] + [
        small_service.start("worker") for _ in range(fault != "backlog alone")
    ]
    model = ModelApi(small_service.http).create(rank=4)
    fill_through_service(model)
    with ExitStack() as stack:
        if fault != "own writes":
            if fault == "restart":
                for process in processes:
                    process.terminate()
                    process.wait()
            stack.enter_context(exhaust_disk_space(small_service.data_dir, processes))
            if fault == "restart":
                small_service.start("api", probe="/healthz")
            assert_problem(small_service.http.get("/readyz"), 503, "disk_full")
        assert small_service.http.delete(model.path).status_code == 204
        filler_bytes = sum(path.stat().st_size for path in small_service.data_dir.glob("filler"))
        wait_until(
            lambda: shutil.disk_usage(small_service.data_dir).used - filler_bytes < 4 << 20, timeout_s=30
        )
    assert small_service.http.get("/readyz").is_success
    assert model.create().write(PRINTER_DOCUMENTS, wait=False)["accepted"] == 3


@pytest.mark.parametrize("redis", ["sqlite"], indirect=True)
def test_deleting_a_snapshot_frees_a_full_disk(small_service):
    processes = [small_service.start("api"), small_service.start("worker")]
    model = ModelApi(small_service.http).create(rank=4)
    model.write([{"id": "large", "text": "ink", "note": "ink " * 500_000}])
    model.post_query("snapshots", name="jan")
    model.write([{"id": "large", "text": "ink"}])
    with exhaust_disk_space(small_service.data_dir, processes):
        assert small_service.http.delete(f"{model.path}/snapshots/jan").status_code == 204
        wait_until(lambda: shutil.disk_usage(small_service.data_dir).free > 1 << 20, timeout_s=30)


@pytest.mark.parametrize(("dropped_entry_count", "free_bytes"), [(110, None), (30, None), (110, 600_000)])
def test_dropping_a_stream_before_another_frees_a_full_disk(small_disk, dropped_entry_count, free_bytes):
    """The other stream's pages come later in the file, so the vacuum moves them through the WAL.

    With ``free_bytes``, another program has left less space than one batch of the vacuum needs.
    """
    if not os.path.ismount(small_disk):
        pytest.skip("this user may not mount a tmpfs")
    dropped_stream, retained_stream = Stream("a", "a"), Stream("b", "b")
    payloads = {dropped_stream: b"xylophonist " * 8500, retained_stream: b"timpanist " * 10_000}
    with closing(SqliteLog(ServiceSettings(data_dir=small_disk))) as log:
        for stream in payloads:
            log.wal.create_stream(stream, 0)
        for _ in range(dropped_entry_count):
            log.wal.append_entry(dropped_stream, payloads[dropped_stream], 1, 0)
        with suppress(StoreFullError):
            while True:
                head = log.wal.append_entry(retained_stream, payloads[retained_stream], 1, 0)
        if free_bytes:
            (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
        initial_free_bytes = shutil.disk_usage(small_disk).free
        log.wal.drop_stream(dropped_stream)
        log.purge_deleted(delay_s=0)
        freed_bytes = shutil.disk_usage(small_disk).free - initial_free_bytes
        assert freed_bytes > 0.95 * dropped_entry_count * len(payloads[dropped_stream])
        assert shutil.disk_usage(small_disk).free > MIN_FREE_BYTES_FOR_APPEND
        entries = log.wal.read_entries(retained_stream, 0, 1 << 30)
        assert [entry.payload for entry in entries] == [payloads[retained_stream]] * head
        log.wal.trim_entries(retained_stream, log.wal.append_entry(retained_stream, b"a", 1, 0))
        log.purge_deleted(delay_s=0)
        assert find_files_containing(small_disk, "xylophonist") == []


@on_redis
def test_redis_user_without_channels_counts_a_retried_write_once(redis, tmp_path):
    redis.execute_command(
        "ACL", "SETUSER", "limited", "on", ">password", "~eigenstream:*", "+@all", "resetchannels"
    )
    with closing(ForkedService(tmp_path / "data", redis.url.replace("//", "//limited:password@"))) as service:
        service.start("api")
        service.start("worker")
        model = ModelApi(service.http, "pairs")
        for _ in range(3):
            response = model.send(
                encode_ndjson([{"left": "tea", "right": "milk"}]), NDJSON | {"Idempotency-Key": "once"}
            )
            assert response.status_code == 200
        assert model.wait_until_settled()["observations"] == 1


def invert_bits(path):
    path.write_bytes(bytes(byte ^ 0xFF for byte in path.read_bytes()))


@pytest.mark.parametrize("fault", ["torn manifest", "missing part"])
def test_partially_written_version_falls_back_to_its_predecessor(forked_service, fault):
    api_server, worker = forked_service.start("api"), forked_service.start("worker")
    writer = RetryingWriter(forked_service.http, "pairs")
    writer.write()
    writer.assert_exactly_once()
    forked_service.kill(worker)
    writer.write()
    forked_service.kill(api_server)
    version_store = Store(forked_service.data_dir).get_version_store(writer.model.name)
    valid_manifest = version_store.get_latest_manifest()
    version_store.commit_version(
        torn_manifest := valid_manifest.create_successor(
            offset=writer.record_count, parts=valid_manifest.parts | {"fit": "0-absent"}
        )
    )
    if fault == "torn manifest":
        os.truncate(
            forked_service.data_dir / f"models/{valid_manifest.name}/versions/{torn_manifest.version}.json",
            100,
        )
    forked_service.start("worker")
    wait_until(lambda: version_store.get_latest_version() > torn_manifest.version)
    forked_service.start("api")
    writer.assert_exactly_once()


def test_corrupt_model_is_rejected_retains_its_backlog_and_blocks_no_other(forked_service):
    api_server, worker = forked_service.start("api"), forked_service.start("worker")
    corrupt_writer, healthy_writer = (
        RetryingWriter(forked_service.http, "documents"),
        RetryingWriter(forked_service.http, "documents"),
    )
    # Twice, so that the previous version has parts to corrupt too, and offers no fallback.
    for _ in range(2):
        corrupt_writer.write()
        corrupt_writer.assert_exactly_once()
    forked_service.kill(worker)
    corrupt_writer.write()
    forked_service.kill(api_server)
    parts = list((forked_service.data_dir / "models" / corrupt_writer.model.name / "parts").iterdir())
    for part in parts:
        invert_bits(part)
    forked_service.start("api")
    worker = forked_service.start("worker")
    assert (
        "restore it from a backup"
        in assert_problem(corrupt_writer.model.post("search", query="w1"), 500)["detail"]
    )
    assert corrupt_writer.model.name in forked_service.http.get("/v1/models").json()["unreadable"]
    healthy_writer.write()
    healthy_writer.assert_exactly_once()
    assert worker.poll() is None
    # Once the current parts are valid, a running worker would delete the others before they were restored.
    forked_service.pause(worker)
    for part in parts:
        invert_bits(part)
    worker.send_signal(signal.SIGCONT)
    wait_until(lambda: forked_service.http.get(corrupt_writer.model.path).is_success)
    corrupt_writer.assert_exactly_once()


@on_redis
def test_models_survive_a_redis_outage_or_flush(forked_service, redis):
    forked_service.start("api")
    forked_service.start("worker")
    model = ModelApi(forked_service.http)
    model.write(PRINTER_DOCUMENTS[:1])
    redis.close()
    response = model.send(encode_ndjson(PRINTER_DOCUMENTS))
    assert (assert_problem(response, 503)["code"], response.headers["Retry-After"]) == (
        "log_unavailable",
        "1",
    )
    assert_problem(forked_service.http.get("/readyz"), 503)
    assert list(model.search_scores("jam")) == ["d1"]

    redis.start()
    model.write(PRINTER_DOCUMENTS[1:2])
    redis.execute_command("FLUSHALL")
    assert model.write(PRINTER_DOCUMENTS[2:])["offset"] == 3
    assert model.wait_until_settled()["observations"] == 3


@on_redis
def test_redis_at_maxmemory_rejects_writes_while_a_worker_drains_it(forked_service, redis):
    forked_service.start("api")
    writers = create_writers(forked_service.http)
    for writer in writers:
        writer.write()
    redis.execute_command("CONFIG", "SET", "maxmemory", 1)
    assert "maxmemory" in assert_problem(writers[0].send_batch(), 503)["detail"]
    assert_problem(forked_service.http.get("/readyz"), 503)
    forked_service.start("worker")
    for writer in writers:
        writer.assert_exactly_once()
    redis.execute_command("CONFIG", "SET", "maxmemory", 0)
    writers[0].write()
    writers[0].assert_exactly_once()
