"""Find the primary through Redis Sentinel, and check that it still is the primary."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from eigenstream.errors import StartupError

_DEFAULT_PORT = 26379
_TIMEOUT_S = 1
_RETRY_INTERVAL_S = 10
"""A sentinel that has failed is skipped for this long, so that every write does not wait for it."""
_SENTINEL_OPTIONS = {"sentinel_username": "username", "sentinel_password": "password"}


def is_sentinel_url(url: str) -> bool:
    return urlsplit(url).scheme.endswith("+sentinel")


def _format_address(state: dict[str, Any]) -> str:
    host = str(state["ip"])
    return f"[{host}]:{state['port']}" if ":" in host else f"{host}:{state['port']}"


class Sentinels:
    """The sentinels of ``redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/SERVICE/DB``."""

    def __init__(self, url: str) -> None:
        url_parts = urlsplit(url)
        credentials, separator, addresses = url_parts.netloc.rpartition("@")
        self._service, _, database = url_parts.path.removeprefix("/").partition("/")
        if not self._service:
            raise StartupError(
                "a Sentinel URL needs the primary's name, as in redis+sentinel://HOST:26379/mymaster"
            )
        scheme, query = url_parts.scheme.removesuffix("+sentinel"), dict(parse_qsl(url_parts.query))
        sentinel_options = {
            option: query.pop(name) for name, option in _SENTINEL_OPTIONS.items() if name in query
        }
        self._url_prefix = f"{scheme}://{credentials}{separator}"
        self._url_suffix = f"/{database}?{urlencode(query)}"
        self._clients: list[Any] = [
            redis.Redis.from_url(
                f"{scheme}://{address}?{urlencode(query | sentinel_options)}",
                port=_DEFAULT_PORT,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                max_connections=1 << 16,
                protocol=2,
                retry=Retry(NoBackoff(), 1),
            )
            for address in addresses.split(",")
        ]
        self._retry_times = [0.0] * len(self._clients)

    def _query_sentinels(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield each reachable sentinel with its view of the primary. Raise if there is none."""
        now = time.monotonic()
        indices = [index for index, retry_time in enumerate(self._retry_times) if retry_time <= now]
        indices = indices or list(range(len(self._clients)))
        errors = []
        for index in indices:
            try:
                state = self._clients[index].sentinel_master(self._service)
            except redis.RedisError as error:
                self._retry_times[index] = now + _RETRY_INTERVAL_S
                errors.append(error)
            else:
                self._retry_times[index] = 0
                yield self._clients[index], state
        if len(errors) == len(indices):
            raise redis.ConnectionError(f"no sentinel names a primary for {self._service!r} ({errors[0]})")

    def _find_primary(self) -> tuple[Any, str]:
        """Return the sentinel with the newest configuration, and the URL of its primary."""
        views = list(self._query_sentinels())
        sentinel, state = max(views, key=lambda view: int(view[1]["config-epoch"]))
        if any("failover_in_progress" in view["flags"] for _, view in views):
            raise redis.ConnectionError(f"Sentinel is failing {self._service!r} over")
        return sentinel, f"{self._url_prefix}{_format_address(state)}{self._url_suffix}"

    def get_primary_url(self) -> str:
        return self._find_primary()[1]

    def validate_primary(self, url: str, connected_replica_count: int) -> None:
        """Raise unless the writes now on the server at ``url`` would survive Sentinel's next failover."""
        sentinel, primary_url = self._find_primary()
        if primary_url != url:
            raise redis.ConnectionError(f"Sentinel has replaced the primary of {self._service!r}")
        if not connected_replica_count and any(
            not (replica["is_sdown"] or replica["is_disconnected"]) and replica["role-reported"] == "slave"
            for replica in sentinel.sentinel_slaves(self._service)
        ):
            raise redis.ResponseError("Sentinel sees a replica that is not connected to the primary")

    def close(self) -> None:
        for client in self._clients:
            client.close()
