"""The log on Redis Streams (Redis 7 or later, or Valkey), on one server or a cluster."""

import logging

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig
from eigenstream.errors import StartupError, UnavailableError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.log import redis_purge
from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.base import Log
from eigenstream.storage.log.redis_client import ANY_REPLICATION_ID, Primary, RedisConnector, is_permanent
from eigenstream.storage.log.redis_coordinator import RedisWorkerCoordinator
from eigenstream.storage.log.redis_dead_letters import RedisDeadLetterQueue
from eigenstream.storage.log.redis_wal import RedisWriteAheadLog

_logger = logging.getLogger(__name__)


class RedisLog(Log):
    coordinator: RedisWorkerCoordinator

    def __init__(self, settings: ServiceSettings, config: RuntimeConfig = DEFAULT_CONFIG) -> None:
        """Reject an unsuitable server. One that is down is validated when it comes up."""
        super().__init__(settings, config)
        self._connector = RedisConnector(str(settings.redis), settings.accept_lossy_redis)
        self._key_prefix_by_node: dict[str, str] = {}
        self.wal = RedisWriteAheadLog(self._connector, settings.max_backlog_bytes)
        self.dead_letters = RedisDeadLetterQueue(self._connector)
        self.coordinator = RedisWorkerCoordinator(self._connector)
        try:
            self.probe_writes()
        except UnavailableError as error:
            if is_permanent(error):
                self.close()
                raise StartupError(str(error)) from error
            _logger.warning("%s; waiting for it", error)

    def _purge_if_due(self, delay_s: float) -> None:
        def purge_primary(primary: Primary) -> None:
            # Resharding can change a node's prefix, and a request under the old one would never be read.
            if self._key_prefix_by_node.get(primary.node_name, primary.key_prefix) != primary.key_prefix:
                redis_purge.request_purge(primary)
            self._key_prefix_by_node[primary.node_name] = primary.key_prefix
            redis_purge.purge_if_due(primary, delay_s)

        with self._connector.borrow_session() as session:
            session.run_on_each_primary(purge_primary)

    def shrink_files(self) -> None:
        """Do nothing, since Redis frees memory as it trims."""

    def ping(self) -> None:
        with self._connector.borrow_session() as session:
            # Use the cluster's own client, which detects a failover from the error.
            session.client.ping(**({"target_nodes": session.client.PRIMARIES} if session.is_cluster else {}))

    def probe_writes(self) -> None:
        with self._connector.borrow_session() as session:
            for primary in session.list_primaries():
                key = f"{primary.key_prefix}:barrier"
                session.wait_for_replica(key, ANY_REPLICATION_ID, session.run_script(scripts.PROBE, [key]))

    def close(self) -> None:
        self.coordinator.close()
        self._connector.close()
