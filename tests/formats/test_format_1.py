"""What the release of format 1 stored opens with equal responses, and takes writes."""

import io
import signal
from functools import partial
from itertools import count

import pytest

from eigenstream.cli import main
from eigenstream.cli.ingest import uploader
from eigenstream.storage.object_store.filesystem import FilesystemObjectStore
from eigenstream.storage.store import Store
from harness.api import ModelApi, assert_problem, assert_success, encode_ndjson
from harness.stored_text import find_files_containing
from tests.support.examples import RECORD_ROUTES, generate_records

sqlite_only = pytest.mark.parametrize("log_backend", ["sqlite"], indirect=True)
_INSTANCE_FIELDS = ("version", "name", "identity")
_ENGLISH_STOP_WORD_COUNT = 6
"""The distinct stop words in the English fixture. A reindex makes them terms."""


def assert_contains(actual, recorded):
    """Responses may gain fields, and processors round differently."""
    if isinstance(recorded, dict):
        for field, value in recorded.items():
            assert_contains(actual[field], value)
    elif isinstance(recorded, list):
        for pair in zip(actual, recorded, strict=True):
            assert_contains(*pair)
    elif isinstance(recorded, float):
        assert actual == pytest.approx(recorded, rel=1e-4, abs=1e-5)
    else:
        assert actual == recorded


def assert_recorded_responses(deployment, name, recorded_name=None):
    for exchange in deployment.recording["responses"][recorded_name or name]:
        path = f"/v1/models/{name}{exchange['route']}"
        body = exchange["body"]
        if (
            exchange["route"] in ("/neighbors", "/similarity")
            and get_model(deployment, name).records_route != "documents"
        ):
            body = body | {"singular_value_exponent": 1}
        actual = assert_success(deployment.service.http.request(exchange["method"], path, json=body))
        expected = {key: value for key, value in exchange["response"].items() if key not in _INSTANCE_FIELDS}
        if "hits" in expected:
            assert_recorded_hits(get_model(deployment, name), body, actual["hits"], expected.pop("hits"))
        assert_contains(actual, upgrade_response(expected, get_model(deployment, name).get()))


def assert_recorded_hits(model, body, hits, recorded_hits):
    """The default score is new, so it may reorder the hits after the second, across the end of the page."""
    assert len(hits) == len(recorded_hits)
    assert [hit["id"] for hit in hits[:2]] == [hit["id"] for hit in recorded_hits[:2]]
    two_pages = model.post_query("search", **body | {"limit": 2 * body["limit"]})["hits"]
    assert two_pages[: len(hits)] == hits
    hits_by_id = {hit["id"]: hit for hit in two_pages}
    for recorded_hit in recorded_hits:
        assert_contains(hits_by_id[recorded_hit["id"]] | {"score": recorded_hit["score"]}, recorded_hit)


def upgrade_response(recorded, description):
    """Return ``recorded`` with the intended changes since format 1."""
    if recorded.get("state") == "empty":
        return recorded | {"residual": None}
    if not (analyzer := description["analyzer"]):
        return recorded
    has_tokeniser_1 = (analyzer["version"] or "1").startswith("1")
    if recorded.get("state") == "converged" and has_tokeniser_1 and "@" not in description["name"]:
        return recorded | {"state": "caught_up"}
    if "vocabulary_size" in recorded and analyzer["language"] and not has_tokeniser_1:
        return recorded | {"vocabulary_size": recorded["vocabulary_size"] + _ENGLISH_STOP_WORD_COUNT}
    return recorded


def get_model(deployment, name):
    kind = ModelApi(deployment.service.http, name=name).get()["kind"]
    return ModelApi(deployment.service.http, RECORD_ROUTES[kind], name)


def assert_accepts_writes(model):
    new_records = generate_records(model.get()["kind"], 5, seed=9)
    observations = model.wait_until_settled()["observations"]
    model.write(new_records)
    report = model.wait_until_settled()
    assert report["state"] in ("converged", "caught_up"), model.name
    assert report["observations"] == observations + len(new_records), model.name


def assert_equal_after_settling(deployment):
    for name in deployment.recording["responses"]:
        # That model was stored with a refinement outstanding.
        if name != "tombstones":
            get_model(deployment, name).wait_until_settled()
            assert_recorded_responses(deployment, name)


def test_stored_models_respond_as_recorded_and_take_writes(deployment):
    deployment.service.start("api")
    for name in deployment.recording["responses"]:
        assert_recorded_responses(deployment, name)
    deployment.service.start("worker")
    assert_equal_after_settling(deployment)
    listing = assert_success(deployment.service.http.get("/v1/models"))
    assert listing["unreadable"] == {}
    assert "deleted" not in [description["name"] for description in listing["models"]]
    for description in listing["models"]:
        assert_accepts_writes(get_model(deployment, description["name"]))


@sqlite_only
def test_stored_ngram_model_retains_its_tokenization_and_deletes_sentences(deployment):
    deployment.service.start("api")
    deployment.service.start("worker")
    model, text = get_model(deployment, "ngrams"), "Ask Dr. Moss about e-mail."
    model.wait_until_settled()
    query = {"inputs": [text, "w1 w2 w3"], "method": "kneser_ney", "per_token": True}
    expected = model.post_query("score", **query)["results"]
    tokens = [score["token"] for score in expected[0]["per_token"]]
    assert tokens == ["ask", "dr", None, "moss", "about", "e", "mail", None]
    model.write([text])
    model.post_query("sentences/delete", text=text)
    assert_problem(model.post("sentences/delete", text=text), 422, "sentence_not_found")
    assert_contains(model.post_query("score", **query)["results"], expected)


def test_backlog_is_applied_once_although_its_requests_are_retried(deployment):
    http = deployment.service.http
    deployment.service.start("api")
    for request in deployment.recording["idempotent_requests"]:
        headers = {"Idempotency-Key": request["key"]}
        response = http.request(request["method"], request["path"], json=request["body"], headers=headers)
        assert_contains(assert_success(response), request["response"])
    deployment.service.start("worker")
    observations = {
        kind: get_model(deployment, f"backlog-{kind}").wait_until_settled()["observations"]
        for kind in RECORD_ROUTES
    }
    assert observations == {"documents": 9, "pairs": 70, "ngrams": 10}
    assert get_model(deployment, "backlog-documents").get("documents/0-1")["metadata"] == {
        "owner": "o'neill é"
    }

    dead_letter = get_model(deployment, "dead-letter")
    assert len(dead_letter.post_query("set-aside/resend")["batches"]) == 1
    assert dead_letter.wait_until_settled()["set_aside"] == []
    assert dead_letter.get("documents/poisoned")["text"] == "RAISE"


@sqlite_only
def test_archives_import_with_equal_responses_and_take_writes(deployment):
    deployment.service.start("api")
    copies = []
    for archive in sorted((deployment.directory / "archives").iterdir()):
        copies.append(name := f"copy-{archive.stem}")
        assert_success(
            deployment.service.http.post(f"/v1/models/{name}/import", content=archive.read_bytes())
        )
        if archive.stem in deployment.recording["responses"]:
            assert_recorded_responses(deployment, name, archive.stem)
    assert len(copies) == 14
    deployment.service.start("worker")
    for name in copies:
        assert_accepts_writes(get_model(deployment, name))
    assert list(
        get_model(deployment, "copy-english-previous-stemmer").search_scores("university", limit=1)
    ) == ["campus"]


def test_upgrade_follows_the_stemmer_and_erases_what_format_1_left(deployment):
    service = deployment.service
    assert all(find_files_containing(service.data_dir, text) for text in ("xylophonist", "note7x"))
    processes = [service.start("api"), service.start("worker")]
    model = get_model(deployment, "english-previous-stemmer")
    assert model.wait_until_settled()["state"] == "converged"
    assert model.get("terms/university")["documents"] == 1
    assert list(model.search_scores("university", limit=1)) == ["campus"]
    assert get_model(deployment, "tombstones").wait_until_settled()["observations"] == 300
    for process in processes:
        process.terminate()
        process.wait()
    assert not any(find_files_containing(service.data_dir, text) for text in ("xylophonist", "note7x"))


def kill_at_file_operation(operation_number):
    """Make this process die just before or after one of its writes to the store."""
    countdown = count(operation_number, -1)

    def wrap(operation):
        def run_operation(*arguments):
            if next(countdown) == 0:
                signal.raise_signal(signal.SIGKILL)
            result = operation(*arguments)
            if next(countdown) == 0:
                signal.raise_signal(signal.SIGKILL)
            return result

        return run_operation

    for name in ("write_object", "create_if_absent", "delete_objects"):
        setattr(FilesystemObjectStore, name, wrap(getattr(FilesystemObjectStore, name)))


def test_migration_survives_kills(deployment):
    service = deployment.service
    # A worker that dies while it requests a dry run would crash a shared fork server.
    service.shares_fork_server = False
    for operation_number in (0, 1, 4, 9, 17, 30, 44, 57):
        service.prepare = partial(kill_at_file_operation, operation_number)
        assert service.launch("worker").wait() == -signal.SIGKILL
    service.prepare, service.shares_fork_server = None, True
    service.start("api")
    service.start("worker")
    assert_equal_after_settling(deployment)
    assert get_model(deployment, "backlog-pairs").wait_until_settled()["observations"] == 70
    assert get_model(deployment, "tombstones").wait_until_settled()["observations"] == 300
    assert list(get_model(deployment, "english-previous-stemmer").search_scores("university", limit=1)) == [
        "campus"
    ]


@sqlite_only
def test_newer_model_is_rejected_and_left_unchanged(deployment):
    version_store = Store(deployment.service.data_dir).get_version_store("pairs")
    path = deployment.service.data_dir / f"models/pairs/versions/{version_store.get_latest_version()}.json"
    path.write_text(content := path.read_text().replace('"format":1', '"format":3'))
    deployment.service.start("api")
    deployment.service.start("worker")
    model = ModelApi(deployment.service.http, "pairs", "pairs")
    assert (
        "format 3"
        in assert_problem(model.send(encode_ndjson(generate_records("pairs"))), 500, "storage_error")[
            "detail"
        ]
    )
    assert list(assert_success(model.http.get("/v1/models"))["unreadable"]) == ["pairs"]
    assert (path.stem, path.read_text()) == (str(version_store.get_latest_version()), content)


@sqlite_only
def test_ingest_state_is_upgraded(deployment, monkeypatch, capsys):
    deployment.service.start("api")
    deployment.service.start("worker")
    monkeypatch.setenv("EIGENSTREAM_STATE_DIR", str(deployment.directory / "state"))

    def ingest(name, lines, *options):
        """Return the exit status, and how many observations the model then has."""
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(encode_ndjson(lines))))
        with pytest.raises(SystemExit) as exit_info:
            main(["ingest", name, "-", "--name", "daily", "--url", deployment.service.url, *options])
        return exit_info.value.code, get_model(deployment, name).wait_until_settled()["observations"]

    for kind in RECORD_ROUTES:
        lines = deployment.recording[f"ingested-{kind}"]
        for _ in range(2):
            assert ingest(f"ingested-{kind}", [*lines, lines[0]]) == (0, len(lines) + 1)

    # Format 1 did not record which documents its records became.
    model, lines = get_model(deployment, "ingested-documents"), deployment.recording["ingested-documents"]
    model.post_query("documents/delete", ids=list(model.search_scores("w1", limit=20, min_score=-1)))
    assert model.wait_until_settled()["observations"] == 0
    assert ingest(model.name, lines) == (1, 0)
    assert "--if-changed all" in capsys.readouterr().err
    assert ingest(model.name, lines, "--if-changed", "all") == (0, len(lines))

    monkeypatch.setattr(uploader, "MAX_KEY_AGE_S", 0)
    pair = {"left": "jam", "right": "bread"}
    assert ingest("unconfirmed", [pair]) == (1, 1)
    assert ingest("unconfirmed", [pair], "--unconfirmed", "send") == ingest("unconfirmed", [pair]) == (0, 2)
