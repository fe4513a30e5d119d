"""Give numba a cache on a read-only root file system. It does not even read one that it cannot write."""

import os
from contextlib import suppress
from pathlib import Path

from eigenstream import kernels
from eigenstream.storage.data_directory import prepare_data_directory

_VARIABLE = "NUMBA_CACHE_DIR"


def _is_writable(directory: Path) -> bool:
    """Return whether ``directory`` can be written, or else created."""
    path = directory.absolute()
    return os.access(next(filter(os.path.exists, (path, *path.parents))), os.W_OK)


def ensure_writable_cache(data_dir: Path) -> None:
    """Move numba's cache to ``data_dir`` if its own is read-only. Call this before numba is imported.

    The files in ``NUMBA_CACHE_DIR`` are linked, so an image's compiled kernels are still used. numba replaces
    a link when it compiles for another processor.
    """
    configured = os.environ.get(_VARIABLE)
    default_directories = [Path(kernels.__file__).parent, Path(os.path.expanduser("~/.cache"))]  # noqa: PTH111
    if any(map(_is_writable, [Path(configured)] if configured else default_directories)):
        return
    cache_directory = data_dir.absolute() / "kernel-cache"
    with prepare_data_directory(data_dir):
        for source in Path(configured).glob("*/*") if configured else ():
            link = cache_directory / source.parent.name / source.name
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(source.absolute())
    os.environ[_VARIABLE] = str(cache_directory)
