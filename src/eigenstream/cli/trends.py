"""The command that lists what is new in a stream."""

from typing import Annotated

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    LimitOption,
    ModelOrSnapshotArgument,
    client_command,
    parse_filter_option,
)
from eigenstream.cli.queries import FilterOption, warn_about_unknown_fields

commands = typer.Typer()

_TERM_COUNT, _ID_COUNT = 6, 2


@commands.command("trends", rich_help_panel="Query")
@client_command
def list_trends(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    recent: Annotated[
        int | None, typer.Option(help="How many of the latest documents. By default a tenth.")
    ] = None,
    filter: FilterOption = None,
    limit: LimitOption = 5,
) -> CommandResult:
    """List the topics that are stronger in recent, or filtered, documents than in the rest."""
    result = context.client.model(model).trends(
        recent=recent, filter=parse_filter_option(filter), limit=limit
    )
    warn_about_unknown_fields(result)
    if not result.topics:
        documents = output.format_count(result.recent, "document")
        return CommandResult(
            result, [f"No topic stands out in {documents}, against the other {result.background:,}."]
        )
    rows = (
        [
            f"{topic.count:,}",
            f"{topic.growth:,.1f}×",
            ", ".join(loading.text or "" for loading in topic.terms[:_TERM_COUNT]),
            ", ".join(topic.ids[:_ID_COUNT]),
        ]
        for topic in result.topics
    )
    return CommandResult(result, output.format_table([">documents", ">growth", "terms", "examples"], rows))
