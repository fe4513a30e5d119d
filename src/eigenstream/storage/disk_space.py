"""Keep enough of the data directory's disk free that a model or a snapshot can always be deleted.

A deletion has to write before it frees anything. Writes therefore stop short of a full disk, and a
reserve file covers the case in which another program fills it.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eigenstream.errors import StoreFullError

MIN_FREE_BYTES_FOR_APPEND = 8 << 20
MIN_FREE_BYTES_FOR_PART = 2 << 20
"""Lower than for an append, so that a worker can still apply the backlog and shorten the log."""
_RESERVE_FILE, _RESERVE_BYTES = "reserve", 2 << 20


def create_disk_full_error(data_directory: Path, cause: str) -> StoreFullError:
    return StoreFullError(
        f"the disk of the data directory {data_directory.name} is full ({cause}); "
        "free some space, or delete a model or a snapshot"
    )


@contextmanager
def translate_disk_full(data_directory: Path) -> Iterator[None]:
    """Convert the operating system's out-of-space errors to ``StoreFullError``."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise create_disk_full_error(data_directory, str(error.strerror)) from error


def validate_free_space(data_directory: Path, required_bytes: int) -> None:
    """Raise ``StoreFullError`` if fewer than ``required_bytes`` are free."""
    if (free_bytes := shutil.disk_usage(data_directory).free) < required_bytes:
        raise create_disk_full_error(
            data_directory, f"{free_bytes} bytes are free, and {required_bytes} are required"
        )


def release_reserve(data_directory: Path) -> None:
    (data_directory / _RESERVE_FILE).unlink(missing_ok=True)


def restore_reserve(data_directory: Path) -> None:
    """Create the reserve file, if it is missing and the disk has enough free space."""
    path = data_directory / _RESERVE_FILE
    with suppress(StoreFullError), translate_disk_full(data_directory):
        if not (path.exists() and path.stat().st_size == _RESERVE_BYTES):
            validate_free_space(data_directory, MIN_FREE_BYTES_FOR_APPEND + _RESERVE_BYTES)
            # Zeros would take no space on a file system that compresses.
            path.write_bytes(os.urandom(_RESERVE_BYTES))
