"""The ``status`` command, and the wait for convergence that ``ingest`` shares with it."""

import math
import sys
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    ModelOrSnapshotArgument,
    client_command,
)
from eigenstream.errors import UnavailableError

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.schemas.reports import Convergence

commands = typer.Typer()

_POLL_TIMEOUT_S = 10
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_WIDTH = 48


def format_state(report: "Convergence") -> str:
    state = report.state.replace("_", " ") + (f": {report.cause}" if report.cause else "")
    if record_count := sum(batch.records for batch in report.set_aside):
        cause = report.set_aside[-1].cause
        state += f", without {output.format_count(record_count, 'record')} set aside: {cause}"
    return state


def needs_attention(report: "Convergence") -> bool:
    return report.state == "failed" or bool(report.set_aside)


def wait_for_convergence(model: "RemoteModel") -> "Convergence":
    """Long-poll until ``model`` is idle, which the service signals by responding before the timeout."""
    from rich.console import Console

    previous_backlog = None
    has_warned = False
    with Console(stderr=True).status("learning") if sys.stderr.isatty() else nullcontext() as spinner:
        while True:
            start_time = time.monotonic()
            report = model.convergence(wait_s=_POLL_TIMEOUT_S)
            returned_early = time.monotonic() - start_time < _POLL_TIMEOUT_S
            if report.state in ("converged", "failed") or (
                returned_early and report.state in ("caught_up", "empty")
            ):
                return report
            if report.backlog and report.backlog == previous_backlog and not has_warned:
                output.print_warning(
                    "The backlog is not shrinking: a first start is compiling, or no worker runs. Waiting."
                )
                has_warned = True
            previous_backlog = report.backlog
            if spinner:
                spinner.update(f"{report.state}, with {report.backlog:,} records to go")


def _format_spectrum(report: "Convergence") -> str:
    values = [component.singular_value for component in report.components]
    sampled_values = values[:: math.ceil(len(values) / _MAX_SPARKLINE_WIDTH)]
    sparkline = "".join(
        _SPARKLINE_BARS[round(value / (max(values) or 1) * (len(_SPARKLINE_BARS) - 1))]
        for value in sampled_values
    )
    return f"{sparkline}  {values[0]:.3g} to {values[-1]:.3g}"


def _format_report(report: "Convergence") -> list[str]:
    residual = "not measured" if report.residual is None else f"{report.residual:.2g}"
    if report.residual_estimated:
        residual += ", estimated"
    rows = {
        "state": format_state(report),
        "observations": f"{report.observations:,}",
        "backlog": f"{report.backlog:,}",
        "residual": f"{residual} (tolerance {report.tolerance:g})",
        "rank": f"{report.effective_rank}, with {report.energy_share:.0%} of the energy",
    }
    if report.components:
        rows["spectrum"] = _format_spectrum(report)
    if perplexities := report.running_perplexity:
        rows["perplexity"] = (
            f"{perplexities.low_rank:.1f} on recent writes (Kneser-Ney {perplexities.kneser_ney:.1f})"
        )
    return [f"{name:<14}{output.escape_control_characters(value)}" for name, value in rows.items()]


def _watch_convergence(model: "RemoteModel", as_json: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) if sys.stdout.isatty() and not as_json else nullcontext() as live:
        for report in model.watch():
            if live:
                live.update(Text("\n".join(_format_report(report))), refresh=True)
            elif as_json:
                output.print_json(report)
            else:
                output.print_lines([*_format_report(report), ""])


@commands.command("status", rich_help_panel="Models")
@client_command
def show_status(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    watch: Annotated[bool, typer.Option("--watch", help="Print each change until Ctrl-C.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Report once all writes are learned.")] = False,
) -> CommandResult:
    """Show how far a model is from the exact SVD."""
    remote_model = context.client.model(model)
    if watch:
        _watch_convergence(remote_model, context.as_json)
        raise UnavailableError(f"model {model} was deleted, or the service has stopped")
    report = wait_for_convergence(remote_model) if wait else remote_model.convergence()
    return CommandResult(report, _format_report(report), failed=needs_attention(report))
