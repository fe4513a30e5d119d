"""A publisher's model is always that of its latest version, and never derives from a corrupt part."""

import errno

import pytest

from eigenstream.errors import CorruptionError
from eigenstream.models import registry
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.workers.publisher import OwnershipLostError
from tests.support import corpora
from tests.support.files import flip_bit, get_part_path

RECORDS = [
    *corpora.generate_texts(400),
    {"text": "w2", "note": "xylophonist"},
    {"id": "target", "text": "w1 w2"},
]


def test_model_that_cannot_be_mapped_is_not_committed(deployment, monkeypatch):
    def raise_too_many_files(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    stream = deployment.create_model("m", DocumentSettings(rank=2))
    publisher = deployment.claim_model(stream)
    updated_model = publisher.get_model().learn(["vpn drops"])
    with monkeypatch.context() as patch:
        patch.setattr(registry, "restore_model", raise_too_many_files)
        with pytest.raises(OSError, match="open files"):
            publisher.publish_model(updated_model, offset=1)
    assert (publisher.get_model().observations, deployment.get_manifest(stream).offset) == (0, 0)
    publisher.publish_model(updated_model, offset=1)
    assert (publisher.get_model().observations, deployment.get_manifest(stream).offset) == (1, 1)


def test_later_claim_invalidates_earlier_claim(deployment):
    stream = deployment.create_model("m", DocumentSettings(rank=2))
    first, second = deployment.claim_model(stream), deployment.claim_model(stream)
    with pytest.raises(OwnershipLostError):
        first.get_model()
    assert second.get_model().observations == 0


def test_compaction_of_corrupt_mapped_part_is_not_committed(deployment):
    stream = deployment.create_trained_model("m", RECORDS)
    publisher = deployment.claim_model(stream)
    path = get_part_path(deployment.data_dir, "m", "data/0")
    flip_bit(path, path.read_bytes().index(b"xylophonist"))
    # A small write does not read the parts that it retains.
    publisher.publish_model(publisher.get_model().learn([{"id": "target", "text": "w3"}]))
    with pytest.raises(CorruptionError):
        publisher.publish_model(publisher.get_model().erase_removed())
    manifest = deployment.get_manifest(stream)
    assert (manifest.corruption.files, manifest.parts["data/0"]) == ((path.name,), path.name)


@pytest.mark.parametrize("has_new_basis", [False, True])
def test_replaced_projection_is_verified_unless_basis_changes(deployment, has_new_basis):
    stream = deployment.create_trained_model("m", RECORDS)
    publisher = deployment.claim_model(stream)
    flip_bit(get_part_path(deployment.data_dir, "m", "projection/0"))
    model = publisher.get_model().learn([{"id": "target", "text": "w3"}])
    if has_new_basis:
        publisher.publish_model(model.learn(corpora.generate_texts(100)).settled())
        assert deployment.get_manifest(stream).corruption is None
    else:
        with pytest.raises(CorruptionError):
            publisher.publish_model(model.erase_removed())


@pytest.mark.parametrize(("applies_backlog", "expected_count"), [(True, 1), (False, 0)])
def test_claim_counts_only_if_it_applies_the_backlog(deployment, applies_backlog, expected_count):
    stream = deployment.create_model("m", DocumentSettings(rank=2))
    deployment.append_batch(stream, {})
    deployment.claim_model(stream, applies_backlog=applies_backlog).close()
    assert deployment.get_manifest(stream).claim_count == expected_count
