"""The SQLite file behind ``IngestState``: its path, locking, schema and migrations."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import platformdirs

from eigenstream.cli import output
from eigenstream.errors import StorageError, UnsupportedFormatError

_LOCK_POLL_S = 0.2
_PRAGMAS = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
"""
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS sent (file BLOB NOT NULL, fingerprints BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS sent_by_file ON sent (file);
    CREATE TABLE IF NOT EXISTS unconfirmed (key TEXT, sent_at REAL, body BLOB, parts TEXT, fingerprints BLOB);
    CREATE TABLE IF NOT EXISTS origins (id BLOB PRIMARY KEY, file BLOB NOT NULL) WITHOUT ROWID;
    """,
    """
    CREATE TABLE source AS SELECT lower(hex(randomblob(8))) AS name;
    CREATE TABLE batches (number INTEGER PRIMARY KEY, parent INTEGER, parent_records INTEGER, id_prefix TEXT);
    CREATE TABLE resets (file BLOB, batch INTEGER, PRIMARY KEY (file, batch)) WITHOUT ROWID;
    CREATE TABLE files (
        number INTEGER PRIMARY KEY, root BLOB, path BLOB, file BLOB, sheet TEXT,
        UNIQUE (root, path, file, sheet)
    );
    CREATE TABLE documents (
        id TEXT, content_hash BLOB, line_hash BLOB, file INTEGER, batch INTEGER, batch_index INTEGER,
        PRIMARY KEY (id, content_hash)
    ) WITHOUT ROWID;
    CREATE TABLE new_documents AS SELECT * FROM documents;
    ALTER TABLE sent ADD COLUMN batch INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sent ADD COLUMN start INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE unconfirmed ADD COLUMN batch INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE unconfirmed ADD COLUMN identity TEXT;
    """,
)
"""The script at index N migrates format N to N + 1. An empty file has format 0."""


def find_state_path(model_name: str, lineage: str) -> Path:
    """Return the path of the state file for ``lineage``, which does not exist yet for a new model.

    An imported model has the lineage of the original, so they share a file whatever their names.
    """
    directory = Path(
        os.environ.get("EIGENSTREAM_STATE_DIR") or platformdirs.user_state_path("eigenstream"), "ingested"
    )
    suffix = f".{lineage.encode().hex()}.sqlite"
    return min(directory.glob(f"*{suffix}"), default=directory / f"{model_name}{suffix}")


def _try_lock(connection: sqlite3.Connection) -> bool:
    """Lock an empty database until ``connection`` closes. Unlike ``flock``, this also works on Windows."""
    try:
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


class StateDatabase:
    """An open state file. One process at a time locks it, and that process's threads share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._translate_errors(), ExitStack() as stack:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock_path = path.with_name(f"{path.name}-lock")
            lock = stack.enter_context(
                closing(sqlite3.connect(lock_path, _LOCK_POLL_S, check_same_thread=False))
            )
            if not _try_lock(lock):
                output.print_warning("Waiting for another ingest into this model to finish.")
                while not _try_lock(lock):
                    pass
            self._connection = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
            self._migrate_schema()
            self._resources = stack.pop_all()

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for this thread's exclusive use. Commit on success, else roll back."""
        with self._lock, self._translate_errors(), self._connection:
            yield self._connection

    def _migrate_schema(self) -> None:
        [(stored_format,)] = self._connection.execute("PRAGMA user_version")
        if not 0 <= stored_format <= len(_MIGRATIONS):
            raise UnsupportedFormatError(
                f"{self._path} is in format {stored_format}, and this release reads up to format "
                f"{len(_MIGRATIONS)}; upgrade Eigenstream"
            )
        self._connection.executescript(_PRAGMAS)
        for target_format, script in enumerate(_MIGRATIONS[stored_format:], stored_format + 1):
            self._connection.executescript(f"BEGIN; {script} PRAGMA user_version = {target_format}; COMMIT;")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"cannot use the ingest state file {self._path} ({error}); "
                "set EIGENSTREAM_STATE_DIR to a writable directory"
            ) from error
