"""Start the processes of a command, and stop them in order.

The kernels and the web framework are imported after the children have started, so all load in parallel.
"""

import json
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from threading import Event, Thread
from typing import TYPE_CHECKING

from pydantic import BaseModel

from eigenstream.config import RuntimeConfig
from eigenstream.errors import StoreFullError, UnavailableError
from eigenstream.periodic import PeriodicTask
from eigenstream.runtime import (
    kernel_cache,
    lifecycle,
    logging_config,
    malloc_tuning,
    precompilation,
    resources,
    supervisor,
)
from eigenstream.runtime.metrics_ipc import IpcEndpoint, MetricsExchange, create_endpoints
from eigenstream.settings import (
    ApiServerSettings,
    MetricsPortSettings,
    ServiceSettings,
    WorkerSettings,
    to_environment,
)

if TYPE_CHECKING:
    from eigenstream.storage.log.base import Log
    from eigenstream.storage.store import Store

_logger = logging.getLogger(__name__)

_WORKER = "worker"
_PURGE_POLL_INTERVAL_S = 2.0


def _start_child(
    command: str, endpoint: IpcEndpoint, shared_descriptors: list[int], *settings_groups: BaseModel
) -> supervisor.Supervisor:
    """Start a supervised ``command``, which inherits ``endpoint`` and ``shared_descriptors``."""
    return supervisor.Supervisor(
        endpoint.name,
        [command, "--supervised", json.dumps([endpoint, *shared_descriptors])],
        os.environ | to_environment(*settings_groups),
        [endpoint.receive_descriptor, *endpoint.send_descriptors.values(), *shared_descriptors],
        RuntimeConfig.from_environment(),
    )


def _attach_to_parent(inherited_descriptors: str) -> tuple[IpcEndpoint, list[int]]:
    """Decode the descriptors that ``_start_child`` passed, and stop when the parent exits."""
    supervisor.stop_with_supervisor()
    fields, *shared_descriptors = json.loads(inherited_descriptors)
    return IpcEndpoint(*fields), shared_descriptors


@contextmanager
def _load_service(settings: ServiceSettings) -> Iterator[tuple["Store", "Log"]]:
    """Open storage and then load the kernels, so that a storage error is reported immediately."""
    from eigenstream.storage.backends import open_storage

    store, log = open_storage(settings, RuntimeConfig.from_environment())
    with closing(log), _purge_in_background(log):
        kernel_cache.ensure_writable_cache(settings.data_dir)
        with precompilation.compile_in_background():
            lifecycle.limit_blas_threads()
            yield store, log


@contextmanager
def _purge_in_background(log: "Log") -> Iterator[None]:
    """Erase deleted text from ``log`` whenever that is due, and once more on exit."""

    def purge_if_available(**options: float) -> None:
        # The request stays pending, and other callers report the outage.
        with suppress(UnavailableError, StoreFullError):
            log.purge_deleted(**options)

    stop_event = Event()
    task = PeriodicTask("purge", purge_if_available, stop_event, _PURGE_POLL_INTERVAL_S)
    task.start()
    try:
        yield
    finally:
        stop_event.set()
        task.join()
        purge_if_available(delay_s=0)


def run_api_servers(
    server_settings: ApiServerSettings,
    settings: ServiceSettings,
    worker_settings: WorkerSettings | None = None,
    on_listening: Callable[[str], None] | None = None,
) -> None:
    """Run the first API server, and supervise the others and, given ``worker_settings``, a worker."""
    port = resources.BoundPort(server_settings.host, server_settings.port, "--port")
    names = [f"api-{number}" for number in range(1, server_settings.processes + 1)]
    endpoint, *child_endpoints = create_endpoints([*names, _WORKER] if worker_settings else names)
    logging_config.configure_logging(endpoint.name, settings.log_level)
    lifecycle.begin_loading()
    with ExitStack() as stack:
        children = []
        if worker_settings:
            # Registered first, so stopped last: requests that are draining may be waiting for it.
            children.append(
                _start_child(
                    "worker", child_endpoints.pop(), [], settings, worker_settings, MetricsPortSettings()
                )
            )
        peers = [
            _start_child("api", peer_endpoint, [port.socket.fileno()], settings, server_settings)
            for peer_endpoint in child_endpoints
        ]
        children += peers
        for child in children:
            stack.callback(child.close)
        store, log = stack.enter_context(_load_service(settings))
        from eigenstream.app.server import ApiServer

        server = ApiServer(
            store, log, server_settings, MetricsExchange(endpoint), [peer.stop for peer in peers]
        )
        for child in children:
            child.wait_until_started()
        lifecycle.end_loading(server.handle_exit)
        url = port.listen()
        _logger.info("listening", extra={"url": url, "needs_key": server_settings.has_keys})
        if on_listening:
            Thread(target=on_listening, args=(url,), name="on-listening", daemon=True).start()
        server.run([port.socket])


def run_supervised_api_server(
    server_settings: ApiServerSettings, settings: ServiceSettings, inherited_descriptors: str
) -> None:
    """Run an additional API server, on the listening socket that its parent passed."""
    endpoint, [listener_descriptor] = _attach_to_parent(inherited_descriptors)
    logging_config.configure_logging(endpoint.name, settings.log_level)
    lifecycle.begin_loading()
    with _load_service(settings) as (store, log):
        from eigenstream.app.server import ApiServer

        server = ApiServer(store, log, server_settings, MetricsExchange(endpoint))
        lifecycle.end_loading(server.handle_exit)
        supervisor.report_started()
        server.run([socket.socket(fileno=listener_descriptor)])


def run_worker(
    settings: ServiceSettings,
    worker_settings: WorkerSettings,
    metrics_settings: MetricsPortSettings,
    inherited_descriptors: str | None,
) -> None:
    """Run a worker until a signal. With ``inherited_descriptors``, it is the child of ``serve``."""
    port = None
    if metrics_settings.metrics_port is not None:
        port = resources.BoundPort(metrics_settings.host, metrics_settings.metrics_port, "--metrics-port")
    endpoint = (
        _attach_to_parent(inherited_descriptors)[0]
        if inherited_descriptors
        else create_endpoints([_WORKER])[0]
    )
    logging_config.configure_logging(endpoint.name, settings.log_level)
    lifecycle.begin_loading()
    with _load_service(settings) as (store, log), ExitStack() as stack:
        from eigenstream.workers.refinement_runner import use_local_backend
        from eigenstream.workers.worker import Worker

        backend = use_local_backend
        if worker_settings.dask:
            from eigenstream.workers.dask_backend import connect_to_dask

            backend = partial(
                connect_to_dask, worker_settings.dask, timeout_s=log.config.dask_connect_timeout_s
            )
        stop_event, exchange = Event(), MetricsExchange(endpoint)
        if port:
            from eigenstream.app.metrics.port import serve_metrics

            _logger.info(
                "listening", extra={"url": f"{port.listen()}/metrics", "needs_key": metrics_settings.has_keys}
            )
            stack.enter_context(serve_metrics(port.socket, metrics_settings, exchange))
        lifecycle.end_loading(lambda *_: stop_event.set())
        if inherited_descriptors:
            supervisor.report_started()
        _logger.info("working")
        lifecycle.lower_priority(log.config.worker_niceness)
        Worker(store, log, backend, malloc_tuning.trim_heap).run(stop_event)
