"""Record what this checkout stores, and how it responds: ``python -m tests.formats.write_fixtures``.

Run it once for each released format, on the released commit. It writes one bundle for each log into
``format-N/``. A bundle contains the data directory, exported archives, the state of ``ingest``, and
``recording.json``, which lists requests with their responses.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from eigenstream.storage.migrations import CURRENT_FORMAT
from harness.api import ModelApi, assert_success
from harness.processes import RedisServer, Service, wait_until
from tests.support.examples import RECORD_ROUTES, VARIANTS, generate_records, write_and_settle

PREVIOUS_STEMMER = "PyStemmer==2.2.0.3"
"""It stems "university" differently from later releases."""
ENGLISH_DOCUMENTS = [
    {"id": "campus", "text": "The university opened its libraries", "team": "facilities"},
    {"id": "sky", "text": "Telescopes are mapping the universe", "team": "science"},
    {"id": "desk", "text": "Printers were running out of ink", "team": "desk"},
]
EXTRA_SETTINGS = {
    "documents-fading": ("documents", {"half_life": 40}),
    "pairs-fading": ("pairs", {"half_life": 300}),
}
_POISONED_PROGRAM = (
    sys.executable,
    "-c",
    "from tests.faults import poison; from eigenstream.cli import main; poison.install(); main()",
)
_NEVER_EXPIRES = 1e11


def list_queries(kind, stores=True, term="w1"):
    """Return the method, route and body of each read-only request that such a model supports."""
    queries = [("GET", "", None), ("GET", "/components", None), ("POST", "/neighbors", {"term": term})]
    if kind == "ngrams":
        queries += [("POST", "/score", {"inputs": ["w1 w2 w3"]})]
    else:
        queries += [("POST", "/project", {"inputs": [term, "w2"]}), ("POST", "/similarity", {"a": [term]})]
    if kind == "documents":
        queries += [("GET", f"/terms/{term}", None)]
        queries += [("POST", "/search", {"query": f"{term} w5", "limit": 5})] * stores
    elif stores:
        pair = {"left": "w1", "right": "rw2" if kind == "pairs" else "w2"}
        queries += [("POST", "/next", {"context": "w1"}), ("POST", "/probability", {"pairs": [pair]})]
    return queries


class Recorder:
    """Fills one service, and records the requests to replay against a later release."""

    def __init__(self, directory, redis_url):
        self.directory = directory
        self.service = Service(directory / "data", redis_url, _POISONED_PROGRAM)
        self.recording = {"responses": {}, "idempotent_requests": []}

    def create_model(self, name, kind, **settings):
        return ModelApi(self.service.http, RECORD_ROUTES[kind], name).create(
            **{"kind": kind, "rank": 4} | settings
        )

    def record_responses(self, name, queries):
        self.recording["responses"][name] = [
            {
                "method": method,
                "route": route,
                "body": body,
                "response": assert_success(
                    self.service.http.request(method, f"/v1/models/{name}{route}", json=body)
                ),
            }
            for method, route, body in queries
        ]

    def send_idempotent(self, method, path, body):
        key = f"key-{len(self.recording['idempotent_requests'])}"
        response = self.service.http.request(method, path, json=body, headers={"Idempotency-Key": key})
        request = {
            "method": method,
            "path": path,
            "body": body,
            "key": key,
            "response": assert_success(response),
        }
        self.recording["idempotent_requests"].append(request)

    def export_archive(self, model):
        response = self.service.http.get(f"{model.path}/export", params={"format": "archive"})
        (self.directory / "archives").mkdir(exist_ok=True)
        (self.directory / f"archives/{model.name}.tar").write_bytes(response.raise_for_status().content)

    def start_ingest(self, model_name, kind, lines):
        """Input comes from a named pipe source, so that the state contains no path of this machine."""
        variables = {"EIGENSTREAM_URL": self.service.url, "EIGENSTREAM_STATE_DIR": self.directory / "state"}
        command = [sys.executable, "-m", "eigenstream", "ingest", model_name, "-", "--name", "daily"]
        process = subprocess.Popen(
            [*command, "--kind", kind], stdin=subprocess.PIPE, env=os.environ | variables
        )
        with process.stdin:
            process.stdin.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        return process

    def store_variants(self):
        variants = {name: (name, VARIANTS[name]) for name in VARIANTS} | EXTRA_SETTINGS
        for name, (variant, settings) in variants.items():
            kind = VARIANTS[variant]["kind"]
            model = write_and_settle(self.create_model(name, **settings | {"kind": kind}), variant, seed=0)
            queries = [*list_queries(kind, settings.get("store", True)), ("GET", "/convergence", None)]
            self.record_responses(name, queries)
            self.export_archive(model)
            if name in RECORD_ROUTES:
                assert_success(model.post("snapshots", name="jan"))
                self.record_responses(f"{name}@jan", queries)

    def store_english(self, name, **settings):
        model = self.create_model(name, "documents", language="english", **settings)
        model.write(ENGLISH_DOCUMENTS)
        model.wait_until_settled()
        self.export_archive(model)
        return list_queries("documents", settings.get("store", True), "printers")

    def store_ingested(self):
        for kind in RECORD_ROUTES:
            lines = [{name: row[name] for name in row if name != "id"} for row in generate_records(kind, 10)]
            self.recording[f"ingested-{kind}"] = lines
            assert self.start_ingest(f"ingested-{kind}", kind, lines).wait() == 0
            ModelApi(self.service.http, name=f"ingested-{kind}").wait_until_settled()

    def store_dead_letter(self):
        model = self.create_model("dead-letter", "documents")
        for document_id, text in [("before", "ink"), ("poisoned", "RAISE"), ("after", "toner")]:
            model.write([{"id": document_id, "text": text}])
        assert len(model.wait_until_settled()["set_aside"]) == 1
        self.record_responses(model.name, [("GET", "/convergence", None)])

    def store_tombstones(self, worker):
        """Kill ``worker`` before it compacts. The model is too large for a write to refine it at once."""
        rows = np.random.default_rng(0).zipf(1.1, (300, 8)) % 400
        model = self.create_model("tombstones", "documents")
        model.write(
            {"id": f"d{index}", "text": " ".join(f"w{term}" for term in row), "note": f"note{index}x"}
            for index, row in enumerate(rows)
        )
        model.write([{"id": "secret", "text": "w1 xylophonist"}])
        model.wait_until_settled()
        patch = {"metadata": {"note": None}}
        assert_success(
            self.service.http.patch(f"{model.path}/documents/d7", json=patch, params={"wait": True})
        )
        assert_success(self.service.http.delete(f"{model.path}/documents/secret", params={"wait": True}))
        self.service.kill(worker)
        manifest_path = self.service.data_dir / f"models/tombstones/versions/{model.get()['version']}.json"
        assert "tombstones/0" in json.loads(manifest_path.read_text())["parts"]
        queries = [("GET", "/documents/d7", None), ("POST", "/search", {"query": "w3 w5", "limit": 5})]
        self.record_responses(model.name, queries)
        self.export_archive(model)

    def store_backlog(self):
        """No worker may be running."""
        for kind, route in RECORD_ROUTES.items():
            self.create_model(f"backlog-{kind}", kind)
            self.send_idempotent("POST", f"/v1/models/backlog-{kind}/{route}", generate_records(kind, 10))
        path = "/v1/models/backlog-documents/documents"
        self.send_idempotent("POST", path, [{"text": "no id", "team": "net"}, {"text": 'it\'s "é"'}])
        self.send_idempotent("PATCH", f"{path}/0-1", {"metadata": {"owner": "o'neill é"}})
        self.send_idempotent("DELETE", f"{path}/0-2", None)
        self.send_idempotent("POST", f"{path}/delete", {"ids": ["0-3", "it's é"]})
        self.send_idempotent("POST", f"{path}/delete", {"filter": {"team": "net"}})

    def store_unconfirmed_batch(self):
        """Kill an ``ingest`` while a full backlog makes it retry. No worker may be running."""
        model = self.create_model("unconfirmed", "pairs")
        model.write([{"left": "tea", "right": "milk"}], wait=False)
        process = self.start_ingest(model.name, "pairs", [{"left": "jam", "right": "bread"}])

        def has_unconfirmed_batch():
            for path in (self.directory / "state/ingested").glob("unconfirmed.*.sqlite"):
                with closing(sqlite3.connect(path)) as state, suppress(sqlite3.OperationalError):
                    return state.execute("SELECT 1 FROM unconfirmed").fetchone()
            return None

        wait_until(has_unconfirmed_batch)
        process.kill()
        process.wait()

    def store_all(self, previous_stemmer_directory):
        service = self.service
        search_path = service.environment["PYTHONPATH"] = str(Path.cwd())
        api = service.start("api")
        service.environment["PYTHONPATH"] = f"{previous_stemmer_directory}:{search_path}"
        worker = service.start("worker")
        self.store_english("english-previous-stemmer")
        service.kill(worker)
        service.environment["PYTHONPATH"] = search_path
        worker = service.start("worker")
        self.store_variants()
        self.record_responses("english", self.store_english("english"))
        self.record_responses("english-unstored", self.store_english("english-unstored", store=False))
        self.create_model("empty", "documents")
        self.record_responses("empty", [("GET", "", None), ("GET", "/convergence", None)])
        service.http.delete(self.create_model("deleted", "documents").path).raise_for_status()
        self.store_ingested()
        self.store_dead_letter()
        self.store_tombstones(worker)
        self.store_backlog()
        service.kill(api)
        service.start("api", "--max-backlog-bytes", "1")
        self.store_unconfirmed_batch()
        (self.directory / "recording.json").write_text(json.dumps(self.recording) + "\n")


def write_sqlite_bundle(directory, previous_stemmer_directory):
    recorder = Recorder(directory, None)
    with closing(recorder.service):
        recorder.store_all(previous_stemmer_directory)
    with closing(sqlite3.connect(directory / "data/log.sqlite")) as log:
        # Leases contain timestamps, which a machine with an earlier clock would wait for.
        log.executescript(
            f"DELETE FROM leases; DELETE FROM workers; UPDATE receipts SET expires = {_NEVER_EXPIRES};"
        )


def write_redis_bundle(directory, previous_stemmer_directory):
    with closing(RedisServer(directory / "redis")) as server:
        recorder = Recorder(directory, server.url)
        with closing(recorder.service):
            recorder.store_all(previous_stemmer_directory)
        server.execute_command("DEL", "eigenstream:1:workers", *server.execute_command("KEYS", "*:lease"))
        for key in server.execute_command("KEYS", "*:receipt:*"):
            server.execute_command("PERSIST", key)
        server.execute_command("BGREWRITEAOF")
        wait_until(lambda: not server.execute_command("INFO")["aof_rewrite_in_progress"])


def main():
    output_directory = Path(__file__).with_name(f"format-{CURRENT_FORMAT}")
    output_directory.mkdir()
    with tempfile.TemporaryDirectory() as temporary_directory:
        stemmer_directory = Path(temporary_directory, "stemmer")
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", stemmer_directory]
        subprocess.run([*install, PREVIOUS_STEMMER], check=True)
        for log, write_bundle in {"sqlite": write_sqlite_bundle, "redis": write_redis_bundle}.items():
            (directory := Path(temporary_directory, log)).mkdir()
            write_bundle(directory, stemmer_directory)
            shutil.make_archive(str(output_directory / log), "xztar", directory)


if __name__ == "__main__":
    main()
