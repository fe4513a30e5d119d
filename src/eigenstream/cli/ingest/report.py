"""The counts and errors of one run of ``ingest``."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eigenstream.cli import output

if TYPE_CHECKING:
    from eigenstream.readers.records import ReaderMessage

_MAX_LISTED_ERRORS = 1000


@dataclass
class IngestReport:
    """A run's counters. Each is written by the reader thread or the sender thread alone, so has no lock."""

    already_sent: int = 0
    removed: int = 0
    skipped_files: int = 0
    rejected_locally: int = 0
    """Records and files that were rejected without being sent."""
    accepted: int = 0
    rejected_by_service: int = 0
    errors: "list[ReaderMessage]" = field(default_factory=list)
    incomplete_files: set[str] = field(default_factory=set)
    """The names of the files that were not read, or that have a rejected record."""

    @property
    def rejected(self) -> int:
        return self.rejected_locally + self.rejected_by_service

    def add_message(self, message: "ReaderMessage") -> None:
        """Print ``message``, and add it to ``errors`` if it is a rejection."""
        output.print_warning(str(message))
        if message.category in ("rejected", "skipped"):
            self.incomplete_files.add(message.file)
        if message.category == "rejected" and len(self.errors) < _MAX_LISTED_ERRORS:
            self.errors.append(message)

    def add_local_message(self, message: "ReaderMessage") -> None:
        """Count and add a ``message`` from the reader thread."""
        if message.category == "rejected":
            self.rejected_locally += 1
        elif message.category in ("skipped", "empty"):
            self.skipped_files += 1
        self.add_message(message)

    def __str__(self) -> str:
        phrases = [f"{output.format_count(self.accepted, 'record')} accepted"]
        if self.already_sent:
            phrases.append(f"{self.already_sent:,} sent before")
        if self.removed:
            phrases.append(f"{self.removed:,} removed")
        if self.rejected:
            phrases.append(f"{self.rejected:,} rejected")
        if self.skipped_files:
            phrases.append(f"{output.format_count(self.skipped_files, 'file')} skipped")
        return ", ".join(phrases)
