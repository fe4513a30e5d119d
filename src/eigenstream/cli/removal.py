"""The command that removes documents, pairs or sentences from a model."""

from itertools import product
from typing import TYPE_CHECKING, Annotated

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    ModelArgument,
    client_command,
    parse_filter_option,
)
from eigenstream.errors import InvalidInputError

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.client.writes import WriteResult

commands = typer.Typer()


def _report_removal(model: "RemoteModel", result: "WriteResult") -> CommandResult:
    return CommandResult(
        result, [f"{model.name}: the removal is {'applied' if result.visible else 'queued'}"]
    )


def _remove_pairs(model: "RemoteModel", left: list[str] | None, right: list[str] | None) -> CommandResult:
    if left and right:
        result = model.delete_pairs(product(left, right), wait=True)
    else:
        result = model.delete_pairs(left=left, right=right, wait=True)
    return _report_removal(model, result)


@commands.command("remove", rich_help_panel="Load")
@client_command
def remove_records(
    context: CommandContext,
    model: ModelArgument,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    filter: Annotated[str | None, typer.Option(help="Remove all documents that match this JSON.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the documents.")] = False,
    left: Annotated[list[str] | None, typer.Option(help="For pairs: remove this user. Repeatable.")] = None,
    right: Annotated[
        list[str] | None,
        typer.Option(help="For pairs: remove this item; with --left, only from those users."),
    ] = None,
    sentence: Annotated[
        list[str] | None, typer.Option(help="For n-grams: subtract this text, as it was sent. Repeatable.")
    ] = None,
) -> CommandResult:
    """Remove documents, the pairs of users and items, or sentences from a model."""
    remote_model = context.client.model(model)
    if sentence:
        if ids or filter is not None or dry_run or left or right:
            raise InvalidInputError("--sentence is for n-grams; pass it without ids or other options")
        return _report_removal(remote_model, remote_model.delete_sentences(sentence, wait=True))
    if left or right:
        if ids or filter is not None or dry_run:
            raise InvalidInputError(
                "ids, --filter and --dry-run are for documents; pass only --left and --right"
            )
        return _remove_pairs(remote_model, left or None, right or None)
    if bool(ids) == (filter is not None):
        raise InvalidInputError("pass either the ids of documents or a --filter")
    if dry_run:
        preview = remote_model.delete_documents(ids or None, filter=parse_filter_option(filter), dry_run=True)
        return CommandResult(
            preview, [f"{model}: {output.format_count(preview.matched, 'document')} would be removed"]
        )
    result = remote_model.delete_documents(ids or None, filter=parse_filter_option(filter), wait=True)
    if not result.visible:
        return CommandResult(result, [f"{model}: the removal is queued"])
    return CommandResult(
        result, [f"{model}: {output.format_count(remote_model.describe().observations, 'document')} left"]
    )
