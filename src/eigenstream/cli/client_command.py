"""The options, error messages and output that the commands that call a service share."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from eigenstream.cli import output, signatures
from eigenstream.errors import EigenstreamError, InvalidInputError

if TYPE_CHECKING:
    from eigenstream.client import Client

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="The model's name.")]
ModelOrSnapshotArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A name, or NAME@SNAPSHOT.")]
LimitOption = Annotated[int, typer.Option("--limit", "-n", help="The maximum number of results.")]


class CommandResult(NamedTuple):
    """A command's output in both formats, and whether the command exits with status 1."""

    data: Any
    """The value that ``--json`` prints. None prints nothing."""
    lines: Iterable[str] = ()
    """The human-readable output."""
    failed: bool = False


class CommandContext(NamedTuple):
    client: "Client"
    as_json: bool


def _create_shared_option(flag: str, **settings: Any) -> Any:
    return typer.Option(flag, rich_help_panel="Service and output", **settings)


_URL_OPTION = _create_shared_option(
    "--url", envvar="EIGENSTREAM_URL", help="By default http://127.0.0.1:8000."
)
_API_KEY_OPTION = _create_shared_option(
    "--api-key", envvar="EIGENSTREAM_API_KEY", help="The API key, if the service requires one."
)
_JSON_OPTION = _create_shared_option("--json", help="Print the whole response as JSON.")


def _format_cli_message(code: str, arguments: Mapping[str, Any], has_api_key: bool) -> str | None:
    """Return the CLI's message for an error ``code`` whose message from the service has an HTTP remedy."""
    model_name, _, snapshot_name = arguments.get("model", "").partition("@")
    match code:
        case "unauthorized":
            cause = "the service rejected the API key" if has_api_key else "the service requires an API key"
            return f"{cause}; set EIGENSTREAM_API_KEY to one of its keys, or pass --api-key"
        case "model_not_found":
            return (
                f"model {model_name} does not exist; "
                "`eigenstream models` lists the models, and `eigenstream ingest` creates one"
            )
        case "snapshot_not_found" if snapshot_name:
            return (
                f"model {model_name} has no snapshot {snapshot_name}; "
                f"`eigenstream snapshot {model_name}` lists its snapshots"
            )
        case "document_not_found" if "id" in arguments:
            return (
                f"no document has the id {arguments['id']!r}; "
                "`eigenstream search` shows ids, and `ingest --wait` waits for new documents"
            )
    return None


def client_command(command: Callable[..., CommandResult]) -> Callable[..., None]:
    """Replace the ``CommandContext`` parameter with --url, --api-key and --json, and print the result."""

    def run_command(
        *,
        url: Annotated[str | None, _URL_OPTION] = None,
        api_key: Annotated[str | None, _API_KEY_OPTION] = None,
        as_json: Annotated[bool, _JSON_OPTION] = False,
        **arguments: Any,
    ) -> None:
        from eigenstream.client import Client

        try:
            with Client(url, api_key=api_key) as client:
                result = command(CommandContext(client, as_json), **arguments)
        except EigenstreamError as error:
            if message := _format_cli_message(error.code, arguments, bool(api_key)):
                raise type(error)(message, param=error.param, code=error.code) from error
            raise
        if not as_json:
            output.print_lines(result.lines)
        elif result.data is not None:
            output.print_json(result.data)
        if result.failed:
            raise typer.Exit(1)

    _context, *command_parameters = signatures.get_parameters(command)
    *shared_parameters, _arguments = signatures.get_parameters(run_command)
    return signatures.set_parameters(wraps(command)(run_command), [*command_parameters, *shared_parameters])


def parse_filter_option(text: str | None) -> Any:
    """Parse the JSON value of --filter."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        example = '{"team": "net"}'
        raise InvalidInputError(f"--filter is not valid JSON ({error}); write it like '{example}'") from error
