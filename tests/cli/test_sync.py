"""``ingest --sync`` makes a model match its source, and removes nothing else."""

import shutil
from pathlib import Path

import pytest

from eigenstream import Client
from tests.support.markers import sqlite_only
from tests.support.workbooks import build_workbook

pytestmark = sqlite_only


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


@pytest.fixture
def model(service, model_name):
    with Client(service.url) as client:
        yield client.model(model_name).create(rank=2, language=None)


@pytest.fixture
def sync_paths(run_cli, model):
    def run_sync(*arguments):
        """Return the numbers of sent and removed documents."""
        result = run_cli("ingest", model.name, "--sync", "--json", *arguments).json
        return result["accepted"], result["removed"]

    return run_sync


def list_texts(model):
    """Return the sorted texts of ``model``, without the word "ink" that each test document begins with."""
    model.convergence(wait_s=30)
    return sorted(hit.text.removeprefix("ink ") for hit in model.search("ink", limit=99, min_score=-1).hits)


def test_model_matches_changed_directory(run_cli, model, sync_paths):
    write_files(
        {f"docs/{name}.txt": f"ink {name}" for name in ("deleted", "renamed", "emptied", "edited", "same")}
    )
    write_files(
        {"docs/ids.csv": "id,text\n1,ink one\n2,ink two\n", "docs/rows.csv": "text\nink a\nink a\nink b\n"}
    )
    write_files({"docs/old.csv": "text\nink old\n"})
    run_cli("ingest", model.name, "docs")
    Path("docs/deleted.txt").unlink()
    Path("docs/old.csv").unlink()
    Path("docs/renamed.txt").rename("docs/new.txt")
    write_files({"docs/emptied.txt": "", "docs/edited.txt": "ink new"})
    write_files({"docs/ids.csv": "id,text\n2,ink two\n", "docs/rows.csv": "text\nink c\nink a\n"})
    assert sync_paths("docs") == (3, 7)
    assert sync_paths("docs") == (0, 0)
    assert list_texts(model) == ["a", "c", "new", "renamed", "same", "two"]


def test_documents_of_other_writers_and_sources_are_retained(run_cli, model, sync_paths):
    write_files(
        {f"docs/{name}": f"ink {name}" for name in ("a", "taken", "moved", "sub/b")} | {"other/c": "ink c"}
    )
    sync_paths("docs", "other")
    sync_paths("docs/sub")
    model.add_documents(
        [{"id": "taken", "text": "ink mine"}, {"id": "own", "text": "ink own", "path": "own"}]
    )
    Path("docs/moved").rename("other/moved")
    sync_paths("other", "--replace")
    Path("docs/taken").unlink()
    shutil.rmtree("docs/sub")
    assert sync_paths("docs") == (0, 1)
    assert list_texts(model) == ["a", "c", "mine", "moved", "own", "sub/b"]


def test_unreadable_excluded_or_absent_input_removes_nothing(run_cli, model, sync_paths):
    write_files({"docs/a.txt": "ink a", "docs/b.md": "ink b", "docs/c.jsonl": '{"id": 1, "text": "ink c"}\n'})
    write_files({"docs/d.txt": "ink d", "docs/e.csv": "text\nink e\n"})
    sync_paths("docs")
    write_files(
        {"docs/c.jsonl": '{"id": 1, "text": \n', "docs/d.txt": "\0" * 9, "docs/e.csv": "body\nink e\n"}
    )
    Path("docs/b.md").unlink()
    assert sync_paths("docs", "--exclude", "*.md") == (0, 0)
    shutil.rmtree("docs")
    assert run_cli("ingest", model.name, "docs", "--sync").exit_code == 1
    for files in ({"docs/.keep": ""}, {"docs/a.txt": ""}):
        write_files(files)
        assert run_cli("ingest", model.name, "docs", "--sync").exit_code == 1
    assert list_texts(model) == list("abcde")


@pytest.mark.parametrize(("id_header", "removed_counts"), [("id", [1, 0]), ("number", [0, 1])])
def test_sync_of_one_sheet_retains_other_sheets(model, sync_paths, id_header, removed_counts):
    header = [id_header, "text"]
    sheets = {"old": [header, [1, "ink a"]], "new": [header, [2, "ink b"], [3, "ink c"]]}
    Path("a.xlsx").write_bytes(build_workbook(sheets))
    assert [sync_paths("a.xlsx", "--sheet", name) for name in sheets] == [(1, 0), (2, 0)]
    sheets["new"].pop()
    Path("a.xlsx").write_bytes(build_workbook(sheets))
    assert [sync_paths("a.xlsx", *options)[1] for options in (["--sheet", "new"], [])] == removed_counts
    assert list_texts(model) == ["a", "b"]


def test_shortened_file_loses_former_passages_without_sync(run_cli, model):
    for text in ("ink one\n\nink two\n\nink three", "ink four"):
        write_files({"a.txt": text})
        run_cli("ingest", model.name, "a.txt", "--chunk-size", "12")
    assert list_texts(model) == ["four"]


def test_sync_repairs_model_after_removal_and_import(run_cli, model, sync_paths):
    write_files({f"docs/{name}": f"ink {name}" for name in "abcd"})
    sync_paths("docs", "--wait")
    run_cli("export", model.name, "early.tar")
    write_files({"docs/a": "ink edited", "docs/b": "ink edited too"})
    sync_paths("docs")
    Path("docs/b").unlink()
    model.delete_document("c")
    model.update_metadata("d", {"seen": True})
    assert sync_paths("docs") == (1, 1)
    assert model.document("d").metadata["seen"]
    model.delete()
    run_cli("import", model.name, "early.tar")
    assert sync_paths("docs")[1] == 1
    assert list_texts(model) == ["c", "d", "edited"]


def test_rejected_and_repeated_ids_are_sent_on_every_sync(run_cli, model, sync_paths):
    lines = ['{"id": 1, "text": "ink first"}', '{"id": 1, "text": "ink last"}', '{"id": 2, "text": "ink b"}']
    write_files({"a.jsonl": "\n".join(lines)})
    sync_paths("a.jsonl", "--replace")
    write_files({"a.jsonl": "\n".join(lines).replace('"ink b"', "5")})
    assert [run_cli("ingest", model.name, "a.jsonl", "--sync", "--replace").exit_code for _ in range(2)] == [
        1,
        1,
    ]
    assert list_texts(model) == ["b", "last"]


def test_sync_requires_stored_documents_and_named_input(run_cli, model_name):
    assert "--name" in run_cli("ingest", model_name, "-", "--sync", stdin="ink\n").stderr
    assert "omit --sync" in run_cli("ingest", model_name, "-", "--sync", "--kind", "pairs").stderr
