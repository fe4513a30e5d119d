"""The ``ingest`` command and its options."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import CommandContext, CommandResult, ModelArgument, client_command
from eigenstream.cli.ingest.display import print_resume_hint, show_progress, summarize_run
from eigenstream.cli.ingest.report import IngestReport
from eigenstream.errors import ConflictError, InvalidInputError, NotFoundError
from eigenstream.schemas.kinds import DEFAULT_KIND, KIND_SPECS

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.readers.sources import InputFile
    from eigenstream.schemas.reports import Description

commands = typer.Typer()

_KINDS_BY_CHOICE = {kind: kind for kind in KIND_SPECS} | {
    spec.route: kind for kind, spec in KIND_SPECS.items()
}
"""--kind accepts the name of a kind or of its records."""
_KIND_HELP = f"The kind of a new model; by default {DEFAULT_KIND}." + "".join(
    f" {choice.capitalize()} is an alias of {kind}."
    for choice, kind in _KINDS_BY_CHOICE.items()
    if choice != kind
)
if TYPE_CHECKING:
    KindChoice = str
else:
    KindChoice = Literal[*_KINDS_BY_CHOICE]


def _create_reader_option(*flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Reading", show_default=False, **settings)


def _create_duplicate_option(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Duplicates", show_default=False)


def _describe_existing_model(model: "RemoteModel", kind: str | None) -> "Description | None":
    """Return None if ``model`` does not exist. Raise ``ConflictError`` if it is not of ``kind``."""
    try:
        description = model.describe()
    except NotFoundError:
        return None
    if kind not in (None, description.kind):
        raise ConflictError(f"model {model.name} is of kind {description.kind}, not {kind}; use another name")
    return description


def _parse_delimiter(delimiter: str | None) -> str | None:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InvalidInputError(
            f"--delimiter {delimiter!r} must be the word tab, or one character other than a quote or newline"
        )
    return delimiter


def _name_pipe(sources: "list[InputFile]", name: str) -> None:
    """Spool the one pipe in ``sources`` so that it can be read twice, and track it under ``name``."""
    pipes = [source for source in sources if source.is_pipe]
    if len(pipes) != 1:
        raise InvalidInputError(
            f"--name requires exactly one pipe, such as standard input, but got {len(pipes)}; "
            "omit it for files, which are identified by their paths"
        )
    pipes[0].spool()
    pipes[0].key = f"pipe {name}".encode(errors="surrogateescape")


def _validate_sync(model_name: str, stores_documents: bool, sources: "list[InputFile]") -> None:
    if not stores_documents:
        raise InvalidInputError(
            f"--sync removes stored documents, and model {model_name} does not store documents; omit --sync"
        )
    if not all(source.key for source in sources):
        raise InvalidInputError("--sync needs a --name for a pipe, to identify what was sent from it before")


@commands.command("ingest", rich_help_panel="Load")
@client_command
def ingest_files(
    context: CommandContext,
    model: ModelArgument,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files, directories, or - for standard input.")
    ],
    kind: Annotated[KindChoice | None, typer.Option(help=_KIND_HELP)] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return once the model has converged.")] = False,
    sync: Annotated[
        bool, typer.Option("--sync", help="Send only changes, and remove what these paths no longer contain.")
    ] = False,
    include: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Read only these files of a directory.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Omit these files or subdirectories.")
    ] = None,
    format: Annotated[
        Literal[
            "jsonl",
            "json",
            "csv",
            "tsv",
            "xlsx",
            "parquet",
            "text",
            "lines",
            "paragraphs",
            "html",
            "pdf",
            "docx",
        ]
        | None,
        _create_reader_option(help="By default, from the suffix. With text, a whole file is one record."),
    ] = None,
    encoding: Annotated[
        str | None, _create_reader_option(help="Such as cp1252. By default from the BOM, else UTF-8.")
    ] = None,
    text_column: Annotated[
        list[str] | None, _create_reader_option(help="By default text. Repeat to join several.")
    ] = None,
    id_column: Annotated[str | None, _create_reader_option(help="By default id, if there is one.")] = None,
    left_column: Annotated[str | None, _create_reader_option(help="For pairs. By default left.")] = None,
    right_column: Annotated[str | None, _create_reader_option(help="For pairs. By default right.")] = None,
    count_column: Annotated[
        str | None, _create_reader_option(help="For pairs. By default count, if there is one.")
    ] = None,
    string_column: Annotated[
        list[str] | None, _create_reader_option(help="Keep this column's numbers as text.")
    ] = None,
    number_column: Annotated[
        list[str] | None, _create_reader_option(help="Read this column as numbers, even 3.10 beside 3.9.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None,
        _create_reader_option(help="Whether the day or the month is first in 01/02/2024."),
    ] = None,
    sheet: Annotated[
        str | None, _create_reader_option(help="By default every visible sheet that has the columns.")
    ] = None,
    chunk_size: Annotated[
        int | None,
        _create_reader_option(min=0, help="The maximum characters in a passage; 0 keeps files whole."),
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, _create_reader_option(help="The decimal mark in a table.")
    ] = None,
    delimiter: Annotated[
        str | None, _create_reader_option(help="By default a comma, semicolon, tab or pipe.")
    ] = None,
    no_header: Annotated[
        bool, _create_reader_option("--no-header", help="Columns are named 1, 2 and so on.")
    ] = False,
    no_quotes: Annotated[
        bool, _create_reader_option("--no-quotes", help="Quotes are ordinary characters.")
    ] = False,
    tokenized: Annotated[
        bool, _create_reader_option("--tokenized", help="Split at whitespace, with no case folding.")
    ] = False,
    replace: Annotated[
        bool, _create_duplicate_option("--replace", help="Let a duplicate id replace its document.")
    ] = False,
    if_changed: Annotated[
        Literal["new", "all"] | None,
        _create_duplicate_option(help="What to send from a file whose sent records have changed."),
    ] = None,
    unconfirmed: Annotated[
        Literal["send", "skip"] | None,
        _create_duplicate_option(help="What to do with an interrupted batch that cannot be retried."),
    ] = None,
    name: Annotated[
        str | None, _create_duplicate_option(help="Track standard input under this name, like a file.")
    ] = None,
) -> CommandResult:
    """Load tables, JSON, documents or text into a model. Running it again adds only what is new."""
    from eigenstream.cli.ingest.deduplication import Deduplicator
    from eigenstream.cli.ingest.duplicate_index import DuplicateIndex
    from eigenstream.cli.ingest.synchronization import Synchronizer
    from eigenstream.cli.ingest.uploader import Uploader
    from eigenstream.client.handle import validate_name
    from eigenstream.readers.discovery import FileSelection, open_sources
    from eigenstream.readers.options import ReaderOptions

    remote_model = context.client.model(validate_name(model))
    requested_kind = _KINDS_BY_CHOICE[kind] if kind else None
    description = _describe_existing_model(remote_model, requested_kind)
    default_kind = "pairs" if left_column or right_column else DEFAULT_KIND
    model_kind = description.kind if description else requested_kind or default_kind
    stores_documents = model_kind == "documents" and (description is None or description.settings.stores_data)
    reader_options = ReaderOptions(
        kind=model_kind,
        format=format,
        text_columns=tuple(text_column or ()),
        id_column=id_column,
        left_column=left_column,
        right_column=right_column,
        count_column=count_column,
        string_columns=tuple(string_column or ()),
        delimiter=_parse_delimiter(delimiter),
        header=not no_header,
        quotes=not no_quotes,
        decimal=decimal,
        number_columns=tuple(number_column or ()),
        date_order=date_order,
        sheet=sheet,
        # Passages serve search, which needs stored documents.
        chunk_size=chunk_size if stores_documents else chunk_size or 0,
        tokenized=tokenized,
    )
    report = IngestReport()
    selection = FileSelection(include or (), exclude or (), detects_sites=format is None)
    with open_sources(paths, encoding, selection) as sources:
        if name is not None:
            _name_pipe(sources, name)
        if not include and any(source.in_site for source in sources):
            output.print_warning(
                "Only the pages of a generated site are read; --include selects other files."
            )
        if sync:
            _validate_sync(model, stores_documents, sources)
        with (
            print_resume_hint(sources, report),
            show_progress(sources, report) as on_progress,
            closing(
                Uploader(remote_model, description, reader_options.kind, unconfirmed, report)
            ) as uploader,
            closing(DuplicateIndex()) as duplicate_index,
        ):
            synchronizer = Synchronizer(
                remote_model, uploader, duplicate_index, selection if sync else None, report
            )
            deduplicator = Deduplicator(
                uploader, duplicate_index, synchronizer, reader_options, replace, if_changed, report
            )
            uploader.send_chunks(deduplicator.iter_pending_chunks(sources, on_progress))
            synchronizer.remove_stale_documents(sources)
    return summarize_run(remote_model, report, wait)
