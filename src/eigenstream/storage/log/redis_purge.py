"""Have Redis rewrite its append-only file, which retains every trimmed entry until then."""

import logging
import time
from typing import Any

import redis
from redis.exceptions import NoPermissionError

from eigenstream.storage.log import redis_scripts as scripts
from eigenstream.storage.log.redis_client import Primary

_logger = logging.getLogger(__name__)

_MAX_REWRITE_DUTY_CYCLE = 0.1
_REWRITE_TIMEOUT_S, _REWRITE_POLL_INTERVAL_S = 5.0, 0.02
"""An immediate purge waits this long for a running rewrite, which may retain the deleted entries."""
_TRIM_ALLOWANCE_MS = 5000
"""A trimmed entry stays in memory until the rest of its stream node is trimmed too."""


def request_purge(primary: Primary) -> None:
    primary.client.eval(scripts.REQUEST_PURGE, 1, f"{primary.key_prefix}:purge")


def _wait_for_rewrite(client: Any, timeout_s: float) -> dict[str, Any] | None:
    """Return ``INFO persistence`` once no rewrite is running, or None after ``timeout_s``."""
    deadline = time.monotonic() + timeout_s
    while (persistence := client.info("persistence")).get("aof_rewrite_in_progress"):
        if time.monotonic() >= deadline:
            return None
        time.sleep(_REWRITE_POLL_INTERVAL_S)
    return persistence


def purge_if_due(primary: Primary, delay_s: float) -> None:
    """Start a rewrite if the oldest request is at least ``delay_s`` old.

    A positive ``delay_s`` is extended on a server whose rewrites are slow. Zero means now.
    """
    client, key = primary.client, f"{primary.key_prefix}:purge"
    if not client.exists(key):
        return
    if (persistence := _wait_for_rewrite(client, 0 if delay_s else _REWRITE_TIMEOUT_S)) is None:
        return
    if delay_s:
        delay_s = max(delay_s, persistence.get("aof_last_rewrite_time_sec", 0) / _MAX_REWRITE_DUTY_CYCLE)
    is_claimed = client.eval(scripts.CLAIM_PURGE, 1, key, int(1000 * delay_s), _TRIM_ALLOWANCE_MS)
    if not (is_claimed and persistence.get("aof_enabled")):
        return
    try:
        client.bgrewriteaof()
    except redis.RedisError as error:
        if not (isinstance(error, NoPermissionError) or str(error).startswith("unknown command")):
            request_purge(primary)
            raise
        _logger.warning("Redis rejects BGREWRITEAOF, so deleted text stays in its append-only file for now")
