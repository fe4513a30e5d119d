"""Recording corruption while a worker goes on committing versions."""

from contextlib import closing

import pytest

from eigenstream import integrity
from eigenstream.models import registry
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.settings import ServiceSettings
from eigenstream.storage import bundle
from eigenstream.storage.backends import open_storage
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.store import Store
from tests.support.versions import corrupt_object


@pytest.fixture
def log(tmp_path):
    with closing(open_storage(ServiceSettings(data_dir=tmp_path))[1]) as log:
        yield log


@pytest.fixture
def rewrite_parts(tmp_path):
    """A function that commits a version of model m with new files for ``roles``, as a worker does."""
    version_store = Store(tmp_path).get_version_store("m")
    settings = DocumentSettings(rank=2).model_dump()
    scalar_state, parts = registry.restore_model(settings, {}, {}).learn(["printer jams"]).to_state()

    def commit_parts(roles):
        manifest = version_store.get_latest_manifest() or Manifest(name="m", version=0, settings=settings)
        files = manifest.parts | {role: version_store.write_part(parts[role], 1).file for role in roles}
        version_store.commit_version(
            manifest := manifest.create_successor(scalar_state=scalar_state, parts=files)
        )
        version_store.delete_unused_parts(manifest, fencing_token=1)
        return manifest

    commit_parts(parts)
    return commit_parts


def corrupt_documents(store):
    """Corrupt the stored documents of model m, and return its manifest."""
    manifest = store.get_version_store("m").get_latest_manifest()
    key = f"models/m/parts/{manifest.parts['data/0']}"
    corrupt_object(store, key, lambda content: content.replace(b"printer", b"painter"))
    return manifest


@pytest.mark.parametrize("replaces_corrupt_part", [False, True])
def test_corruption_is_recorded_unless_concurrent_commits_replace_the_part(
    tmp_path, log, rewrite_parts, monkeypatch, replaces_corrupt_part
):
    """A version that replaces other parts is committed during every read of the corrupt part."""
    store = Store(tmp_path)
    version_store, manifest = store.get_version_store("m"), corrupt_documents(store)
    corrupt_file, verify_checksum, read_count = manifest.parts["data/0"], bundle.verify_checksum, 0

    def commit_and_verify(source, origin):
        nonlocal read_count
        if corrupt_file in origin:
            read_count += 1
            assert read_count <= 2, "the diagnosis was discarded"
            if not version_store.get_latest_manifest().corruption:
                rewrite_parts([role for role in manifest.parts if replaces_corrupt_part or role != "data/0"])
        verify_checksum(source, origin)

    monkeypatch.setattr(bundle, "verify_checksum", commit_and_verify)
    corruption = integrity.verify_model(version_store, log).corruption
    if replaces_corrupt_part:
        assert corruption is None
    else:
        assert corruption.files == (corrupt_file,)
        assert "1 of its 1 documents" in corruption.data_loss


def test_lost_commit_race_repeats_only_the_commit(tmp_path, log, rewrite_parts, monkeypatch):
    store = Store(tmp_path)
    version_store, manifest = store.get_version_store("m"), corrupt_documents(store)
    model_class, _ = registry.parse_settings(manifest.settings)
    commit_version, describe_data_loss, calls = (
        version_store.commit_version,
        model_class.describe_data_loss,
        [],
    )

    def commit_after_worker(new_manifest):
        calls.append("commit")
        if calls.count("commit") <= 3:
            rewrite_parts([role for role in manifest.parts if role != "data/0"])
        commit_version(new_manifest)

    def record_diagnosis(settings, state):
        calls.append("diagnose")
        return describe_data_loss(settings, state)

    monkeypatch.setattr(version_store, "commit_version", commit_after_worker)
    monkeypatch.setattr(model_class, "describe_data_loss", staticmethod(record_diagnosis))
    assert integrity.verify_model(version_store, log).corruption.files == (manifest.parts["data/0"],)
    assert calls[:5] == ["diagnose"] + ["commit"] * 4
