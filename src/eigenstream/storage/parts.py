"""The parts in one directory of a store, memory-mapped once their checksums have been verified."""

import mmap
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from threading import Lock
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from eigenstream.errors import CorruptionError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import generate_token
from eigenstream.storage.object_store.base import ObjectStore

_FAILED_READ_BACKOFF_FACTOR = 10
"""A corrupt part is rejected without a read for this many times the duration of its last read."""

VerificationCache = dict[str, tuple[int, int, int]]
"""The inode, size and modification time that each file had when this process verified or wrote it."""


class StoredPart(Mapping[str, NDArray[Any]]):
    """Arrays mapped from a file. They stay readable after the file is deleted."""

    def __init__(self, file: str, source: BinaryIO, origin: str) -> None:
        self.file = file
        self.is_deleted = False
        """Whether the file has been deleted, so that no later version may reference it."""
        self._mapping = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)
        self._arrays = bundle.view_arrays(self._mapping, origin)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def has_valid_checksum(self) -> bool:
        """Return whether the mapped bytes are still those that were written."""
        return bundle.has_valid_checksum(self._mapping)

    def release_pages(self) -> None:
        """Release the resident pages of the mapping."""
        self._mapping.madvise(mmap.MADV_DONTNEED)


def _get_fingerprint(source: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(source.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_written_under(file: str, max_fencing_token: int) -> bool:
    """Return whether ``file`` was written under ``max_fencing_token`` or a lower token."""
    fencing_token = file.partition("-")[0]
    return fencing_token.isdecimal() and int(fencing_token) <= max_fencing_token


class PartStore:
    """The part files in ``directory``. A file's name begins with the fencing token of its writer."""

    def __init__(
        self, objects: ObjectStore, directory: str, model_name: str, verification_cache: VerificationCache
    ) -> None:
        self.directory = directory
        self._objects, self._model_name, self._verification_cache = objects, model_name, verification_cache
        self._mapped_parts: WeakValueDictionary[str, StoredPart] = WeakValueDictionary()
        self._retry_times: dict[str, float] = {}
        """When each file that failed verification may be read again."""
        self._files_being_written: set[str] = set()
        """Files that are not mapped yet, but must not be deleted."""
        self._published_files: set[str] = set()
        """Files that a version has referenced. Once replaced, they may contain deleted text."""
        self._map_lock, self._delete_lock = Lock(), Lock()

    def format_key(self, file: str) -> str:
        return f"{self.directory}/{file}"

    def describe_part(self, file: str) -> str:
        """Return the name of ``file`` for error messages."""
        return f"part {file} of model {self._model_name}"

    def map_part(self, file: str) -> StoredPart:
        """Verify and map ``file``. Concurrent callers wait for one of them to fetch and verify it."""
        with self._map_lock:
            if (part := self._mapped_parts.get(file)) is not None:
                return part
            # Otherwise every query to a corrupt model would read the whole part again.
            if (start_time := time.monotonic()) < self._retry_times.get(file, 0):
                raise CorruptionError(self.describe_part(file), "is corrupt")
            try:
                return self._load_or_refetch_part(file)
            except CorruptionError:
                duration_s = time.monotonic() - start_time
                self._retry_times[file] = start_time + _FAILED_READ_BACKOFF_FACTOR * duration_s
                raise

    def is_intact(self, file: str, force: bool = False) -> bool:
        """Return whether ``file`` passes verification now. Only ``force`` rereads one that is unchanged."""
        if force:
            self._verification_cache.pop(file, None)
        for _ in range(2):
            try:
                with self._objects.open_object(self.format_key(file)) as source:
                    self._verify_file(file, source)
                return True
            except FileNotFoundError:
                break
            except CorruptionError:
                if not self._objects.evict_local_copy(self.format_key(file)):
                    break
        return False

    def map_unverified(self, file: str) -> bundle.Arrays:
        """Return whatever arrays can be located in a corrupt or missing ``file``."""
        key = self.format_key(file)
        # Mapping an empty file raises ValueError.
        with suppress(FileNotFoundError, ValueError), self._objects.open_object(key) as source:
            return bundle.view_unverified(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ))
        return {}

    def _verify_file(self, file: str, source: BinaryIO) -> None:
        if self._verification_cache.get(file) != (fingerprint := _get_fingerprint(source)):
            bundle.verify_checksum(source, self.describe_part(file))
            self._verification_cache[file] = fingerprint

    def _load_or_refetch_part(self, file: str) -> StoredPart:
        """Load ``file``, and fetch it again if the corruption may be in this host's copy alone."""
        try:
            return self._load_part(file)
        except CorruptionError:
            if not self._objects.evict_local_copy(self.format_key(file)):
                raise
        return self._load_part(file)

    def _load_part(self, file: str) -> StoredPart:
        with self._objects.open_object(self.format_key(file)) as source:
            self._verify_file(file, source)
            return self._map_verified_file(file, source)

    def _map_verified_file(self, file: str, source: BinaryIO) -> StoredPart:
        part = self._mapped_parts[file] = StoredPart(file, source, self.describe_part(file))
        self._verification_cache[file] = _get_fingerprint(source)
        return part

    def write_part(self, arrays: bundle.Arrays, fencing_token: int) -> StoredPart:
        """Write ``arrays`` to a new part file and return the memory-mapped part."""
        file = f"{fencing_token}-{generate_token()}"
        self._files_being_written.add(file)
        try:
            chunks, size = bundle.iter_chunks(arrays), bundle.count_bytes(arrays)
            with self._objects.write_object(self.format_key(file), chunks, size) as source:
                return self._map_verified_file(file, source)
        finally:
            # Under the lock, ``delete_unused`` sees the file either as being written or as mapped.
            with self._delete_lock:
                self._files_being_written.discard(file)

    def release_pages(self) -> None:
        for reference in self._mapped_parts.valuerefs():
            if (part := reference()) is not None:
                part.release_pages()

    def forget_unreferenced(self, referenced_files: Collection[str]) -> None:
        """Evict the verification and any local copy of each unmapped file not in ``referenced_files``."""
        for file in list(self._verification_cache):
            if file not in referenced_files and file not in self._mapped_parts:
                self._verification_cache.pop(file, None)
                self._objects.evict_local_copy(self.format_key(file))

    def delete_files(self, files: Iterable[str]) -> None:
        self._objects.delete_objects(map(self.format_key, files))

    def mark_published(self, files: Iterable[str]) -> None:
        self._published_files.update(files)

    def delete_unused(
        self, referenced_files: Collection[str], fencing_token: int, retain_unpublished: bool = True
    ) -> None:
        """Delete the files written under ``fencing_token`` or below that are not in ``referenced_files``.

        With ``retain_unpublished``, skip those that this object has mapped but has not yet published.
        """
        files = self._objects.list_children(self.directory)
        with self._delete_lock:
            unused_files = [
                file
                for file in files
                if _is_written_under(file, fencing_token)
                and not (file in referenced_files or file in self._files_being_written)
                and not (
                    retain_unpublished and file in self._mapped_parts and file not in self._published_files
                )
            ]
        for file in unused_files:
            if (part := self._mapped_parts.get(file)) is not None:
                part.is_deleted = True
        self.delete_files(unused_files)
        self._published_files.difference_update(unused_files)
        self.forget_unreferenced(referenced_files)
