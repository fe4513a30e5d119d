"""The records that this machine has sent to a model, so that a rerun of ``ingest`` sends only new ones.

A stored document with an id replaces itself, and is tracked by its provenance. Any other record is added each
time it is sent, so its fingerprint is stored with its file and batch. Each batch has a parent: the model's
last batch when it was sent. The model reports its last batch, whose ancestors are the batches that it
contains, even after a restore or an import.

``--if-changed all`` resets a file. The reset is attached to the next batch, and hides the file's earlier
records only from models that contain that batch. No row is deleted, because older backups, archives and
copies still contain those records.

A batch is stored with its idempotency key before it is sent, so that the next run can retry it if it was
never confirmed. For a document whose id is its relative path, the absolute path is stored, so that a file
with the same id in another directory does not replace it.
"""

import json
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from eigenstream.cli.ingest import provenance
from eigenstream.cli.ingest.batches import (
    UNNUMBERED,
    UNTRACKED,
    BatchPrefix,
    FileSpan,
    SentRecords,
    UploadBatch,
)
from eigenstream.cli.ingest.state_database import StateDatabase
from eigenstream.readers.records import RecordChunk
from eigenstream.readers.sources import InputFile


class IngestState:
    """The thread-safe contents of one state file. A ``file_key`` is an ``InputFile.key``."""

    def __init__(self, path: Path) -> None:
        self._database = StateDatabase(path)
        self.provenance = provenance.DocumentProvenance(self._database)

    def close(self) -> None:
        self._database.close()

    def read_source_name(self) -> str:
        """Return the random name under which the model records this state file's last batch."""
        with self._database.open_transaction() as connection:
            return connection.execute("SELECT name FROM source").fetchone()[0]

    def read_sent_records(self, file_key: bytes, min_batch_number: int) -> Iterator[SentRecords]:
        """Yield the records sent from ``file_key``. The lock is released between rows for other threads."""
        with self._database.open_transaction() as connection:
            row_ids = connection.execute(
                "SELECT rowid FROM sent WHERE file = ? AND batch >= ?", [file_key, min_batch_number]
            ).fetchall()
        query = (
            "SELECT batch, start, fingerprints, id_prefix FROM sent LEFT JOIN batches ON number = batch "
            "WHERE sent.rowid = ?"
        )
        for row_id in row_ids:
            with self._database.open_transaction() as connection:
                batch_number, start, fingerprints, id_prefix = connection.execute(query, row_id).fetchone()
            yield SentRecords(batch_number, start, array("q", fingerprints), id_prefix)

    def read_resets(self, file_key: bytes) -> list[int]:
        """Return the numbers of the batches that reset ``file_key``."""
        with self._database.open_transaction() as connection:
            return [
                row[0] for row in connection.execute("SELECT batch FROM resets WHERE file = ?", [file_key])
            ]

    def read_parents(self) -> dict[int, BatchPrefix]:
        """Return the parent of every numbered batch."""
        with self._database.open_transaction() as connection:
            rows = connection.execute("SELECT number, parent, parent_records FROM batches").fetchall()
        return {number: BatchPrefix(parent, record_count) for number, parent, record_count in rows}

    def count_unnumbered_records(self) -> int:
        """Return how many records format 1 recorded as sent."""
        query = f"SELECT total(length(fingerprints)) / 8 FROM sent WHERE batch = {UNNUMBERED}"
        with self._database.open_transaction() as connection:
            return int(connection.execute(query).fetchone()[0])

    def find_other_origin(self, source: InputFile) -> str | None:
        """Return the path of the file last sent under ``source.id``, unless it is ``source`` itself."""
        query = "SELECT file FROM origins WHERE id = ? AND file != ?"
        with self._database.open_transaction() as connection:
            row = connection.execute(query, [os.fsencode(source.id), source.key]).fetchone()
        return os.fsdecode(row[0]) if row else None

    def record_origins(self, sources: Sequence[InputFile]) -> None:
        rows = [(os.fsencode(source.id), source.key) for source in sources]
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO origins VALUES (?, ?)", rows)

    def begin_batch(
        self,
        batch: UploadBatch,
        parent: BatchPrefix,
        reset_file_keys: Iterable[bytes],
        document_chunks: Iterable[RecordChunk],
    ) -> None:
        """Store ``batch`` before it is sent, with the files that it resets and any stored documents."""
        row = (
            batch.idempotency_key,
            batch.sent_at,
            batch.body,
            json.dumps(batch.spans),
            array("q", batch.fingerprints),
            batch.number,
            batch.model_identity,
        )
        with self._database.open_transaction() as connection:
            if any(batch.fingerprints):
                connection.execute("INSERT INTO unconfirmed VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            provenance.insert_chunks(connection, document_chunks, batch.number)
            connection.execute(
                "INSERT INTO batches VALUES (?, ?, ?, NULL)",
                (batch.number, parent.batch_number, parent.record_count),
            )
            connection.executemany(
                "INSERT INTO resets VALUES (?, ?)", [(file_key, batch.number) for file_key in reset_file_keys]
            )

    def read_unconfirmed_batch(self) -> UploadBatch | None:
        with self._database.open_transaction() as connection:
            row = connection.execute("SELECT * FROM unconfirmed").fetchone()
        if row is None:
            return None
        key, sent_at, body, encoded_spans, fingerprints, number, model_identity = row
        spans = [FileSpan(*span) for span in json.loads(encoded_spans)]
        return UploadBatch(key, sent_at, body, spans, array("q", fingerprints), number, model_identity)

    def confirm_batch(
        self, batch: UploadBatch, rejected_indices: Sequence[int], id_prefix: str | None = None
    ) -> None:
        """Record ``batch`` as sent, except ``rejected_indices``, which can then be corrected and resent."""
        fingerprints = array("q", batch.fingerprints)
        for index in rejected_indices:
            fingerprints[index] = UNTRACKED
        rows = []
        start = 0
        for file, spans in groupby(batch.spans, lambda span: span.file):
            stop = start + sum(span.record_count for span in spans)
            file_fingerprints = fingerprints[start:stop]
            if any(file_fingerprints):
                # A fingerprint's index matters only in a numbered batch.
                if batch.number == UNNUMBERED:
                    file_fingerprints = array("q", filter(None, file_fingerprints))
                rows.append((os.fsencode(file), file_fingerprints, batch.number, start))
            start = stop
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT INTO sent VALUES (?, ?, ?, ?)", rows)
            if id_prefix:
                update = "UPDATE batches SET id_prefix = ? WHERE number = ?"
                connection.execute(update, (id_prefix, batch.number))
            if rejected_indices:
                provenance.mark_rejected(connection, batch, list(rejected_indices))
            connection.execute("DELETE FROM unconfirmed WHERE key = ?", [batch.idempotency_key])

    def erase_unconfirmed_body(self, model_identity: str) -> None:
        """Erase the body of any unconfirmed batch for the deleted model ``model_identity``."""
        if (batch := self.read_unconfirmed_batch()) and batch.model_identity in (model_identity, None):
            self.confirm_batch(batch, range(len(batch.fingerprints)) if batch.number == UNNUMBERED else ())
