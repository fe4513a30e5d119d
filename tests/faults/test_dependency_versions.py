"""Other releases of SQLite, Redis and the stemmer than those that the rest of the tests use."""

import subprocess
import sys
from contextlib import closing

import pytest

from eigenstream import Client
from eigenstream.cli import main
from eigenstream.errors import StartupError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.log.redis_log import RedisLog
from harness.api import ModelApi, assert_problem, assert_success, encode_ndjson
from harness.processes import RedisServer, Service
from harness.stored_text import find_files_containing
from tests.support.forks import ForkedService
from tests.support.programs import require_tool

DOCUMENTS = [{"id": "campus", "text": "the university library"}, {"id": "desk", "text": "printer ink"}]


def test_service_and_ingest_work_on_sqlite_3_34(tmp_path):
    # Python may have been built against a later SQLite, and then names functions that it never calls here.
    (tmp_path / "sitecustomize.py").write_text("import os, sys; sys.setdlopenflags(os.RTLD_LAZY)")
    variables = {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": str(require_tool("sqlite-3.34/lib/libsqlite3.so")),
        "EIGENSTREAM_STATE_DIR": str(tmp_path / "state"),
    }
    (tmp_path / "notes.jsonl").write_text('{"text": "xylophonist", "team": "net"}\n{"text": "ink"}\n')
    with closing(Service(tmp_path / "data", variables=variables)) as service:

        def run_python(*arguments):
            options = {"env": service.environment, "cwd": tmp_path, "capture_output": True, "text": True}
            return subprocess.run([sys.executable, *arguments], check=True, **options).stdout

        assert run_python("-c", "import sqlite3; print(sqlite3.sqlite_version)") == "3.34.0\n"
        process = service.start("serve")
        for summary in ("2 records accepted; converged", "2 sent before; converged"):
            assert summary in run_python(
                "-m", "eigenstream", "ingest", "notes", "notes.jsonl", "--wait", "--url", service.url
            )
        with Client(service.url) as client:
            assert client.model("notes").delete_documents(filter={"team": "net"}, wait=True).visible
        process.terminate()
        process.wait()
    assert find_files_containing(tmp_path / "data", "xylophonist") == []


def test_redis_6_is_rejected_for_its_version(tmp_path):
    program = require_tool("redis-6/bin/redis-server")
    with closing(RedisServer(tmp_path, program=program)) as server:
        for accept_lossy in (False, True):
            with pytest.raises(StartupError, match=r"is version 6\.2"):
                RedisLog(ServiceSettings(redis=server.url, accept_lossy_redis=accept_lossy))


def test_changed_stemmer_reindexes_stored_text_and_is_an_error_without_it(tmp_path, capsys):
    variables = {"PYTHONPATH": str(require_tool("pystemmer-2.2"))}
    with closing(Service(tmp_path / "data", variables=variables)) as service:
        service.start("serve")
        archives = {}
        for name, store in [("stored", True), ("unstored", False)]:
            model = ModelApi(service.http, name=name).create(language="english", store=store)
            model.write(DOCUMENTS)
            assert model.get("terms/university")["term"] == "univers"
            assert_success(model.post("snapshots", name="old"))
            archives[name] = service.http.get(f"{model.path}/export", params={"format": "archive"}).content
        old_version = model.get()["analyzer"]["version"]

    with closing(ForkedService(tmp_path / "data")) as service:
        service.start("api")
        stored, unstored, snapshot, copy = (
            ModelApi(service.http, name=name) for name in ("stored", "unstored", "stored@old", "copy")
        )
        assert_success(service.http.post(f"{copy.path}/import", content=archives["stored"]))
        assert list(copy.search_scores("university")) == ["campus"]
        assert list(stored.search_scores("printers")) == ["desk"], "the old version serves"
        service.start("worker")
        assert stored.wait_until_settled()["state"] == "converged"
        assert list(stored.search_scores("university")) == ["campus"]
        assert stored.get()["analyzer"]["version"] != old_version

        for response in (
            unstored.send(encode_ndjson(DOCUMENTS)),
            unstored.post("project", inputs=["university"]),
            snapshot.post("search", query="university"),
            service.http.post("/v1/models/other/import", content=archives["unstored"]),
        ):
            assert old_version in assert_problem(response, 409, "analyzer_changed")["detail"]
        assert unstored.get("components")["components"]
        with pytest.raises(SystemExit, match="1"):
            main(["status", "unstored", "--url", service.url])
        assert old_version in capsys.readouterr().out
