"""A snapshot gives the responses that the model gave, whatever happens to the model later."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import ModelApi, assert_problem, assert_success
from harness.processes import wait_until
from tests.support.examples import (
    collect_responses,
    create_trained_model,
    generate_records,
    get_snapshot_handle,
    take_snapshot,
    write_and_settle,
)
from tests.support.markers import sqlite_only


def get_model_directory(service, model):
    return service.data_dir / "models" / model.name


@pytest.mark.parametrize("variant", ["documents", "pairs", "ngrams"])
@sqlite_only
def test_snapshot_responses_match_model_at_creation(service, variant):
    model = create_trained_model(service.http, variant)
    original_responses = collect_responses(model, variant)
    description = model.get()
    handle = take_snapshot(model)
    write_and_settle(model, variant, seed=1)
    assert collect_responses(handle, variant) == original_responses
    assert handle.get() == description | {"name": handle.name}
    assert (
        collect_responses(get_snapshot_handle(model, "live"), variant)
        == collect_responses(model, variant)
        != original_responses
    )


@sqlite_only
def test_snapshot_hard_links_parts_of_live_model(service):
    model = create_trained_model(service.http, "documents")
    take_snapshot(model)
    directory = get_model_directory(service, model)
    linked_files = list(directory.glob("snapshots/*/*/*"))
    assert linked_files
    assert all(file.samefile(directory / "parts" / file.name) for file in linked_files)


def test_snapshots_are_listed_described_and_deleted(service, model_api):
    model_api.write(["one"])
    creation_response = model_api.post("snapshots", name="jan")
    assert (creation_response.status_code, creation_response.json()["model"]) == (
        201,
        f"{model_api.name}@jan",
    )
    model_api.write(["two"])
    assert_problem(model_api.post("snapshots", name="jan"), 409, "snapshot_exists")
    take_snapshot(model_api, "feb")
    descriptions = model_api.get("snapshots")["snapshots"]
    assert [(snapshot["name"], snapshot["observations"]) for snapshot in descriptions] == [
        ("jan", 1),
        ("feb", 2),
    ]
    assert model_api.get("snapshots/jan") == descriptions[0] == creation_response.json()

    assert model_api.http.delete(f"{model_api.path}/snapshots/jan").status_code == 204
    assert sorted(path.suffix for path in get_model_directory(service, model_api).glob("snapshots/*/*")) == [
        "",
        ".json",
    ]
    assert_problem(model_api.http.delete(f"{model_api.path}/snapshots/jan"), 404, "snapshot_not_found")
    assert_problem(
        get_snapshot_handle(model_api, "jan").post("search", query="one"), 404, "snapshot_not_found"
    )
    assert take_snapshot(model_api).get()["observations"] == 2


@pytest.mark.parametrize("name", ["live", "", "..", "../x", "Jan", "a@b", "a\n", "x" * 64])
@sqlite_only
def test_invalid_snapshot_name_is_rejected_on_creation(model_api, name):
    assert assert_problem(model_api.create().post("snapshots", name=name), 422)["param"] == "name"
    assert model_api.get("snapshots") == {"snapshots": [], "unreadable": {}}


@pytest.mark.parametrize("snapshot", ["", "..", "a@b"])
@sqlite_only
def test_invalid_snapshot_name_is_rejected_on_lookup(model_api, snapshot):
    assert_problem(
        model_api.http.get(get_snapshot_handle(model_api.create(), snapshot).path), 422, "invalid_input"
    )


@pytest.mark.parametrize("snapshot", ["jan", "live"])
def test_snapshot_rejects_every_write(model_api, snapshot):
    model_api.write(["one"])
    take_snapshot(model_api)
    path, http = get_snapshot_handle(model_api, snapshot).path, model_api.http
    for response in (
        http.post(f"{path}/documents", json={"text": "two"}),
        http.post(f"{path}/snapshots", json={"name": "feb"}),
        http.post(f"{path}/documents/delete", json={"ids": ["a"]}),
        http.patch(f"{path}/documents/a", json={"metadata": {"team": "net"}}),
        http.put(path),
        http.patch(path, json={"rank": 3}),
        http.delete(path),
    ):
        assert f"send changes to {model_api.name}," in assert_problem(response, 422, "read_only")["detail"]
    assert model_api.wait_until_settled()["observations"] == 1


def test_model_deletion_removes_snapshots_even_if_interrupted(service, model_api, tmp_path):
    model_api.write(["one"])
    handle, snapshots_directory = (
        take_snapshot(model_api),
        get_model_directory(service, model_api) / "snapshots",
    )
    shutil.copytree(snapshots_directory, tmp_path / "leftover")
    model_api.http.delete(model_api.path)
    assert not list(snapshots_directory.iterdir())
    assert_problem(model_api.http.get(handle.path), 404, "model_not_found")

    shutil.copytree(tmp_path / "leftover", snapshots_directory, dirs_exist_ok=True)
    assert_problem(model_api.create().http.get(handle.path), 404, "snapshot_not_found")
    assert take_snapshot(model_api).get()["observations"] == 0
    assert len(list(snapshots_directory.iterdir())) == 1


def test_orphaned_snapshot_files_are_deleted_only_when_old(service, model_api):
    model_api.write(["one"])
    handle = take_snapshot(model_api)
    [directory] = get_model_directory(service, model_api).glob("snapshots/*")
    (directory / "old").mkdir()
    (directory / "old.draft").touch()
    for path in directory.iterdir():
        os.utime(path, (0, 0))
    expected_names = {path.name for path in directory.iterdir()} - {"old", "old.draft"} | {"new"}
    (directory / "new").mkdir()
    take_snapshot(model_api, "feb")
    model_api.http.delete(f"{model_api.path}/snapshots/feb")
    assert {path.name for path in directory.iterdir()} == expected_names
    assert handle.search_scores("one")


def test_missing_part_is_reported_without_endless_retries(forked_service):
    # The shared service has so many models that it scrubs them only once a minute.
    forked_service.start("api")
    forked_service.start("worker")
    model = create_trained_model(forked_service.http, "documents")
    take_snapshot(model)
    for file in get_model_directory(forked_service, model).glob("parts/*"):
        file.unlink()
    wait_until(lambda: model.post("search", query="w1").is_error)
    assert_problem(model.post("snapshots", name="feb"), 500, "storage_error")


@sqlite_only
def test_snapshots_created_during_writes_are_consistent(model_api):
    model_api.create(rank=4)
    with ThreadPoolExecutor(1) as pool:
        write_future = pool.submit(
            lambda: [model_api.write([record | {"text": "all"}]) for record in generate_records("documents")]
        )
        handles = [take_snapshot(model_api, f"s{number}") for number in range(40)]
        write_future.result()
    for handle in handles:
        assert len(handle.search_scores("all", limit=100)) == handle.get()["observations"]


def test_snapshot_survives_crash(forked_service):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    model = ModelApi(forked_service.http)
    model.write([{"id": "a", "text": "vpn drops"}])
    handle = take_snapshot(model)
    model.write([{"id": "a", "text": "printer jams"}])
    for process in processes:
        forked_service.kill(process)
    forked_service.start("api")
    assert assert_success(forked_service.http.get(f"{handle.path}/documents/a"))["text"] == "vpn drops"
