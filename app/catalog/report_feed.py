"""The changes of a model's convergence report, which all of its event streams share."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from weakref import WeakValueDictionary

from anyio.to_thread import run_sync

from eigenstream.app.catalog import Catalog, names
from eigenstream.app.catalog.progress import build_report
from eigenstream.errors import EigenstreamError

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.1, 1.0
_POLL_BACKOFF_FRACTION = 0.1
"""The interval between polls, as a fraction of the time since the report last changed."""


class _ReportFeed:
    """One model's latest report. It is built again only if the model's manifest or log has changed."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self._catalog, self._name = catalog, name
        self._report_inputs: object = None
        self._poll_lock = asyncio.Lock()
        self._changed_at = time.monotonic()
        self._poller: asyncio.Task[None] | None = None
        self._stream_count = 0
        self._report_json = ""
        self._change_event = asyncio.Event()

    def _update_report(self) -> None:
        catalog = self._catalog
        manifest = catalog.get_manifest(names.get_model_name(self._name))
        if names.is_snapshot(self._name):
            manifest = catalog.get_version(self._name).manifest
            inputs = manifest, 0
        else:
            inputs = manifest, catalog.reader.get_head_offset(manifest)
        # Discarding a dead letter changes neither the manifest nor the head.
        if inputs == self._report_inputs and not manifest.dead_letters:
            return
        self._report_json = build_report(catalog, self._name).model_dump_json(by_alias=True)
        self._report_inputs = inputs

    def _notify_streams(self) -> None:
        self._changed_at = time.monotonic()
        self._change_event.set()
        self._change_event = asyncio.Event()

    async def _poll_report(self) -> None:
        async with self._poll_lock:
            previous_json = self._report_json
            try:
                await run_sync(self._update_report)
            finally:
                if self._report_json != previous_json:
                    self._notify_streams()

    async def _poll_periodically(self) -> None:
        """Poll until no stream is left, the server stops, or the report is unavailable."""
        is_stopping = False
        with suppress(EigenstreamError):
            while not is_stopping:
                backoff_s = (time.monotonic() - self._changed_at) * _POLL_BACKOFF_FRACTION
                await asyncio.sleep(min(max(backoff_s, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))
                # The event is read before the report, so that the last report is no older than the shutdown.
                is_stopping = self._catalog.shutdown_event.is_set()
                await self._poll_report()
                is_stopping |= not self._stream_count

    async def stream_reports(self) -> AsyncGenerator[str]:
        self._stream_count += 1
        try:
            # The shared report may predate a write that this client has seen acknowledged.
            await self._poll_report()
            if self._poller is None or self._poller.done():
                self._poller = asyncio.create_task(self._poll_periodically())
                self._poller.add_done_callback(lambda _: self._notify_streams())
            poller, sent_json = self._poller, None
            while sent_json != self._report_json or not poller.done():
                if sent_json == self._report_json:
                    await self._change_event.wait()
                else:
                    yield (sent_json := self._report_json)
        finally:
            self._stream_count -= 1


_feeds: WeakValueDictionary[tuple[Catalog, str], _ReportFeed] = WeakValueDictionary()


def stream_reports(catalog: Catalog, name: str) -> AsyncGenerator[str]:
    """Yield the report as JSON now and whenever it changes, until shutdown or until it is unavailable.

    A slow consumer skips to the latest report.
    """
    return _feeds.setdefault((catalog, name), _ReportFeed(catalog, name)).stream_reports()
