"""Decode the body of a write as numbered records, while it is still arriving."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache, partial
from itertools import compress, count
from typing import Any, Literal, NamedTuple

from eigenstream import streams
from eigenstream.app.request_body.json_parsing import JSON_DECODER, validate_records_size
from eigenstream.app.request_body.memory_budget import MAX_RESERVED_BYTES, MemoryReservation
from eigenstream.errors import InvalidInputError, TooLargeError, UnsupportedMediaError
from eigenstream.schemas.fields import MAX_JSON_CHARACTERS, MAX_RECORD_CHARACTERS

BodySyntax = Literal["json", "ndjson", "text"]

MEDIA_TYPES: dict[str, BodySyntax] = {
    "application/json": "json",
    "application/x-ndjson": "ndjson",
    "application/ndjson": "ndjson",
    "application/jsonl": "ndjson",
    "application/x-jsonlines": "ndjson",
    "text/plain": "text",
}
MAX_EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE_BYTES = 64 << 20
"""How far the decompressed size may exceed ``MAX_EXPANSION_RATIO`` times the compressed size."""
LINE_COPY_COUNT = 12
"""The bytes that each character of a line can take while the line is parsed and encoded."""
_CHUNK_BYTES = 1 << 16
_PREFIX_CHARACTERS = 64
_BINARY_SIGNATURES = ("\udcff\udcfe", "\udcfe\udcff", "\x1f\udc8b")
"""The byte-order marks of UTF-16 and the signature of gzip, as a UTF-8 decoder escapes them."""
_UNSAFE_CODECS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
"""Python codecs that can buffer unbounded input or take quadratic time."""
_JSON_WHITESPACE = re.compile(r"[ \t\n\r]*")


class LineBatch(NamedTuple):
    """Records in columnar form, because an object for each costs half as much as parsing a short one."""

    numbers: list[int]
    texts: list[str]
    """Each record's JSON, or for ``text/plain`` the record itself. Undecodable bytes are lone surrogates."""

    def extend(self, later: "LineBatch") -> None:
        self.numbers.extend(later.numbers)
        self.texts.extend(later.texts)


@dataclass(frozen=True)
class BodyFormat:
    syntax: BodySyntax
    charset: str
    is_gzipped: bool

    @classmethod
    @lru_cache(maxsize=64)
    def from_headers(cls, content_type: str | None, content_encoding: str | None) -> "BodyFormat":
        headers = Message()
        headers["Content-Type"] = content_type or "application/json"
        syntax = MEDIA_TYPES.get(headers["Content-Type"].partition(";")[0].strip().lower())
        if syntax is None:
            raise UnsupportedMediaError(
                f"Content-Type {content_type!r:.80} is not supported; "
                "send application/json, application/x-ndjson or text/plain",
                param="Content-Type",
            )
        charset = headers.get_content_charset("utf-8")
        try:
            # This rejects codecs that do not produce text, such as zlib.
            io.TextIOWrapper(io.BytesIO(), charset)
            if codecs.lookup(charset).name in _UNSAFE_CODECS:
                raise LookupError(charset)
        except (LookupError, ValueError) as error:
            raise UnsupportedMediaError(
                f"charset {charset!r:.40} is not supported; send UTF-8", param="Content-Type"
            ) from error
        compression = (content_encoding or "identity").strip().lower()
        if compression not in ("identity", "gzip", "x-gzip"):
            raise UnsupportedMediaError(
                f"Content-Encoding {compression!r:.40} is not supported; send gzip or none",
                param="Content-Encoding",
            )
        return cls(syntax, charset, compression != "identity")

    def iter_lines(
        self, body: io.RawIOBase | io.BytesIO, reservation: MemoryReservation
    ) -> Iterator[LineBatch]:
        """Yield the records of ``body`` that are not blank, in small batches.

        ``reservation`` is resized to the longest line in progress, or for JSON to the whole body.
        """
        chunks: Iterable[bytes] = iter(lambda: body.read(_CHUNK_BYTES), b"")
        texts = streams.decode_text(
            _decompress_within_limit(chunks) if self.is_gzipped else chunks, self.charset
        )
        try:
            if self.syntax == "json":
                yield from _iter_json_elements(_join_within_limit(texts, reservation))
            else:
                yield from _iter_line_batches(texts, reservation, self.syntax)
        except UnicodeError as error:
            raise InvalidInputError(
                f"the body is not valid {self.charset}: {error}", code="invalid_encoding"
            ) from error


def _decompress_within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    allowance = EXPANSION_ALLOWANCE_BYTES

    def credit_chunk(chunk: bytes) -> bytes:
        nonlocal allowance
        allowance += MAX_EXPANSION_RATIO * len(chunk)
        return chunk

    for output in streams.decompress_gzip(map(credit_chunk, chunks), _CHUNK_BYTES):
        # Cap ``allowance``, so that a long low-ratio prefix cannot offset a decompression bomb after it.
        allowance = min(
            allowance - len(output), EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * _CHUNK_BYTES
        )
        if allowance < 0:
            raise TooLargeError(
                f"the gzip body expands above the limit of {MAX_EXPANSION_RATIO} times its size, "
                f"by more than {EXPANSION_ALLOWANCE_BYTES} bytes; send it uncompressed"
            )
        yield output


def _reject_binary(prefix: str) -> None:
    if "\0" in prefix[:_PREFIX_CHARACTERS] or prefix.startswith(_BINARY_SIGNATURES):
        raise InvalidInputError(
            "the body begins with NUL or other bytes that are not UTF-8 text; for UTF-16 add "
            "'; charset=utf-16' to Content-Type, and for a compressed file send Content-Encoding: gzip",
            code="invalid_encoding",
        )


def _validate_first_line(texts: Iterable[str]) -> Iterator[str]:
    """Yield ``texts`` unchanged, or raise as soon as the first line begins like binary data."""
    prefix = ""
    for text in texts:
        if len(prefix) < _PREFIX_CHARACTERS:
            prefix += text[:_PREFIX_CHARACTERS]
            _reject_binary(prefix.partition("\n")[0])
        yield text


def _iter_line_batches(
    texts: Iterable[str], reservation: MemoryReservation, syntax: BodySyntax
) -> Iterator[LineBatch]:
    reserve_line = partial(reservation.resize, copy_count=LINE_COPY_COUNT)
    blocks = streams.split_lines(_validate_first_line(texts), MAX_RECORD_CHARACTERS, reserve_line)
    for first_number, lines in blocks:
        if syntax == "ndjson":
            # Only the first line of a block can be longer than a chunk.
            validate_records_size(lines[0], f"line {first_number}")
        stripped_lines = list(map(str.strip, lines))
        yield LineBatch(
            list(compress(count(first_number), stripped_lines)), list(compress(lines, stripped_lines))
        )


def _get_character_bytes(text: str) -> int:
    """Return an upper bound on the bytes for each character of a string that contains ``text``."""
    if text.isascii():
        return 1
    return 2 if len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text) else 4


def _join_within_limit(texts: Iterable[str], reservation: MemoryReservation) -> str:
    parts, length, character_bytes = [], 0, 1
    for text in texts:
        character_bytes = max(character_bytes, _get_character_bytes(text))
        max_length = min(MAX_JSON_CHARACTERS, MAX_RESERVED_BYTES // character_bytes)
        if (length := length + len(text)) > max_length:
            raise TooLargeError(
                f"this JSON body is above the limit of {max_length} characters; send application/x-ndjson"
            )
        reservation.resize(length * character_bytes)
        parts.append(text)
    return "".join(parts)


def _skip_whitespace(text: str, offset: int) -> int:
    return _JSON_WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]


def _batch_elements(elements: list[Any]) -> Iterator[LineBatch]:
    """Yield the JSON of ``elements`` in batches of about ``_CHUNK_BYTES``, and free each in turn."""
    texts, length = [], 0
    for number, element in enumerate(elements, 1):
        texts.append(json.dumps(element))
        elements[number - 1] = None
        length += len(texts[-1])
        if length >= _CHUNK_BYTES or number == len(elements):
            yield LineBatch(list(range(number + 1 - len(texts), number + 1)), texts)
            texts, length = [], 0


def _iter_json_elements(text: str) -> Iterator[LineBatch]:
    _reject_binary(text)
    validate_records_size(text, "the body")
    text = text.removeprefix(streams.BOM)
    try:
        value, end = JSON_DECODER.raw_decode(text, _skip_whitespace(text, 0))
        if (end := _skip_whitespace(text, end)) < len(text):
            raise ValueError(
                f"extra data at character {end}; for one record per line, send application/x-ndjson"
            )
        del text
        yield from _batch_elements(value if isinstance(value, list) else [value])
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the body is not valid JSON: {error}", code="invalid_json") from error
