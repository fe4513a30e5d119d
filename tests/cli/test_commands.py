"""The commands against a real service. The manual's examples test the remaining ones."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from eigenstream.client import RemoteModel
from eigenstream.errors import ConflictError, NotFoundError, UnauthorizedError, UnavailableError
from eigenstream.schemas.reports import SetAsideBatch
from harness.processes import find_free_port, wait_until
from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def test_rejected_lines_are_listed_by_file_and_line(run_cli, model_name):
    Path("a.jsonl").write_bytes(b'{"id": "1", "text": "a"}\n\n{broken\n{"text": "caf\xe9"}\n')
    Path("b.csv").write_text("Title\nid,text\n2,b\n1,again\n")
    result = run_cli("ingest", model_name, "a.jsonl", "b.csv", "--json")
    errors = {(error["file"], error["line"]): error["detail"] for error in result.json["errors"]}
    assert (result.exit_code, result.json["accepted"], len(errors)) == (1, 2, 3)
    assert "--encoding" in errors["a.jsonl", 4]
    assert "--replace" in errors["b.csv", 4]
    assert "a.jsonl:3: " in result.stderr

    run_cli("ingest", model_name, "a.jsonl", "b.csv", "--replace", "--wait")
    assert run_cli("show", model_name, "1").stdout == "again\n"


def test_nul_byte_rejects_only_its_line(run_cli, model_name):
    Path("a.jsonl").write_text('\0{"text": "a"}\n{"text": "b"}\n')
    result = run_cli("ingest", model_name, "a.jsonl", "--json")
    assert (result.json["accepted"], [error["line"] for error in result.json["errors"]]) == (1, [1])


def test_unparsable_file_creates_no_model(run_cli, model_name):
    Path("a.csv").write_text("left,right\ntea,milk\n")
    assert "--kind pairs" in run_cli("ingest", model_name, "a.csv").stderr
    assert run_cli("ingest", model_name, "a.csv", "--kind", "pairs").exit_code == 0
    assert "is of kind pairs" in run_cli("ingest", model_name, "a.csv", "--kind", "sentences").stderr


def test_control_characters_and_markup_are_printed_literally(run_cli, model_name):
    unsafe_text = "[bold]ink[/bold] \x1b]0;title\x07 \x9b31m \u202e"
    record = json.dumps({"id": unsafe_text, "text": unsafe_text, unsafe_text: unsafe_text})
    rejection = run_cli("ingest", model_name, "-", "--wait", stdin=f"{record}\n{record}\n")
    for result in [
        rejection,
        run_cli("search", model_name, "ink"),
        run_cli("show", model_name, unsafe_text),
        run_cli("similar", model_name, unsafe_text * 2),
    ]:
        assert "[bold]ink[/bold]" in result.stdout + result.stderr
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
    assert run_cli("search", model_name, "ink", "--json").json["hits"][0]["text"] == unsafe_text


def test_batched_file_score_equals_single_request_score(run_cli, model_name, single_record_chunks):
    run_cli(
        "ingest",
        model_name,
        "-",
        "--kind",
        "sentences",
        "--wait",
        stdin="reset the router\nreset the password\n",
    )
    texts = ["reset the modem", "the router", "a new password"]
    Path("test.txt").write_text("\n\n".join(texts))
    *scores, totals = map(
        json.loads, run_cli("score", model_name, "--file", "test.txt", "--json").stdout.splitlines()
    )
    expected = run_cli("score", model_name, *texts, "--json").json
    assert [score["line"] for score in scores] == [1, 3, 5]
    assert totals == pytest.approx({metric: expected[metric] for metric in totals})


def test_delete_and_overwrite_require_flags(run_cli, model_name):
    created = run_cli(
        "create", model_name, "--rank", "5", "--language", "english", "--set", "normalize=false", "--json"
    )
    assert {"rank": 5, "language": "english", "normalize": False}.items() <= created.json["settings"].items()
    assert "rank 5, not 200; `eigenstream update`" in run_cli("create", model_name).stderr
    Path("existing.tar").write_text("mine")
    assert "--force" in run_cli("export", model_name, "existing.tar").stderr
    assert "--yes" in run_cli("delete", model_name).stderr
    assert Path("existing.tar").read_text() == "mine"
    assert run_cli("delete", model_name, "--yes").exit_code == 0
    assert "`eigenstream models`" in run_cli("status", model_name).stderr


def test_connection_error_has_remedy_and_omits_api_key(run_cli):
    result = run_cli("models", "--url", f"127.0.0.1:{find_free_port()}", "--api-key", "hunter2")
    assert (result.exit_code, "eigenstream serve" in result.stderr, "hunter2" in result.stderr) == (
        1,
        True,
        False,
    )


def test_open_pipe_is_ingested_incrementally(run_cli, service, model_name):
    command = [sys.executable, "-m", "eigenstream", "ingest", model_name, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=os.environ) as process:
        for count in (1, 2):
            process.stdin.write(b'{"text": "again"}\n')
            wait_until(
                lambda expected=count: (
                    service.http.get(f"/v1/models/{model_name}").json().get("observations") == expected
                )
            )
    assert process.returncode == 0


def test_dead_letters_are_reported_and_fail_the_command(run_cli, model_name, monkeypatch):
    get_convergence = RemoteModel.convergence
    batch = SetAsideBatch(offset=2, records=2, cause="it crashed")
    monkeypatch.setattr(
        RemoteModel,
        "convergence",
        lambda *args, **kwargs: get_convergence(*args, **kwargs).model_copy(update={"set_aside": [batch]}),
    )
    for result in (
        run_cli("ingest", model_name, "-", "--wait", stdin="ink\n"),
        run_cli("status", model_name),
    ):
        assert (result.exit_code, "without 2 records set aside: it crashed" in result.stdout) == (1, True)


def test_corrupt_model_is_listed_and_can_be_deleted(run_cli, service, model_name):
    (version_directory := service.data_dir / "models" / model_name / "versions").mkdir(parents=True)
    (version_directory / "1.json").write_text("{")
    unreadable = run_cli("models", "--json").json["unreadable"]
    listed, deleted = run_cli("models"), run_cli("delete", model_name, "--yes")
    assert f"model {model_name} " in unreadable[model_name]
    assert f"{model_name}: {unreadable[model_name]}" in listed.stdout
    assert deleted.exit_code == 0
    assert model_name not in run_cli("models").stdout


@pytest.mark.parametrize("arguments", [("ingest", "-", "--name", "monday"), ("score", "--file", "-")])
def test_failed_command_deletes_spooled_input(run_cli, model_name, tmp_path, monkeypatch, arguments):
    def raise_unavailable(*_, **__):
        # The error keeps the command's frames alive, so garbage collection cannot delete the file.
        errors.append(UnavailableError("the connection failed"))
        assert list(temporary_directory.iterdir())
        raise errors[-1]

    errors = []
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    monkeypatch.setattr(RemoteModel, "create", raise_unavailable)
    monkeypatch.setattr(RemoteModel, "score", raise_unavailable)
    assert "the connection failed" in run_cli(arguments[0], model_name, *arguments[1:], stdin="ink\n").stderr
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("arguments", "error", "expected_phrases"),
    [
        (["show", "m", "a"], NotFoundError("", code="model_not_found"), ["model m ", "`eigenstream models`"]),
        (
            ["show", "m@jan", "a"],
            NotFoundError("", code="snapshot_not_found"),
            ["jan", "`eigenstream snapshot m`"],
        ),
        (
            ["show", "m", "a; b"],
            NotFoundError("", code="document_not_found"),
            ["'a; b'", "`eigenstream search`"],
        ),
        (["show", "m", "a"], UnauthorizedError(""), ["requires an API key", "--api-key"]),
        (
            ["show", "m", "a", "--api-key", "key"],
            UnauthorizedError(""),
            ["rejected the API key", "--api-key"],
        ),
        (["create", "m"], ConflictError("another cause"), ["another cause"]),
    ],
)
def test_error_message_is_selected_by_code(run_cli, monkeypatch, arguments, error, expected_phrases):
    def raise_error(*_, **__):
        raise error

    monkeypatch.delenv("EIGENSTREAM_API_KEY", raising=False)
    monkeypatch.setattr(RemoteModel, "document", raise_error)
    monkeypatch.setattr(RemoteModel, "create", raise_error)
    result = run_cli(*arguments)
    assert result.exit_code == 1
    assert [phrase for phrase in expected_phrases if phrase not in result.stderr] == []
