"""The command line. Each command imports only what it needs, so that ``--help`` and queries start quickly."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from eigenstream import schemas
from eigenstream.cli import output
from eigenstream.errors import EigenstreamError

COMMAND_MODULES = {
    "service": ("serve", "api", "worker"),
    "ingest": ("ingest",),
    "queries": ("search", "similar", "list", "show", "neighbors", "components", "next"),
    "trends": ("trends",),
    "recommendations": ("recommend",),
    "scoring": ("score",),
    "models": ("create", "models", "update", "delete", "snapshot"),
    "removal": ("remove",),
    "exports": ("export", "import"),
    "status": ("status",),
}
"""The commands that each module of this package defines."""
_GC_THRESHOLDS = 100_000, 0, 60
_SWITCH_INTERVAL_S = 0.0002


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("eigenstream"))
        raise typer.Exit


def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def build_app(command: str | None = None) -> typer.Typer:
    """Build the application from the module that defines ``command``, or from all modules if none does."""
    app = typer.Typer(
        help="Learn the SVD of an endless stream. Start with serve; then ingest some files, and search them.",
        callback=_declare_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    matching_modules = [module for module, commands in COMMAND_MODULES.items() if command in commands]
    for module in matching_modules or COMMAND_MODULES:
        app.add_typer(import_module(f"{__name__}.{module}").commands)
    return app


def _skip_unused_imports(command: str | None) -> None:
    if command not in COMMAND_MODULES["service"]:
        schemas.configure_for_fast_import()
    # httpx imports its own command line, with click, rich and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def main(arguments: list[str] | None = None) -> None:
    # Imports create almost no garbage, yet at the default threshold collection takes 10% of start-up time.
    # The middle generation is collected often, since a large one would pause every thread for long.
    gc.set_threshold(*_GC_THRESHOLDS)
    # A query releases the GIL for each kernel, and a sender for each write. While another thread parses
    # records, each would wait the default 5 ms to reacquire it.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else None
    _skip_unused_imports(command)
    # Otherwise the interpreter's exit traverses every object several times.
    atexit.register(gc.freeze)
    try:
        build_app(command)(arguments, prog_name="eigenstream")
    except (EigenstreamError, OSError) as error:
        output.print_warning(f"eigenstream: {error}")
        sys.exit(1)
