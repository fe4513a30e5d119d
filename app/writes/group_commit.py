"""Group commit: the small writes that reach a model together share one sync of the log."""

import asyncio
import io
import time
from contextlib import suppress
from typing import Any, NamedTuple

from anyio import CapacityLimiter
from anyio.to_thread import run_sync

from eigenstream.app.catalog import Catalog
from eigenstream.app.request_body.decoding import BodyFormat
from eigenstream.app.writes.ingestion import WriteRequest, create_model_encoder
from eigenstream.errors import (
    BacklogFullError,
    FailoverError,
    IdempotencyConflictError,
    StreamLostError,
)
from eigenstream.models.record_encoder import RecordEncoder
from eigenstream.storage.log.base import NewEntry
from eigenstream.storage.manifest import Manifest

_MAX_GROUP_SIZE = 256
_MAX_GROUPED_BYTES, _MAX_GROUPED_DELIMITERS = 16 << 10, 512
_TIME_SLICE_S = 0.005
_REJECTION_ERRORS = (BacklogFullError, FailoverError, IdempotencyConflictError, StreamLostError)
"""Errors after which the log is certain to have appended nothing."""

_GroupKey = tuple[Catalog, str, str]


class _QueuedWrite(NamedTuple):
    request: WriteRequest
    body: bytes
    body_format: BodyFormat
    completion: asyncio.Future[None]


class _PreparedWrite(NamedTuple):
    request: WriteRequest
    entry: NewEntry
    generated_ids: list[str]


def _is_small(body: bytes, body_format: BodyFormat) -> bool:
    """Return whether ``body`` has few enough bytes and values to be encoded on the event loop."""
    return (
        len(body) <= _MAX_GROUPED_BYTES
        and not body_format.is_gzipped
        and sum(map(body.count, b"\n\r,")) <= _MAX_GROUPED_DELIMITERS
    )


def _open_model(catalog: Catalog, name: str, kind: str) -> tuple[Manifest, RecordEncoder[Any]] | None:
    manifest = catalog.reader.find_manifest(name)
    return (manifest, create_model_encoder(manifest, kind)) if manifest else None


async def _prepare_writes(writes: list[_QueuedWrite], encoder: RecordEncoder[Any]) -> list[_PreparedWrite]:
    """Encode those of ``writes`` that are entirely valid.

    On another thread, this would exchange the GIL with the event loop at each read and write of a socket.
    """
    prepared_writes, yield_at = [], time.monotonic() + _TIME_SLICE_S
    for request, body, body_format, _ in writes:
        # The error is raised again, for that request only, when it runs alone.
        with suppress(Exception):
            if prepared := request.prepare_entry(body, body_format, encoder):
                prepared_writes.append(_PreparedWrite(request, *prepared))
        if time.monotonic() > yield_at:
            await asyncio.sleep(0)
            yield_at = time.monotonic() + _TIME_SLICE_S
    return prepared_writes


def _append_writes(catalog: Catalog, manifest: Manifest, writes: list[_PreparedWrite]) -> None:
    """Append ``writes`` if all are new, and set their requests' results."""
    with suppress(*_REJECTION_ERRORS):
        offset = catalog.writer.append_entries(manifest, [write.entry for write in writes], manifest.offset)
        for request, entry, generated_ids in reversed(writes):
            request.manifest, written = manifest, request.written
            written.accepted, written.offset, written.ids = entry.record_count, offset, generated_ids
            offset -= entry.record_count


class GroupCommitter:
    """Each model appends one group at a time, and the writes that arrive meanwhile form the next.

    A write that a group leaves out runs alone, and so reports its errors or recovers as a streamed one does.
    """

    def __init__(self, max_threads: int) -> None:
        self._limiter = CapacityLimiter(max_threads)
        self._queues: dict[_GroupKey, list[_QueuedWrite]] = {}
        self._tasks: dict[_GroupKey, asyncio.Task[None]] = {}
        """The event loop has only weak references to tasks."""

    async def run(
        self, catalog: Catalog, request: WriteRequest, body: bytes, body_format: BodyFormat
    ) -> None:
        """Do what ``request.run`` does."""
        if _is_small(body, body_format):
            key, completion = (
                (catalog, request.name, request.kind),
                asyncio.get_running_loop().create_future(),
            )
            self._queues.setdefault(key, []).append(_QueuedWrite(request, body, body_format, completion))
            if key not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._drain_queue(key))
            await completion
        if not request.written.accepted:
            await run_sync(request.run, io.BytesIO(body), body_format, limiter=self._limiter)

    async def _commit_group(self, catalog: Catalog, name: str, kind: str, writes: list[_QueuedWrite]) -> None:
        if model := await run_sync(_open_model, catalog, name, kind, limiter=self._limiter):
            manifest, encoder = model
            if prepared_writes := await _prepare_writes(writes, encoder):
                await run_sync(_append_writes, catalog, manifest, prepared_writes, limiter=self._limiter)

    async def _drain_queue(self, key: _GroupKey) -> None:
        queue = self._queues[key]
        try:
            while writes := queue[:_MAX_GROUP_SIZE]:
                del queue[:_MAX_GROUP_SIZE]
                try:
                    await self._commit_group(*key, writes)
                except Exception as error:
                    _complete_writes(writes, error)
                else:
                    _complete_writes(writes, None)
        finally:
            del self._queues[key], self._tasks[key]


def _complete_writes(writes: list[_QueuedWrite], error: Exception | None) -> None:
    for completion in (write.completion for write in writes if not write.completion.cancelled()):
        if error:
            completion.set_exception(error)
        else:
            completion.set_result(None)
