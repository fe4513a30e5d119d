"""Worker coordination on Redis."""

import logging
import random
import time
from typing import Any

from redis.exceptions import NoPermissionError, RedisError

from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.base import Stream, WorkerCoordinator
from eigenstream.storage.log.redis_client import RedisConnector, RedisSession
from eigenstream.storage.log.redis_keys import (
    NOTIFICATION_CHANNEL,
    WORKERS_KEY,
    format_lease_key,
    format_stream_keys,
)

_logger = logging.getLogger(__name__)

_SUBSCRIBE_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.02


class RedisWorkerCoordinator(WorkerCoordinator):
    def __init__(self, connector: RedisConnector) -> None:
        self._connector = connector
        self._subscription: Any = None
        self._subscribed_session: RedisSession | None = None

    def notify_workers(self, stream: Stream, urgent_for_s: float = 0) -> None:
        keys = format_stream_keys(stream, "state")
        self._connector.run_script(
            scripts.NOTIFY_WORKERS, keys, NOTIFICATION_CHANNEL, stream.name, int(1000 * urgent_for_s)
        )

    def wait_for_notifications(self, timeout_s: float) -> set[str]:
        model_names: set[str] = set()
        if not self.has_notifications:
            time.sleep(min(timeout_s, _POLL_INTERVAL_S))
            return model_names
        with self._connector.borrow_session() as session:
            try:
                if self._subscribed_session is not session:
                    self._open_subscription(session)
                while message := self._subscription.get_message(timeout=0 if model_names else timeout_s):
                    if message["type"] == "message":
                        model_names.add(message["data"].decode())
            except NoPermissionError:
                self.close()
                self.has_notifications = False
                _logger.warning(
                    "the Redis user may not subscribe to %s, so this worker polls", NOTIFICATION_CHANNEL
                )
            except RedisError:
                self.close()
                raise
        return model_names

    def _open_subscription(self, session: RedisSession) -> None:
        self.close()
        # Every node of a cluster receives every message, so another node can be tried after an error.
        self._subscription = random.choice(session.list_primaries()).client.pubsub()
        self._subscription.subscribe(NOTIFICATION_CHANNEL)
        # Until the server confirms, a notification sent on another connection can be missed.
        self._subscription.get_message(timeout=_SUBSCRIBE_TIMEOUT_S)
        self._subscribed_session = session

    def acquire_lease(self, name: str, owner: str, ttl_s: float) -> bool:
        keys = [format_lease_key(name)]
        return bool(self._connector.run_script(scripts.ACQUIRE_LEASE, keys, owner, int(1000 * ttl_s)))

    def report_load(self, owner: str, load: int, ttl_s: float) -> list[int]:
        ttl_ms = int(1000 * ttl_s)
        return sorted(self._connector.run_script(scripts.REPORT_LOAD, [WORKERS_KEY], owner, load, ttl_ms))

    def close(self) -> None:
        """Close the subscription. The next ``wait_for_notifications`` opens a new one."""
        if self._subscription is not None:
            self._subscription.close()
        self._subscription = self._subscribed_session = None
