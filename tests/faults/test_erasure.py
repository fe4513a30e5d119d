"""Text that is deleted, replaced or never stored leaves every file, and is in no new export."""

import io
from contextlib import closing

import numpy as np
import pytest

from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage
from eigenstream.storage.store import Store
from harness.api import ModelApi, assert_success
from harness.processes import wait_until
from harness.stored_text import contains_text, find_files_containing
from tests.faults import poison
from tests.faults.writers import RetryingWriter, write_in_background
from tests.support import corpora

SECRET = "xylophonist"
IN_TEXT = {"id": "target", "text": f"w1 w2 {SECRET}"}
IN_METADATA = {"id": "target", "text": "w1 w2", "ssn": SECRET}
REMOVALS = {
    "delete": (IN_TEXT, "DELETE", "documents/target", None),
    "delete by filter": (IN_METADATA, "POST", "documents/delete", {"filter": {"ssn": SECRET}}),
    "replace": (IN_TEXT, "POST", "documents", {"id": "target", "text": "w3"}),
    "patch": (IN_METADATA, "PATCH", "documents/target", {"metadata": {"ssn": None}}),
    "resend without the field": (IN_METADATA, "POST", "documents", {"id": "target", "text": "w1 w2"}),
}
sqlite_only = pytest.mark.parametrize("redis", ["sqlite"], indirect=True)


def start_with_short_erasure_delays(service, redis):
    service.configure(compaction_interval_s=0.5, purge_delay_s=0.5)
    if redis:
        # Compression would hide the text from the search of the files.
        redis.execute_command("CONFIG", "SET", "rdbcompression", "no")
    service.start("api")
    service.start("worker")


def create_model_with_secret(service, removal, **settings):
    """Create a model too large for a write to refine it immediately, which would also erase the text."""
    model = ModelApi(service.http).create(rank=4, **settings)
    model.write([*corpora.generate_texts(400), REMOVALS[removal][0]])
    model.wait_until_settled()
    return model


def remove_secret(model, removal):
    _, method, route, body = REMOVALS[removal]
    assert_success(model.http.request(method, f"{model.path}/{route}", json=body, params={"wait": True}))


def export_model(model, file_format, name=None):
    response = model.http.get(f"/v1/models/{name or model.name}/export", params={"format": file_format})
    return response.raise_for_status().content


def test_removed_text_leaves_every_file_under_continuing_writes(forked_service, redis, tmp_path):
    start_with_short_erasure_delays(forked_service, redis)
    models = {removal: create_model_with_secret(forked_service, removal) for removal in REMOVALS}
    assert any("parts" in path for path in find_files_containing(tmp_path, SECRET))
    assert any("parts" not in path for path in find_files_containing(tmp_path, SECRET))
    writer = RetryingWriter(forked_service.http, "documents")

    def write_and_check():
        for model in models.values():
            model.write(["w1 w5"], wait=False)
        return not find_files_containing(tmp_path, SECRET)

    with write_in_background([writer]):
        for removal, model in models.items():
            remove_secret(model, removal)
        wait_until(write_and_check, timeout_s=60)
    writer.assert_exactly_once()


@sqlite_only
def test_no_new_export_snapshot_or_response_has_removed_text(forked_service):
    forked_service.start("api")
    forked_service.start("worker")
    for removal in REMOVALS:
        model = create_model_with_secret(forked_service, removal)
        assert_success(model.post("snapshots", name="before"))
        remove_secret(model, removal)
        assert_success(model.post("snapshots", name="after"))
        archive = export_model(model, "archive")
        assert not contains_text(archive + export_model(model, "word2vec"), SECRET)
        assert SECRET not in np.load(io.BytesIO(export_model(model, "npz")))["terms"]
        assert SECRET not in str(
            [model.get("components", terms=5000), model.post_query("neighbors", term="w1", limit=5000)]
        )
        assert contains_text(export_model(model, "archive", f"{model.name}@before"), SECRET)
        model.http.delete(f"{model.path}/snapshots/before").raise_for_status()
        assert (
            find_files_containing(forked_service.data_dir / "models" / model.name / "snapshots", SECRET) == []
        )
        copy = assert_success(model.http.post(f"{model.path}-copy/import", content=archive))
        assert copy["observations"] == model.get()["observations"]


@sqlite_only
def test_shutdown_erases_text_before_compaction_is_due(forked_service):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    for removal in ("delete", "patch"):
        remove_secret(create_model_with_secret(forked_service, removal), removal)
    deleted_model = create_model_with_secret(forked_service, "delete")
    deleted_model.http.delete(deleted_model.path).raise_for_status()
    # A model with store false retains each word, but not their order.
    ModelApi(forked_service.http).create(store=False).write(["first, then second"])
    assert find_files_containing(forked_service.data_dir, SECRET)
    for process in processes:
        process.terminate()
        assert process.wait() == 0
    assert find_files_containing(forked_service.data_dir, SECRET) == []
    assert find_files_containing(forked_service.data_dir, "first, then second") == []


def test_interrupted_deletion_is_completed(forked_service, redis):
    api = forked_service.start("api")
    model = ModelApi(forked_service.http)
    model.write([IN_TEXT], wait=False)
    forked_service.kill(api)
    version_store = Store(forked_service.data_dir).get_version_store(model.name)
    version_store.commit_version(
        tombstone := version_store.get_latest_manifest().create_successor(deleted=True, settings={})
    )
    with closing(
        open_storage(ServiceSettings(data_dir=forked_service.data_dir, redis=redis and redis.url))[1]
    ) as log:
        assert log.wal.get_status(tombstone.stream).backlog_bytes > 0
        forked_service.start("api")
        wait_until(lambda: log.wal.get_status(tombstone.stream) is None)


def test_later_writes_supersede_the_documents_of_a_dead_letter(forked_service, redis, tmp_path):
    forked_service.start("api")
    forked_service.prepare = poison.install
    worker = forked_service.start("worker")
    model = ModelApi(forked_service.http)
    dead_letter = [
        {"id": "poisoned", "text": "RAISE"},
        {"id": "replaced", "text": SECRET},
        {"id": "deleted", "text": SECRET},
        {"id": "filtered", "text": SECRET, "team": "net"},
    ]
    model.write(dead_letter)
    model.write([{"id": "replaced", "text": "newer"}])
    model.post_query("documents/delete", ids=["deleted"])
    model.post_query("documents/delete", filter={"team": "net"})
    assert [batch["records"] for batch in model.wait_until_settled()["set_aside"]] == [4]
    worker.terminate()
    worker.wait()
    assert find_files_containing(forked_service.data_dir, SECRET) == []
    forked_service.prepare = None
    forked_service.start("worker")
    model.post_query("set-aside/resend")
    assert (model.wait_until_settled()["observations"], model.get("documents/replaced")["text"]) == (
        2,
        "newer",
    )


def test_deleted_sentence_leaves_every_file(forked_service, redis, tmp_path):
    start_with_short_erasure_delays(forked_service, redis)
    model, text = ModelApi(forked_service.http, "sentences"), f"Ask {SECRET} and X{SECRET}."
    model.write([*corpora.generate_texts(100), text])
    assert find_files_containing(tmp_path, SECRET)
    model.post_query("sentences/delete", text=text)
    wait_until(lambda: not find_files_containing(tmp_path, SECRET), timeout_s=60)
