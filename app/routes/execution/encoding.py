"""Encode a response as JSON in chunks, so that no call holds the GIL for long or copies the whole body."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Response
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.app.request_body.streaming import BODY_TIMEOUT_S
from eigenstream.errors import InvalidInputError
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.row_blocks import VALUES_PER_BLOCK, RowBlocks

MAX_RESPONSE_BYTES = 384 << 20
_CHUNK_BYTES = 256 << 10
_MAX_SHORT_LIST_LENGTH = 16
_MEDIA_TYPE = "application/json"

_encode_value = partial(to_json, inf_nan_mode="null")


def _is_long_list(value: Any) -> bool:
    return isinstance(value, RowBlocks) or (isinstance(value, list) and len(value) > _MAX_SHORT_LIST_LENGTH)


def _encode_list_blocks(rows: list[Any]) -> Iterator[bytes]:
    """Yield JSON arrays of consecutive ``rows``. Each block is sized by the bytes of the one before."""
    start, block_size = 0, _MAX_SHORT_LIST_LENGTH
    while start < len(rows):
        check_cancelled()
        yield (encoded := _encode_value(rows[start : start + block_size]))
        start += block_size
        block_size = max(block_size * _CHUNK_BYTES // len(encoded), 1)


def _has_huge_list(row: Any) -> bool:
    return isinstance(row, dict) and any(
        isinstance(value, list) and len(value) > VALUES_PER_BLOCK for value in row.values()
    )


def _iter_elements(rows: RowBlocks | list[Any]) -> Iterator[Iterable[bytes]]:
    """Yield the JSON fragments of each run of consecutive ``rows``, without the array's brackets."""
    if not isinstance(rows, RowBlocks):
        yield from ([encoded[1:-1]] for encoded in _encode_list_blocks(rows))
        return
    for block in rows:
        if rows.values_per_row > _MAX_SHORT_LIST_LENGTH and any(map(_has_huge_list, block)):
            yield from map(_iter_fragments, block)
        else:
            yield [_encode_value(block)[1:-1]]


def _iter_fragments(content: BaseModel | dict[str, Any]) -> Iterator[bytes]:
    """Yield the JSON of ``content``, with its long lists last."""
    fields = content if isinstance(content, dict) else vars(content)
    long_lists = {name: value for name, value in fields.items() if _is_long_list(value)}
    other_fields = _encode_value(content, exclude=set(long_lists) or None)
    yield other_fields[:-1]
    has_field = other_fields != b"{}"
    for name, rows in long_lists.items():
        yield b'%b"%b":[' % (b"," * has_field, name.encode())
        has_field = True
        for index, fragments in enumerate(_iter_elements(rows)):
            if index:
                yield b","
            yield from fragments
        yield b"]"
    yield b"}"


class _ChunkedResponse(Response):
    """A large body, which counts against the memory budget until the client has received it."""

    def __init__(self, chunks: deque[bytes], size: int) -> None:
        super().__init__(headers={"Content-Length": str(size)}, media_type=_MEDIA_TYPE)
        self._chunks, self._size = chunks, size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with MemoryReservation() as reservation, suppress(TimeoutError):
            reservation.resize(self._size)
            async with asyncio.timeout(BODY_TIMEOUT_S):
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                while self._chunks:
                    chunk = self._chunks.popleft()
                    await send({"type": "http.response.body", "body": chunk, "more_body": bool(self._chunks)})
                    self._size -= len(chunk)
                    reservation.resize(self._size)
                    # ``send`` suspends only when the client is slower than the server.
                    await asyncio.sleep(0)


def _collect_within_limit(fragments: Iterable[bytes]) -> tuple[deque[bytes], int]:
    chunks, size = deque[bytes](), 0
    for fragment in fragments:
        if (size := size + len(fragment)) > MAX_RESPONSE_BYTES:
            raise InvalidInputError(
                f"the response is above the limit of {MAX_RESPONSE_BYTES} bytes; split the query"
            )
        chunks.append(fragment)
    return chunks, size


def create_json_response(content: BaseModel) -> Response:
    """Serialize ``content`` on this thread. FastAPI would validate it and serialize on the event loop."""
    chunks, size = _collect_within_limit(_iter_fragments(content))
    if size <= _CHUNK_BYTES:
        return Response(b"".join(chunks), media_type=_MEDIA_TYPE)
    return _ChunkedResponse(chunks, size)
