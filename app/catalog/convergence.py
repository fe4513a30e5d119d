"""Wait for the worker on the event loop, without occupying a thread."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from anyio.to_thread import run_sync

from eigenstream import integrity
from eigenstream.app.catalog import Catalog, names
from eigenstream.app.catalog.progress import build_report
from eigenstream.errors import ConflictError, ReindexingError, StoreFullError, UnavailableError
from eigenstream.models import registry
from eigenstream.schemas.reports import Convergence
from eigenstream.storage.manifest import Manifest

_VISIBILITY_TIMEOUT_S = 120
_URGENCY_TTL_S = 2.0
_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.001, 0.05


async def _poll_with_backoff(catalog: Catalog, timeout_s: float) -> AsyncIterator[float]:
    """Yield the elapsed seconds at once and then at growing intervals, until ``timeout_s`` or shutdown."""
    started_at = time.monotonic()
    while (elapsed_s := time.monotonic() - started_at) <= timeout_s and not catalog.shutdown_event.is_set():
        yield elapsed_s
        await anyio.sleep(min(max(elapsed_s / 50, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))


async def wait_until_visible(catalog: Catalog, write_manifest: Manifest, offset: int) -> bool:
    """Return whether queries came to see a write that ends at ``offset``. If not, it is still durable.

    ``write_manifest`` is the manifest under which the write was appended.
    """
    async for _ in _poll_with_backoff(catalog, _VISIBILITY_TIMEOUT_S):
        try:
            manifest = await run_sync(catalog.get_manifest, write_manifest.name)
        except UnavailableError:
            # A 503 would ask for the write to be sent again.
            continue
        if manifest.epoch != write_manifest.epoch:
            raise ConflictError(
                f"model {manifest.name} or its log was recreated during this write; send it again"
            )
        if (
            manifest.offset >= offset
            or manifest.failure
            or (manifest.corruption and manifest.corruption.data_loss)
        ):
            # A retry may arrive when the model is already past the batches of its first attempt.
            start_offset = min(write_manifest.offset, offset - 1)
            has_dead_letter = any(start_offset < batch.stop <= offset for batch in manifest.dead_letters)
            return manifest.offset >= offset and not has_dead_letter
    return False


def _is_idle(manifest: Manifest) -> bool:
    """Return whether the worker has nothing to do but apply later writes, or its refinement has failed."""
    is_settled = manifest.settled and not registry.needs_reindex(manifest.settings, manifest.scalar_state)
    return is_settled or manifest.refinement_failure is not None


async def wait_until_settled(catalog: Catalog, name: str, timeout_s: float) -> Convergence:
    """Return the report once nothing is left to learn, or at ``timeout_s``. Waiting triggers a refinement."""
    if names.is_snapshot(name):
        return await run_sync(build_report, catalog, name)
    name = names.get_model_name(name)
    last_notified_s = -_URGENCY_TTL_S
    async for elapsed_s in _poll_with_backoff(catalog, timeout_s):
        manifest = await run_sync(catalog.get_manifest, name)
        integrity.validate_no_data_loss(manifest)
        if manifest.failure:
            break
        if _is_idle(manifest) and await run_sync(catalog.reader.get_head_offset, manifest) <= manifest.offset:
            with suppress(ReindexingError):
                report = await run_sync(build_report, catalog, name)
                # The worker may have started a refinement since the manifest was read.
                if report.state != "refining":
                    return report
        if elapsed_s - last_notified_s >= _URGENCY_TTL_S / 2:
            with suppress(StoreFullError):
                await run_sync(catalog.log.coordinator.notify_workers, manifest.stream, _URGENCY_TTL_S)
            last_notified_s = elapsed_s
    return await run_sync(build_report, catalog, name)
