"""Real processes, stopped and started again."""

import http.client
import json
from contextlib import closing

import psutil

from harness.api import NDJSON, ModelApi, encode_ndjson
from harness.processes import wait_until
from tests.support import corpora
from tests.support.corpora import PRINTER_DOCUMENTS
from tests.support.markers import sqlite_only


@sqlite_only
def test_shutdown_stops_worker_and_restart_preserves_state(forked_service):
    process, model = forked_service.start("serve"), ModelApi(forked_service.http)
    [worker] = psutil.Process(process.pid).children()
    model.create(rank=10).write(corpora.to_documents(corpora.generate_texts(600)))
    expected = model.wait_until_settled(), model.post_query("search", query="w5 w77")
    process.terminate()
    assert process.wait() == 0
    assert not worker.is_running()
    forked_service.start("serve")
    assert (model.get("convergence"), model.post_query("search", query="w5 w77")) == expected


def test_shutdown_ends_open_streams_and_reports_accepted_records(forked_service):
    forked_service.start("worker")
    process, model = forked_service.start("api"), ModelApi(forked_service.http).create()
    with (
        closing(http.client.HTTPConnection(forked_service.url.removeprefix("http://"))) as large_upload,
        closing(http.client.HTTPConnection(forked_service.url.removeprefix("http://"))) as small_upload,
        forked_service.http.stream("GET", f"{model.path}/convergence/events") as events,
    ):
        small_upload.request(
            "POST",
            f"{model.path}/documents",
            encode_ndjson(PRINTER_DOCUMENTS),
            NDJSON | {"Content-Length": "9999"},
        )
        large_upload.request(
            "POST",
            f"{model.path}/documents",
            encode_ndjson(PRINTER_DOCUMENTS),
            NDJSON | {"Content-Length": "999999999"},
        )
        wait_until(lambda: model.get()["observations"] == 3)
        process.terminate()
        large_response = large_upload.getresponse()
        assert (large_response.status, large_response.headers["Retry-After"]) == (503, "1")
        assert json.load(large_response)["accepted"] == 3
        small_response = small_upload.getresponse()
        assert (small_response.status, json.load(small_response)["accepted"]) == (503, 0)
        assert b'"observations":3' in events.read()
    assert process.wait() == 0


@sqlite_only
def test_worker_is_restarted_and_exits_with_parent(forked_service):
    process, model = forked_service.start("serve"), ModelApi(forked_service.http)
    model.write(PRINTER_DOCUMENTS[:1])
    psutil.Process(process.pid).children()[0].kill()
    model.write(PRINTER_DOCUMENTS[1:])
    assert model.get()["observations"] == 3
    [worker] = psutil.Process(process.pid).children()
    process.kill()
    wait_until(
        lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE,
        tolerate=psutil.NoSuchProcess,
    )
