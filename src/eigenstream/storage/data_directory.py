"""Create the data directory, and report why it is unusable. Commands import this, so it must load quickly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eigenstream.errors import StartupError


@contextmanager
def prepare_data_directory(data_dir: Path) -> Iterator[None]:
    """Create ``data_dir`` with mode 0700. Convert any ``OSError`` in the block to a ``StartupError``."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StartupError(
            f"the data directory cannot be used: {error}; choose another with --data-dir"
        ) from error
