"""Running ``ingest`` again neither loses nor duplicates a record."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from eigenstream.cli import output
from eigenstream.client import RemoteModel, batching
from eigenstream.errors import TooLargeError, UnavailableError
from tests.support.markers import sqlite_only

pytestmark = sqlite_only

TEA_LINE, JAM_LINE = '{"left": "tea", "right": "milk"}\n', '{"left": "jam", "right": "bread", "count": 10}\n'
RECORD_CASES = {
    "ids": ([], lambda index: {"id": index, "text": "same"}),
    "no-ids": ([], lambda index: {"text": "same"}),
    "unstored": (["--set", "store=false"], lambda index: {"id": index, "text": "same"}),
    "pairs": (["--kind", "pairs"], lambda index: {"left": "a", "right": "b"}),
    "sentences": (["--kind", "ngrams"], lambda index: {"text": "same"}),
}


@pytest.fixture
def count_observations(run_cli, model_name):
    return lambda: run_cli("status", model_name, "--wait", "--json").json["observations"]


@pytest.fixture
def ingest_text(run_cli, model_name):
    def write_and_ingest(content, *options):
        Path("a.jsonl").write_text(content)
        return run_cli("ingest", model_name, "a.jsonl", *options)

    return write_and_ingest


@pytest.fixture
def interrupt_ingest(ingest_text, single_record_chunks):
    """Return a function that sends one record per batch, and loses the second request or its response."""

    def ingest_until_failure(content, request_arrives):
        write_batch, calls = RemoteModel.write_batch, []

        def write_and_fail(*arguments, **position):
            calls.append(write_batch(*arguments, **position) if request_arrives or not calls else None)
            if len(calls) == 2:
                raise UnavailableError("the connection failed")
            return calls[0]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batching, "MAX_BATCH_ITEMS", 1)
            patch.setattr(RemoteModel, "write_batch", write_and_fail)
            assert "Run the same command again" in ingest_text(content).stderr

    return ingest_until_failure


@pytest.mark.parametrize("request_arrives", [True, False])
@pytest.mark.parametrize(("settings", "create_record"), RECORD_CASES.values(), ids=RECORD_CASES)
def test_interrupted_ingest_resumes_after_file_grows(
    run_cli,
    model_name,
    ingest_text,
    interrupt_ingest,
    count_observations,
    settings,
    create_record,
    request_arrives,
):
    lines = [json.dumps(create_record(index)) + "\n" for index in range(6)]
    run_cli("create", model_name, *settings)
    interrupt_ingest("".join(lines[:4]), request_arrives)
    assert ingest_text("".join(lines)).exit_code == ingest_text("".join(lines)).exit_code == 0
    assert count_observations() == 6


@pytest.mark.parametrize("request_arrives", [True, False])
def test_batch_with_expired_key_is_resolved_by_source_position(
    run_cli, model_name, ingest_text, interrupt_ingest, count_observations, request_arrives
):
    run_cli("create", model_name, "--kind", "pairs")
    interrupt_ingest(TEA_LINE * 3, request_arrives)
    [state_path] = Path(".state").rglob("*.sqlite")
    with closing(sqlite3.connect(state_path)) as connection, connection:
        assert connection.execute("UPDATE unconfirmed SET sent_at = sent_at - 24 * 60 * 60").rowcount == 1
    assert count_observations() == 1 + request_arrives
    assert ingest_text(TEA_LINE * 3).exit_code == ingest_text(TEA_LINE * 3).exit_code == 0
    assert count_observations() == 3


def test_only_corrected_line_is_sent(ingest_text, count_observations):
    assert ingest_text(TEA_LINE + JAM_LINE.replace("10", "ten") + TEA_LINE, "--kind", "pairs").exit_code == 1
    assert ingest_text(TEA_LINE + JAM_LINE + TEA_LINE).stdout.endswith("1 record accepted, 2 sent before\n")
    assert count_observations() == 12


@pytest.mark.parametrize(("choice", "expected_observations"), [("new", 12), ("all", 13)])
def test_file_with_missing_records_requires_if_changed(
    ingest_text, count_observations, choice, expected_observations
):
    ingest_text(TEA_LINE * 2, "--kind", "pairs")
    assert "--if-changed" in ingest_text(TEA_LINE + JAM_LINE).stderr
    assert count_observations() == 2
    for _ in range(2):
        assert ingest_text(TEA_LINE + JAM_LINE, "--if-changed", choice).exit_code == 0
    assert count_observations() == expected_observations


def test_edited_document_with_id_replaces_itself(run_cli, model_name, ingest_text):
    for text in ("old", "new", "old"):
        assert ingest_text(json.dumps({"id": "a", "text": text}) + "\n", "--wait").exit_code == 0
        assert run_cli("show", model_name, "a").stdout == f"{text}\n"


def test_recreated_model_receives_all_records(service, model_name, ingest_text, count_observations):
    ingest_text(TEA_LINE + JAM_LINE, "--kind", "pairs")
    service.http.delete(f"/v1/models/{model_name}")
    ingest_text(TEA_LINE + JAM_LINE, "--kind", "pairs")
    assert count_observations() == 11


def test_standard_input_is_tracked_only_with_name(run_cli, model_name, count_observations):
    for options in ([], [], ["--name", "monday"], ["--name", "monday"]):
        assert run_cli("ingest", model_name, "-", "--kind", "pairs", *options, stdin=TEA_LINE).exit_code == 0
    assert count_observations() == 3


def test_rejections_beyond_error_limit_are_listed_and_not_recorded_as_sent(ingest_text, count_observations):
    invalid_line = JAM_LINE.replace("10", "-1")
    result = ingest_text(TEA_LINE + invalid_line * 150, "--kind", "pairs", "--json")
    assert [error["line"] for error in result.json["errors"]] == list(range(2, 152))
    assert ingest_text(TEA_LINE + JAM_LINE * 100 + invalid_line * 50).stdout.endswith(
        "1 sent before, 50 rejected\n"
    )
    assert ingest_text(TEA_LINE + JAM_LINE * 150).exit_code == 0
    assert count_observations() == 1501


def test_file_does_not_replace_document_with_same_id_from_other_directory(run_cli, model_name):
    for year in ("2023", "2024"):
        Path(year).mkdir()
        Path(year, "notes.txt").write_text(f"written in {year}")
    assert [run_cli("ingest", model_name, "2023").exit_code for _ in range(2)] == [0, 0]
    conflict = run_cli("ingest", model_name, "2024", "--wait")
    assert (conflict.exit_code, "2023/notes.txt" in conflict.stderr) == (1, True)
    assert run_cli("ingest", model_name, "2024", "--replace", "--wait").exit_code == 0
    assert run_cli("show", model_name, "notes.txt").stdout == "written in 2024\n"
    assert run_cli("ingest", model_name, "2024").exit_code == 0


def test_records_rejected_by_model_settings_are_not_recorded_as_sent(ingest_text, count_observations):
    negative_line = '{"left": {"jam": -1}, "right": "bread"}\n'
    result = ingest_text(TEA_LINE + negative_line * 150, "--kind", "pairs", "--json")
    assert [error["line"] for error in result.json["errors"]] == list(range(2, 152))
    assert "weighting none" in result.json["errors"][-1]["detail"]
    assert ingest_text(TEA_LINE + negative_line.replace("-1", "1") * 150).stdout.endswith(
        "150 records accepted, 1 sent before\n"
    )
    assert count_observations() == 151


def test_records_after_many_invalid_lines_are_accepted(ingest_text, count_observations, monkeypatch):
    # The service stops reading a write that is almost entirely invalid.
    monkeypatch.setattr(output, "print_warning", lambda _: None)
    result = ingest_text(TEA_LINE + "0\n" * 140_000 + JAM_LINE, "--kind", "pairs", "--json")
    assert (result.json["accepted"], result.json["rejected"]) == (2, 140_000)
    assert count_observations() == 11


def test_oversized_batch_does_not_block_corrected_file(ingest_text, count_observations, monkeypatch):
    write_batch = RemoteModel.write_batch

    def write_with_limit(model, route, body, key, **position):
        if b"crowded" in body:
            raise TooLargeError("line 2 has too many JSON values")
        return write_batch(model, route, body, key, **position)

    monkeypatch.setattr(RemoteModel, "write_batch", write_with_limit)
    assert (
        "JSON values" in ingest_text(TEA_LINE + JAM_LINE.replace("jam", "crowded"), "--kind", "pairs").stderr
    )
    assert ingest_text(TEA_LINE + JAM_LINE).exit_code == 0
    assert count_observations() == 11


@pytest.mark.parametrize("invalid_line", [b'{"text": "caf\xe9"}', rb'{"text": "\ud800"}', b"{broken"])
def test_late_and_early_rejections_have_same_detail(run_cli, model_name, invalid_line):
    # The service treats a no-break space as a blank line.
    Path("a.jsonl").write_bytes(b'{"text": "ink"}\n' + (invalid_line + b"\n") * 101 + "\u00a0\n".encode())
    errors = run_cli("ingest", model_name, "a.jsonl", "--json").json["errors"]
    assert [error["line"] for error in errors] == list(range(2, 103))
    assert errors[-1]["detail"][:20] == errors[0]["detail"][:20]


@pytest.mark.parametrize("first_line", [JAM_LINE, JAM_LINE.replace("10", "-1")], ids=["accepted", "rejected"])
def test_reset_applies_once_across_batches(ingest_text, single_record_chunks, monkeypatch, first_line):
    monkeypatch.setattr(batching, "MAX_BATCH_ITEMS", 1)
    ingest_text(TEA_LINE, "--kind", "pairs")
    accepted = ingest_text(first_line + JAM_LINE * 2, "--if-changed", "all", "--json").json["accepted"]
    assert accepted == 2 + (first_line == JAM_LINE)
    result = ingest_text(first_line + JAM_LINE * 2, "--json").json
    assert (result["accepted"], result["already_sent"]) == (0, accepted)


def test_reset_applies_to_file_whose_records_all_have_ids(ingest_text):
    ingest_text('{"text": "ink"}\n')
    content = '{"id": "a", "text": "toner"}\n'
    assert ingest_text(content).exit_code == 1
    assert ingest_text(content, "--if-changed", "all").exit_code == ingest_text(content).exit_code == 0
