"""Small writes that arrive together share an append, and each still has its own result."""

import asyncio

import pytest

from eigenstream.app.request_body.decoding import BodyFormat
from eigenstream.app.writes.group_commit import GroupCommitter
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.errors import InvalidInputError, UnavailableError
from eigenstream.schemas.settings import DocumentSettings

NDJSON = BodyFormat.from_headers("application/x-ndjson", None)
RECORD = b'{"text": "ink"}\n'


@pytest.fixture
def group_sizes(catalog, monkeypatch):
    """The number of entries in each append to the model m."""
    catalog.create_model("m", DocumentSettings())
    sizes, append_entries = [], catalog.log.wal.append_entries

    def record_size(stream, entries, min_head):
        sizes.append(len(entries))
        return append_entries(stream, entries, min_head)

    monkeypatch.setattr(catalog.log.wal, "append_entries", record_size)
    return sizes


def write_together(catalog, bodies, keys=None):
    """Return the result or the error of each of ``bodies``."""

    async def write_body(committer, body, key):
        request = WriteRequest(catalog, "m", "documents", key)
        await committer.run(catalog, request, body, NDJSON)
        return request.written

    async def write_all():
        committer = GroupCommitter(max_threads=4)
        writes = map(write_body, [committer] * len(bodies), bodies, keys or [None] * len(bodies))
        return await asyncio.gather(*writes, return_exceptions=True)

    return asyncio.run(write_all())


def test_writes_share_one_append_and_have_their_own_offsets_and_ids(catalog, group_sizes):
    results = write_together(catalog, [RECORD, RECORD * 3, b'{"id": "a", "text": "jam"}\n' + RECORD])
    assert group_sizes == [3]
    assert [(result.accepted, result.offset, len(set(result.ids))) for result in results] == [
        (1, 1, 1),
        (3, 4, 3),
        (2, 6, 1),
    ]
    assert results[2].ids[0].endswith("-2")


def test_invalid_write_does_not_affect_its_group(catalog, group_sizes):
    first, binary, mixed, last = write_together(catalog, [RECORD, b"\0", b"{\n" + RECORD, RECORD])
    assert group_sizes == [2, 1]
    assert isinstance(binary, InvalidInputError)
    assert [(result.accepted, result.rejected) for result in (first, mixed, last)] == [(1, 0), (1, 1), (1, 0)]


def test_retries_within_and_across_groups_count_once(catalog, group_sizes):
    results = write_together(catalog, [RECORD] * 3, ["a", "a", "b"])
    results += write_together(catalog, [RECORD] * 2, ["b", "c"])
    assert catalog.reader.get_head_offset(catalog.get_manifest("m")) == 3
    assert results[0] == results[1] != results[2] == results[3] != results[4]


def test_append_with_unknown_outcome_is_not_repeated(catalog, group_sizes, monkeypatch):
    append_entries = catalog.log.wal.append_entries

    def lose_response(*arguments):
        append_entries(*arguments)
        raise UnavailableError("the response was lost")

    monkeypatch.setattr(catalog.log.wal, "append_entries", lose_response)
    assert list(map(type, write_together(catalog, [RECORD] * 2))) == [UnavailableError] * 2
    assert group_sizes == [2]
