"""Part files that no manifest references are work, as long as a claim can delete them."""

import pytest

from eigenstream.workers.work_scanner import MAX_CLEANUP_ATTEMPTS, WorkScanner, WorkType
from harness.processes import wait_until


@pytest.fixture
def stream(deployment):
    return deployment.create_trained_model("m", ["vpn drops", "printer jams"])


@pytest.fixture
def scanner(deployment):
    return WorkScanner(deployment.store, deployment.log)


def add_part_file(deployment, stream, file="1-replaced"):
    (deployment.get_parts_directory(stream) / file).write_text("removed text")


def test_worker_deletes_unused_parts_of_settled_model(deployment, stream):
    add_part_file(deployment, stream)
    deployment.start_worker()
    wait_until(lambda: not deployment.list_unused_parts(stream), timeout_s=30)


@pytest.mark.parametrize("file", [".DS_Store", "999-imported"])
def test_file_that_claim_would_not_delete_is_not_work(deployment, stream, scanner, file):
    add_part_file(deployment, stream, file)
    assert scanner.find_work("m") is None


def test_cleanup_attempts_are_limited(deployment, stream, scanner):
    add_part_file(deployment, stream)
    for _ in range(MAX_CLEANUP_ATTEMPTS):
        assert [scanner.find_work("m") for _ in range(5)] == [WorkType.CLEANUP] * 5
        deployment.claim_model(stream)
    assert scanner.find_work("m") is None


def test_parts_are_listed_once_per_clean_version(deployment, stream, scanner, monkeypatch):
    objects, listed_directories = deployment.store.objects, []
    list_children = objects.list_children
    monkeypatch.setattr(
        objects, "list_children", lambda prefix: listed_directories.append(prefix) or list_children(prefix)
    )
    assert [scanner.find_work("m") for _ in range(3)] == [None] * 3
    assert listed_directories.count("models/m/parts") == 1


def test_parts_of_deleted_model_are_deleted_without_claim(deployment, stream, scanner):
    deployment.delete_model(stream)
    assert scanner.find_work("m") is None
    assert deployment.list_unused_parts(stream) == set()
