"""The interfaces of the write-ahead log, the dead-letter queue and worker coordination.

Redis and SQLite each implement all three, and every implementation is thread-safe. Any method raises
``UnavailableError`` if the back end is down, and on SQLite ``StoreFullError`` if the disk is full.

A promoted replica, or a server restored from a backup, may lack the last entries, and would assign their
offsets to new ones. So each server history has a replication id. A method that relies on offsets raises
``FailoverError`` if the server's id differs from ``stream.replication_id``.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from eigenstream.config import RuntimeConfig
from eigenstream.errors import BacklogFullError, IdempotencyConflictError, StorageError, StreamLostError
from eigenstream.settings import ServiceSettings

IDEMPOTENCY_TTL_S = 24 * 60 * 60


class Stream(NamedTuple):
    """One model's log. A model that is recreated, or whose log was lost, has a new epoch."""

    name: str
    epoch: str
    replication_id: str | None = None
    """The server history in which the model's offset is valid. None accepts any."""


class LogEntry(NamedTuple):
    """Records ``start`` to ``stop`` of a stream. An offset is a count of records."""

    start: int
    stop: int
    payload: bytes


class IdempotencyRecord(NamedTuple):
    """The value of an idempotency key, and the stream's head after the append that set it."""

    value: str
    offset: int


class IdempotencyUpdate(NamedTuple):
    """A compare-and-set that guards an append: ``key`` must hold ``expected``, and is set to ``value``."""

    key: str
    expected: str | None
    value: str


class NewEntry(NamedTuple):
    """An entry to append. If ``record_count`` is 0, only its ``idempotency_update`` is applied."""

    payload: bytes
    record_count: int
    idempotency_update: IdempotencyUpdate | None = None


class StreamStatus(NamedTuple):
    head: int
    """The offset after the last appended record."""
    backlog_bytes: int
    """The payload bytes of the entries that have not been trimmed."""
    is_urgent: bool
    """Whether a request is waiting for the model to settle."""


def create_stream_lost_error(stream: Stream, min_head: int) -> StreamLostError:
    return StreamLostError(f"the stream of model {stream.name} is missing, or ends before offset {min_head}")


def create_idempotency_conflict_error(stream: Stream) -> IdempotencyConflictError:
    return IdempotencyConflictError(f"another request to model {stream.name} has updated the idempotency key")


def create_backlog_full_error(stream: Stream, max_backlog_bytes: int) -> BacklogFullError:
    return BacklogFullError(
        f"the backlog of model {stream.name} has reached the limit of {max_backlog_bytes} bytes; "
        "retry shortly, and check that a worker is running"
    )


def _create_gap_error(stream: Stream, expected_offset: int, actual_offset: int) -> StorageError:
    return StorageError(
        f"the log of model {stream.name} resumes at offset {actual_offset}, but its stored version ends at "
        f"{expected_offset}; restore the data directory and the log from the same point in time"
    )


class WriteAheadLog(ABC):
    """The durable, ordered writes of each model, with their idempotency keys."""

    @abstractmethod
    def create_stream(self, stream: Stream, head: int) -> str:
        """Create a stream whose first record follows offset ``head``, and return the replication id."""

    @abstractmethod
    def resolve_replication_id(self, stream: Stream) -> str:
        """Return the replication id of the current primary, which a manifest must name to use the log."""

    @abstractmethod
    def drop_stream(self, stream: Stream) -> None:
        """Delete ``stream`` with its entries and dead letters, and request a purge."""

    @abstractmethod
    def append_entries(self, stream: Stream, entries: Sequence[NewEntry], min_head: int) -> int:
        """Append all of ``entries`` or none, with one sync, notify the workers, and return the new head.

        Raise ``StreamLostError`` if the stream is missing or its head is below ``min_head``,
        ``IdempotencyConflictError`` if a key does not hold the expected value, and ``BacklogFullError`` if
        the untrimmed entries had already reached ``max_backlog_bytes``.
        """

    def append_entry(
        self,
        stream: Stream,
        payload: bytes,
        record_count: int,
        min_head: int,
        idempotency_update: IdempotencyUpdate | None = None,
    ) -> int:
        """Append one entry, as ``append_entries`` does."""
        return self.append_entries(stream, [NewEntry(payload, record_count, idempotency_update)], min_head)

    @abstractmethod
    def get_idempotency_record(self, stream: Stream, key: str) -> IdempotencyRecord | None:
        """Return the record of ``key``, or None if it was never set or has expired."""

    @abstractmethod
    def _read_stored_entries(self, stream: Stream, offset: int, max_bytes: int) -> list[LogEntry]:
        """Return the entries that end after ``offset``, up to the one with which they reach ``max_bytes``."""

    def read_entries(self, stream: Stream, after: int, max_bytes: int) -> list[LogEntry]:
        """Return the entries from offset ``after`` until they reach ``max_bytes``. Raise on a gap.

        No returned entry can be lost in a failover, or a retried write would be applied twice.
        """
        entries = self._read_stored_entries(stream, after, max_bytes)
        for entry in entries:
            if entry.start != after:
                raise _create_gap_error(stream, after, entry.start)
            after = entry.stop
        status = None if entries else self.get_status(stream)
        # Read again, since the entry may have been appended after the first read.
        if status and status.head > after and not self._read_stored_entries(stream, after, 1):
            raise _create_gap_error(stream, after, status.head)
        return entries

    @abstractmethod
    def trim_entries(self, stream: Stream, through: int, purge: bool = False) -> None:
        """Delete the entries that end at or before ``through``. With ``purge``, request one if any did."""

    @abstractmethod
    def get_status(self, stream: Stream) -> StreamStatus | None:
        """Return the status of ``stream``, or None if it does not exist."""


class DeadLetterQueue(ABC):
    """Copies of the entries that crashed the learner. Each is identified by its end offset, ``stop``."""

    @abstractmethod
    def add_dead_letter(self, stream: Stream, stop: int) -> None:
        """Copy the entry that ends at ``stop``, unless it has been trimmed. No trim deletes the copy."""

    @abstractmethod
    def list_dead_letters(self, stream: Stream) -> set[int]:
        """Return the end offset of each dead letter."""

    @abstractmethod
    def read_dead_letter(self, stream: Stream, stop: int) -> bytes | None:
        """Return the payload of a dead letter, or None if it no longer exists."""

    @abstractmethod
    def replace_dead_letter(self, stream: Stream, stop: int, payload: bytes) -> None:
        """Replace the payload of a dead letter if it still exists, and request a purge."""

    @abstractmethod
    def resend_dead_letter(self, stream: Stream, stop: int, record_count: int, min_head: int = 0) -> None:
        """Move a dead letter to the end of ``stream``, at most once. ``min_head`` is as for an append."""

    @abstractmethod
    def discard_dead_letter(self, stream: Stream, stop: int) -> None:
        """Delete a dead letter, and request a purge."""


class WorkerCoordinator(ABC):
    """Notifications, leases and load reports, by which workers divide the models among themselves."""

    has_notifications = True
    """False if ``wait_for_notifications`` never receives any, so that workers must poll."""

    @abstractmethod
    def notify_workers(self, stream: Stream, urgent_for_s: float = 0) -> None:
        """Make the workers check a model, and mark it urgent for ``urgent_for_s`` seconds."""

    @abstractmethod
    def wait_for_notifications(self, timeout_s: float) -> set[str]:
        """Return the names of the models that had an append or a notification since the last call.

        Only one thread may call it. A notification can be missed, so workers also scan periodically.
        """

    @abstractmethod
    def acquire_lease(self, name: str, owner: str, ttl_s: float) -> bool:
        """Acquire or renew the lease on model ``name``. A ``ttl_s`` of 0 releases it."""

    @abstractmethod
    def report_load(self, owner: str, load: int, ttl_s: float) -> list[int]:
        """Record that worker ``owner`` has ``load`` models, and return the other workers' loads, sorted."""


class Log(ABC):
    """One back end: its three interfaces, and the health checks and maintenance that they share."""

    wal: WriteAheadLog
    dead_letters: DeadLetterQueue
    coordinator: WorkerCoordinator

    def __init__(self, settings: ServiceSettings, config: RuntimeConfig) -> None:
        self.settings, self.config = settings, config

    def purge_deleted(self, delay_s: float | None = None) -> None:
        """Erase deleted entries from the back end's files, if that was requested at least ``delay_s`` ago.

        The default is ``config.purge_delay_s``, and 0 means now.
        """
        self._purge_if_due(self.config.purge_delay_s if delay_s is None else delay_s)

    @abstractmethod
    def _purge_if_due(self, delay_s: float) -> None: ...

    @abstractmethod
    def shrink_files(self) -> None:
        """Return the space of trimmed entries to the operating system, if it is a large fraction."""

    @abstractmethod
    def ping(self) -> None:
        """Raise unless the log can be read."""

    @abstractmethod
    def probe_writes(self) -> None:
        """Raise the error, if any, that an append to any model would raise now."""

    @abstractmethod
    def close(self) -> None: ...
