"""The write-ahead log on SQLite."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from eigenstream.errors import StoreFullError
from eigenstream.storage.log.base import (
    IDEMPOTENCY_TTL_S,
    IdempotencyRecord,
    IdempotencyUpdate,
    LogEntry,
    NewEntry,
    Stream,
    StreamStatus,
    WriteAheadLog,
    create_backlog_full_error,
    create_idempotency_conflict_error,
    create_stream_lost_error,
)
from eigenstream.storage.log.sqlite_coordinator import insert_notification
from eigenstream.storage.log.sqlite_database import SqliteDatabase
from eigenstream.storage.log.sqlite_purge import SqlitePurger

_STREAM_TABLES = ("entries", "held", "receipts")
_DROP_BATCH_ROWS, _FULL_DISK_DROP_BATCH_ROWS = 1024, 8
"""A deletion writes the pages that it changes to SQLite's WAL, for which a full disk has little space."""


class SqliteWriteAheadLog(WriteAheadLog):
    def __init__(self, database: SqliteDatabase, purger: SqlitePurger, max_backlog_bytes: int) -> None:
        self._database, self._purger, self._max_backlog_bytes = database, purger, max_backlog_bytes

    def create_stream(self, stream: Stream, head: int) -> str:
        self._database.validate_free_space()
        with self._database.begin_write() as connection:
            connection.execute("INSERT OR IGNORE INTO streams VALUES (?, ?, 0, 0)", (stream.epoch, head))
        return self.resolve_replication_id(stream)

    def resolve_replication_id(self, stream: Stream) -> str:
        """Return the empty id, since the embedded log has no replicas."""
        return ""

    def drop_stream(self, stream: Stream) -> None:
        def delete_stream(connection: sqlite3.Connection, _: int) -> None:
            for table in ("streams", *_STREAM_TABLES):
                connection.execute(f"DELETE FROM {table} WHERE epoch = ?", (stream.epoch,))
            self._purger.request_purge()

        # The stream is deleted last, so that an interrupted drop can be detected and repeated.
        for table in _STREAM_TABLES:
            while self._delete_newest_rows(table, stream):
                pass
        self._database.run_cleanup_batch(delete_stream, durable=True)
        self._purger.shrink_if_sparse()

    def _delete_newest_rows(self, table: str, stream: Stream) -> int:
        """Return how many were deleted. The newest are at the end of the file, so truncating it is cheap."""

        def delete_rows(connection: sqlite3.Connection, row_count: int) -> int:
            row_ids = f"SELECT rowid FROM {table} WHERE epoch = ? ORDER BY rowid DESC LIMIT ?"
            statement = f"DELETE FROM {table} WHERE rowid IN ({row_ids})"
            return connection.execute(statement, (stream.epoch, row_count)).rowcount

        is_low_on_space = self._database.is_low_on_space
        deleted_count = self._database.run_cleanup_batch(
            delete_rows, _FULL_DISK_DROP_BATCH_ROWS if is_low_on_space else _DROP_BATCH_ROWS
        )
        if deleted_count and is_low_on_space:
            # A checkpoint cannot succeed until the database has shrunk to the size of its file.
            with suppress(StoreFullError):
                self._purger.release_free_pages()
        return deleted_count

    def append_entries(self, stream: Stream, entries: Sequence[NewEntry], min_head: int) -> int:
        self._database.validate_free_space(sum(len(entry.payload) for entry in entries))
        with self._database.begin_write() as connection:
            status = require_stream(connection, stream, min_head)
            head = status.head
            for entry in entries:
                head += entry.record_count
                if entry.idempotency_update:
                    _update_idempotency_record(connection, stream, entry.idempotency_update, head)
            if head > status.head:
                if status.backlog_bytes >= self._max_backlog_bytes:
                    raise create_backlog_full_error(stream, self._max_backlog_bytes)
                insert_entries(connection, stream, status.head, entries)
            return head

    def get_idempotency_record(self, stream: Stream, key: str) -> IdempotencyRecord | None:
        with self._database.borrow_reader() as connection:
            return _select_idempotency_record(connection, stream, key)

    def _read_stored_entries(self, stream: Stream, offset: int, max_bytes: int) -> list[LogEntry]:
        query = "SELECT start, stop, payload FROM entries WHERE epoch = ? AND stop > ? ORDER BY stop"
        entries = []
        with (
            self._database.borrow_reader() as connection,
            closing(connection.execute(query, (stream.epoch, offset))) as rows,
        ):
            while max_bytes > 0 and (row := rows.fetchone()):
                entries.append(entry := LogEntry(*row))
                max_bytes -= len(entry.payload)
        return entries

    def trim_entries(self, stream: Stream, through: int, purge: bool = False) -> None:
        applied_rows = "FROM entries WHERE epoch = :epoch AND stop <= :through"
        freed_bytes = f"(SELECT coalesce(sum(length(payload)), 0) {applied_rows})"
        parameters = {"epoch": stream.epoch, "through": through}
        with self._database.begin_write(durable=False) as connection:
            connection.execute(
                f"UPDATE streams SET bytes = bytes - {freed_bytes} WHERE epoch = :epoch", parameters
            )
            if connection.execute(f"DELETE {applied_rows}", parameters).rowcount and purge:
                self._purger.request_purge()

    def get_status(self, stream: Stream) -> StreamStatus | None:
        with self._database.borrow_reader() as connection:
            return _select_status(connection, stream)


def _select_status(connection: sqlite3.Connection, stream: Stream) -> StreamStatus | None:
    query = "SELECT head, bytes, urgent_until FROM streams WHERE epoch = ?"
    if (row := connection.execute(query, (stream.epoch,)).fetchone()) is None:
        return None
    head, backlog_bytes, urgent_until = row
    return StreamStatus(head, backlog_bytes, urgent_until > time.time())


def require_stream(connection: sqlite3.Connection, stream: Stream, min_head: int) -> StreamStatus:
    """Return the status of ``stream``. Raise ``StreamLostError`` unless it has reached ``min_head``."""
    status = _select_status(connection, stream)
    if status is None or status.head < min_head:
        raise create_stream_lost_error(stream, min_head)
    return status


def insert_entries(
    connection: sqlite3.Connection, stream: Stream, head: int, entries: Sequence[NewEntry]
) -> None:
    """Append ``entries`` after the offset ``head`` and notify the workers, in the caller's transaction."""
    rows, byte_count = [], 0
    for payload, record_count, _ in entries:
        if record_count:
            rows.append((stream.epoch, head + record_count, head, payload))
            head, byte_count = head + record_count, byte_count + len(payload)
    connection.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
    connection.execute(
        "UPDATE streams SET head = ?, bytes = bytes + ? WHERE epoch = ?", (head, byte_count, stream.epoch)
    )
    insert_notification(connection, stream)


def _select_idempotency_record(
    connection: sqlite3.Connection, stream: Stream, key: str
) -> IdempotencyRecord | None:
    query = "SELECT note, head FROM receipts WHERE epoch = ? AND key = ? AND expires > ?"
    row = connection.execute(query, (stream.epoch, key, time.time())).fetchone()
    return IdempotencyRecord(*row) if row else None


def _update_idempotency_record(
    connection: sqlite3.Connection, stream: Stream, update: IdempotencyUpdate, head: int
) -> None:
    """Raise ``IdempotencyConflictError`` unless the key holds ``update.expected``."""
    now = time.time()
    connection.execute("DELETE FROM receipts WHERE expires <= ?", (now,))
    record = _select_idempotency_record(connection, stream, update.key)
    if (record.value if record else None) != update.expected:
        raise create_idempotency_conflict_error(stream)
    connection.execute(
        "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)",
        (stream.epoch, update.key, update.value, head, now + IDEMPOTENCY_TTL_S),
    )
