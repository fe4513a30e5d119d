"""Batches, refinements and rebuilds that crash the learner."""

import signal
from functools import partial

import pytest

from eigenstream.storage.store import Store
from harness.api import ModelApi, assert_success, encode_ndjson
from harness.processes import wait_until
from tests.faults import poison
from tests.faults.writers import RetryingWriter
from tests.support import corpora
from tests.support.files import flip_bit, get_part_path

sqlite_only = pytest.mark.parametrize("redis", [None], ids=["sqlite"])


def supervise_worker(service, condition):
    """Restart a worker whenever it dies, until ``condition``. Return the exit codes of the dead ones."""
    workers = [service.start("worker")]

    def restart_and_check():
        if workers[-1].poll() is not None:
            workers.append(service.start("worker"))
        return condition()

    wait_until(restart_and_check)
    return [worker.returncode for worker in workers[:-1]]


def send_batches(model, *batches):
    for texts in batches:
        model.write(texts, wait=False)


def test_batch_that_raises_becomes_dead_letter_and_can_be_resent(forked_service):
    forked_service.prepare = poison.install
    forked_service.start("api")
    model = ModelApi(forked_service.http)
    send_batches(model, ["ink"], ["ink"], ["ink RAISE", "ink"], ["ink"], ["ink"])
    worker = forked_service.start("worker")
    report = model.wait_until_settled()
    dead_letter = {"offset": 4, "records": 2, "cause": "IndexError: poisoned"}
    assert (report["state"], report["observations"], report["set_aside"]) == ("converged", 4, [dead_letter])

    assert model.send(encode_ndjson([{"text": "RAISE"}])).status_code == 202, "queries will not see it"
    forked_service.kill(worker)
    forked_service.prepare = None
    forked_service.start("worker")
    assert [batch["offset"] for batch in model.post_query("set-aside/resend")["batches"]] == [4, 7]
    assert model.post_query("set-aside/resend")["batches"] == []
    report = model.wait_until_settled()
    assert (report["observations"], report["set_aside"], model.get("terms/ink")["count"]) == (7, [], 6)


@sqlite_only
def test_batches_that_kill_worker_become_dead_letters_and_block_no_model(forked_service):
    forked_service.prepare = poison.install
    forked_service.start("api")
    model, other_writer = ModelApi(forked_service.http), RetryingWriter(forked_service.http, "documents")
    send_batches(model, ["ink"], ["SIGSEGV"], ["ink"], ["SIGKILL"], ["NOMEMORY"], ["ink"])
    other_writer.write()
    exit_codes = supervise_worker(forked_service, lambda: model.get("convergence")["backlog"] == 0)
    assert set(exit_codes) <= {-signal.SIGSEGV, -signal.SIGKILL}
    assert len(exit_codes) == 2
    report = model.wait_until_settled()
    assert report["observations"] == 3
    assert {batch["offset"]: batch["cause"] for batch in report["set_aside"]} == {
        2: "the process died of SIGSEGV",
        4: "the process died of SIGKILL, as happens when memory runs out",
        5: "memory ran out: poisoned",
    }
    other_writer.assert_exactly_once()
    assert len(assert_success(forked_service.http.delete(f"{model.path}/set-aside"))["batches"]) == 3
    assert (model.wait_until_settled()["observations"], model.wait_until_settled()["set_aside"]) == (3, [])


@sqlite_only
def test_killed_workers_cause_no_dead_letter(forked_service):
    forked_service.prepare = poison.install
    forked_service.start("api")
    model = ModelApi(forked_service.http)
    send_batches(model, ["SIGKILL"])
    for _ in range(2):
        assert forked_service.start("worker").wait() == -signal.SIGKILL
    forked_service.prepare, forked_service.shares_fork_server = None, False
    forked_service.start("worker")
    report = model.wait_until_settled()
    assert (report["observations"], report["set_aside"]) == (1, [])


@sqlite_only
def test_system_error_causes_no_dead_letter(forked_service):
    forked_service.prepare = poison.install
    forked_service.start("api")
    forked_service.start("worker")
    model = ModelApi(forked_service.http)
    send_batches(model, ["NOSPACE"])
    report = model.wait_until_settled()
    assert (report["state"], report["backlog"], report["set_aside"]) == ("failed", 1, [])
    assert "No space left" in report["cause"]


@sqlite_only
def test_refinement_that_kills_worker_is_reported_and_writes_continue(forked_service):
    forked_service.prepare = poison.install
    forked_service.start("api")
    model = ModelApi(forked_service.http).create(rank=4, seed=poison.FATAL_SEED)
    send_batches(model, corpora.generate_texts(1500))
    get_report = partial(model.get, "convergence", wait=0.05)
    assert (
        supervise_worker(forked_service, lambda: get_report()["state"] == "failed") == [-signal.SIGSEGV] * 2
    )
    assert model.write(["toner"])["offset"] == model.get()["observations"] == 1501
    # The refinement is retried periodically, and the report has no cause while it runs.
    report = wait_until(lambda: (report := model.wait_until_settled())["state"] == "failed" and report)
    assert report["cause"] == "the last refinement failed: the process died of SIGSEGV"


@sqlite_only
def test_rebuild_that_kills_worker_gets_dry_run_and_leaks_no_parts(forked_service):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    model = ModelApi(forked_service.http).create(rank=4, seed=poison.FATAL_SEED)
    model.write(corpora.generate_texts(50))
    model.wait_until_settled()
    for process in processes:
        forked_service.kill(process)
    flip_bit(path := get_part_path(forked_service.data_dir, model.name, "basis"))
    forked_service.start("api")
    get_manifest = Store(forked_service.data_dir).get_version_store(model.name).get_latest_manifest
    forked_service.prepare = poison.install
    assert supervise_worker(forked_service, lambda: get_manifest().failure) == [-signal.SIGSEGV] * 2
    assert get_manifest().failure == "the process died of SIGSEGV"
    assert {file.name for file in path.parent.iterdir()} == set(get_manifest().parts.values())
