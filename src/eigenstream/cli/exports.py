"""The commands that export a model to a file, and import one from an archive."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    ModelArgument,
    ModelOrSnapshotArgument,
    client_command,
)
from eigenstream.cli.models import summarize_model
from eigenstream.errors import InvalidInputError

if TYPE_CHECKING:
    pass

commands = typer.Typer()

_FORMATS_BY_SUFFIX = {".npz": "npz", ".vec": "word2vec", ".arpa": "arpa", ".tar": "archive"}
_STANDARD_OUTPUT = Path("-")


@commands.command("export", rich_help_panel="Models")
@client_command
def export_model(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    file: Annotated[
        Path, typer.Argument(help="Ending in .tar, .npz, .vec or .arpa; or - for standard output.")
    ],
    format: Annotated[
        Literal["archive", "npz", "word2vec", "arpa"] | None,
        typer.Option(help="By default, from the suffix."),
    ] = None,
    side: Annotated[Literal["left", "right"] | None, typer.Option(help="For word2vec.")] = None,
    singular_value_exponent: Annotated[
        float | None, typer.Option(help="For word2vec: scale components by this power; 1 gives UΣ.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> CommandResult:
    """Save a model as an archive, or for NumPy, gensim or KenLM."""
    export_format: Any = format or (
        "archive" if file == _STANDARD_OUTPUT else _FORMATS_BY_SUFFIX.get(file.suffix.lower())
    )
    if export_format is None:
        raise InvalidInputError(
            f"{file} does not end in one of {', '.join(_FORMATS_BY_SUFFIX)}; add --format"
        )
    if file == _STANDARD_OUTPUT:
        if sys.stdout.isatty():
            raise InvalidInputError(
                "cannot export to a terminal; pass a file, or pipe the output to a program"
            )
    elif file.is_file() and not force:
        raise InvalidInputError(f"{file} exists; add --force to replace it")
    elif not file.parent.is_dir():
        raise InvalidInputError(f"directory {file.parent} does not exist; create it first")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as omission_warnings:
        version = context.client.model(model).export(
            sys.stdout.buffer if file == _STANDARD_OUTPUT else file,
            export_format,
            side=side,
            singular_value_exponent=singular_value_exponent,
        )
    for warning in omission_warnings:
        output.print_warning(str(warning.message))
    if file == _STANDARD_OUTPUT:
        return CommandResult(None, failed=bool(omission_warnings))
    data = {"file": output.escape_control_characters(str(file)), "format": export_format, "version": version}
    return CommandResult(
        data, [f"{file}: {export_format} of {model}, version {version}"], bool(omission_warnings)
    )


@commands.command("import", rich_help_panel="Models")
@client_command
def import_archive(
    context: CommandContext,
    model: ModelArgument,
    file: Annotated[
        Path, typer.Argument(help="An exported archive, optionally gzipped; or - for standard input.")
    ],
) -> CommandResult:
    """Create a model from an archive."""
    from eigenstream.readers.sources import InputFile

    with InputFile(file).open_binary() as archive:
        return summarize_model(context.client.model(model).import_archive(archive))
