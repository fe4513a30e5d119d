"""Keep dead letters consistent with the writes that follow them."""

from collections.abc import Sequence
from contextlib import suppress

from eigenstream.errors import CorruptionError
from eigenstream.models.base import Model
from eigenstream.storage import bundle
from eigenstream.storage.log.base import Log, LogEntry
from eigenstream.storage.manifest import Manifest


def supersede_dead_letters(log: Log, manifest: Manifest, model: Model, entries: Sequence[LogEntry]) -> None:
    """Erase from the model's dead letters the documents that ``entries`` replace or delete.

    Otherwise their text would stay in the log, and a resend would undo the later write.
    """
    queue, stream = log.dead_letters, manifest.stream
    if not (manifest.dead_letters and (stop_offsets := queue.list_dead_letters(stream))):
        return
    later_batches = [bundle.view_arrays(entry.payload, "a log entry") for entry in entries]
    for stop in stop_offsets:
        # A dead letter that is itself corrupt can never be applied.
        with suppress(CorruptionError):
            if payload := queue.read_dead_letter(stream, stop):
                batch = bundle.unpack_arrays(payload, "a dead letter")
                if updated_batch := model.supersede_batch(batch, later_batches):
                    queue.replace_dead_letter(stream, stop, bundle.pack_arrays(updated_batch))
