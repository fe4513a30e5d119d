"""The API server's background tasks on the store: garbage collection, and scrubbing for corruption."""

import time
from contextlib import suppress

from eigenstream import integrity
from eigenstream.app.catalog import Catalog
from eigenstream.errors import StorageError, StoreFullError, UnavailableError
from eigenstream.periodic import PeriodicTask
from eigenstream.storage.disk_space import restore_reserve

_UNMAP_INTERVAL_S, _REMOTE_UNMAP_INTERVAL_S = 1.0, 15.0
_GARBAGE_COLLECTION_INTERVAL_S = 60 * 60
_MIN_SCRUB_PAUSE_S, _MAX_SCRUB_PAUSE_S = 5.0, 60.0
_TARGET_SCRUB_DUTY_CYCLE, _MAX_SCRUB_DUTY_CYCLE = 0.01, 0.1
_FULL_SCRUB_INTERVAL_S = 24 * 60 * 60


def compute_scrub_pause(duration_s: float, previous_duration_s: float) -> float:
    """Return the seconds to pause after a scrub of ``duration_s``, which aims at the target duty cycle.

    The pause is capped, so that one slow scrub does not delay the next for minutes. It exceeds the cap
    only if the previous scrub was slow too, and then just enough for the maximum duty cycle.
    """
    target_pause_s = min(duration_s * (1 / _TARGET_SCRUB_DUTY_CYCLE - 1), _MAX_SCRUB_PAUSE_S)
    required_pause_s = min(duration_s, previous_duration_s) * (1 / _MAX_SCRUB_DUTY_CYCLE - 1)
    return max(_MIN_SCRUB_PAUSE_S, target_pause_s, required_pause_s)


class Scrubber:
    """The verification of each part that is new or has changed, and once a day of all parts."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._full_scrub_due_at = time.monotonic() + _FULL_SCRUB_INTERVAL_S
        self._previous_duration_s = 0.0

    def scrub_and_pause(self) -> None:
        """Scrub, then wait for as much of the pause as the periodic task's own interval does not cover."""
        started_at = time.monotonic()
        self.scrub_models()
        duration_s = time.monotonic() - started_at
        pause_s = compute_scrub_pause(duration_s, self._previous_duration_s)
        self._previous_duration_s = duration_s
        self._catalog.shutdown_event.wait(pause_s - _MIN_SCRUB_PAUSE_S)

    def scrub_models(self) -> None:
        store = self._catalog.store
        if time.monotonic() >= self._full_scrub_due_at:
            self._full_scrub_due_at = time.monotonic() + _FULL_SCRUB_INTERVAL_S
            store.forget_verifications()
        for name in store.list_model_names():
            if self._catalog.shutdown_event.is_set():
                return
            # Requests report an unreadable manifest, and an outage.
            with suppress(StorageError, StoreFullError, UnavailableError):
                self._scrub_model(name)

    def _scrub_model(self, name: str) -> None:
        store = self._catalog.store
        version_store = store.get_version_store(name)
        latest = version_store.get_latest_manifest()
        if latest and latest.deleted:
            self._catalog.deleter.finish_deletion(latest)
        # S3 verifies its own objects, so a model there is fetched only to see whether it has been restored.
        elif not store.objects.is_remote or (latest and latest.corruption):
            manifest = integrity.verify_model(version_store, self._catalog.log)
            version_store.parts.forget_unreferenced(set(manifest.parts.values() if manifest else ()))


def start_maintenance(catalog: Catalog) -> None:
    """Start the background tasks. They end when ``catalog.shutdown_event`` is set."""
    store, shutdown_event = catalog.store, catalog.shutdown_event

    def release_disk_space() -> None:
        # An idle server would otherwise keep replaced files mapped indefinitely.
        catalog.reader.unmap_replaced_parts()
        restore_reserve(store.data_dir)

    def delete_unused_files() -> None:
        for name in store.list_model_names():
            store.delete_unused_files(name)

    unmap_interval_s = _REMOTE_UNMAP_INTERVAL_S if store.objects.is_remote else _UNMAP_INTERVAL_S
    PeriodicTask("release-space", release_disk_space, shutdown_event, unmap_interval_s).start()
    PeriodicTask(
        "collect-garbage", delete_unused_files, shutdown_event, _GARBAGE_COLLECTION_INTERVAL_S
    ).start()
    PeriodicTask("scrub", Scrubber(catalog).scrub_and_pause, shutdown_event, _MIN_SCRUB_PAUSE_S).start()
