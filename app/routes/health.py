"""Liveness and readiness probes, and metrics."""

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi.responses import PlainTextResponse

from eigenstream.app.auth import PublicRoute
from eigenstream.app.metrics.scraping import scrape_metrics
from eigenstream.app.routes.api_route import ApiRoute, create_router
from eigenstream.app.routes.dependencies import CatalogDependency
from eigenstream.schemas.reports import Health

_MAX_CONCURRENT_PROBES = 8
_probe_limiter = CapacityLimiter(_MAX_CONCURRENT_PROBES)
"""Separate from the default limiter, so that a probe never waits for another request's thread."""


class _ProbeRoute(PublicRoute, ApiRoute):
    pass


probe_router = create_router("health", route_class=_ProbeRoute)
metrics_router = create_router("health")


@probe_router.get("/healthz", name="live")
async def check_liveness() -> Health:
    """Confirm that the process is running."""
    return Health()


@probe_router.get("/readyz", name="ready")
async def check_readiness(catalog: CatalogDependency) -> Health:
    """Confirm that the log and the store accept writes."""
    await run_sync(catalog.writer.probe_writes, limiter=_probe_limiter)
    return Health()


metrics_router.add_api_route("/metrics", scrape_metrics, name="scrape", response_class=PlainTextResponse)
