"""The dead-letter queue on SQLite, in the table ``held``."""

import sqlite3

from eigenstream.storage.log.base import DeadLetterQueue, NewEntry, Stream
from eigenstream.storage.log.sqlite_database import SqliteDatabase
from eigenstream.storage.log.sqlite_purge import SqlitePurger
from eigenstream.storage.log.sqlite_wal import insert_entries, require_stream

_WHERE_ENTRY = "WHERE epoch = ? AND stop = ?"


class SqliteDeadLetterQueue(DeadLetterQueue):
    def __init__(self, database: SqliteDatabase, purger: SqlitePurger) -> None:
        self._database, self._purger = database, purger

    def add_dead_letter(self, stream: Stream, stop: int) -> None:
        with self._database.begin_write() as connection:
            connection.execute(
                f"INSERT OR IGNORE INTO held SELECT epoch, stop, payload FROM entries {_WHERE_ENTRY}",
                (stream.epoch, stop),
            )

    def list_dead_letters(self, stream: Stream) -> set[int]:
        with self._database.borrow_reader() as connection:
            rows = connection.execute("SELECT stop FROM held WHERE epoch = ?", (stream.epoch,))
            return {stop for [stop] in rows}

    def read_dead_letter(self, stream: Stream, stop: int) -> bytes | None:
        with self._database.borrow_reader() as connection:
            return _select_payload(connection, stream, stop)

    def replace_dead_letter(self, stream: Stream, stop: int, payload: bytes) -> None:
        with self._database.begin_write() as connection:
            connection.execute(f"UPDATE held SET payload = ? {_WHERE_ENTRY}", (payload, stream.epoch, stop))
            self._purger.request_purge()

    def resend_dead_letter(self, stream: Stream, stop: int, record_count: int, min_head: int = 0) -> None:
        with self._database.begin_write() as connection:
            if (payload := _select_payload(connection, stream, stop)) is not None:
                head = require_stream(connection, stream, min_head).head
                insert_entries(connection, stream, head, [NewEntry(payload, record_count)])
                connection.execute(f"DELETE FROM held {_WHERE_ENTRY}", (stream.epoch, stop))

    def discard_dead_letter(self, stream: Stream, stop: int) -> None:
        with self._database.begin_write() as connection:
            connection.execute(f"DELETE FROM held {_WHERE_ENTRY}", (stream.epoch, stop))
            self._purger.request_purge()


def _select_payload(connection: sqlite3.Connection, stream: Stream, stop: int) -> bytes | None:
    row = connection.execute(f"SELECT payload FROM held {_WHERE_ENTRY}", (stream.epoch, stop)).fetchone()
    return row[0] if row else None
