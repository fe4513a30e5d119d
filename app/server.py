"""Assemble and run the API server."""

import socket
from collections.abc import Callable, Sequence
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from prometheus_client.registry import Collector

from eigenstream.app import auth, problems
from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.maintenance import start_maintenance
from eigenstream.app.metrics.middleware import MetricsMiddleware
from eigenstream.app.metrics.models import ModelMetrics
from eigenstream.app.metrics.scraping import create_registry
from eigenstream.app.routes import ROUTERS
from eigenstream.app.routes.examples import add_examples
from eigenstream.app.routes.execution.scheduler import QueryScheduler
from eigenstream.app.routes.redirects import install_slash_redirects
from eigenstream.settings import ApiServerSettings
from eigenstream.storage.log.base import Log
from eigenstream.storage.store import Store

_SHUTDOWN_TIMEOUT_S = 5
_KEEP_ALIVE_TIMEOUT_S = 75


def create_app() -> FastAPI:
    """Return the application. The caller sets the ``state.catalog`` and ``state.metrics`` that it serves."""
    app = FastAPI(
        title="Eigenstream",
        summary="Learns the SVD of an endless stream.",
        version=version("eigenstream"),
        # routes/dashboard.py serves the OpenAPI document and its page, as public routes.
        openapi_url=None,
        # Relative to that document, so that the page's requests include any prefix of a proxy.
        servers=[{"url": "."}],
        # Otherwise each request looks for OpenTelemetry providers, and its path would be in their spans.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.scheduler = QueryScheduler()
    problems.install_exception_handlers(app)
    install_slash_redirects(app)
    # ``include_router`` would nest the routers, and a request would take several times as long to match.
    app.router.routes += [route for router in ROUTERS for route in router.routes]
    build_openapi = app.openapi
    app.openapi = lambda: auth.declare_security(add_examples(build_openapi()), app.routes)  # type: ignore[method-assign]
    return app


class ApiServer(uvicorn.Server):
    """The HTTP server. A request passes ``MetricsMiddleware``, ``AuthMiddleware`` and FastAPI, in that order.

    ``process_metrics`` collects the metrics of every process of the command. ``shutdown_callbacks`` are
    called when this server begins to drain.
    """

    def __init__(
        self,
        store: Store,
        log: Log,
        settings: ApiServerSettings,
        process_metrics: Collector,
        shutdown_callbacks: Sequence[Callable[[], None]] = (),
    ) -> None:
        catalog = Catalog(store, log, settings.max_models)
        start_maintenance(catalog)
        app = create_app()
        app.state.catalog = catalog
        app.state.metrics = create_registry(process_metrics, ModelMetrics(catalog))
        # uvicorn alone would wait for open streams and then abort them, so they are signalled to end.
        self._shutdown_callbacks = [catalog.shutdown_event.set, *shutdown_callbacks]
        config = uvicorn.Config(
            MetricsMiddleware(auth.AuthMiddleware(app, settings, app.routes)),
            log_config=None,
            # Paths contain users' ids and terms.
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_S,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        config.load()
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for callback in self._shutdown_callbacks:
            callback()
        await super().shutdown(sockets)
