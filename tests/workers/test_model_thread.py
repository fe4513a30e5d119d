"""How a model's thread handles corruption, failures, compaction and the deletion of its model."""

import logging
import time
from contextlib import closing

import numpy as np
import pytest
import zstandard

from eigenstream.errors import StoreFullError
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents import DocumentModel
from eigenstream.models.pairs.deletion import DeletionBatch, PairPattern
from eigenstream.schemas.settings import DocumentSettings, PairSettings
from eigenstream.storage import bundle
from eigenstream.workers.compactor import Compactor
from eigenstream.workers.log_consumer import LogConsumer
from eigenstream.workers.model_thread import ModelThread
from eigenstream.workers.refinement_policy import RefinementPolicy
from eigenstream.workers.refinement_runner import use_local_backend
from harness.processes import wait_until
from tests.support import corpora
from tests.support.files import flip_bit, get_part_path

ENCODER = DocumentModel.encoder_class(DocumentSettings(rank=2))
BATCH = ENCODER.encode_batch([ENCODER.parse_fields({"id": "late", "text": "w1 w2"})])
UNPUBLISHED_PART = {"values": np.arange(10)}


@pytest.fixture
def stream(deployment, caplog):
    """A model so small that every write replaces its basis."""
    # Captured log records would retain tracebacks, and with them the mapped parts.
    caplog.set_level(logging.CRITICAL, "eigenstream")
    return deployment.create_trained_model("m", corpora.generate_texts(50))


def start_thread(deployment, backend=use_local_backend, compaction_interval_s=30):
    version_store = deployment.store.get_version_store("m")
    policy, compactor = RefinementPolicy(time.monotonic()), Compactor(compaction_interval_s)
    thread = ModelThread("m", version_store, deployment.log, policy, compactor, backend, lambda: None)
    thread.start()
    deployment.callback(thread.join)
    deployment.callback(thread.request_stop)
    return thread


def corrupt_basis(deployment):
    flip_bit(get_part_path(deployment.data_dir, "m", "basis"))


@pytest.mark.parametrize("crashes_learner", [False, True])
def test_corrupt_mapped_part_is_rebuilt_without_dead_letter(deployment, stream, monkeypatch, crashes_learner):
    def raise_index_error(*_):
        raise IndexError

    thread = start_thread(deployment)
    deployment.append_batch(stream, BATCH)
    wait_until(lambda: deployment.get_manifest(stream).offset == 1)
    # Resending changes no part, so the previous version shares the corruption and is no fallback.
    deployment.append_batch(stream, BATCH)
    wait_until(lambda: deployment.get_manifest(stream).offset == 2)
    with monkeypatch.context() as patch:
        if crashes_learner:
            patch.setattr(DocumentModel, "apply_batches", raise_index_error)
        corrupt_basis(deployment)
        record = ENCODER.parse_fields({"id": "later", "text": "w3"})
        deployment.append_batch(stream, ENCODER.encode_batch([record]))
        thread.wake()
        wait_until(lambda: deployment.get_manifest(stream).corruption, timeout_s=30)
        wait_until(lambda: not thread.is_alive(), timeout_s=8)
    start_thread(deployment)
    manifest = wait_until(lambda: (latest := deployment.get_manifest(stream)).offset == 3 and latest)
    assert (manifest.corruption, manifest.dead_letters, manifest.size.observations) == (None, (), 52)


def test_text_that_fails_to_decompress_is_recorded_as_corruption(deployment, stream):
    thread = start_thread(deployment)
    for offset in (1, 2):
        deployment.append_batch(stream, BATCH)
        wait_until(lambda offset=offset: deployment.get_manifest(stream).offset == offset)
    path = get_part_path(deployment.data_dir, "m", "data/0")
    flip_bit(path, path.read_bytes().index(zstandard.FRAME_HEADER))
    stored_id = StringArray.from_arrays("ids", bundle.view_unverified(path.read_bytes())).text(0)
    deployment.append_batch(
        stream, ENCODER.encode_batch([ENCODER.parse_fields({"id": stored_id, "text": "w3"})])
    )
    thread.wake()
    manifest = wait_until(
        lambda: (latest := deployment.get_manifest(stream)).corruption and latest, timeout_s=30
    )
    assert (manifest.corruption.files, manifest.dead_letters) == ((path.name,), ())


def test_failed_rebuild_is_reported_leaves_no_parts_and_is_retried(deployment, stream, monkeypatch):
    def fail_rebuild(settings, state, persist_part, check_cancelled):
        part = persist_part(UNPUBLISHED_PART)
        raise StoreFullError(f"no space after {part.file}")

    corrupt_basis(deployment)
    with monkeypatch.context() as patch:
        patch.setattr(DocumentModel, "rebuild_derived_state", staticmethod(fail_rebuild))
        start_thread(deployment)
        cause = wait_until(lambda: deployment.get_manifest(stream).failure)
        assert cause.removeprefix("no space after ") not in deployment.list_unused_parts(stream)
    manifest = wait_until(lambda: not (latest := deployment.get_manifest(stream)).corruption and latest)
    assert (manifest.failure, manifest.refining, manifest.interrupted_refinements) == (None, False, 0)


def test_deletion_cancels_rebuild_and_leaves_no_parts(deployment, stream, monkeypatch):
    def rebuild_until_cancelled(settings, state, persist_part, check_cancelled):
        deployment.delete_model(stream)
        part = persist_part(UNPUBLISHED_PART)
        wait_until(lambda: check_cancelled() and part)

    corrupt_basis(deployment)
    monkeypatch.setattr(DocumentModel, "rebuild_derived_state", staticmethod(rebuild_until_cancelled))
    thread = start_thread(deployment)
    wait_until(lambda: not thread.is_alive(), timeout_s=30)
    assert deployment.get_manifest(stream).deleted
    assert deployment.list_unused_parts(stream) == set()


def test_deletion_during_failed_write_leaves_no_parts(deployment, stream, monkeypatch):
    def fail_write(model, batches, persist_part):
        deployment.delete_model(stream)
        part = persist_part(UNPUBLISHED_PART)
        raise StoreFullError(f"no space after {part.file}")

    monkeypatch.setattr(DocumentModel, "apply_batches", fail_write)
    deployment.append_batch(stream, BATCH)
    thread = start_thread(deployment)
    wait_until(lambda: not thread.is_alive(), timeout_s=30)
    assert deployment.get_manifest(stream).deleted
    assert deployment.list_unused_parts(stream) == set()


def test_compaction_of_pairs_does_not_discard_running_refinement(deployment):
    stream = deployment.create_model("m", PairSettings(rank=2, weighting="none"))
    with closing(deployment.claim_model(stream)) as publisher:
        records = [{"left": f"u{index}", "right": f"i{index % 7}"} for index in range(40)]
        publisher.publish_model(publisher.get_model().learn(records).settled())
    refined_change_counts = []

    def delete_user(index):
        deployment.append_batch(stream, DeletionBatch.from_patterns([PairPattern(f"u{index}")]).to_part())
        wait_until(lambda: deployment.get_manifest(stream).offset > index)

    def delete_during_first_refinement(check_cancelled):
        refined_change_counts.append(deployment.get_manifest(stream).scalar_state["fit"]["seen"]["changes"])
        if len(refined_change_counts) == 1:
            version = deployment.get_manifest(stream).version
            delete_user(1)
            wait_until(lambda: deployment.get_manifest(stream).version > version + 1)
        return use_local_backend(check_cancelled)

    start_thread(deployment, delete_during_first_refinement, compaction_interval_s=0)
    delete_user(0)
    wait_until(lambda: len(refined_change_counts) == 2, timeout_s=30)
    assert refined_change_counts == [40, 41]


def test_log_trimmed_by_new_owner_is_not_reported_as_failure(deployment, stream, monkeypatch, caplog):
    def apply_after_takeover(consumer, model):
        with closing(deployment.claim_model(stream)) as publisher:
            publisher.commit_version(offset=1)
        deployment.log.wal.trim_entries(stream, 1)
        return apply_entries(consumer, model)

    apply_entries = LogConsumer.apply_entries
    monkeypatch.setattr(LogConsumer, "apply_entries", apply_after_takeover)
    caplog.set_level(logging.WARNING, "eigenstream")
    deployment.append_batch(stream, BATCH)
    thread = start_thread(deployment)
    wait_until(lambda: not thread.is_alive(), timeout_s=30)
    assert (deployment.get_manifest(stream).offset, caplog.messages) == (1, [])
