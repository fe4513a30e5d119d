"""How workers share threads among many models, and models among each other."""

import threading
from contextlib import closing

from prometheus_client import REGISTRY

from eigenstream.models.pairs import PairModel
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.storage import bundle
from eigenstream.workers.model_thread import ModelThread
from harness.processes import wait_until
from harness.stored_text import find_files_containing
from tests.support import corpora

PAIR_SETTINGS = KIND_SPECS["pairs"].settings_class(rank=2)
ENCODER = PairModel.encoder_class(PAIR_SETTINGS)
ONE_PAIR = bundle.pack_arrays(ENCODER.encode_batch([ENCODER.parse_fields({"left": "a", "right": "b"})]))


def create_pair_models(deployment, count):
    return [deployment.create_model(f"m{index}", PAIR_SETTINGS) for index in range(count)]


def append_entries(deployment, streams, payload=ONE_PAIR):
    for stream in streams:
        deployment.log.wal.append_entry(stream, payload, 1, 0)


def count_applied_records():
    return REGISTRY.get_sample_value("eigenstream_records_applied_total", {"kind": "pairs"}) or 0


def test_many_models_share_limited_threads(deployment):
    streams = create_pair_models(deployment, 50)
    initial_record_count = count_applied_records()
    thread_counts = set()
    append_entries(deployment, streams)
    deployment.start_worker()

    def are_all_settled():
        thread_counts.add(sum(isinstance(thread, ModelThread) for thread in threading.enumerate()))
        manifests = map(deployment.get_manifest, streams)
        return all(manifest.offset == 1 and manifest.settled for manifest in manifests)

    wait_until(are_all_settled)
    assert 1 < max(thread_counts) <= 16
    wait_until(lambda: count_applied_records() - initial_record_count == 50)


def test_busy_model_yields_after_time_slice(deployment, monkeypatch):
    def trim_and_append(wal, stream, *arguments, **options):
        """Append from the worker's thread, so that the backlog never empties however slow the test is."""
        trim_entries(wal, stream, *arguments, **options)
        if stream == busy_stream:
            append_entries(deployment, [busy_stream])

    wal_class = type(deployment.log.wal)
    trim_entries = wal_class.trim_entries
    busy_stream, other_stream = create_pair_models(deployment, 2)
    append_entries(deployment, [busy_stream])
    with monkeypatch.context() as patch:
        patch.setattr(wal_class, "trim_entries", trim_and_append)
        deployment.start_worker(max_concurrent_models=1)
        wait_until(lambda: deployment.get_manifest(busy_stream).offset)
        append_entries(deployment, [other_stream])
        wait_until(lambda: deployment.get_manifest(other_stream).offset)
        offset = deployment.get_manifest(busy_stream).offset
        wait_until(lambda: deployment.get_manifest(busy_stream).offset > offset)


def test_new_worker_receives_half_of_busy_models(deployment):
    streams = create_pair_models(deployment, 4)
    first_worker = deployment.start_worker()

    def write_and_get_loads(*workers):
        append_entries(deployment, streams)
        return [worker.active_model_count for worker in workers]

    wait_until(lambda: write_and_get_loads(first_worker) == [4])
    second_worker = deployment.start_worker()
    wait_until(lambda: write_and_get_loads(first_worker, second_worker) == [2, 2])


def test_shutdown_compacts_queued_models(deployment):
    refinement_started = threading.Event()

    def block_until_cancelled(check_cancelled):
        """Occupy the only thread, since a model does not yield during a refinement."""
        refinement_started.set()
        wait_until(check_cancelled)

    for index in range(4):
        records = [*corpora.generate_texts(400), {"id": "target", "text": "xylophonist"}]
        stream = deployment.create_trained_model(f"m{index}", records)
        with closing(deployment.claim_model(stream)) as publisher:
            publisher.publish_model(publisher.get_model().learn([{"id": "target", "text": "w1"}]))
        deployment.log.coordinator.notify_workers(stream, 60)
    deployment.start_worker(block_until_cancelled, max_concurrent_models=1, drain_timeout_s=60)
    wait_until(refinement_started.is_set)
    assert find_files_containing(deployment.data_dir, "xylophonist")
    deployment.close()
    assert find_files_containing(deployment.data_dir, "xylophonist") == []


def test_applied_but_untrimmed_entries_are_trimmed(deployment):
    [stream] = create_pair_models(deployment, 1)
    append_entries(deployment, [stream])
    deployment.commit_version(stream, offset=1)
    deployment.start_worker()
    wait_until(lambda: deployment.log.wal.get_status(stream).backlog_bytes == 0)


def test_corrupt_entries_become_dead_letters_up_to_limit(deployment):
    [stream] = create_pair_models(deployment, 1)
    append_entries(deployment, [stream] * 3, ONE_PAIR[:-1])
    append_entries(deployment, [stream])
    deployment.start_worker(max_dead_letters=2)
    manifest = wait_until(lambda: (latest := deployment.get_manifest(stream)).failure and latest)
    assert (manifest.offset, deployment.log.dead_letters.list_dead_letters(stream)) == (2, {1, 2})
    assert "2 batches are set aside" in manifest.failure
    deployment.log.dead_letters.discard_dead_letter(stream, 1)
    manifest = wait_until(lambda: (latest := deployment.get_manifest(stream)).offset == 4 and latest)
    assert ([letter.stop for letter in manifest.dead_letters], manifest.failure) == ([2, 3], None)


def test_store_older_than_log_is_reported(deployment):
    [stream] = create_pair_models(deployment, 1)
    append_entries(deployment, [stream])
    deployment.log.wal.trim_entries(stream, 1)
    deployment.start_worker()
    failure = wait_until(lambda: deployment.get_manifest(stream).failure)
    assert "resumes at offset 1, but its stored version ends at 0" in failure
