"""The dead-letter queue on Redis, in each stream's hash ``held``."""

from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.base import DeadLetterQueue, Stream, create_stream_lost_error
from eigenstream.storage.log.redis_client import RedisConnector
from eigenstream.storage.log.redis_keys import BACKLOG_SUFFIXES, format_stream_key, format_stream_keys
from eigenstream.storage.log.redis_purge import request_purge
from eigenstream.storage.log.redis_wal import get_expected_replication_id, wait_for_replication


class RedisDeadLetterQueue(DeadLetterQueue):
    def __init__(self, connector: RedisConnector) -> None:
        self._connector = connector

    def add_dead_letter(self, stream: Stream, stop: int) -> None:
        keys = format_stream_keys(stream, "entries", "held")
        with self._connector.borrow_session() as session:
            session.run_script(scripts.ADD_DEAD_LETTER, keys, get_expected_replication_id(stream), stop)
            wait_for_replication(session, stream)

    def list_dead_letters(self, stream: Stream) -> set[int]:
        with self._connector.borrow_session() as session:
            return set(map(int, session.client.hkeys(format_stream_key(stream, "held"))))

    def read_dead_letter(self, stream: Stream, stop: int) -> bytes | None:
        with self._connector.borrow_session() as session:
            return session.client.hget(format_stream_key(stream, "held"), stop)

    def replace_dead_letter(self, stream: Stream, stop: int, payload: bytes) -> None:
        key = format_stream_key(stream, "held")
        with self._connector.borrow_session() as session:
            session.run_on_primary(key, request_purge)
            session.run_script(scripts.REPLACE_DEAD_LETTER, [key], stop, payload)
            wait_for_replication(session, stream)

    def resend_dead_letter(self, stream: Stream, stop: int, record_count: int, min_head: int = 0) -> None:
        keys = format_stream_keys(stream, *BACKLOG_SUFFIXES, "held")
        arguments = get_expected_replication_id(stream), stop, record_count, min_head
        with self._connector.borrow_session() as session:
            if session.run_script(scripts.RESEND_DEAD_LETTER, keys, *arguments) == b"stream_lost":
                raise create_stream_lost_error(stream, min_head)
            wait_for_replication(session, stream)

    def discard_dead_letter(self, stream: Stream, stop: int) -> None:
        key = format_stream_key(stream, "held")
        with self._connector.borrow_session() as session:
            session.client.hdel(key, stop)
            session.run_on_primary(key, request_purge)
