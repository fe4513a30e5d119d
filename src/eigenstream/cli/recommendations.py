"""The command that recommends items."""

from typing import Annotated

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    LimitOption,
    ModelOrSnapshotArgument,
    client_command,
)
from eigenstream.cli.queries import warn_about_unknown_terms
from eigenstream.errors import InvalidInputError

commands = typer.Typer()


@commands.command("recommend", rich_help_panel="Query")
@client_command
def recommend_items(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    items: Annotated[
        list[str] | None, typer.Argument(metavar="[ITEM]...", help="A basket or a history.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Use this user's stored history.")] = None,
    limit: LimitOption = 10,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen/--include-seen", help="Omit the items of the history.")
    ] = True,
    exclude: Annotated[list[str] | None, typer.Option(help="Omit this item. Repeatable.")] = None,
    candidate: Annotated[list[str] | None, typer.Option(help="Choose only among these. Repeatable.")] = None,
) -> CommandResult:
    """Recommend items for a user or a basket. With neither, list the most popular items."""
    if items and user is not None:
        raise InvalidInputError("pass either items or a --user")
    result = context.client.model(model).recommend(
        user,
        items=(items or []) if user is None else None,
        limit=limit,
        exclude_seen=exclude_seen,
        exclude=exclude,
        candidates=candidate or None,
    )
    warn_about_unknown_terms(result.unknown_terms)
    if not result.personalized and (items or user):
        output.print_warning("The history leads to no other item, so these are the most popular ones.")
    rows = ([f"{entry.score:.4f}", entry.item] for entry in result.items)
    return CommandResult(result, output.format_table([">score", "item"], rows))
