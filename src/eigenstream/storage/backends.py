"""Open the store and the log that a deployment's settings name.

The clients of S3 and Redis are imported only when they are used, so that the default start is fast.
"""

import resource
from contextlib import suppress
from importlib.util import find_spec

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig
from eigenstream.errors import StartupError, StoreFullError, UnavailableError
from eigenstream.settings import ServiceSettings
from eigenstream.storage import data_directory, disk_space, startup_checks
from eigenstream.storage.log.base import Log
from eigenstream.storage.log.sqlite_log import SqliteLog
from eigenstream.storage.object_store.base import ObjectStore
from eigenstream.storage.object_store.cache import ObjectCache
from eigenstream.storage.object_store.filesystem import FilesystemObjectStore
from eigenstream.storage.store import Store

_OPEN_FILE_LIMIT = 1 << 16


def open_storage(settings: ServiceSettings, config: RuntimeConfig = DEFAULT_CONFIG) -> tuple[Store, Log]:
    return open_store(settings, config), _open_log(settings, config)


def open_store(settings: ServiceSettings, config: RuntimeConfig = DEFAULT_CONFIG) -> Store:
    _raise_open_file_limit()
    with data_directory.prepare_data_directory(settings.data_dir):
        try:
            disk_space.validate_free_space(settings.data_dir, disk_space.MIN_FREE_BYTES_FOR_PART)
        except StoreFullError:
            # SQLite needs some space even to open its file.
            disk_space.release_reserve(settings.data_dir)
        local_objects = FilesystemObjectStore(settings.data_dir, config)
        log_name = "Redis" if settings.redis else startup_checks.get_embedded_log_name(local_objects)
        if settings.store:
            return Store(settings.data_dir, _open_s3(settings.store, settings, config, log_name), config)
        startup_checks.bind_store_to_log(local_objects, log_name, "the data directory")
        return Store(settings.data_dir, local_objects, config)


def _open_s3(url: str, settings: ServiceSettings, config: RuntimeConfig, log_name: str) -> ObjectStore:
    if not url.startswith("s3://"):
        raise StartupError("--store takes s3://bucket/prefix; for a local directory, use --data-dir alone")
    if not find_spec("obstore"):
        raise StartupError("--store needs obstore; in a clone, run: pip install '.[s3]'")
    from eigenstream.storage.object_store.s3 import S3ObjectStore

    objects = S3ObjectStore(url, ObjectCache(settings.data_dir, settings.cache_bytes), config)
    try:
        startup_checks.validate_conditional_writes(objects)
        startup_checks.bind_store_to_log(objects, log_name, "the store")
    except UnavailableError as error:
        raise UnavailableError(
            f"{error}; check that the bucket exists, and AWS_ENDPOINT_URL, AWS_REGION and the keys",
            code=error.code,
        ) from error
    return objects


def _open_log(settings: ServiceSettings, config: RuntimeConfig) -> Log:
    if settings.redis:
        from eigenstream.storage.log.redis_log import RedisLog

        return RedisLog(settings, config)
    with data_directory.prepare_data_directory(settings.data_dir):
        return SqliteLog(settings, config)


def _raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1,024, since each mapped part holds a file descriptor."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < _OPEN_FILE_LIMIT:
        with suppress(ValueError):
            new_limit = (
                _OPEN_FILE_LIMIT
                if hard_limit == resource.RLIM_INFINITY
                else min(_OPEN_FILE_LIMIT, hard_limit)
            )
            resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
