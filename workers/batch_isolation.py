"""Apply entries of the log, and isolate any entry that crashes the learner."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eigenstream.errors import ConflictError, CorruptionError, StorageError, StoreFullError, UnavailableError
from eigenstream.models.base import Model
from eigenstream.models.parts import Part, PersistPart
from eigenstream.storage import bundle
from eigenstream.storage.log.base import LogEntry
from eigenstream.storage.manifest import DeadLetter
from eigenstream.workers.dry_run import CrashError

_logger = logging.getLogger(__name__)

_CRASHES_BEFORE_DEAD_LETTER = 3
_MAX_CAUSE_LENGTH = 300
_ENVIRONMENT_ERRORS = (OSError, ConflictError, StorageError, StoreFullError, UnavailableError)
"""Errors that are never attributed to a batch."""


def describe_error(error: Exception) -> str:
    """Return the cause of a failure, in the form that a manifest stores."""
    is_self_explanatory = isinstance(error, (CrashError, *_ENVIRONMENT_ERRORS))
    return (str(error) if is_self_explanatory else f"{type(error).__name__}: {error}")[:_MAX_CAUSE_LENGTH]


class AppliedEntries(NamedTuple):
    """A model that includes the log up to the offset ``stop``."""

    model: Model
    stop: int


class BatchIsolator:
    """Bisects a group of entries that crashes, until a single entry has crashed repeatedly.

    ``dry_run`` applies batches in a child process, and raises ``CrashError`` if they crash it.
    """

    def __init__(
        self, model_name: str, persist_part: PersistPart, dry_run: Callable[[Sequence[Part]], None]
    ) -> None:
        self._model_name, self._persist_part, self._dry_run = model_name, persist_part, dry_run
        self._crash_stop_offset = 0
        """The offset at which the last group that crashed ends."""
        self._dry_run_stop_offset = 0

    def require_dry_run(self, entries: list[LogEntry]) -> None:
        """Apply ``entries`` only after a child process has applied them without crashing."""
        self._dry_run_stop_offset = entries[-1].stop

    def apply_entries(self, model: Model, entries: list[LogEntry]) -> AppliedEntries | DeadLetter:
        """Apply a non-empty prefix of ``entries``, or return a dead letter for the first entry."""
        crash_count = 0
        while True:
            suspects = [entry for entry in entries if entry.stop <= self._crash_stop_offset]
            group = suspects[: (len(suspects) + 1) // 2] or entries
            start, stop = group[0].start, group[-1].stop
            try:
                return AppliedEntries(self._apply_group(model, group), stop)
            except CrashError as error:
                self._crash_stop_offset = stop
                crash_count += len(group) == 1
                if crash_count == _CRASHES_BEFORE_DEAD_LETTER:
                    _logger.exception(
                        "a batch crashes the learner", extra={"model": self._model_name, "offset": stop}
                    )
                    return DeadLetter(start=start, stop=stop, cause=describe_error(error))

    def _apply_group(self, model: Model, group: list[LogEntry]) -> Model:
        try:
            batches = [
                bundle.unpack_arrays(entry.payload, f"log entry {entry.stop} of model {self._model_name}")
                for entry in group
            ]
        except CorruptionError as error:
            raise CrashError("its log entry is corrupt; send its records again") from error
        if needs_dry_run := group[0].stop <= self._dry_run_stop_offset:
            self._dry_run(batches)
        has_store_failed = False

        def persist_part(part: Part) -> Part:
            nonlocal has_store_failed
            try:
                return self._persist_part(part)
            except Exception:
                has_store_failed = True
                raise

        try:
            return model.apply_batches(batches, persist_part)
        except MemoryError:
            # Other models may be using the memory. Only a process that does nothing else can tell.
            if needs_dry_run:
                raise
        except Exception as error:
            if has_store_failed or isinstance(error, _ENVIRONMENT_ERRORS):
                raise
            raise CrashError(describe_error(error)) from error
        self.require_dry_run(group)
        return self._apply_group(model, group)
