"""The commands that run the service."""

import logging
import platform
from functools import partial
from typing import Annotated

import typer

from eigenstream.cli.options import with_settings
from eigenstream.errors import EigenstreamError, StartupError
from eigenstream.settings import (
    ApiServerSettings,
    MetricsPortSettings,
    ServiceSettings,
    WorkerSettings,
    get_variable_name,
)

commands = typer.Typer()

DemoOption = Annotated[
    bool,
    typer.Option(
        "--demo", envvar=get_variable_name("demo"), help="Load models to try, from Python's own source."
    ),
]
SupervisedOption = Annotated[str | None, typer.Option("--supervised", hidden=True)]


def _validate_platform() -> None:
    """Reject Windows before ``runtime``, which needs POSIX locks, signals and sockets, is imported."""
    if platform.system() == "Windows":
        raise StartupError(
            "the service does not run on Windows; start it under WSL or in a container. "
            "The other commands and the Python client can then use it from Windows"
        )


DemoRateOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        envvar=get_variable_name("demo_rate"),
        help="Load the demo, and feed it this many documents a second.",
    ),
]


def _load_demo(server_settings: ApiServerSettings, rate: int | None, url: str) -> None:
    from eigenstream.cli.demo import load_demo

    try:
        load_demo(
            url, server_settings.api_key[0].get_secret_value() if server_settings.api_key else None, rate
        )
    except EigenstreamError as error:
        logging.getLogger(__name__).warning("the demo was not loaded", extra={"cause": str(error)})


@commands.command("serve")
@with_settings
def run_service(
    server_settings: ApiServerSettings,
    settings: ServiceSettings,
    worker_settings: WorkerSettings,
    demo: DemoOption = False,
    demo_rate: DemoRateOption = None,
) -> None:
    """Run the API server and a supervised worker."""
    demo = demo or demo_rate is not None
    if demo and server_settings.has_keys and not server_settings.api_key:
        raise typer.BadParameter("the demo creates models, so it requires --api-key", param_hint="--demo")
    _validate_platform()
    from eigenstream.runtime import resources

    with resources.lock_data_directory(settings.data_dir):
        from eigenstream.runtime import launch

        launch.run_api_servers(
            server_settings,
            settings,
            worker_settings,
            partial(_load_demo, server_settings, demo_rate) if demo else None,
        )


@commands.command("api")
@with_settings
def run_api_server(
    server_settings: ApiServerSettings, settings: ServiceSettings, supervisor_state: SupervisedOption = None
) -> None:
    """Run the API server alone."""
    _validate_platform()
    from eigenstream.runtime import launch

    if supervisor_state:
        launch.run_supervised_api_server(server_settings, settings, supervisor_state)
    else:
        launch.run_api_servers(server_settings, settings)


@commands.command("worker")
@with_settings
def run_worker(
    settings: ServiceSettings,
    worker_settings: WorkerSettings,
    metrics_settings: MetricsPortSettings,
    supervisor_state: SupervisedOption = None,
) -> None:
    """Run a worker alone."""
    _validate_platform()
    from eigenstream.runtime import launch

    launch.run_worker(settings, worker_settings, metrics_settings, supervisor_state)
