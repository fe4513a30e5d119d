"""Return the embedded log's free pages to the operating system, and erase the remains of deleted rows.

Deleted bytes can remain on free pages, in the WAL, and in the unallocated middle of a b-tree page,
where rebalancing leaves copies of rows that even ``secure_delete`` does not overwrite.
"""

import sqlite3
import time
from contextlib import suppress

from eigenstream.errors import StoreFullError
from eigenstream.storage.disk_space import translate_disk_full
from eigenstream.storage.log.sqlite_database import SqliteDatabase

_MIN_FREE_PAGES_TO_SHRINK = 64
_VACUUM_BATCH_PAGES = 64
"""A batch fits in SQLite's cache. In a larger one, each freed page would first be written to the WAL."""
_MAX_REWRITTEN_BYTES = 16 << 20
"""Rewriting a table blocks every write, so it is deferred until the table is this small."""
_PAYLOAD_TABLES = ("entries", "held")


class SqlitePurger:
    """A request is an empty file beside the database, so it survives a crash and needs no disk space."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._request_path = database.path.with_suffix(".purge")

    def request_purge(self) -> None:
        """Record a request. Call it in the transaction that deletes, so that no purge runs in between."""
        with translate_disk_full(self._request_path.parent):
            self._request_path.open("a").close()

    def purge_if_due(self, delay_s: float) -> None:
        """Erase deleted rows from every file, if the oldest request is at least ``delay_s`` old."""
        try:
            if abs(time.time() - self._request_path.stat().st_mtime) < delay_s:
                return
            self._request_path.unlink()
        except FileNotFoundError:
            return
        is_complete = False
        try:
            # Vacuum first, since a rewritten row could otherwise reuse a free page and retain its old tail.
            self._vacuum_database()
            are_tables_rewritten = all([self._rewrite_table(table) for table in _PAYLOAD_TABLES])  # noqa: C419
            self._vacuum_database()
            is_complete = self._database.truncate_wal() and are_tables_rewritten
        finally:
            if not is_complete:
                self.request_purge()

    def shrink_if_sparse(self) -> None:
        """Release the free pages if they are over half of the file. Otherwise new entries reuse them."""
        free_page_count, page_count = self._count_pages()
        if free_page_count > max(_MIN_FREE_PAGES_TO_SHRINK, page_count // 2):
            self.release_free_pages()

    def release_free_pages(self) -> None:
        self._vacuum_database()
        self._database.truncate_wal()

    def _count_pages(self) -> tuple[int, int]:
        """Return the number of free pages, and of all pages."""
        with self._database.borrow_reader() as connection:
            [counts] = connection.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
        return counts

    def _vacuum_database(self) -> None:
        """Move the last pages into the free ones. Each moved page passes through the WAL."""
        remaining_page_count, _ = self._count_pages()
        while remaining_page_count > 0:
            remaining_page_count -= self._database.run_cleanup_batch(_vacuum_pages, _VACUUM_BATCH_PAGES)

    def _rewrite_table(self, table: str) -> bool:
        """Zero every page of ``table`` and insert its rows again. Return False if it is too large."""

        def rewrite_rows(connection: sqlite3.Connection, _: int) -> bool:
            [(payload_bytes,)] = connection.execute(f"SELECT total(length(payload)) FROM {table}")
            # The whole table passes through the WAL.
            if payload_bytes > min(_MAX_REWRITTEN_BYTES, self._database.free_disk_bytes):
                return False
            rows = connection.execute(f"SELECT * FROM {table}").fetchall()
            connection.execute("PRAGMA secure_delete = ON").fetchall()
            try:
                connection.execute(f"DELETE FROM {table}")
                if rows:
                    placeholders = ", ".join("?" * len(rows[0]))
                    connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
            finally:
                connection.execute("PRAGMA secure_delete = FAST").fetchall()
            return True

        with suppress(StoreFullError):
            return self._database.run_cleanup_batch(rewrite_rows)
        return False


def _vacuum_pages(connection: sqlite3.Connection, page_count: int) -> int:
    # The pragma frees one page per step, and only ``executescript`` steps it to completion.
    connection.executescript(f"PRAGMA incremental_vacuum({page_count})")
    return page_count
