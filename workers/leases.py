"""One worker's leases, renewed by a dedicated thread."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread

from eigenstream.errors import EigenstreamError
from eigenstream.storage.log.base import Log

_logger = logging.getLogger(__name__)

_RENEWALS_PER_TTL = 3


class LeaseManager:
    """Leases only keep workers from competing for a model. Its safety comes from the fencing token.

    ``on_lost`` is called with the name of a model whose lease another worker has acquired.
    """

    def __init__(self, log: Log, on_lost: Callable[[str], None]) -> None:
        self._coordinator, self._ttl_s, self._on_lost = log.coordinator, log.config.lease_ttl_s, on_lost
        self._owner = secrets.token_hex(8)
        self._leased_names: set[str] = set()
        self._lock = Lock()
        self._stop_event = Event()
        self.excess_load = 0
        """How many more models this worker had than the least loaded other one, at the last report."""
        self._thread = Thread(target=self._renew_until_closed, name="leases", daemon=True)
        self._thread.start()

    def acquire(self, name: str) -> bool:
        with self._lock:
            if self._coordinator.acquire_lease(name, self._owner, self._ttl_s):
                self._leased_names.add(name)
            return name in self._leased_names

    def release(self, name: str) -> None:
        # If the log is unavailable, the lease expires.
        with self._lock, suppress(EigenstreamError):
            if name in self._leased_names:
                self._leased_names.remove(name)
                self._coordinator.acquire_lease(name, self._owner, 0)

    def report_load(self) -> int:
        """Publish this worker's model count, then update and return ``excess_load``."""
        with self._lock:
            load = len(self._leased_names)
            other_loads = []
            # In a cluster the loads are on one node, whose outage must not block the models of other nodes.
            with suppress(EigenstreamError):
                other_loads = self._coordinator.report_load(self._owner, load, self._ttl_s)
            self.excess_load = load - min(other_loads, default=load)
            return self.excess_load

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        with suppress(EigenstreamError):
            self._coordinator.report_load(self._owner, 0, 0)

    def _renew_until_closed(self) -> None:
        while True:
            self.report_load()
            if self._stop_event.wait(self._ttl_s / _RENEWALS_PER_TTL):
                return
            for name in list(self._leased_names):
                with self._lock, suppress(EigenstreamError):
                    if name in self._leased_names and not self._coordinator.acquire_lease(
                        name, self._owner, self._ttl_s
                    ):
                        _logger.warning("another worker has acquired a model's lease", extra={"model": name})
                        self._leased_names.discard(name)
                        self._on_lost(name)
