"""Decompress, decode and split into lines a stream of byte chunks: a file, a pipe or a request body.

No function waits for a buffer to fill, so the records of a slow stream are available as they arrive.
"""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from isal import isal_zlib

from eigenstream.errors import InvalidInputError, TooLargeError

BOM = "\ufeff"
_GZIP_WINDOW_BITS = 16 + isal_zlib.MAX_WBITS


class ChunkReader(io.RawIOBase):
    """A binary file over an iterable of chunks. A read consumes at most one non-empty chunk."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


def decompress_gzip(chunks: Iterable[bytes], max_chunk_bytes: int) -> Iterator[bytes]:
    """Yield the content of consecutive gzip members, at most ``max_chunk_bytes`` at a time.

    ``GzipFile`` waits for a full buffer, which would delay the records of a slow stream.
    """
    member = isal_zlib.decompressobj(_GZIP_WINDOW_BITS)
    try:
        for compressed in chunks:
            output = b""
            while compressed or (output and not member.eof):
                if member.eof:
                    # As in gzip(1), NUL padding may follow a member.
                    if not (compressed := compressed.lstrip(b"\0")):
                        break
                    member = isal_zlib.decompressobj(_GZIP_WINDOW_BITS)
                output = member.decompress(compressed, max_chunk_bytes)
                compressed = member.unused_data if member.eof else member.unconsumed_tail
                yield output
        if not member.eof:
            raise EOFError("unexpected end of data")
    except (EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InvalidInputError(
            f"the gzip data is corrupt or truncated ({error}); transfer it again", code="invalid_gzip"
        ) from error


def decode_text(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Yield the text of ``chunks``, with every line ending translated to a line feed.

    Undecodable bytes become lone surrogates, so that they invalidate only their own record. Raise
    ``UnicodeError`` where ``encoding`` cannot escape them.
    """
    byte_decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(byte_decoder, translate=True)
    yield from filter(None, map(decoder.decode, chunks))
    yield decoder.decode(b"", final=True)


def split_lines(
    texts: Iterable[str], max_characters: int, on_buffered: Callable[[int], None] | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the lines that each of ``texts`` completes, without endings, and the first one's number.

    Only the first line of a block can span several texts, so only it is compared with ``max_characters``.
    ``on_buffered`` receives its length as it grows. The last line is empty if the text ends in a line feed.
    """
    fragments: list[str] = []
    line_number, line_length = 1, 0
    for text in chain(texts, "\n"):
        lines = text.split("\n")
        fragments.append(lines[0])
        line_length += len(lines[0])
        if line_length > max_characters:
            raise TooLargeError(
                f"line {line_number} is above the limit of {max_characters} characters; split it"
            )
        if on_buffered:
            on_buffered(line_length)
        if len(lines) > 1:
            lines[0] = "".join(fragments)
            fragments = [lines.pop()]
            # Concatenated files have a byte-order mark at the start of each.
            yield line_number, [line.removeprefix(BOM) for line in lines]
            line_number += len(lines)
            line_length = len(fragments[0])
