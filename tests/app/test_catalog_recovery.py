"""Dead letters, corruption and interrupted deletions, in one process and without a worker."""

import asyncio
import io
import os

import httpx
import numpy as np
import pytest
import zstandard

from eigenstream.app.catalog import snapshots
from eigenstream.app.catalog.imports import read_archive
from eigenstream.app.catalog.maintenance import Scrubber, compute_scrub_pause
from eigenstream.errors import StorageError
from eigenstream.models import registry
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Corruption, DeadLetter
from harness.api import assert_problem, assert_success
from tests.support.corpora import generate_texts
from tests.support.versions import list_files

DOCUMENTS = [
    {"id": "a", "text": "printer jams", "team": "desk"},
    {"id": "b", "text": "the xylophonist", "team": "net"},
    {"id": "c", "text": "vpn drops", "team": "net"},
]


@pytest.fixture
def send_request(app):
    """A function that sends a request to a path under model m, or under its snapshot."""

    async def send_async(method, path, **options):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            return await http.request(method, f"/v1/models/m{path}", **options)

    return lambda method, path, **options: asyncio.run(send_async(method, path, **options))


def apply_backlog(catalog):
    """Publish the backlog of model m as a worker would, without compacting, and return the manifest."""
    version_store = catalog.store.get_version_store("m")
    manifest, parts = version_store.open_latest()
    entries = catalog.log.wal.read_entries(manifest.stream, manifest.offset, 1 << 20)
    model = registry.restore_model(manifest.settings, manifest.scalar_state, parts)
    batches = [bundle.unpack_arrays(entry.payload, "a log entry") for entry in entries]
    scalar_state, parts = model.apply_batches(batches).to_state()
    files = {role: version_store.write_part(part, 1).file for role, part in parts.items()}
    manifest = manifest.create_successor(scalar_state=scalar_state, parts=files, offset=entries[-1].stop)
    version_store.commit_version(manifest)
    catalog.log.wal.trim_entries(manifest.stream, manifest.offset)
    return manifest


def simulate_bit_rot(path, text):
    """Flip a bit of ``text`` in the file itself, which changes its mappings but not its timestamps."""
    status, content = path.stat(), path.read_bytes()
    offset = content.index(text)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes([content[offset] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("has_corrupt_entry", [False, True])
def test_resend_does_not_revert_edits_in_backlog(catalog, send_request, has_corrupt_entry):
    assert_success(send_request("POST", "/documents", json=DOCUMENTS))
    manifest = catalog.get_manifest("m")
    catalog.log.dead_letters.add_dead_letter(manifest.stream, 3)
    catalog.store.get_version_store("m").commit_version(
        manifest.create_successor(offset=3, dead_letters=(DeadLetter(0, 3, "a crash"),))
    )
    assert_success(send_request("DELETE", "/documents/a"))
    assert_success(send_request("POST", "/documents", json={"id": "b", "text": "replaced"}))
    if has_corrupt_entry:
        catalog.log.wal.append_entry(manifest.stream, b"not a bundle", 1, 0)

    assert len(assert_success(send_request("POST", "/set-aside/resend"))["batches"]) == 1

    model = registry.restore_model(manifest.settings, {}, {})
    entries = catalog.log.wal.read_entries(manifest.stream, 3, 1 << 20)
    payloads = [entry.payload for entry in entries if entry.payload != b"not a bundle"]
    model = model.apply_batches([bundle.unpack_arrays(payload, "a log entry") for payload in payloads])
    texts = [registry.execute_query("m", model, "document", document_id).text for document_id in "bc"]
    assert (model.observations, texts) == (2, ["replaced", "vpn drops"])


@pytest.mark.parametrize("suffix", ["", "@jan"])
def test_export_salvages_part_corrupted_after_mapping(catalog, send_request, tmp_path, suffix):
    assert_success(send_request("POST", "/documents", json=DOCUMENTS))
    manifest = apply_backlog(catalog)
    snapshots.create_snapshot(catalog, "m", "jan")
    catalog.get_version(f"m{suffix}")
    # The snapshot's part is a hard link to this file.
    simulate_bit_rot(tmp_path / "models/m/parts" / manifest.parts["data/0"], b"xylophonist")

    response = send_request("GET", f"{suffix}/export", params={"format": "archive"})

    assert (response.status_code, response.headers["Eigenstream-Omitted-Documents"]) == (200, "1")
    assert read_archive("copy", io.BytesIO(response.content), tmp_path)[0].model.observations == 2
    assert_problem(send_request("GET", f"{suffix}/documents/b"), 500, "storage_error")


def test_snapshot_does_not_rewrite_part_corrupted_after_mapping(catalog, send_request, tmp_path):
    # A small model would be compacted as soon as the deletion is applied.
    assert_success(send_request("PUT", "", json={"rank": 2}))
    other_documents = [{"text": text} for text in generate_texts(3000)]
    assert_success(send_request("POST", "/documents", json=DOCUMENTS + other_documents))
    apply_backlog(catalog)
    assert_success(send_request("DELETE", "/documents/a"))
    manifest = apply_backlog(catalog)
    assert catalog.get_version("m").model.needs_compaction
    simulate_bit_rot(tmp_path / "models/m/parts" / manifest.parts["data/0"], zstandard.FRAME_HEADER)
    with pytest.raises(StorageError):
        snapshots.create_snapshot(catalog, "m", "jan")
    assert catalog.get_manifest("m").corruption.data_loss
    assert snapshots.list_snapshots(catalog, "m") == ([], {})


def test_edits_are_accepted_while_derived_part_awaits_rebuild(catalog, send_request):
    assert_success(send_request("POST", "/documents", json=DOCUMENTS))
    manifest = apply_backlog(catalog)
    catalog.store.get_version_store("m").commit_version(
        manifest.create_successor(corruption=Corruption((manifest.parts["basis"],), None), settled=False)
    )
    responses = [
        send_request("PATCH", "/documents/a", json={"metadata": {"team": "net"}}),
        send_request("DELETE", "/documents/b"),
        send_request("POST", "/documents/delete", json={"ids": ["c"]}),
        send_request("POST", "/documents/delete", json={"filter": {"team": "net"}}),
    ]
    assert [response.status_code for response in responses] == [202] * 4
    negation = {"filter": {"tema": {"$ne": "net"}}}
    assert_problem(send_request("POST", "/documents/delete", json=negation), 503, "reindexing")


def test_scrub_deletes_parts_written_after_model_deletion(catalog, send_request):
    assert_success(send_request("POST", "/documents", json=DOCUMENTS))
    catalog.deleter.delete_model("m")
    catalog.store.get_version_store("m").write_part({"values": np.arange(3)}, 1)
    assert list_files(catalog.store)
    Scrubber(catalog).scrub_models()
    assert not list_files(catalog.store)


@pytest.mark.parametrize(
    ("duration_s", "previous_duration_s", "expected_pause_s"),
    [(0.01, 0.01, 5), (0.2, 0.2, 19.8), (3, 3, 60), (600, 0.01, 60), (20, 30, 180), (0.01, 600, 5)],
)
def test_scrub_pause_is_capped_unless_scrubs_stay_slow(duration_s, previous_duration_s, expected_pause_s):
    assert compute_scrub_pause(duration_s, previous_duration_s) == pytest.approx(expected_pause_s)
