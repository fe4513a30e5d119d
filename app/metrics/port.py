"""The port of a standalone worker: its metrics and a liveness probe, under the API server's access rules."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from fastapi import FastAPI
from prometheus_client.registry import Collector

from eigenstream.app import auth, problems
from eigenstream.app.metrics.scraping import create_registry, scrape_metrics
from eigenstream.schemas.reports import Health
from eigenstream.settings import AccessSettings


@contextmanager
def serve_metrics(
    listener: socket.socket, settings: AccessSettings, process_metrics: Collector
) -> Iterator[None]:
    """Serve ``process_metrics`` on ``listener`` from a thread, until the context exits."""
    app = FastAPI(openapi_url=None)
    app.state.metrics = create_registry(process_metrics)
    app.add_api_route("/metrics", scrape_metrics)
    app.router.add_api_route("/healthz", lambda: Health(), route_class_override=auth.PublicRoute)
    app.add_middleware(auth.AuthMiddleware, settings, app.routes)
    problems.install_exception_handlers(app)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, ws="none", lifespan="off", timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), name="metrics port")
    thread.start()
    try:
        yield
    finally:
        # An event loop that is still running when the interpreter exits can crash it.
        server.should_exit = True
        thread.join()
