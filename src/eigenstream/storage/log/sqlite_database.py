"""Connections to the SQLite file of the embedded log, which the processes of one machine share.

SQLite up to 3.51.2 can lose commits when one connection resets the WAL while another begins a
checkpoint (https://sqlite.org/wal.html#walresetbug). Here every write and every checkpoint, the
automatic ones within a commit included, runs under one file lock, so the two never overlap.
"""

import fcntl
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import TypeVar

import psutil

from eigenstream.errors import StartupError, StoreFullError, UnavailableError
from eigenstream.storage.disk_space import (
    MIN_FREE_BYTES_FOR_APPEND,
    create_disk_full_error,
    validate_free_space,
)
from eigenstream.storage.migrations import validate_format

_Result = TypeVar("_Result")

_PRAGMAS = """
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 67108864;
"""
_LOCK_POLL_INTERVAL_S = 0.0005
_READER_TIMEOUT_MS = 250
"""No write can begin while a checkpoint waits for readers."""
_NETWORK_FILESYSTEMS = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "fuse.sshfs"}


def _validate_filesystem(directory: Path) -> None:
    """Reject a network file system, which lacks the shared memory and reliable locks that a WAL needs."""
    path = directory.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of several mounts on one path, the last hides the others.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount and mount.fstype in _NETWORK_FILESYSTEMS:
        raise StartupError(
            f"the data directory {directory} is on {mount.fstype}, where SQLite can lose or corrupt writes; "
            "move it to a local disk, or keep the log in Redis with --redis"
        )


class SqliteDatabase:
    """A thread-safe connection pool. Errors become ``StoreFullError`` or ``UnavailableError``."""

    def __init__(self, path: Path, schema: str, schema_format: int, lock_timeout_s: float) -> None:
        """Open ``path``. If it is new, run ``schema``, which sets ``user_version`` to ``schema_format``."""
        _validate_filesystem(path.parent)
        self.path, self._wal_path = path, path.with_name(f"{path.name}-wal")
        self._lock_timeout_s = lock_timeout_s
        self._idle_readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        self._thread_lock = Lock()
        self._lock_file = path.with_suffix(".lock").open("w")
        self._is_closed = False
        with self._translate_errors(), ExitStack() as cleanup:
            cleanup.callback(self._lock_file.close)
            _poll_for_lock(self._try_lock_file, time.monotonic() + lock_timeout_s, lock_timeout_s)
            self._writer = self._open_connection()
            cleanup.callback(self._writer.close)
            [stored_format] = self._writer.execute("PRAGMA user_version").fetchone()
            if stored_format == 0:
                self._writer.executescript(schema)
            else:
                validate_format(str(path), stored_format, schema_format)
            # From here on the writer waits in ``begin_write``, without holding the file lock.
            self._writer.execute("PRAGMA busy_timeout = 0").fetchall()
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)
            cleanup.pop_all()

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, self._lock_timeout_s, isolation_level=None, check_same_thread=False
        )
        connection.executescript(_PRAGMAS)
        return connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise create_disk_full_error(self.path.parent, "the embedded log cannot grow") from error
            raise _create_unavailable_error(str(error)) from error

    @contextmanager
    def borrow_reader(self) -> Iterator[sqlite3.Connection]:
        """Yield a pooled connection for queries."""
        with self._translate_errors():
            try:
                connection = self._idle_readers.get_nowait()
            except Empty:
                connection = self._open_connection()
            try:
                yield connection
            finally:
                self._idle_readers.put(connection)

    @contextmanager
    def begin_write(
        self, durable: bool = True, timeout_s: float | None = None
    ) -> Iterator[sqlite3.Connection]:
        """Run the block as one transaction. A power failure can undo one that is not ``durable``."""
        timeout_s = self._lock_timeout_s if timeout_s is None else timeout_s
        deadline = time.monotonic() + timeout_s
        with self._translate_errors(), ExitStack() as stack:
            if not self._thread_lock.acquire(timeout=timeout_s):
                raise _create_lock_timeout_error(timeout_s)
            stack.callback(self._thread_lock.release)
            if self._is_closed:
                raise _create_unavailable_error("it is closed")
            _poll_for_lock(lambda: self._try_begin(durable), deadline, timeout_s)
            stack.callback(fcntl.flock, self._lock_file, fcntl.LOCK_UN)
            with self._writer:
                yield self._writer

    def run_cleanup_batch(
        self,
        operation: Callable[[sqlite3.Connection, int], _Result],
        batch_size: int = 1,
        durable: bool = False,
    ) -> _Result:
        """Run ``operation(connection, batch_size)``, which frees space, as one transaction.

        Successive batches accumulate in the WAL, and a failed one leaves it at full length, so either could
        use up the disk. The WAL is therefore truncated first if space is low, and after a ``StoreFullError``.
        The operation is then retried with half the ``batch_size``, down to 1.
        """
        if self.is_low_on_space and self._wal_bytes:
            with suppress(StoreFullError):
                self.truncate_wal()
        while True:
            try:
                with self.begin_write(durable) as connection:
                    return operation(connection, batch_size)
            except StoreFullError:
                with suppress(StoreFullError):
                    self.truncate_wal()
                if batch_size == 1:
                    raise
                batch_size //= 2

    def _try_lock_file(self) -> bool:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _try_begin(self, durable: bool) -> bool:
        """Acquire both the file lock and SQLite's write lock, or neither."""
        if not self._try_lock_file():
            return False
        try:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._writer.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    @property
    def _wal_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._wal_path.stat().st_size
        return 0

    @property
    def free_disk_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    @property
    def is_low_on_space(self) -> bool:
        """Whether a checkpoint of the WAL could leave less space than an append requires."""
        return self.free_disk_bytes < MIN_FREE_BYTES_FOR_APPEND + self._wal_bytes

    def validate_free_space(self, payload_bytes: int = 0) -> None:
        """Raise ``StoreFullError`` unless there is space to append ``payload_bytes`` and checkpoint them."""
        required_bytes = max(MIN_FREE_BYTES_FOR_APPEND, 3 * payload_bytes)
        try:
            validate_free_space(self.path.parent, required_bytes + self._wal_bytes)
        except StoreFullError:
            self.truncate_wal()
            validate_free_space(self.path.parent, required_bytes)

    def truncate_wal(self) -> bool:
        """Checkpoint the WAL and empty its file. Return False if a long-running reader prevented that."""
        with self.begin_write() as connection:
            [(database_bytes,)] = connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            connection.commit()
            # A checkpoint that cannot finish would still use up the space that a deletion needs.
            validate_free_space(self.path.parent, database_bytes - self.path.stat().st_size)
            connection.execute(f"PRAGMA busy_timeout = {_READER_TIMEOUT_MS}").fetchall()
            try:
                [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute("PRAGMA busy_timeout = 0").fetchall()
        return not is_blocked

    def close(self) -> None:
        """Close all connections. The final checkpoint holds SQLite's exclusive lock, so needs no other."""
        with self._thread_lock:
            self._is_closed = True
            with suppress(Empty):
                while True:
                    self._idle_readers.get_nowait().close()
            self._writer.close()
            self._lock_file.close()


def _poll_for_lock(try_acquire: Callable[[], bool], deadline: float, timeout_s: float) -> None:
    while not try_acquire():
        if time.monotonic() > deadline:
            raise _create_lock_timeout_error(timeout_s)
        time.sleep(_LOCK_POLL_INTERVAL_S)


def _create_lock_timeout_error(timeout_s: float) -> UnavailableError:
    return _create_unavailable_error(f"it has been locked for {timeout_s:g} s; check for a paused process")


def _create_unavailable_error(cause: str) -> UnavailableError:
    return UnavailableError(f"the embedded log cannot be used: {cause}", code="log_unavailable")
