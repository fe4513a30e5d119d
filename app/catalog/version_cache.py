"""The version of a model that an API server has mapped, and how the server detects a newer one."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from eigenstream import integrity
from eigenstream.app.catalog import names
from eigenstream.errors import UnavailableError
from eigenstream.models import registry
from eigenstream.models.base import Model
from eigenstream.schemas.reports import AnalyzerDescription, Description
from eigenstream.schemas.settings import ModelSettings
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.parts import StoredPart
from eigenstream.storage.version_store import VersionSource


def _describe_analyzer(manifest: Manifest) -> AnalyzerDescription | None:
    analyzer = registry.get_analyzer(manifest.settings, manifest.scalar_state)
    return AnalyzerDescription(language=analyzer.language, version=analyzer.version) if analyzer else None


def build_description(
    manifest: Manifest, settings: ModelSettings, observations: float, vocabulary_size: int
) -> Description:
    return Description(
        name=manifest.name,
        kind=settings.kind,
        settings=settings,
        observations=observations,
        vocabulary_size=vocabulary_size,
        analyzer=_describe_analyzer(manifest),
        lineage=manifest.lineage,
        identity=manifest.identity,
        version=manifest.version,
    )


class ModelVersion(NamedTuple):
    """One published state of a model. It is immutable, however long a query references it."""

    manifest: Manifest
    model: Model
    mapped_parts: Mapping[str, StoredPart]
    """The files of the store that ``model`` was restored from, by role."""

    def get_description(self) -> Description:
        return build_description(
            self.manifest, self.model.settings, self.model.observations, self.model.vocabulary_size
        )


class VersionCache:
    """The most recently requested version of one model or snapshot."""

    def __init__(self, source: VersionSource) -> None:
        self._source = source
        self._version: ModelVersion | None = None
        self._parts: list[StoredPart] = []

    def get_latest_manifest(self) -> Manifest | None:
        return self._source.get_latest_manifest()

    def _get_cached_version(self) -> ModelVersion | None:
        """Return the mapped version if it is the latest, and otherwise None."""
        version, latest = self._version, self.get_latest_manifest()
        return version if version and (version.manifest is latest or version.manifest == latest) else None

    def open_latest_version(
        self, on_map: Callable[[list[StoredPart]], None] = lambda _: None
    ) -> ModelVersion | None:
        """Return the latest version. None if there is none, or it is a tombstone.

        If the version has to be mapped, ``on_map`` is called with its parts.
        """
        if version := self._get_cached_version():
            return version
        self._version = None
        manifest, parts = self._source.open_latest() or (None, {})
        self._parts = list(parts.values())
        on_map(self._parts)
        if manifest is None or manifest.deleted:
            return None
        integrity.validate_readable(manifest)
        model = registry.restore_model(manifest.settings, manifest.scalar_state, parts)
        version = self._version = ModelVersion(
            manifest, model.as_snapshot() if names.is_snapshot(manifest.name) else model, parts
        )
        return version

    def unmap_replaced_parts(self) -> None:
        """Unmap the parts that the latest manifest does not name. Their disk space is in use until then."""
        if self._parts:
            latest = self.get_latest_manifest()
            if (version := self._version) and version.manifest != latest:
                self._version = None
            referenced_files = set(latest.parts.values() if latest else ())
            self._parts = [part for part in self._parts if part.file in referenced_files]
            self._source.parts.forget_unreferenced(referenced_files)


class RemoteVersionCache(VersionCache):
    """A cache that is never more stale than a ``VersionCache``, with far fewer round trips to the store.

    A settled model gets a new version only after a write, which moves the log's head, or after a change
    by an API server, which drops the stream or marks it urgent for ``ttl_s``. While the log shows none of
    these, a manifest that was fetched less than ``ttl_s`` ago is therefore current. Otherwise concurrent
    callers share one fetch, provided that it started after their calls did.
    """

    def __init__(self, source: VersionSource, log: Log, model_name: str, ttl_s: float) -> None:
        super().__init__(source)
        self._log, self._model_name, self._ttl_s = log, model_name, ttl_s
        self._fetch_lock = Lock()
        self._last_fetch: tuple[float, Future[Manifest | None]] = -math.inf, Future()
        """The start time of the last fetch, and its result or exception."""

    def get_latest_manifest(self) -> Manifest | None:
        called_at = time.monotonic()
        fetched_at, fetch = self._last_fetch
        is_current = (
            called_at - fetched_at < self._ttl_s and not fetch.exception() and self._is_idle(fetch.result())
        )
        # An urgency mark may have expired while the log's status was being read.
        if is_current and time.monotonic() - fetched_at < self._ttl_s:
            return fetch.result()
        with self._fetch_lock:
            fetched_at, fetch = self._last_fetch
            if fetched_at <= called_at:
                fetched_at, fetch = time.monotonic(), Future()
                try:
                    fetch.set_result(super().get_latest_manifest())
                except Exception as error:
                    fetch.set_exception(error)
                self._last_fetch = fetched_at, fetch
        return fetch.result()

    def _is_idle(self, manifest: Manifest | None) -> bool:
        """Return whether the log shows no reason for a version after ``manifest``."""
        if manifest and manifest.settled and not manifest.deleted:
            with suppress(UnavailableError):
                status = self._log.wal.get_status(manifest.stream._replace(name=self._model_name))
                # Writes to its model cannot change a snapshot.
                is_snapshot = manifest.name != self._model_name
                return bool(
                    status and (is_snapshot or status.head == manifest.offset) and not status.is_urgent
                )
        return False
