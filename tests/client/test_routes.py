"""The client against a real service."""

import io
import sqlite3

import numpy as np
import pytest

from eigenstream import errors
from eigenstream.client import batching
from harness.processes import wait_until
from tests.support.markers import sqlite_only

pytestmark = sqlite_only

TICKETS = [
    {"id": "T-1", "text": "vpn drops on the wifi", "team": "net", "year": np.int64(2020)},
    {"id": "T-2", "text": "printer is out of ink", "team": "desk"},
    {"id": "T-3", "text": "wifi is slow and the vpn drops", "team": "net"},
]


def test_document_model_supports_every_query(client, model):
    assert model.create(rank=8).add_documents(TICKETS, wait=True).visible
    assert model.convergence(wait_s=60).state == next(model.watch()).state == "converged"
    assert model.name in [description.name for description in client.models()]
    assert client.alive()
    assert client.ready()

    assert model.search("ink").hits[0].id == "T-2"
    assert [hit.id for hit in model.search(["vpn"], filter={"year": 2020}).hits] == ["T-1"]
    assert [result.hits[0].id for result in model.search_many(["ink", "slow"]).results] == ["T-2", "T-3"]
    assert model.similar("T-1", limit=1).hits[0].id == "T-3"
    assert model.term("vpn").documents == 2
    assert model.neighbors("printer", limit=1).neighbors[0].term in ("ink", "out", "of")
    assert len(model.components(limit=2, terms=3).components[1].terms) == 3
    assert [(point.id, len(point.coordinates)) for point in model.map(dimensions=2).points] == [
        (ticket["id"], 2) for ticket in TICKETS
    ]
    assert model.resend_set_aside() == model.discard_set_aside() == []
    assert model.rerank("ink", ["vpn", "ink"]).results[0].index == 1

    vectors = model.project(["vpn", "wifi slow"]).vectors
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors.shape == (2, 8)
    np.testing.assert_allclose(
        model.similarity(["vpn", "wifi slow"]), unit_vectors @ unit_vectors.T, atol=1e-5
    )
    assert model.project("one text").vectors.shape == (1, 8)
    assert model.update(rank=4).settings.rank == 4


def test_pairs_and_sentences_accept_plain_python_values(client, model):
    model.add_pairs(
        [("tea", "milk", np.float32(30)), ["tea", "lemon"], {"left": 7, "right": "jam"}], wait=True
    )
    assert model.describe().observations == 32
    milk, lemon = model.probability([("tea", "milk"), ("tea", "lemon")])
    assert milk > lemon
    assert model.next("tea", exclude="milk", limit=1).candidates[0].token == "lemon"
    assert model.components().components[0].left

    ngram_model = client.model(f"{model.name}-words")
    ngram_model.add_sentences(["Reset the router. Reset it.", ["Reset", "IT"]], wait=True)
    assert ngram_model.describe().observations == 3
    assert ngram_model.score(["reset the modem", ["Reset", "IT"]]).oov == 1
    assert ngram_model.next(limit=1).candidates[0].token == "reset"


@pytest.mark.parametrize("id", ["..", "a/../b", "x?y#z %2F", "line\nbreak", "delete", "é"])
def test_special_characters_in_id_are_encoded(model, id):
    model.add_documents([{"id": id, "text": "ink"}, {"id": "other", "text": "jam"}])
    model.update_metadata(id, {"seen": True}, wait=True)
    assert model.document(id).metadata == {"seen": True}
    model.delete_document(id, wait=True)
    assert [hit.id for hit in model.search("ink jam").hits] == ["other"]


def test_snapshot_is_exported_and_imported(client, model, tmp_path):
    model.add_documents(TICKETS, wait=True)
    snapshot = model.take_snapshot("jan")
    model.delete_documents(filter={"team": "net"}, wait=True)
    assert model.snapshots() == [model.snapshot("jan")] == [snapshot]
    assert np.linalg.norm(model.at("jan").embed(["vpn"])) == pytest.approx(1)

    assert model.at("jan").export(tmp_path / "jan.tar") == snapshot.version
    assert client.model(f"{model.name}-copy").import_archive(tmp_path / "jan.tar").observations == 3
    model.at("jan").export(npz_file := io.BytesIO(), "npz")
    assert "vpn" in np.load(io.BytesIO(npz_file.getvalue()))["terms"]

    model.delete_snapshot("jan")
    with pytest.raises(errors.NotFoundError):
        model.at("jan").export(tmp_path / "jan.tar")
    assert [path.name for path in tmp_path.iterdir()] == ["jan.tar"]


def test_client_raises_service_error_classes(client, model):
    with pytest.raises(errors.InvalidInputError) as exc_info:
        model.create(rank=5000)
    assert exc_info.value.param == "rank"
    with pytest.raises(errors.ConflictError):
        model.create("pairs").add_documents(["ink"])
    with pytest.raises(errors.InvalidInputError, match=r"no record was accepted\. Record 1"):
        model.add_pairs([("a", "b", "c", "d")])
    with pytest.raises(errors.InvalidInputError, match="put one record in a list") as exc_info:
        model.add_pairs({"left": "a", "right": "b"})
    assert exc_info.value.param == "records"
    with pytest.raises(errors.InvalidInputError) as exc_info:
        client.model(f"{model.name}/snapshots/jan")
    assert exc_info.value.param == "name"
    model.delete()
    with pytest.raises(errors.NotFoundError):
        model.describe()


def test_rejected_records_are_numbered_across_batches(model, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_ITEMS", 2)
    result = model.add_documents(["a", "b", {}, {}, "c", "d", {}], wait=True)
    assert (result.accepted, [error.line for error in result.errors]) == (4, [3, 4, 7])
    assert [(rejected.first_line, rejected.last_line) for rejected in result.rejected_ranges] == [
        (3, 4),
        (7, 7),
    ]
    assert result.visible
    assert [model.document(id).text for id in result.ids] == list("abcd")


def test_slow_iterator_is_sent_incrementally(model):
    def generate_slowly():
        for count in (1, 2):
            yield f"word{count}"
            wait_until(lambda expected=count: model.describe().observations == expected, 30)

    batches = []
    assert model.create().add_documents(generate_slowly(), wait=True, on_batch=batches.append).ids == []
    assert [len(batch.ids) for batch in batches] == [1, 1]


def test_iterator_is_read_on_caller_thread_and_sent_until_it_raises(model):
    def generate_and_fail():
        yield from cursor
        raise OSError("the disk is gone")

    cursor = sqlite3.connect(":memory:").execute("VALUES ('a', 'b'), ('a', 'c')")
    with pytest.raises(OSError, match="confirmed the first 2 records"):
        model.add_pairs(generate_and_fail())
    assert model.convergence(wait_s=60).observations == 2


def test_row_tuple_and_unordered_pair_are_rejected(model):
    with pytest.raises(errors.InvalidInputError, match="looks like a row"):
        model.add_documents([("T-1", "vpn drops")])
    result = model.add_pairs([{"tea", "milk"}, (1, 2), (1, 3)], wait=True)
    assert [error.line for error in result.errors] == [1]
    assert [candidate.token for candidate in model.next(1, exclude=2).candidates] == ["3"]
