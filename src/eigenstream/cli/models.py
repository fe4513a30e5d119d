"""The commands that create, list, modify, snapshot and delete models."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    ModelArgument,
    ModelOrSnapshotArgument,
    client_command,
)
from eigenstream.errors import ConflictError, InvalidInputError
from eigenstream.schemas.kinds import DEFAULT_KIND, KindName, NewModel

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.schemas.reports import Description

commands = typer.Typer()

RankOption = Annotated[int | None, typer.Option(help="The number of singular vectors.")]
ToleranceOption = Annotated[float | None, typer.Option(help="The residual at which the model has converged.")]
LanguageOption = Annotated[
    str | None, typer.Option(help="For documents, the stems and stop words: auto, none, english and so on.")
]


def _format_settings(model: "Description") -> str:
    """Format the rank and every setting that differs from its default."""
    settings = {"rank": model.settings.rank} | model.settings.model_dump(exclude_defaults=True)
    return ", ".join(
        f"{name} {value if isinstance(value, str) else json.dumps(value)}" for name, value in settings.items()
    )


def _format_model_table(models: Sequence["Description"]) -> list[str]:
    rows = (
        [
            model.name,
            model.kind,
            f"{model.observations:,}",
            f"{model.vocabulary_size:,}",
            _format_settings(model),
        ]
        for model in models
    )
    return output.format_table(["name", "kind", ">observations", ">vocabulary", "settings"], rows)


def summarize_model(model: "Description") -> CommandResult:
    return CommandResult(model, [f"{model.name}: {model.kind}, {_format_settings(model)}"])


def _parse_language(language: str | None) -> dict[str, Any]:
    """Return the setting that the option ``--language`` gives, if it was passed."""
    return {} if language is None else {"language": None if language.lower() == "none" else language}


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise InvalidInputError(f"--set {assignment!r} must have the form NAME=VALUE, such as store=false")
    name = name.replace("-", "_")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _format_settings_conflict(model: "RemoteModel", settings: dict[str, Any], field: str) -> str:
    """Explain that the existing ``model`` differs from the requested ``settings`` in ``field``."""
    stored_value = model.describe().settings.model_dump().get(field)
    requested_value = TypeAdapter(NewModel).validate_python(settings).model_dump().get(field)
    return (
        f"model {model.name} exists with {field} {stored_value}, not {requested_value}; "
        "`eigenstream update` changes rank, tolerance and language, and anything else requires a new model"
    )


@commands.command("create", rich_help_panel="Load")
@client_command
def create_model(
    context: CommandContext,
    model: ModelArgument,
    kind: KindName = DEFAULT_KIND,
    rank: RankOption = None,
    language: LanguageOption = None,
    order: Annotated[int | None, typer.Option(help="For ngrams: the longest n-gram, 2 to 5.")] = None,
    half_life: Annotated[
        float | None, typer.Option(help="Halve a record's weight after this many later records.")
    ] = None,
    tolerance: ToleranceOption = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting. Repeatable.")
    ] = None,
) -> CommandResult:
    """Create a model with custom settings. Otherwise ingest creates one with the defaults."""
    from eigenstream.client.handle import drop_none_values

    named_settings = drop_none_values(
        kind=kind, rank=rank, order=order, half_life=half_life, tolerance=tolerance
    )
    settings = named_settings | _parse_language(language) | dict(map(_parse_assignment, assignments or ()))
    remote_model = context.client.model(model)
    try:
        remote_model.create(**settings)
    except ConflictError as error:
        # For a settings conflict, `param` names the setting, and the service's remedy is an HTTP request.
        if error.code != ConflictError.code or error.param is None:
            raise
        message = _format_settings_conflict(remote_model, settings, error.param)
        raise ConflictError(message, param=error.param) from error
    return summarize_model(remote_model.describe())


@commands.command("models", rich_help_panel="Models")
@client_command
def list_models(context: CommandContext) -> CommandResult:
    """List the models."""
    descriptions = context.client.models()
    unreadable = context.client.unreadable_models()
    lines = _format_model_table(descriptions) if descriptions else []
    lines += [f"{name}: {cause}" for name, cause in unreadable.items()]
    hint = "There are no models yet. Create one with: eigenstream ingest NAME FILE"
    return CommandResult({"models": descriptions, "unreadable": unreadable}, lines or [hint])


@commands.command("update", rich_help_panel="Models")
@client_command
def update_model(
    context: CommandContext,
    model: ModelArgument,
    rank: RankOption = None,
    tolerance: ToleranceOption = None,
    language: LanguageOption = None,
) -> CommandResult:
    """Change a model's rank, tolerance or language."""
    return summarize_model(
        context.client.model(model).update(rank=rank, tolerance=tolerance, **_parse_language(language))
    )


@commands.command("delete", rich_help_panel="Models")
@client_command
def delete_model(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> CommandResult:
    """Delete a model with its snapshots, or one snapshot."""
    from eigenstream.cli.ingest.state import IngestState
    from eigenstream.cli.ingest.state_database import find_state_path

    name, _, snapshot_name = model.partition("@")
    description = (
        None if model in context.client.unreadable_models() else context.client.model(model).describe()
    )
    if not yes and not sys.stdin.isatty():
        raise InvalidInputError(f"deleting {model} cannot be undone; add --yes to confirm it")
    if not yes:
        contents = (
            output.format_count(description.observations, "observation") if description else "corrupt files"
        )
        snapshot_clause = "" if snapshot_name else " and any snapshots"
        typer.confirm(f"Delete {model}, with its {contents}{snapshot_clause}?", abort=True, err=True)
    if snapshot_name:
        context.client.model(name).delete_snapshot(snapshot_name)
    else:
        context.client.model(name).delete()
        # The fingerprints are retained, because an archive of the model may be imported later.
        if description and (path := find_state_path(name, description.lineage)).exists():
            with closing(IngestState(path)) as state:
                state.erase_unconfirmed_body(description.identity)
    return CommandResult({"deleted": model}, [f"{model}: deleted"])


@commands.command("snapshot", rich_help_panel="Models")
@client_command
def take_or_list_snapshots(
    context: CommandContext,
    model: ModelArgument,
    name: Annotated[str | None, typer.Argument(help="Without a name, list the snapshots.")] = None,
) -> CommandResult:
    """Save the current version as the snapshot MODEL@NAME."""
    remote_model = context.client.model(model)
    if name is None:
        snapshots = remote_model.snapshots()
        return CommandResult(
            {"snapshots": snapshots},
            _format_model_table(snapshots) if snapshots else [f"{model} has no snapshots."],
        )
    snapshot = remote_model.take_snapshot(name)
    return CommandResult(
        snapshot, [f"{snapshot.model}: {output.format_count(snapshot.observations, 'observation')}"]
    )
