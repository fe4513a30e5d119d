"""Export and import of whole models as archives, and rejection of invalid archives."""

import gzip
import json
import pickle
import re
import struct
import tarfile

import numpy as np
import pytest
from xxhash import xxh3_64_digest

from eigenstream.storage import bundle
from harness.api import ModelApi, assert_problem, assert_success
from tests.support.archives import pack_archive, read_members
from tests.support.examples import (
    VARIANTS,
    collect_responses,
    create_handle,
    create_trained_model,
    take_snapshot,
    write_and_settle,
)
from tests.support.markers import sqlite_only


def export_archive(model):
    return model.http.get(f"{model.path}/export", params={"format": "archive"}).content


def import_archive(model, archive):
    return model.http.post(f"{model.path}/import", content=archive)


def build_tar_header(name, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.GNU_FORMAT)


def update_index(archive, **fields):
    """Return ``archive`` with the stored keys ``fields`` replaced in model.json, and valid checksums."""
    members = read_members(archive)
    index = json.loads(members["model.json"]) | fields
    return pack_archive(members | {"model.json": json.dumps(index).encode()})


def replace_first_part(archive, content):
    return pack_archive(read_members(archive) | {"parts/0": content})


def replace_first_layout(archive, layout):
    """Replace the first part by a bundle with the header ``layout``, 4096 zeros and a valid checksum."""
    header = json.dumps(layout).encode().ljust(500)
    content = struct.pack("<4sII", b"EIGS", 1, len(header)) + header + bytes(4096)
    return replace_first_part(archive, content + xxh3_64_digest(content))


def assert_import_rejected(service, archive, status=422, code="invalid_archive"):
    """Assert that importing ``archive`` fails and creates no model directory; return the error's detail."""
    model = ModelApi(service.http)
    problem = assert_problem(import_archive(model, archive), status, code)
    assert not (service.data_dir / "models" / model.name).exists()
    return problem["detail"]


@pytest.fixture(scope="module")
def archives(service):
    return {
        kind: export_archive(create_trained_model(service.http, kind)) for kind in ("documents", "ngrams")
    }


@pytest.mark.parametrize("variant", VARIANTS)
def test_imported_model_responds_and_learns_like_original(service, variant):
    original, imported = create_trained_model(service.http, variant), create_handle(service.http, variant)
    assert import_archive(imported, export_archive(original)).status_code == 201
    assert collect_responses(imported, variant) == collect_responses(original, variant)
    for model in (original, imported):
        write_and_settle(model, variant, seed=1)
    assert imported.get()["observations"] == original.get()["observations"]
    np.testing.assert_allclose(imported.get_singular_values(), original.get_singular_values(), rtol=0.05)
    assert_success(import_archive(create_handle(service.http, variant), export_archive(imported)))


@pytest.mark.parametrize("kind", ["documents", "pairs", "ngrams"])
def test_import_of_empty_model_preserves_settings(model_api, kind):
    settings = model_api.create(kind=kind, rank=7).get()["settings"]
    description = assert_success(import_archive(ModelApi(model_api.http), export_archive(model_api)))
    assert description["settings"] == settings


def test_snapshot_archive_restores_deleted_model_and_overwrites_nothing(model_api):
    model_api.create(language="english", half_life=50)
    model_api.write([{"id": letter, "text": f"ticket {letter}"} for letter in "abcdefgh"])
    assert_success(model_api.http.delete(f"{model_api.path}/documents/a", params={"wait": True}))
    snapshot = take_snapshot(model_api)
    model_api.write([{"id": "z", "text": "ticket z"}])
    archive = export_archive(snapshot)
    assert_problem(import_archive(model_api, archive), 409, "model_exists")
    assert_problem(import_archive(snapshot, archive), 422, "read_only")
    model_api.http.delete(model_api.path)
    assert_success(import_archive(model_api, archive))
    model_api.write([{"id": "y", "text": "ticket y"}])
    assert sorted(model_api.search_scores("tickets")) == list("bcdefghy")


@sqlite_only
def test_archive_repacked_by_tarfile_is_accepted(service, archives):
    repacked = pack_archive(read_members(archives["documents"]))
    assert assert_success(import_archive(ModelApi(service.http), repacked))["observations"] == 60


# All of these have the code invalid_archive, so only a pattern in the detail shows which check failed.
CORRUPTIONS = {
    "empty": (lambda _: b"", "ends early"),
    "truncated": (lambda archive: archive[: len(archive) // 2], "ends early"),
    "compressed": (gzip.compress, "uncompressed tar"),
    "edited": (lambda archive: archive.replace(b'"seed":0', b'"seed":1'), "checksums"),
    "path_as_member": (lambda _: pack_archive({"../model.json": b"{}"}), r"'\.\./model\.json'"),
    "symlink": (
        lambda _: build_tar_header("model.json", type=tarfile.SYMTYPE, linkname="x", size=1),
        r"'model\.json'",
    ),
    "oversized_index": (lambda _: build_tar_header("model.json", size=2**40), f"{2**40} bytes"),
    "path_as_role": (lambda archive: update_index(archive, roles=["../x"]), r"model\.json is not valid"),
    "newer_format": (lambda archive: update_index(archive, format=3), "format 3.*upgrade"),
    "unknown_kind": (lambda archive: update_index(archive, settings={"kind": "x"}), "its model is"),
    "invalid_rank": (
        lambda archive: update_index(archive, settings={"kind": "documents", "rank": 0}),
        "its model is",
    ),
    "incomplete_scalar_state": (lambda archive: update_index(archive, facts={"fit": 1}), "its model is"),
    "pickle": (lambda archive: replace_first_part(archive, pickle.dumps([1])), "not a bundle|no header"),
    "object_dtype": (lambda archive: replace_first_layout(archive, {"a": ["|O", [1], 0]}), "not a bundle"),
    "unknown_dtype": (lambda archive: replace_first_layout(archive, {"a": ["?!", [1], 0]}), "not a bundle"),
    "string_dtype": (lambda archive: replace_first_layout(archive, {"a": ["<U1", [1], 0]}), "plain numbers"),
    "overlapping_arrays": (
        lambda archive: replace_first_layout(archive, {name: ["|u1", [4096], 0] for name in "ab"}),
        "declares more",
    ),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@sqlite_only
def test_invalid_archive_is_rejected(service, archives, corruption):
    corrupt_archive, expected_pattern = CORRUPTIONS[corruption]
    detail = assert_import_rejected(service, corrupt_archive(archives["documents"]))
    assert re.search(expected_pattern, detail), detail


@sqlite_only
def test_archive_larger_than_free_disk_space_is_rejected_before_reading(service, archives):
    archive = archives["documents"]
    oversized = archive[: archive.index(b"parts/0\0")] + build_tar_header("parts/0", size=2**60)
    assert "are free" in assert_import_rejected(service, oversized, 413, "too_large")


@pytest.mark.parametrize(
    ("kind", "role", "array_names"),
    [
        ("documents", "terms/0", "terms_offsets slots ids"),
        ("documents", "basis", "terms rows"),
        ("documents", "data/0", "indptr ids_offsets metadata_offsets id_slots"),
        ("documents", "data/0", "column_codes column_terms bodies_offsets bodies_blocks_offsets"),
        ("documents", "data/0", "posted_terms posting_offsets narrow_offsets"),
        ("ngrams", "table1/0", "directory indptr columns summary_at"),
        ("ngrams", "right", "terms rows"),
        ("ngrams", "low_rank", "words columns"),
        ("ngrams", "sample", "words history"),
    ],
)
@sqlite_only
def test_out_of_bounds_index_is_rejected(service, archives, kind, role, array_names):
    members = read_members(archives[kind])
    member_name = f"parts/{json.loads(members['model.json'])['roles'].index(role)}"
    arrays = bundle.unpack_arrays(members[member_name], role)
    for array_name in array_names.split():
        for invalid_index in (10**9, -2):
            corrupt_array = arrays[array_name].copy()
            corrupt_array.flat[-1] = np.int64(invalid_index).astype(corrupt_array.dtype)
            corrupt_part = bundle.pack_arrays(arrays | {array_name: corrupt_array})
            assert array_name in assert_import_rejected(
                service, pack_archive(members | {member_name: corrupt_part})
            )


def test_model_with_all_documents_deleted_is_importable(model_api):
    model_api.write([{"id": letter, "text": f"ticket {letter}"} for letter in "abc"])
    for ids in (["a"], ["b", "c"]):
        assert_success(
            model_api.http.post(
                f"{model_api.path}/documents/delete", json={"ids": ids}, params={"wait": True}
            )
        )
        observation_count = model_api.wait_until_settled()["observations"]
        description = assert_success(import_archive(ModelApi(model_api.http), export_archive(model_api)))
        assert description["observations"] == observation_count
