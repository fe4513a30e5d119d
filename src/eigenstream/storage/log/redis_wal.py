"""The write-ahead log on Redis."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from eigenstream.errors import FailoverError, UnavailableError
from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.base import (
    IDEMPOTENCY_TTL_S,
    IdempotencyRecord,
    LogEntry,
    NewEntry,
    Stream,
    StreamStatus,
    WriteAheadLog,
    create_backlog_full_error,
    create_idempotency_conflict_error,
    create_stream_lost_error,
)
from eigenstream.storage.log.redis_client import ANY_REPLICATION_ID, RedisConnector, RedisSession
from eigenstream.storage.log.redis_keys import (
    BACKLOG_SUFFIXES,
    NOTIFICATION_CHANNEL,
    format_stream_key,
    format_stream_keys,
)
from eigenstream.storage.log.redis_purge import request_purge

_PAGE_SIZE = 1024


def get_expected_replication_id(stream: Stream) -> str:
    return ANY_REPLICATION_ID if stream.replication_id is None else stream.replication_id


def wait_for_replication(session: RedisSession, stream: Stream, replica_count: int | None = None) -> None:
    """Return once a failover can no longer undo the current state of ``stream``."""
    key = format_stream_key(stream, "state")
    session.wait_for_replica(key, get_expected_replication_id(stream), replica_count)


class RedisWriteAheadLog(WriteAheadLog):
    def __init__(self, connector: RedisConnector, max_backlog_bytes: int) -> None:
        self._connector, self._max_backlog_bytes = connector, max_backlog_bytes
        self._known_mismatches: set[tuple[str, str]] = set()
        """Pairs of a manifest's replication id and the server's, for which a new session was tried."""

    def create_stream(self, stream: Stream, head: int) -> str:
        keys = format_stream_keys(stream, "state")
        return self._connector.run_script(scripts.CREATE_STREAM, keys, head).decode()

    def resolve_replication_id(self, stream: Stream) -> str:
        keys = format_stream_keys(stream, "state")
        with self._connector.borrow_session() as session:
            replication_id = session.run_script(scripts.GET_STATUS, keys)[0].decode()
        if replication_id == stream.replication_id:
            return replication_id
        # It may be this process, and not the manifest, that still refers to the old primary.
        self._connector.reset_session(session)
        return self._connector.run_script(scripts.GET_STATUS, keys)[0].decode()

    def drop_stream(self, stream: Stream) -> None:
        with self._connector.borrow_session() as session:
            session.client.unlink(*format_stream_keys(stream, *BACKLOG_SUFFIXES, "held"))
            session.run_on_primary(format_stream_key(stream, "state"), request_purge)

    def append_entries(self, stream: Stream, entries: Sequence[NewEntry], min_head: int) -> int:
        keys = format_stream_keys(stream, *BACKLOG_SUFFIXES)
        arguments = [min_head, self._max_backlog_bytes, NOTIFICATION_CHANNEL, stream.name, IDEMPOTENCY_TTL_S]
        for payload, record_count, update in entries:
            expected_value, value = (update.expected or "", update.value) if update else ("", "")
            arguments += [payload, record_count, expected_value, value]
            if update:
                keys.append(format_stream_key(stream, f"receipt:{update.key}"))
        with self._connector.borrow_session() as session:
            result, replica_count = session.run_script(
                scripts.APPEND_ENTRIES, keys, get_expected_replication_id(stream), *arguments
            )
        if result == b"stream_lost":
            raise create_stream_lost_error(stream, min_head)
        if result == b"idempotency_conflict":
            raise create_idempotency_conflict_error(stream)
        if result == b"backlog_full":
            raise create_backlog_full_error(stream, self._max_backlog_bytes)
        try:
            # Use the session that appended: a newer one may already be connected to another primary.
            with self._connector.borrow_session(session):
                wait_for_replication(session, stream, replica_count)
        except FailoverError as error:
            # The entry may or may not have survived, so the caller must not simply append it again.
            raise UnavailableError(str(error), code=error.code) from error
        return int(result)

    def get_idempotency_record(self, stream: Stream, key: str) -> IdempotencyRecord | None:
        with self._connector.borrow_session() as session:
            value, offset = session.client.hmget(
                format_stream_key(stream, f"receipt:{key}"), "note", "offset"
            )
            if not value:
                return None
            # A retry is acknowledged from this record, and the first attempt may not have been replicated.
            wait_for_replication(session, stream)
        return IdempotencyRecord(value.decode(), int(offset))

    def _read_stored_entries(self, stream: Stream, offset: int, max_bytes: int) -> list[LogEntry]:
        entries_key, sizes_key = format_stream_keys(stream, "entries", "sizes")
        entries: list[LogEntry] = []
        with self._connector.borrow_session() as session:
            while max_bytes > 0:
                sizes = session.client.zrangebyscore(sizes_key, offset + 1, "+inf", start=0, num=_PAGE_SIZE)
                totals = list(accumulate(int(member.partition(b":")[2]) for member in sizes))
                entry_count = min(bisect_left(totals, max_bytes) + 1, _PAGE_SIZE)
                rows = session.client.xrange(entries_key, f"{offset + 1}-0", count=entry_count)
                for entry_id, fields in rows:
                    offset = int(entry_id.partition(b"-")[0])
                    entries.append(LogEntry(int(fields[b"start"]), offset, fields[b"payload"]))
                    max_bytes -= len(fields[b"payload"])
                if len(rows) < _PAGE_SIZE:
                    break
        return entries

    def read_entries(self, stream: Stream, after: int, max_bytes: int) -> list[LogEntry]:
        with self._connector.borrow_session() as session:
            entries = super().read_entries(stream, after, max_bytes)
            if entries:
                wait_for_replication(session, stream)
        return entries

    def trim_entries(self, stream: Stream, through: int, purge: bool = False) -> None:
        keys, sizes_key = format_stream_keys(stream, *BACKLOG_SUFFIXES), format_stream_key(stream, "sizes")
        with self._connector.borrow_session() as session:
            # Request first, so that a crash before the trim cannot lose the request.
            if purge and session.client.zrangebyscore(sizes_key, 0, through, start=0, num=1):
                session.run_on_primary(sizes_key, request_purge)
            session.run_script(scripts.TRIM_ENTRIES, keys, get_expected_replication_id(stream), through)

    def get_status(self, stream: Stream) -> StreamStatus | None:
        with self._connector.borrow_session() as session:
            encoded_id, head, backlog_bytes, is_urgent = session.run_script(
                scripts.GET_STATUS, format_stream_keys(stream, "state")
            )
        server_id = encoded_id.decode()
        expected_id = stream.replication_id or server_id
        if expected_id != server_id and (expected_id, server_id) not in self._known_mismatches:
            # Another process may have moved to a new primary while the old one still responds here.
            self._known_mismatches.add((expected_id, server_id))
            self._connector.reset_session(session)
            return self.get_status(stream)
        return StreamStatus(int(head), int(backlog_bytes), bool(is_urgent)) if head else None
