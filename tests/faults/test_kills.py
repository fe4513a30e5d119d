"""Processes that are killed, paused or stopped, and models that are deleted under a writer."""

import signal

from harness.api import ModelApi, assert_problem, encode_ndjson
from harness.processes import wait_until
from tests.faults.kills import kill_at_random
from tests.faults.writers import RetryingWriter, create_writers, wait_for_progress, write_in_background
from tests.support import corpora
from tests.support.corpora import PRINTER_DOCUMENTS


def test_random_kills_neither_lose_nor_duplicate_records(forked_service, redis):
    writers, _ = kill_at_random(forked_service, redis, kill_count=5 if redis else 4, seed=0)
    for writer in writers:
        writer.assert_exactly_once()


def test_paused_worker_is_fenced_after_its_successor_takes_over(forked_service, redis):
    forked_service.start("api")
    paused = forked_service.start("worker")
    writers = create_writers(forked_service.http)
    with write_in_background(writers, pause_s=0.1):
        wait_for_progress(*writers)
        forked_service.pause(paused)
        successor = forked_service.start("worker")
        wait_for_progress(*writers)
        paused.send_signal(signal.SIGCONT)
        wait_for_progress(*writers)
        successor.terminate()
        wait_for_progress(*writers)
    for writer in writers:
        writer.assert_exactly_once()


def test_worker_drains_backlog_on_sigterm(forked_service):
    forked_service.start("api")
    worker = forked_service.start("worker")
    writer = RetryingWriter(forked_service.http, "pairs")
    writer.write()
    writer.assert_exactly_once()
    forked_service.pause(worker)
    for _ in range(5):
        writer.write()
    worker.terminate()
    worker.send_signal(signal.SIGCONT)
    assert worker.wait() == 0
    assert writer.get_applied_count() == writer.record_count


def test_full_backlog_rejects_writes_and_retains_accepted_records(forked_service):
    forked_service.start("api", "--max-backlog-bytes", "20000")
    writer = RetryingWriter(forked_service.http, "documents")
    rejection = wait_until(lambda: (response := writer.send_batch()).is_error and response)
    assert (assert_problem(rejection, 429)["code"], rejection.headers["Retry-After"]) == ("backlog_full", "1")
    report = writer.model.get("convergence", wait=0.05)
    assert (report["state"], report["observations"]) == ("learning", 0)
    assert report["backlog"] == writer.record_count + rejection.json()["accepted"]
    forked_service.start("worker")
    writer.write()
    writer.assert_exactly_once()
    long_stream = corpora.generate_texts(20_001, length=2)
    assert writer.model.write(long_stream)["accepted"] == 20_001, (
        "backpressure must slow an open stream, not end it"
    )


def test_recreated_model_receives_nothing_from_stream_to_deleted_one(forked_service):
    forked_service.start("api")
    forked_service.start("worker")
    model = ModelApi(forked_service.http).create()

    def generate_body():
        yield encode_ndjson(PRINTER_DOCUMENTS[:1])
        wait_until(lambda: model.get()["observations"] == 1)
        forked_service.http.delete(model.path).raise_for_status()
        model.create().write(["toner"])
        yield encode_ndjson(PRINTER_DOCUMENTS[1:])

    assert assert_problem(model.send(generate_body()), 409)["accepted"] == 1
    assert (model.wait_until_settled()["observations"], model.get()["vocabulary_size"]) == (1, 1)
