"""The output of readers: chunks of serialized records, and messages about everything else."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, Literal, NamedTuple

from pydantic_core import PydanticSerializationError, to_json
from xxhash import xxh3_64_digest

from eigenstream.readers.sources import InputFile
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS

INVALID_ENCODING_MESSAGE = (
    "the text is not valid UTF-8 or Unicode; specify the file's encoding, "
    "such as --encoding cp1252 for Western European Windows"
)
MAX_CHUNK_RECORDS = 10_000
CHUNK_BYTES = 1 << 18
"""A chunk is complete once its records reach this size."""
_PLACEHOLDER_HASH = bytes(8)


class ReaderMessage(NamedTuple):
    """Why a line or a file was rejected, why a file was skipped, that it is empty, or how it was read."""

    file: str
    line: int | None
    detail: str
    category: Literal["rejected", "skipped", "empty", "note"] = "rejected"

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.detail}"


class RecordChunk(NamedTuple):
    """Consecutive records of one file, grouped to amortize the per-record overhead."""

    source: InputFile
    line_numbers: Sequence[int]
    """The line number on which each record begins."""
    lines: list[bytes]
    """Each record as JSON."""
    ids: Sequence[bytes | None]
    content_hashes: Sequence[bytes]
    """The result of ``hash_content`` for each record that has an id."""

    @property
    def has_path_id(self) -> bool:
        """Whether this begins a document file, under an id that a file in another directory may share."""
        return self.source.key is not None and self.ids[:1] == [encode_id(self.source.id)]

    def select_records(self, mask: Sequence[bool]) -> "RecordChunk":
        return self._replace(
            line_numbers=list(compress(self.line_numbers, mask)),
            lines=list(compress(self.lines, mask)),
            ids=list(compress(self.ids, mask)),
            content_hashes=list(compress(self.content_hashes, mask)),
        )


ReaderItem = tuple[int, Any] | tuple[int, Any, bytes] | ReaderMessage
"""A line number, the record that begins there and optionally its JSON to send verbatim; or a message."""


def encode_id(record_id: Any) -> bytes | None:
    return str(record_id).encode(errors="surrogatepass") if type(record_id) in (str, int) else None


def hash_content(document: dict[str, Any]) -> bytes:
    """Return 8 bytes that identify the text, the tokens or the feature names of ``document``."""
    content = document.get("text") or document.get("tokens") or document.get("features") or ""
    text = content if isinstance(content, str) else str(sorted(content) if type(content) is dict else content)
    return xxh3_64_digest(text.encode(errors="surrogatepass"))


def _explain_serialization_error(record: dict[str, Any]) -> str:
    """Distinguish undecodable text from excessive nesting, for which ``to_json`` raises the same type."""
    try:
        json.dumps(record, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return INVALID_ENCODING_MESSAGE
    except RecursionError:
        pass
    return "the record is nested too deeply; flatten it"


def group_records(
    source: InputFile, items: Iterable[ReaderItem], *, is_buffered: bool = False
) -> Iterator[RecordChunk | ReaderMessage]:
    """Serialize records into chunks. Unless ``items`` is buffered, a pipe's are yielded one by one."""
    max_records = 1 if source.is_pipe and not is_buffered else MAX_CHUNK_RECORDS
    line_numbers: list[int] = []
    lines: list[bytes] = []
    ids: list[bytes | None] = []
    content_hashes: list[bytes] = []
    chunk_bytes = 0
    for item in items:
        if isinstance(item, ReaderMessage):
            yield item
            continue
        line_number, record = item[0], item[1]
        try:
            line = item[2] if len(item) == 3 else to_json(record)
        except (PydanticSerializationError, UnicodeError):
            yield ReaderMessage(source.name, line_number, _explain_serialization_error(record))
            continue
        if len(line) > MAX_RECORD_CHARACTERS:
            detail = f"the record is above the limit of {MAX_RECORD_CHARACTERS} bytes; split it"
            yield ReaderMessage(source.name, line_number, detail)
            continue
        line_numbers.append(line_number)
        lines.append(line)
        if isinstance(record, dict) and "id" in record:
            ids.append(encode_id(record["id"]))
            content_hashes.append(hash_content(record))
        else:
            ids.append(None)
            content_hashes.append(_PLACEHOLDER_HASH)
        chunk_bytes += len(line)
        if chunk_bytes >= CHUNK_BYTES or len(lines) == max_records:
            yield RecordChunk(source, line_numbers, lines, ids, content_hashes)
            line_numbers, lines, ids, content_hashes = [], [], [], []
            chunk_bytes = 0
    if lines:
        yield RecordChunk(source, line_numbers, lines, ids, content_hashes)
