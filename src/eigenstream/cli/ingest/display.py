"""The progress display and summary of the ``ingest`` command."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from eigenstream.cli import output, status
from eigenstream.cli.client_command import CommandResult
from eigenstream.cli.ingest.report import IngestReport
from eigenstream.errors import EigenstreamError, InvalidInputError

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.readers.sources import InputFile


@contextmanager
def show_progress(sources: "list[InputFile]", report: IngestReport) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal. Yield a callback that takes the number of bytes read so far."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    ) as progress_bar:
        task = progress_bar.add_task("reading", total=sum(source.size for source in sources) or None)
        yield lambda byte_count: progress_bar.update(
            task, completed=byte_count, description=f"{report.accepted:,} accepted"
        )


@contextmanager
def print_resume_hint(sources: "list[InputFile]", report: IngestReport) -> Iterator[None]:
    """Print how to resume if the run is interrupted, or fails after records were accepted."""
    try:
        yield
    except (KeyboardInterrupt, EigenstreamError) as error:
        if report.accepted or isinstance(error, KeyboardInterrupt):
            remedy = (
                "Run the same command again to send the rest."
                if all(source.key for source in sources)
                else "One more batch may have arrived. A pipe can be resumed only if it was given a --name."
            )
            output.print_warning(
                f"Stopped with {output.format_count(report.accepted, 'record')} accepted. {remedy}"
            )
        raise


def summarize_run(model: "RemoteModel", report: IngestReport, wait: bool) -> CommandResult:
    record_count = report.accepted + report.already_sent
    if not record_count and not report.rejected:
        raise InvalidInputError(
            "the input contains no records, so the model is unchanged; hidden files and directories are "
            "skipped, as are those that --include or --exclude omits"
        )
    convergence = status.wait_for_convergence(model) if wait and record_count else None
    summary = f"{model.name}: {report}"
    data = {
        "model": model.name,
        "accepted": report.accepted,
        "already_sent": report.already_sent,
        "removed": report.removed,
        "skipped_files": report.skipped_files,
        "rejected": report.rejected,
        "errors": [
            {
                "file": output.escape_control_characters(error.file),
                "line": error.line,
                "detail": output.escape_control_characters(error.detail),
            }
            for error in report.errors
        ],
        "state": convergence and convergence.state,
        "set_aside": convergence and convergence.set_aside,
    }
    failed = report.rejected > 0 or (convergence is not None and status.needs_attention(convergence))
    return CommandResult(
        data, [f"{summary}; {status.format_state(convergence)}" if convergence else summary], failed
    )
