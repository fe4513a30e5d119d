"""Local copies of remote objects, in a directory that the processes of a host share.

A process that opens a copy takes a shared ``flock`` on it, which lasts while the file is mapped and ends
with the process. Unlocked copies are evicted, least recently opened first. Nothing is synced: a copy is
verified before it is mapped, and fetched again if it is corrupt.
"""

import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO
from urllib.parse import quote, unquote

from eigenstream.errors import StoreFullError
from eigenstream.storage.disk_space import translate_disk_full
from eigenstream.storage.manifest import generate_token
from eigenstream.storage.object_store.base import ByteChunks

_FETCH_LOCK_COUNT = 256
_HEADROOM_FRACTION = 1 / 16
_TEMPORARY_FILE_GRACE_PERIOD_S = 60
"""A newer temporary file may be unlocked only because its writer has not locked it yet."""


def _delete_unless_locked(path: Path) -> bool:
    """Return whether ``path`` no longer exists."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def _stat_files(directory: Path) -> Iterator[tuple[os.stat_result, Path]]:
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            yield path.stat(), path


class ObjectCache:
    """An LRU cache. It exceeds ``max_bytes`` only for mapped files, and by 1/16 for each further process."""

    def __init__(self, data_directory: Path, max_bytes: int) -> None:
        self._data_directory, self._max_bytes = data_directory, max_bytes
        self._copy_directory = data_directory / "cache/copies"
        self._temporary_directory = data_directory / "cache/drafts"
        self._lock_directory = data_directory / "cache/locks"
        for directory in (self._copy_directory, self._temporary_directory, self._lock_directory):
            directory.mkdir(parents=True, exist_ok=True)
        self._added_bytes = 0
        """The bytes that this process has added since its last eviction pass."""
        self._eviction_lock = Lock()
        self.enforce_size_limit()

    def _get_copy_path(self, key: str) -> Path:
        return self._copy_directory / quote(key, safe="")

    def list_keys(self) -> list[str]:
        return [unquote(path.name) for path in self._copy_directory.iterdir()]

    def open_or_fetch(self, key: str, fetch_chunks: Callable[[], ByteChunks]) -> BinaryIO:
        """Open the copy of ``key``. On a miss, one process calls ``fetch_chunks`` while the others wait."""
        with suppress(FileNotFoundError):
            return self._open_copy(key)
        lock_path = self._lock_directory / str(zlib.crc32(key.encode()) % _FETCH_LOCK_COUNT)
        with translate_disk_full(self._data_directory), lock_path.open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                return self._open_copy(key)
            with self.stage_copy(key, fetch_chunks()) as file:
                return file

    def _open_copy(self, key: str) -> BinaryIO:
        """Open and lock a copy, and mark it as the most recently used."""
        file = self._get_copy_path(key).open("rb")
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
        return file

    @contextmanager
    def stage_copy(self, key: str, chunks: ByteChunks) -> Iterator[BinaryIO]:
        """Yield a temporary file of ``chunks``. On success it becomes the copy, and the caller closes it."""
        temporary_path = self._temporary_directory / generate_token()
        try:
            with translate_disk_full(self._data_directory), ExitStack() as rollback:
                rollback.callback(temporary_path.unlink, missing_ok=True)
                file = rollback.enter_context(temporary_path.open("x+b"))
                fcntl.flock(file, fcntl.LOCK_SH)
                file.writelines(chunks)
                file.flush()
                self._added_bytes += file.tell()
                yield file
                temporary_path.rename(self._get_copy_path(key))
                rollback.pop_all()
        except StoreFullError:
            self._evict_down_to(0)
            raise
        if self._added_bytes > _HEADROOM_FRACTION * self._max_bytes:
            self.enforce_size_limit()

    def evict_copy(self, key: str) -> None:
        self._get_copy_path(key).unlink(missing_ok=True)

    def enforce_size_limit(self) -> None:
        """Evict until 1/16 of the limit is free, so that the directory is not scanned for every new copy."""
        self._evict_down_to((1 - _HEADROOM_FRACTION) * self._max_bytes)

    def _evict_down_to(self, target_bytes: float) -> None:
        with self._eviction_lock:
            self._added_bytes = 0
            for status, path in _stat_files(self._temporary_directory):
                if time.time() - status.st_mtime > _TEMPORARY_FILE_GRACE_PERIOD_S:
                    _delete_unless_locked(path)
            copies = sorted(_stat_files(self._copy_directory), key=lambda copy: copy[0].st_atime_ns)
            excess_bytes = sum(status.st_size for status, _ in copies) - target_bytes
            for status, path in copies:
                if excess_bytes > 0 and _delete_unless_locked(path):
                    excess_bytes -= status.st_size
