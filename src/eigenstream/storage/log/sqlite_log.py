"""The embedded log: one SQLite file that the processes of one machine share."""

import time
from contextlib import suppress

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig
from eigenstream.errors import StoreFullError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.log.base import Log
from eigenstream.storage.log.sqlite_coordinator import SqliteWorkerCoordinator
from eigenstream.storage.log.sqlite_database import SqliteDatabase
from eigenstream.storage.log.sqlite_dead_letters import SqliteDeadLetterQueue
from eigenstream.storage.log.sqlite_purge import SqlitePurger
from eigenstream.storage.log.sqlite_wal import SqliteWriteAheadLog

_FORMAT = 1
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE streams (epoch TEXT PRIMARY KEY, head INTEGER, bytes INTEGER, urgent_until REAL);
    CREATE TABLE wakes (number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE);
    CREATE TABLE entries (epoch TEXT, stop INTEGER, start INTEGER, payload BLOB, UNIQUE (epoch, stop));
    CREATE TABLE held (epoch TEXT, stop INTEGER, payload BLOB, UNIQUE (epoch, stop));
    CREATE TABLE receipts (
        epoch TEXT, key TEXT, note TEXT, head INTEGER, expires REAL, PRIMARY KEY (epoch, key)
    );
    CREATE INDEX receipts_by_expiry ON receipts (expires);
    CREATE TABLE leases (name TEXT PRIMARY KEY, owner TEXT, expires REAL);
    CREATE TABLE workers (owner TEXT PRIMARY KEY, load INTEGER, expires REAL);
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""
"""``wakes`` stores notifications, ``held`` dead letters, and ``receipts`` idempotency records."""
_PROBE_TIMEOUT_S = 3


class SqliteLog(Log):
    def __init__(self, settings: ServiceSettings, config: RuntimeConfig = DEFAULT_CONFIG) -> None:
        super().__init__(settings, config)
        self._database = SqliteDatabase(
            settings.data_dir / "log.sqlite", _SCHEMA, _FORMAT, config.log_lock_timeout_s
        )
        self._purger = SqlitePurger(self._database)
        self.wal = SqliteWriteAheadLog(self._database, self._purger, settings.max_backlog_bytes)
        self.dead_letters = SqliteDeadLetterQueue(self._database, self._purger)
        self.coordinator = SqliteWorkerCoordinator(self._database)
        # The previous process may have died during a purge, or have been of a release that never purged.
        with suppress(StoreFullError):
            self._purger.request_purge()

    def _purge_if_due(self, delay_s: float) -> None:
        self._purger.purge_if_due(delay_s)

    def shrink_files(self) -> None:
        self._purger.shrink_if_sparse()

    def ping(self) -> None:
        with self._database.borrow_reader() as connection:
            connection.execute("SELECT 1 FROM streams LIMIT 1").fetchall()

    def probe_writes(self) -> None:
        self._database.validate_free_space()
        timeout_s = min(_PROBE_TIMEOUT_S, self.config.log_lock_timeout_s)
        with self._database.begin_write(durable=False, timeout_s=timeout_s) as connection:
            # The row is already expired, so it never counts as a worker.
            connection.execute("INSERT OR REPLACE INTO workers VALUES ('probe', 0, ?)", [-time.time()])

    def close(self) -> None:
        self._database.close()
