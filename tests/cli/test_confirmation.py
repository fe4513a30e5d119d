"""``ingest`` trusts its state file only as far as the model confirms it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from eigenstream import Client
from tests.faults import poison
from tests.support.forks import ForkedService

RECORD_FACTORIES = {
    "documents": lambda index: {"text": f"word{index % 7}", "team": index % 2},
    "pairs": lambda index: {"left": f"user{index % 7}", "right": "tea"},
    "ngrams": lambda index: {"text": f"word{index % 7} again"},
}
parametrize_kind = pytest.mark.parametrize("kind", RECORD_FACTORIES)


@pytest.fixture
def service(tmp_path):
    with closing(ForkedService(tmp_path / "data")) as service:
        service.processes = [service.start("api"), service.start("worker")]
        yield service


@pytest.fixture
def ingest_records(run_cli):
    def write_and_ingest(kind, record_count, *options, model="m", start=0):
        """Return the number of accepted records, and the model's observations afterwards."""
        lines = [
            json.dumps(RECORD_FACTORIES[kind](index)) + "\n" for index in range(start, start + record_count)
        ]
        Path("records.jsonl").write_text("".join(lines))
        result = run_cli("ingest", model, "records.jsonl", "--kind", kind, "--wait", "--json", *options)
        assert result.exit_code == 0, result.stderr
        return result.json["accepted"], run_cli("status", model, "--json").json["observations"]

    return write_and_ingest


def replace_directory(service, source, target):
    """Replace ``target`` with a copy of ``source`` while the service is stopped."""
    for process in service.processes:
        service.kill(process)
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    service.processes = [service.start("api"), service.start("worker")]


def restart_worker(service, prepare):
    """Replace the worker with one that calls ``prepare`` first."""
    service.kill(service.processes[1])
    service.prepare = prepare
    service.processes[1] = service.start("worker")


@parametrize_kind
def test_records_lost_by_restore_are_sent_again(service, run_cli, ingest_records, tmp_path, kind):
    assert ingest_records(kind, 10) == (10, 10)
    replace_directory(service, service.data_dir, tmp_path / "early")
    assert ingest_records(kind, 20) == (10, 20)
    replace_directory(service, service.data_dir, tmp_path / "late")
    replace_directory(service, tmp_path / "early", service.data_dir)
    # Another writer advances the log past the offset of the lost records.
    run_cli("ingest", "m", "-", stdin=(json.dumps(RECORD_FACTORIES[kind](0)) + "\n") * 15)
    assert ingest_records(kind, 20) == (10, 35)
    assert ingest_records(kind, 20) == (0, 35)
    replace_directory(service, tmp_path / "late", service.data_dir)
    assert ingest_records(kind, 21) == (1, 21)


@parametrize_kind
def test_imported_model_receives_only_records_missing_from_archive(run_cli, ingest_records, kind):
    ingest_records(kind, 10)
    run_cli("export", "m", "early.tar")
    ingest_records(kind, 20)
    run_cli("export", "m", "late.tar")
    run_cli("delete", "m", "--yes")
    run_cli("import", "m", "late.tar")
    run_cli("import", "copy", "early.tar")
    assert ingest_records(kind, 20) == (0, 20)
    assert ingest_records(kind, 20, model="copy") == (10, 20)
    assert ingest_records(kind, 25) == (5, 25)


@parametrize_kind
def test_if_changed_all_applies_only_to_later_archives(run_cli, ingest_records, kind):
    ingest_records(kind, 3)
    run_cli("export", "m", "early.tar")
    assert ingest_records(kind, 4, "--if-changed", "all", start=3) == (4, 7)
    run_cli("export", "m", "late.tar")
    run_cli("delete", "m", "--yes")
    run_cli("import", "m", "early.tar")
    run_cli("import", "copy", "late.tar")
    assert ingest_records(kind, 3) == (0, 3)
    assert ingest_records(kind, 4, model="copy", start=3) == (0, 7)


def test_removed_documents_are_sent_again_but_updated_ones_are_not(service, run_cli, ingest_records):
    ingest_records("documents", 20)
    preview = run_cli("remove", "m", "--filter", '{"team": 1}', "--dry-run")
    assert preview.stdout == "m: 10 documents would be removed\n"
    assert ingest_records("documents", 20) == (0, 20)
    run_cli("remove", "m", "--filter", '{"team": 1}')
    with Client(service.url) as client:
        model = client.model("m")
        model.update_metadata(model.search("word0").hits[0].id, {"seen": True}, wait=True)
        assert ingest_records("documents", 20) == (10, 20)
        assert model.delete_documents(filter={"team": 1}, dry_run=True).matched == 10
    assert ingest_records("documents", 20) == (0, 20)


def test_records_in_backlog_are_not_sent_again(service, run_cli, ingest_records):
    ingest_records("documents", 5)
    service.kill(service.processes[1])
    Path("records.jsonl").write_text(Path("records.jsonl").read_text() * 2)
    assert [run_cli("ingest", "m", "records.jsonl", "--json").json["accepted"] for _ in range(2)] == [5, 0]


@pytest.mark.parametrize(("method", "expected_accepted"), [("resend_set_aside", 0), ("discard_set_aside", 2)])
def test_dead_letter_records_are_sent_again_only_after_discard(service, run_cli, method, expected_accepted):
    restart_worker(service, poison.install)
    Path("records.jsonl").write_text('{"text": "RAISE"}\n{"text": "ink"}\n')
    arguments = "ingest", "m", "records.jsonl", "--wait", "--json"
    assert len(run_cli(*arguments).json["set_aside"]) == 1
    assert run_cli(*arguments).json["accepted"] == 0

    restart_worker(service, None)
    with Client(service.url) as client:
        model = client.model("m")
        getattr(model, method)()
        model.convergence(wait_s=60)
        assert run_cli(*arguments).json["accepted"] == expected_accepted
        assert model.describe().observations == 2


def test_removed_document_does_not_block_file_with_same_id(run_cli):
    for year in ("2023", "2024"):
        Path(year).mkdir()
        Path(year, "notes.txt").write_text(f"written in {year}")
    run_cli("ingest", "m", "2023", "--wait")
    run_cli("remove", "m", "notes.txt")
    assert run_cli("ingest", "m", "2024").exit_code == 0
