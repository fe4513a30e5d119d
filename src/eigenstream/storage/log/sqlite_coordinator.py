"""Worker coordination on SQLite."""

import sqlite3
import time

from eigenstream.storage.log.base import Stream, WorkerCoordinator
from eigenstream.storage.log.sqlite_database import SqliteDatabase

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.001, 0.02
_POLL_INTERVAL_PER_IDLE_SECOND = 0.02


def insert_notification(connection: sqlite3.Connection, stream: Stream) -> None:
    """Notify the workers of a change to ``stream``, within the caller's transaction."""
    connection.execute("INSERT OR REPLACE INTO wakes (name) VALUES (?)", (stream.name,))


class SqliteWorkerCoordinator(WorkerCoordinator):
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._last_sequence_number = 0
        self._last_notification_time = 0.0

    def notify_workers(self, stream: Stream, urgent_for_s: float = 0) -> None:
        with self._database.begin_write(durable=False) as connection:
            connection.execute(
                "UPDATE streams SET urgent_until = max(urgent_until, ?) WHERE epoch = ?",
                (time.time() + urgent_for_s, stream.epoch),
            )
            insert_notification(connection, stream)

    def wait_for_notifications(self, timeout_s: float) -> set[str]:
        deadline = time.monotonic() + timeout_s
        while True:
            with self._database.borrow_reader() as connection:
                rows = connection.execute(
                    "SELECT name, number FROM wakes WHERE number > ?", (self._last_sequence_number,)
                ).fetchall()
            now = time.monotonic()
            if rows:
                self._last_sequence_number = max(number for _, number in rows)
                self._last_notification_time = now
            if rows or now >= deadline:
                return {name for name, _ in rows}
            # SQLite cannot signal another process. Poll fastest after a write, when the next is most likely.
            interval_s = (now - self._last_notification_time) * _POLL_INTERVAL_PER_IDLE_SECOND
            time.sleep(min(max(interval_s, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))

    def acquire_lease(self, name: str, owner: str, ttl_s: float) -> bool:
        with self._database.begin_write(durable=False) as connection:
            now = time.time()
            cursor = connection.execute(
                "INSERT INTO leases VALUES (:name, :owner, :expires) ON CONFLICT (name) DO UPDATE "
                "SET owner = :owner, expires = :expires WHERE owner = :owner OR expires <= :now",
                {"name": name, "owner": owner, "expires": now + ttl_s, "now": now},
            )
            return cursor.rowcount == 1

    def report_load(self, owner: str, load: int, ttl_s: float) -> list[int]:
        with self._database.begin_write(durable=False) as connection:
            now = time.time()
            connection.execute("INSERT OR REPLACE INTO workers VALUES (?, ?, ?)", (owner, load, now + ttl_s))
            connection.execute("DELETE FROM workers WHERE expires <= ?", (now,))
            rows = connection.execute("SELECT load FROM workers WHERE owner != ? ORDER BY load", (owner,))
            return [other_load for [other_load] in rows]
