"""Move arrays out of memory into anonymous files, which even a crash does not leave behind."""

import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path

from eigenstream.storage import bundle
from eigenstream.storage.disk_space import translate_disk_full
from eigenstream.storage.parts import StoredPart


class _SpilledPart(dict[str, bundle.Array]):
    """Arrays mapped from an anonymous file."""


def map_chunks(directory: Path, chunks: Iterable[bytes | memoryview]) -> mmap.mmap:
    """Write ``chunks`` to an anonymous file in ``directory``, and map it."""
    with translate_disk_full(directory), tempfile.TemporaryFile(dir=directory) as file:
        file.writelines(chunks)
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def spill_part(directory: Path, part: bundle.Arrays) -> bundle.Arrays:
    """Return the arrays of ``part``, mapped from a file. Use it for parts that no version references."""
    if isinstance(part, StoredPart | _SpilledPart):
        return part
    return _SpilledPart(
        bundle.view_arrays(map_chunks(directory, bundle.iter_chunks(part)), "a temporary part")
    )
