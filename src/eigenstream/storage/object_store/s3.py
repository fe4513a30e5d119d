"""Objects in an S3 bucket, mapped from a local cache.

obstore takes the endpoint, the region and the credentials from the usual ``AWS_*`` variables.
"""

import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from threading import Thread
from typing import BinaryIO

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from eigenstream.config import RuntimeConfig
from eigenstream.errors import EigenstreamError, StartupError, UnavailableError
from eigenstream.storage.object_store.base import ByteChunks, ObjectStore
from eigenstream.storage.object_store.cache import ObjectCache

_logger = logging.getLogger(__name__)

_CHUNK_BYTES = 16 << 20
_MAX_CONCURRENT_CHUNKS = 4
_MAX_CHUNK_COUNT = 10_000
_EVICTION_INTERVAL_S = 15


def _create_client(url: str, timeout_s: int, read_timeout_s: int) -> S3Store:
    # Client options override all those of the environment. Plain HTTP still requires an http:// endpoint.
    return S3Store.from_url(
        url,
        client_options={"timeout": f"{timeout_s}s", "read_timeout": f"{read_timeout_s}s", "allow_http": True},
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=timeout_s)},
    )


@contextmanager
def _translate_errors(*expected_errors: type[Exception]) -> Iterator[None]:
    """Convert obstore's errors, other than ``expected_errors``, to ``UnavailableError``.

    A missing bucket raises ``FileNotFoundError`` too, so each caller states whether it expects that error.
    """
    try:
        yield
    except expected_errors:
        raise
    except (BaseError, FileNotFoundError) as error:
        reason = str(error).partition("\n")[0]
        raise UnavailableError(f"the store cannot be used: {reason}", code="store_unavailable") from error


class S3ObjectStore(ObjectStore):
    is_remote = True

    def __init__(self, url: str, cache: ObjectCache, config: RuntimeConfig) -> None:
        try:
            # Queries wait on small requests, which must fail fast. A part's transfer only has to progress.
            self._metadata_client = _create_client(url, timeout_s=10, read_timeout_s=10)
            self._transfer_client = _create_client(url, timeout_s=3600, read_timeout_s=120)
        except (BaseError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise StartupError(f"--store cannot be used ({reason}); give s3://bucket/prefix") from error
        self._cache, self._max_copy_bytes = cache, config.max_s3_copy_bytes
        Thread(target=_evict_periodically, args=(weakref.ref(self),), name="cache", daemon=True).start()

    def list_children(self, directory: str) -> list[str]:
        with _translate_errors():
            listing = self._metadata_client.list_with_delimiter(directory)
        keys = [*listing["common_prefixes"], *(metadata["path"] for metadata in listing["objects"])]
        return [key.rpartition("/")[2] for key in keys]

    def read_object(self, key: str) -> bytes:
        with self._translate_read_errors(key):
            return bytes(self._metadata_client.get(key).bytes())

    def create_if_absent(self, key: str, content: bytes) -> bool:
        with _translate_errors(), suppress(AlreadyExistsError):
            self._metadata_client.put(key, content, mode="create")
            return True
        return False

    def write_object(self, key: str, chunks: ByteChunks, size: int = 0) -> BinaryIO:
        with self._cache.stage_copy(key, chunks) as file:
            self._upload_file(key, Path(file.name))
        return file

    def _upload_file(self, key: str, path: Path) -> None:
        chunk_bytes = max(_CHUNK_BYTES, path.stat().st_size // _MAX_CHUNK_COUNT + 1)
        with _translate_errors():
            self._transfer_client.put(
                key, path, chunk_size=chunk_bytes, max_concurrency=_MAX_CONCURRENT_CHUNKS
            )

    def open_object(self, key: str) -> BinaryIO:
        return self._cache.open_or_fetch(key, lambda: self._download_chunks(key))

    @contextmanager
    def _translate_read_errors(self, key: str) -> Iterator[None]:
        """Raise ``FileNotFoundError`` if ``key`` is deleted mid-read, even if the store sends no 404."""
        with _translate_errors(FileNotFoundError):
            try:
                yield
            except BaseError:
                self._metadata_client.head(key)
                raise

    def _download_chunks(self, key: str) -> Iterator[memoryview]:
        with self._translate_read_errors(key):
            for chunk in self._transfer_client.get(key).stream(_CHUNK_BYTES):
                yield memoryview(chunk)

    def copy_object(self, source_key: str, target_key: str) -> None:
        with self._translate_read_errors(source_key):
            if self._metadata_client.head(source_key)["size"] <= self._max_copy_bytes:
                self._transfer_client.copy(source_key, target_key)
            else:
                self.write_object(target_key, self._download_chunks(source_key)).close()

    def sync_directory(self, directory: str) -> None:
        """Do nothing, since S3 responds only once a change is durable."""

    def delete_objects(self, keys: Iterable[str]) -> None:
        if keys := list(keys):
            for key in keys:
                self._cache.evict_copy(key)
            with _translate_errors():
                self._metadata_client.delete(keys)

    def _list_modification_times(self, directory: str) -> dict[str, float]:
        with _translate_errors():
            return {
                metadata["path"]: metadata["last_modified"].timestamp()
                for metadata in self._metadata_client.list(directory).collect()
            }

    def delete_directory(self, directory: str) -> None:
        self.delete_objects(self._list_modification_times(directory))

    def get_age_s(self, key: str) -> float:
        return time.time() - max(times.values()) if (times := self._list_modification_times(key)) else 0

    def evict_local_copy(self, key: str) -> bool:
        self._cache.evict_copy(key)
        return True

    def evict_stale_copies(self) -> None:
        """Evict the copies of objects that other hosts have deleted, so that deleted text is erased here."""
        names_by_directory = defaultdict(set)
        for key in self._cache.list_keys():
            directory, _, name = key.rpartition("/")
            names_by_directory[directory].add(name)
        for directory, names in names_by_directory.items():
            for name in names.difference(self.list_children(directory)):
                self._cache.evict_copy(f"{directory}/{name}")
        self._cache.enforce_size_limit()


def _evict_periodically(reference: weakref.ref[S3ObjectStore]) -> None:
    while True:
        time.sleep(_EVICTION_INTERVAL_S)
        if (store := reference()) is None:
            return
        try:
            store.evict_stale_copies()
        except (EigenstreamError, OSError) as error:
            _logger.warning("stale copies could not be evicted from the cache: %s", error)
        del store
