"""Connect to a Redis primary or a cluster, and only to servers that retain what they acknowledge."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AskError, NoPermissionError, ReadOnlyError, RedisClusterException
from redis.retry import Retry

from eigenstream.errors import FailoverError, StartupError, UnavailableError
from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.redis_keys import KEY_PREFIX
from eigenstream.storage.log.redis_sentinel import Sentinels, is_sentinel_url

ANY_REPLICATION_ID = "*"
_MIN_REDIS_VERSION = 7
_MAX_HASH_TAGS = 1 << 18
_REPLICATION_TIMEOUT_MS = 3000
_DURABLE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_ACCEPT_LOSSY_HINT = "or accept the risk with --accept-lossy-redis"


class UnsuitableRedisError(redis.RedisError):
    """A server that fails validation. As a ``RedisError``, it makes the client drop the connection."""


def _validate_version(connection: Any, server: str) -> None:
    connection.send_command("INFO", "server")
    try:
        fields = dict(line.partition(":")[::2] for line in connection.read_response().decode().splitlines())
    except redis.ResponseError as error:
        raise UnsuitableRedisError(
            f"{server} rejects INFO ({str(error).strip()}), by which a failover is detected; allow INFO"
        ) from error
    if int((version := fields["redis_version"]).partition(".")[0]) < _MIN_REDIS_VERSION:
        raise UnsuitableRedisError(
            f"{server} is version {version}; use Redis {_MIN_REDIS_VERSION} or later, or Valkey"
        )


def _validate_durability(connection: Any, server: str) -> None:
    connection.send_command("CONFIG", "GET", *_DURABLE_SETTINGS)
    try:
        tokens = [token.decode() for token in connection.read_response()]
    except redis.ResponseError as error:
        raise UnsuitableRedisError(
            f"{server} does not report whether it retains acknowledged writes ({str(error).strip()}); "
            f"allow CONFIG GET, {_ACCEPT_LOSSY_HINT}"
        ) from error
    settings = dict(zip(tokens[::2], tokens[1::2], strict=True))
    if mismatched_names := [name for name, value in _DURABLE_SETTINGS.items() if settings.get(name) != value]:
        actual = ", ".join(f"{name} {settings.get(name, 'hidden')}" for name in mismatched_names)
        expected = ", ".join(f"{name} {_DURABLE_SETTINGS[name]}" for name in mismatched_names)
        raise UnsuitableRedisError(
            f"{server} can lose acknowledged writes, with {actual}; set {expected}, {_ACCEPT_LOSSY_HINT}"
        )


def _create_client(url: str, accept_lossy: bool) -> Any:
    """Return a client that follows a cluster's redirections, and never repeats a command that may have run.

    Each new connection is validated, so a server that restarts or joins a cluster later is validated too.
    """

    def validate_connection(connection: Any) -> None:
        server = f"Redis at {getattr(connection, 'path', None) or f'{connection.host}:{connection.port}'}"
        _validate_version(connection, server)
        if not accept_lossy:
            _validate_durability(connection, server)

    def initialize_and_validate(connection: Any) -> None:
        connection.on_connect()
        validate_connection(connection)

    options: dict[str, Any] = {
        "socket_timeout": 30,
        "socket_connect_timeout": 5,
        "protocol": 2,
        # A retry would repeat an append whose response was lost.
        "retry": Retry(NoBackoff(), 0),
    }
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url, redis_connect_func=initialize_and_validate, **options
        )
    except ValueError as error:
        raise StartupError(f"the Redis URL cannot be used: {error}") from error
    standalone_client: Any = redis.Redis.from_pool(pool)
    if not standalone_client.info("cluster").get("cluster_enabled"):
        return standalone_client
    standalone_client.close()
    return redis.RedisCluster.from_url(
        url,
        redis_connect_func=validate_connection,
        connection_pool_class=redis.BlockingConnectionPool,
        require_full_coverage=False,
        **options,
    )


class Primary(NamedTuple):
    """One server that accepts writes."""

    client: Any
    key_prefix: str
    """The prefix of keys about the server itself. In a cluster, they hash to one of its slots."""
    node_name: str = ""


def _wait_for_barrier(primary: Primary, replication_id: str) -> None:
    """Write the barrier key, and wait until a replica has confirmed it, and so every earlier write."""
    pipeline = primary.client.pipeline(transaction=False)
    pipeline.eval(scripts.WRITE_BARRIER, 1, f"{primary.key_prefix}:barrier", replication_id)
    pipeline.wait(1, _REPLICATION_TIMEOUT_MS)
    responses = pipeline.execute(raise_on_error=False)
    for error in (response for response in responses if isinstance(response, Exception)):
        raise error
    if not responses[-1]:
        raise redis.TimeoutError(f"no replica confirmed the write within {_REPLICATION_TIMEOUT_MS} ms")


class RedisSession:
    """A client for the primary, or primaries, to which one URL resolved."""

    def __init__(self, url: str, accept_lossy: bool, sentinels: Sentinels | None) -> None:
        self._url, self._sentinels = url, sentinels
        self.client = _create_client(url, accept_lossy)
        self.is_cluster = isinstance(self.client, redis.RedisCluster)

    def run_script(self, script: str, keys: list[str], *arguments: Any) -> Any:
        # Send the source with each call: loading a script by its digest needs every node of a cluster.
        return self.client.eval(script, len(keys), *keys, *arguments)

    def list_primaries(self, excluded_slot: int | None = None) -> list[Primary]:
        if not self.is_cluster:
            return [Primary(self.client, KEY_PREFIX)]
        return [self._describe_node(node, excluded_slot) for node in self.client.get_primaries()]

    def _find_primary(self, key: str, excluded_slot: int | None) -> Primary:
        if not self.is_cluster:
            return Primary(self.client, KEY_PREFIX)
        return self._describe_node(self.client.get_node_from_key(key), excluded_slot)

    def _describe_node(self, node: Any, excluded_slot: int | None) -> Primary:
        """Choose the first hash tag whose slot ``node`` serves, other than ``excluded_slot``."""
        for tag_number in range(_MAX_HASH_TAGS):
            key_prefix = f"{KEY_PREFIX}:{{@{tag_number}}}"
            if self.client.get_node_from_key(key_prefix) == node and (
                excluded_slot is None or self.client.keyslot(key_prefix) != excluded_slot
            ):
                return Primary(self.client.get_redis_connection(node), key_prefix, node.name)
        raise RedisClusterException(f"node {node.name} serves no slot")

    def run_on_primary(self, key: str, operation: Callable[[Primary], None]) -> None:
        """Call the idempotent ``operation`` with the primary that serves ``key``."""
        self._retry_if_redirected(lambda excluded_slot: operation(self._find_primary(key, excluded_slot)))

    def run_on_each_primary(self, operation: Callable[[Primary], None]) -> None:
        """Call the idempotent ``operation`` with each primary."""

        def run_on_all(excluded_slot: int | None) -> None:
            primaries = self.list_primaries(excluded_slot)
            # In random order, so that a node that is down does not always block those after it.
            for primary in random.sample(primaries, len(primaries)):
                operation(primary)

        self._retry_if_redirected(run_on_all)

    def _retry_if_redirected(self, operation: Callable[[int | None], None]) -> None:
        """Call ``operation(None)``, and after MOVED or ASK call it once more with the redirected slot.

        ``Primary.client`` connects directly to one node, so it neither follows redirections nor updates the
        slot map. The retry avoids the slot, since the map does not change until its migration has finished.
        """
        try:
            operation(None)
        except AskError as error:  # MovedError is a subclass.
            if not self.is_cluster:
                raise
            self.client.nodes_manager.initialize()
            operation(error.slot_id)

    def wait_for_replica(self, key: str, replication_id: str, replica_count: int | None = None) -> None:
        """Return once a failover can no longer undo what the server of ``key`` holds now.

        ``replica_count`` is the number of replicas that were connected at the write, if the caller knows it.
        """
        if replica_count is None:
            replica_count = self.run_script(scripts.COUNT_REPLICAS, [key], replication_id)
        if replica_count:
            self.run_on_primary(key, lambda primary: _wait_for_barrier(primary, replication_id))
        if self._sentinels:
            self._sentinels.validate_primary(self._url, replica_count)


class RedisConnector:
    """A lazily opened session. After a sign of a failover, the URL is resolved again for a new one."""

    def __init__(self, url: str, accept_lossy: bool) -> None:
        self._url, self._accept_lossy = url, accept_lossy
        self._sentinels = Sentinels(url) if is_sentinel_url(url) else None
        self._session: RedisSession | None = None
        self._lock = Lock()

    @contextmanager
    def borrow_session(self, session: RedisSession | None = None) -> Iterator[RedisSession]:
        """Yield ``session``, by default the current one.

        Errors of the client become ``UnavailableError`` or ``FailoverError``.
        """
        try:
            yield (session := session or self._session or self._open_session())
        except (redis.RedisError, RedisClusterException) as error:
            is_failover = isinstance(error, redis.ResponseError) and str(error).startswith("FAILOVER")
            is_primary_lost = isinstance(error, ReadOnlyError | redis.ConnectionError | redis.TimeoutError)
            # A cluster's client follows a failover by itself.
            if session and is_primary_lost and not session.is_cluster:
                self.reset_session(session)
            if is_failover:
                raise FailoverError("Redis has restarted or failed over; send the request again") from error
            raise UnavailableError(f"Redis cannot be used: {error}", code="log_unavailable") from error

    def run_script(self, script: str, keys: list[str], *arguments: Any) -> Any:
        with self.borrow_session() as session:
            return session.run_script(script, keys, *arguments)

    def _open_session(self) -> RedisSession:
        # Outside the lock, so that callers do not queue for one another's timeouts.
        url = self._sentinels.get_primary_url() if self._sentinels else self._url
        session = RedisSession(url, self._accept_lossy, self._sentinels)
        with self._lock:
            self._session = self._session or session
            return self._session

    def reset_session(self, session: RedisSession) -> None:
        """Stop using ``session`` for new calls. Its connections close after its last user."""
        with self._lock:
            if self._session is session:
                self._session = None

    def close(self) -> None:
        if self._session:
            self._session.client.close()
        if self._sentinels:
            self._sentinels.close()


def is_permanent(error: UnavailableError) -> bool:
    """Return whether ``error`` comes from the server's configuration, so that waiting will not help."""
    return isinstance(error.__cause__, UnsuitableRedisError | NoPermissionError)
