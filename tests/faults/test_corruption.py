"""A corrupt derived part is rebuilt. Corrupt primary data makes a model unreadable, and loses no more."""

import pytest

from eigenstream import Client
from eigenstream.storage.store import Store
from harness.api import ModelApi, assert_problem, assert_success, encode_ndjson
from harness.processes import wait_until
from tests.support import corpora
from tests.support.examples import create_trained_model
from tests.support.files import flip_bit, get_part_path

pytestmark = pytest.mark.parametrize("redis", ["sqlite"], indirect=True)

DOCUMENTS = [
    {"id": f"d{index}", "text": text, "row": index} for index, text in enumerate(corpora.generate_texts(400))
]


def create_model(service):
    model = ModelApi(service.http).create(rank=4, language="english", tolerance=1e-4)
    model.write([*DOCUMENTS, {"id": "target", "text": "the xylophonist"}])
    model.wait_until_settled()
    return model


def list_unreadable(service):
    return assert_success(service.http.get("/v1/models"))["unreadable"]


def test_each_corrupt_derived_part_is_rebuilt(forked_service):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    roles = ["basis", "fit", "terms/0", "projection/0", "stop_words", "data/0"]
    models = {role: create_model(forked_service) for role in roles}
    expected_hits = models["basis"].search_scores("w3 w5")
    count_models = {
        role: create_trained_model(forked_service.http, kind)
        for role, kind in [("left", "pairs"), ("low_rank", "ngrams")]
    }
    expected_values = {role: model.get_singular_values() for role, model in count_models.items()}
    for process in processes:
        forked_service.kill(process)
    for role, model in (models | count_models).items():
        path = get_part_path(forked_service.data_dir, model.name, role)
        # The end of a data part holds its postings.
        flip_bit(path, path.stat().st_size - 100)
    get_part_path(forked_service.data_dir, models["fit"].name, "fit").unlink()

    forked_service.start("api")
    assert assert_problem(models["basis"].post("search", query="w1"), 503)["code"] == "reindexing"
    models["basis"].write([{"id": "late", "text": "w1", "learn": False, "index": False}], wait=False)
    forked_service.start("worker")
    for model in models.values():
        assert model.wait_until_settled()["state"] == "converged"
        assert model.search_scores("w3 w5") == pytest.approx(expected_hits, abs=0.01)
    assert models["basis"].get("documents/late")["text"] == "w1"
    for role, model in count_models.items():
        assert model.wait_until_settled()["state"] == "converged"
        assert model.get_singular_values() == pytest.approx(expected_values[role], rel=0.01)
    assert list_unreadable(forked_service) == {}


def test_corruption_is_detected_by_running_processes(forked_service):
    forked_service.start("api")
    forked_service.start("worker")
    model = create_model(forked_service)
    model.search_scores("w1")
    flip_bit(path := get_part_path(forked_service.data_dir, model.name, "basis"))
    wait_until(lambda: not path.exists())
    assert model.wait_until_settled()["state"] == "converged"


def test_model_with_corrupt_text_rejects_writes_and_exports_intact_documents(forked_service, tmp_path):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    model, unstored_model = (
        create_model(forked_service),
        create_trained_model(forked_service.http, "documents-unstored"),
    )
    for process in processes:
        forked_service.kill(process)
    path = get_part_path(forked_service.data_dir, model.name, "data/0")
    flip_bit(path, offset := path.read_bytes().index(b"target"))
    flip_bit(get_part_path(forked_service.data_dir, unstored_model.name, "basis"))

    forked_service.start("api")
    forked_service.start("worker")
    wait_until(lambda: len(list_unreadable(forked_service)) == 2)
    assert "1 of its 401 documents" in list_unreadable(forked_service)[model.name]
    for response in (
        model.send(encode_ndjson(DOCUMENTS)),
        model.post("search", query="w1"),
        unstored_model.send(b'{"text": "a"}'),
    ):
        assert_problem(response, 500, "storage_error")
    with Client(forked_service.url) as client:
        with pytest.warns(UserWarning, match="omits 1 of"):
            client.model(model.name).export(tmp_path / "intact.tar")
        assert client.model("copy").import_archive(tmp_path / "intact.tar").observations == 400
    copy = ModelApi(forked_service.http, name="copy")
    assert copy.get("documents/d399")["metadata"] == {"row": 399}
    assert copy.wait_until_settled()["state"] == "converged"

    flip_bit(path, offset)
    wait_until(
        lambda: (
            not Store(forked_service.data_dir).get_version_store(model.name).get_latest_manifest().corruption
        )
    )
    assert list(model.search_scores("xylophonist", limit=1)) == ["target"]
