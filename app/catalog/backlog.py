"""Read a model's backlog: the log entries that its latest version does not include."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from eigenstream.app.catalog import Catalog
from eigenstream.errors import StorageError
from eigenstream.storage.log.base import LogEntry
from eigenstream.storage.manifest import Manifest

T = TypeVar("T")
BacklogChunks = Iterator[list[LogEntry]]

_CHUNK_BYTES = 16 << 20
_TIMEOUT_S, _POLL_INTERVAL_S = 5.0, 0.01


def wait_for_backlog(catalog: Catalog, name: str) -> bool:
    """Return whether a worker applies, within a few seconds, every write accepted so far."""
    head, deadline = catalog.reader.get_head_offset(catalog.get_manifest(name)), time.monotonic() + _TIMEOUT_S
    while (is_behind := catalog.get_manifest(name).offset < head) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_S)
    return not is_behind


def _iter_chunks(catalog: Catalog, manifest: Manifest) -> BacklogChunks:
    offset, head = manifest.offset, catalog.reader.get_head_offset(manifest)
    while offset < head and (entries := catalog.log.wal.read_entries(manifest.stream, offset, _CHUNK_BYTES)):
        yield entries
        offset = entries[-1].stop


def scan_backlog(catalog: Catalog, name: str, consume: Callable[[Manifest, BacklogChunks], T]) -> T:
    """Return ``consume`` of the latest manifest and the entries from its offset to the head, in chunks.

    If a worker applies and trims those entries meanwhile, ``consume`` is called again with the new manifest.
    """
    while True:
        manifest = catalog.writer.bind_to_log(catalog.get_manifest(name))
        try:
            return consume(manifest, _iter_chunks(catalog, manifest))
        except StorageError:
            if catalog.get_manifest(name).offset == manifest.offset:
                raise
