"""Objects as files, in a directory that every process shares. Its file system must have hard links."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig
from eigenstream.storage.disk_space import MIN_FREE_BYTES_FOR_PART, translate_disk_full, validate_free_space
from eigenstream.storage.manifest import generate_token
from eigenstream.storage.object_store.base import ByteChunks, ObjectStore

_WRITEBACK_BYTES = 4 << 20


def _flush_to_disk(descriptor: int) -> None:
    """Flush ``descriptor`` through the drive's cache, which ``fsync`` does not do on macOS."""
    if full_fsync := getattr(fcntl, "F_FULLFSYNC", None):
        # Some file systems do not implement it.
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_fsync)
            return
    os.fsync(descriptor)


def _write_chunks(file: BinaryIO, chunks: ByteChunks) -> None:
    """Write ``chunks`` and start their writeback, so that the final flush has little to wait for."""
    start = stop = 0
    for chunk in chunks:
        stop += file.write(chunk)
        if stop - start >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # Linux starts to write the range's dirty pages, and evicts only clean ones.
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)
            start = stop


def _fsync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        _flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


@lru_cache(256)
def _list_directory_cached(path: str, inode: int, ctime_ns: int) -> list[str]:
    """List ``path``. The result is cached while the directory has this ``inode`` and ``ctime_ns``."""
    return os.listdir(path)  # noqa: PTH208


class FilesystemObjectStore(ObjectStore):
    is_remote = False

    def __init__(self, root: Path, config: RuntimeConfig = DEFAULT_CONFIG) -> None:
        self._timestamp_resolution_s = config.timestamp_resolution_s
        self._root = root
        self._prefix = f"{root}/"

    def _prepare_path(self, key: str) -> Path:
        """Return the path of ``key``, after durably creating its parent directories."""
        path = self._root / key
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            for directory in Path(key).parents[1:]:
                _fsync_directory(self._root / directory)
        return path

    def list_children(self, directory: str) -> list[str]:
        # Every query calls this, and plain strings are faster than pathlib.
        path = self._prefix + directory
        try:
            status = os.stat(path)  # noqa: PTH116
            # A change this soon after the last may leave the timestamp, and so the cache key, unchanged.
            if time.time() - status.st_ctime < self._timestamp_resolution_s:
                return os.listdir(path)  # noqa: PTH208
            return list(_list_directory_cached(path, status.st_ino, status.st_ctime_ns))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read_object(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def create_if_absent(self, key: str, content: bytes) -> bool:
        temporary_key = f"{key}.{generate_token()}.draft"
        path = self._root / key
        self._write_file(temporary_key, [content]).close()
        with translate_disk_full(self._root):
            try:
                path.hardlink_to(self._root / temporary_key)
            except (FileExistsError, FileNotFoundError):
                # The process that creates a key may delete the other temporary files for it.
                return False
            finally:
                self.delete_objects([temporary_key])
            _fsync_directory(path.parent)
        return True

    def write_object(self, key: str, chunks: ByteChunks, size: int = 0) -> BinaryIO:
        validate_free_space(self._root, size + MIN_FREE_BYTES_FOR_PART)
        return self._write_file(key, chunks)

    def _write_file(self, key: str, chunks: ByteChunks) -> BinaryIO:
        with translate_disk_full(self._root), ExitStack() as rollback:
            path = self._prepare_path(key)
            rollback.callback(path.unlink, missing_ok=True)
            file = rollback.enter_context(path.open("x+b"))
            _write_chunks(file, chunks)
            file.flush()
            _flush_to_disk(file.fileno())
            rollback.pop_all()
        return file

    def open_object(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def copy_object(self, source_key: str, target_key: str) -> None:
        with translate_disk_full(self._root):
            self._prepare_path(target_key).hardlink_to(self._root / source_key)

    def sync_directory(self, directory: str) -> None:
        with translate_disk_full(self._root), suppress(FileNotFoundError):
            _fsync_directory(self._root / directory)

    def delete_objects(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def delete_directory(self, directory: str) -> None:
        shutil.rmtree(self._root / directory, ignore_errors=True)

    def get_age_s(self, key: str) -> float:
        try:
            return time.time() - (self._root / key).stat().st_mtime
        except FileNotFoundError:
            return 0
