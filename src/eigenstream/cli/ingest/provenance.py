"""Which file each document id was sent from, so that ``ingest`` removes only what a source added.

A row has hashes and no text. An id has one row for each content that it was sent with, because a restored
model may contain any of them. Rows are written before their batch is sent, and the model's ancestry
says whether the batch arrived.

A run only appends rows, because inserting random ids into a large index would limit its speed. The next run
merges them in sorted order, so queries see exactly what earlier runs sent.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic_core import to_json
from xxhash import xxh3_64_digest

from eigenstream.cli.ingest.batches import UploadBatch, encode_id_array
from eigenstream.cli.ingest.state_database import StateDatabase
from eigenstream.readers.records import RecordChunk
from eigenstream.readers.sources import InputFile

_PAGE_SIZE = 10_000
# One statement for each chunk is much faster than one for each document.
_INSERT_DOCUMENTS = """
INSERT INTO new_documents
SELECT value, substr(:content_hashes, 8 * key + 1, 8), substr(:line_hashes, 8 * key + 1, 8),
    :file_number, :batch_number, :start + key
FROM json_each(:ids) WHERE value IS NOT NULL
"""


class SourceFile(NamedTuple):
    """A file that records were sent from."""

    number: int
    key: bytes
    path: str
    """Its ``InputFile.id``: for a file in a directory, the path from there."""
    sheet: str
    """Its ``InputFile.sheet``. A workbook has a row for each sheet that was sent alone."""


class SentVersion(NamedTuple):
    """The last version of a document that was sent, and its position in its batch."""

    line_hash: bytes | None
    """None if the service rejected it."""
    file_number: int
    batch_number: int
    batch_index: int


def _build_file_row(source: InputFile) -> tuple[bytes | None, bytes, bytes | None, str]:
    return source.root_key, os.fsencode(source.id), source.key, source.sheet


def _find_file_number(connection: sqlite3.Connection, source: InputFile) -> int | None:
    query = "SELECT number FROM files WHERE root = ? AND path = ? AND file = ? AND sheet = ?"
    row = connection.execute(query, _build_file_row(source)).fetchone()
    return row[0] if row else None


def insert_chunks(connection: sqlite3.Connection, chunks: Iterable[RecordChunk], batch_number: int) -> None:
    """Record the files and the documents of ``chunks``, which form the batch ``batch_number``."""
    start = 0
    for chunk in chunks:
        if (source := chunk.source).key:
            query = "INSERT OR IGNORE INTO files VALUES (NULL, ?, ?, ?, ?)"
            connection.execute(query, _build_file_row(source))
        if source.key and any(chunk.ids):
            parameters = {
                "ids": encode_id_array(chunk.ids),
                "content_hashes": b"".join(chunk.content_hashes),
                "line_hashes": b"".join(map(xxh3_64_digest, chunk.lines)),
                "file_number": _find_file_number(connection, source),
                "batch_number": batch_number,
                "start": start,
            }
            connection.execute(_INSERT_DOCUMENTS, parameters)
        start += len(chunk.lines)


def mark_rejected(connection: sqlite3.Connection, batch: UploadBatch, batch_indices: Sequence[int]) -> None:
    """Mark the records at ``batch_indices`` of ``batch``, the last one inserted, so that they are resent."""
    connection.execute(
        "UPDATE new_documents SET line_hash = NULL WHERE rowid > (SELECT max(rowid) FROM new_documents) - ? "
        "AND batch = ? AND batch_index IN (SELECT value FROM json_each(?))",
        [len(batch.fingerprints), batch.number, to_json(batch_indices).decode()],
    )


class DocumentProvenance:
    """Queries of the sent documents. A ``root_key`` is an ``InputFile.root_key``."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        with database.open_transaction() as connection:
            if connection.execute("SELECT 1 FROM new_documents LIMIT 1").fetchone():
                connection.execute(
                    "INSERT OR REPLACE INTO documents SELECT * FROM new_documents ORDER BY id, rowid"
                )
                connection.execute("DELETE FROM new_documents")

    def read_files(self, root_key: bytes) -> list[SourceFile]:
        with self._database.open_transaction() as connection:
            rows = connection.execute(
                "SELECT number, file, path, sheet FROM files WHERE root = ?", [root_key]
            )
            return [SourceFile(number, key, os.fsdecode(path), sheet) for number, key, path, sheet in rows]

    def has_other_sheets(self, source: InputFile) -> bool:
        """Return whether more than ``source.sheet`` was ever sent from its file, under any root."""
        query = "SELECT 1 FROM files WHERE file = ? AND sheet != ?"
        with self._database.open_transaction() as connection:
            return bool(connection.execute(query, [source.key, source.sheet]).fetchone())

    def find_file_number(self, source: InputFile) -> int | None:
        with self._database.open_transaction() as connection:
            return _find_file_number(connection, source)

    def iter_id_pages(self, file_numbers: Iterable[int]) -> Iterator[list[bytes]]:
        """Yield the ids that were ever sent from ``file_numbers``, a bounded number at a time."""
        query = (
            "SELECT DISTINCT id FROM documents WHERE id > ? AND file IN (SELECT value FROM json_each(?)) "
            f"ORDER BY id LIMIT {_PAGE_SIZE}"
        )
        last_id, encoded_numbers = "", to_json(list(file_numbers)).decode()
        while True:
            with self._database.open_transaction() as connection:
                rows = connection.execute(query, [last_id, encoded_numbers]).fetchall()
            if not rows:
                return
            [last_id] = rows[-1]
            yield [bytes.fromhex(encoded_id) for [encoded_id] in rows]

    def read_last_versions(self, ids: Sequence[bytes | None]) -> dict[int, SentVersion]:
        """Return the last version of each of ``ids`` that has one, by its index in ``ids``."""
        query = (
            "SELECT key, line_hash, file, batch, batch_index FROM json_each(?) "
            "CROSS JOIN documents ON documents.id = value ORDER BY batch, batch_index"
        )
        with self._database.open_transaction() as connection:
            return {
                row[0]: SentVersion(*row[1:]) for row in connection.execute(query, [encode_id_array(ids)])
            }

    def find_sender(self, document_id: bytes, content_hash: bytes) -> int | None:
        """Return the number of the file that last sent ``document_id`` with this content, if any did."""
        query = "SELECT file FROM documents WHERE id = ? AND content_hash = ?"
        with self._database.open_transaction() as connection:
            row = connection.execute(query, [document_id.hex(), content_hash]).fetchone()
        return row[0] if row else None
