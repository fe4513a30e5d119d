"""Dead letters: batches that crashed the learner. The manifest has the cause, and the log the records."""

from functools import partial

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.backlog import BacklogChunks, scan_backlog
from eigenstream.dead_letters import supersede_dead_letters
from eigenstream.errors import CorruptionError
from eigenstream.models import registry
from eigenstream.schemas.reports import SetAsideBatch, SetAsideBatches
from eigenstream.storage import bundle
from eigenstream.storage.log.base import LogEntry
from eigenstream.storage.manifest import Manifest


def list_dead_letters(catalog: Catalog, manifest: Manifest) -> list[SetAsideBatch]:
    """Return the dead letters of ``manifest`` that have been neither resent nor discarded."""
    stop_offsets = (
        catalog.log.dead_letters.list_dead_letters(manifest.stream) if manifest.dead_letters else set()
    )
    return [
        SetAsideBatch(offset=batch.stop, records=batch.stop - batch.start, cause=batch.cause)
        for batch in manifest.dead_letters
        if batch.stop in stop_offsets
    ]


def _is_intact(entry: LogEntry) -> bool:
    try:
        bundle.unpack_arrays(entry.payload, "a log entry")
    except CorruptionError:
        return False
    return True


def _supersede_with_backlog(catalog: Catalog, manifest: Manifest, chunks: BacklogChunks) -> Manifest:
    """Apply the backlog's replacements and deletions to the dead letters, and return ``manifest``."""
    if list_dead_letters(catalog, manifest):
        # Superseding depends on the settings alone, so it works while the model's parts are corrupt.
        empty_model = registry.restore_model(manifest.settings, {}, {})
        for entries in chunks:
            # A corrupt entry will never be applied, so it supersedes nothing.
            if intact_entries := list(filter(_is_intact, entries)):
                supersede_dead_letters(catalog.log, manifest, empty_model, intact_entries)
    return manifest


def resend_dead_letters(catalog: Catalog, name: str) -> SetAsideBatches:
    """Append every dead letter as a new write, without the documents that later writes replace or delete."""
    manifest = scan_backlog(catalog, name, partial(_supersede_with_backlog, catalog))
    batches = list_dead_letters(catalog, manifest)
    for batch in batches:
        catalog.log.dead_letters.resend_dead_letter(
            manifest.stream, batch.offset, batch.records, manifest.offset
        )
    catalog.log.coordinator.notify_workers(manifest.stream)
    return SetAsideBatches(batches=batches)


def discard_dead_letters(catalog: Catalog, name: str) -> SetAsideBatches:
    manifest = catalog.writer.bind_to_log(catalog.get_manifest(name))
    batches = list_dead_letters(catalog, manifest)
    for batch in batches:
        catalog.log.dead_letters.discard_dead_letter(manifest.stream, batch.offset)
    catalog.log.coordinator.notify_workers(manifest.stream)
    return SetAsideBatches(batches=batches)
