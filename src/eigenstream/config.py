"""Timeouts, intervals and limits of the service's processes that are not options.

Tests shorten them through the constructor, or for a whole process through ``EIGENSTREAM_RUNTIME_CONFIG``.
"""

import json
import os
from dataclasses import dataclass
from typing import Self

CONFIG_VARIABLE = "EIGENSTREAM_RUNTIME_CONFIG"


@dataclass(frozen=True)
class RuntimeConfig:
    # Storage
    log_lock_timeout_s: float = 30.0
    """How long a write waits for the embedded log's lock."""
    purge_delay_s: float = 10.0
    """Requests to erase deleted entries from the log's files accumulate for this long."""
    orphan_age_s: float = 24 * 60 * 60
    """Files that an import or a snapshot has left unchanged for this long were orphaned by a crash."""
    timestamp_resolution_s: float = 2.0
    """On some file systems, two changes this close can give a directory the same modification time."""
    max_s3_copy_bytes: int = 5 * 10**9
    """A larger object is downloaded and uploaded again."""

    # API server
    manifest_cache_ttl_s: float = 1.0
    """How long a manifest that was read from S3 is reused while the log's status is unchanged."""
    max_listed_ids: int = 1_000_000
    """How many generated ids the response to a write lists."""

    # Worker
    worker_niceness: int = 10
    lease_ttl_s: float = 3.0
    time_slice_s: float = 2.0
    """How long a busy model runs before it yields its thread to a waiting one."""
    drain_timeout_s: float = 4.0
    """How long a stopping worker goes on applying writes and erasing removed text."""
    max_concurrent_models: int = 16
    max_dead_letters: int = 100
    compaction_interval_s: float = 30.0
    """Removals accumulate for this long, since each can require a whole segment to be rewritten."""
    dask_connect_timeout_s: float = 5.0

    # Supervisor
    restart_delay_s: float = 1.0
    child_stop_timeout_s: float = 25.0
    """How long a child process may drain before it is killed."""

    @classmethod
    def from_environment(cls) -> Self:
        """Return the defaults, overridden by any JSON object in ``CONFIG_VARIABLE``."""
        return cls(**json.loads(os.environ.get(CONFIG_VARIABLE) or "{}"))


DEFAULT_CONFIG = RuntimeConfig()
