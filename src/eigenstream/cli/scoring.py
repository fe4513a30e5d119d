"""The ``score`` command, which computes the perplexity of texts and of files of any length."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from math import log10
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    ModelOrSnapshotArgument,
    client_command,
)
from eigenstream.cli.queries import END_TOKEN, MethodOption, TokenizedOption
from eigenstream.errors import InvalidInputError

if TYPE_CHECKING:
    from eigenstream.schemas.predictions import InputScore, Scored

commands = typer.Typer()

_HEADING = "perplexity  tokens  unknown  text"
_ScoreBatch = list[tuple[int, str | list[str]]]
"""Pairs of a line number and a text or list of tokens."""


@dataclass
class _ScoreTotals:
    """The sums over several responses."""

    log10_probability: float = 0
    known_log10_probability: float = 0
    token_count: int = 0
    oov_count: int = 0

    def add_response(self, response: "Scored") -> None:
        self.log10_probability += sum(result.log10_probability for result in response.results)
        known_count = response.tokens - response.oov
        self.known_log10_probability -= known_count * log10(response.perplexity_without_oov or 1)
        self.token_count += response.tokens
        self.oov_count += response.oov

    def compute_metrics(self) -> dict[str, Any]:
        known_count = self.token_count - self.oov_count
        return {
            "perplexity": _compute_perplexity(self.log10_probability, self.token_count),
            "perplexity_without_oov": _compute_perplexity(self.known_log10_probability, known_count),
            "tokens": self.token_count,
            "oov": self.oov_count,
        }

    def __str__(self) -> str:
        metrics = self.compute_metrics()
        perplexity = _format_perplexity(metrics["perplexity"])
        without_oov = _format_perplexity(metrics["perplexity_without_oov"])
        tokens = output.format_count(self.token_count, "token")
        return f"perplexity {perplexity} on {tokens}; {without_oov} without the {self.oov_count:,} unknown"


def _compute_perplexity(log10_probability: float, token_count: int) -> float | None:
    return 10 ** (-log10_probability / token_count) if token_count else None


def _format_perplexity(perplexity: float | None) -> str:
    return "-" if perplexity is None else f"{perplexity:.1f}"


def _format_score(scored_input: str | list[str], result: "InputScore") -> Iterator[str]:
    text = scored_input if isinstance(scored_input, str) else " ".join(scored_input)
    perplexity = _format_perplexity(result.perplexity)
    yield f"{perplexity:>10}  {result.tokens:>6}  {result.oov:>7}  {output.format_excerpt(text)}"
    for token_score in result.per_token or ():
        match_label = "unknown" if token_score.oov else f"{token_score.order}-gram"
        token = token_score.token or END_TOKEN
        yield f"{'':29}{token_score.log10_probability:7.3f}  {match_label:<7}  {token}"


def _print_scores(batch: _ScoreBatch, response: "Scored", as_json: bool) -> None:
    for (line_number, text), result in zip(batch, response.results, strict=True):
        if as_json:
            output.print_json({"line": line_number} | result.model_dump())
        else:
            output.print_lines(_format_score(text, result))


def _read_batches(file: Path, encoding: str | None, tokenized: bool) -> Generator[_ScoreBatch, None, None]:
    """Yield the records of ``file``. Raise on an invalid one, since omitting it would bias the score."""
    from eigenstream import readers
    from eigenstream.readers.discovery import open_sources
    from eigenstream.readers.options import ReaderOptions
    from eigenstream.readers.records import RecordChunk

    with open_sources([file], encoding) as sources:
        for source in sources:
            # Without spooling, a pipe would need one request per line.
            source.spool()
            for item in readers.read_records(source, ReaderOptions(kind="ngrams", tokenized=tokenized)):
                if isinstance(item, RecordChunk):
                    records = zip(item.line_numbers, item.lines, strict=True)
                    yield [
                        (line_number, _parse_input(source.name, line_number, line))
                        for line_number, line in records
                    ]
                elif item.category == "rejected":
                    raise InvalidInputError(str(item))


def _parse_input(file: str, line_number: int, line: bytes) -> Any:
    with suppress(ValueError, LookupError, TypeError):
        record = json.loads(line)
        return record["text"] if "text" in record else list(record["tokens"])
    raise InvalidInputError(f"{file}:{line_number}: expected a JSON object with text or tokens")


@commands.command("score", rich_help_panel="Query")
@client_command
def score_texts(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Each in quotes.")] = None,
    file: Annotated[Path | None, typer.Option(help="Score each line or record. - is standard input.")] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Print only the totals.")] = False,
    per_token: Annotated[
        bool, typer.Option("--per-token", help="Show each token's log10 probability.")
    ] = False,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Adapt to each text or record as a document.")
    ] = False,
    method: MethodOption = "low_rank",
    tokenized: TokenizedOption = False,
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, if not UTF-8.")] = None,
) -> CommandResult:
    """Print the perplexity of texts. With --file, --json prints a line per record, then the totals."""
    if bool(texts) == (file is not None):
        raise InvalidInputError("pass either texts in quotes or a --file")
    inputs = [text.split() if tokenized else text for text in texts or ()]
    request_scores = partial(
        context.client.model(model).score, per_token=per_token, adapt=adapt, method=method
    )
    if inputs and context.as_json and not summary:
        return CommandResult(request_scores(inputs))
    totals = _ScoreTotals()
    with (
        closing(_read_batches(file, encoding, tokenized))
        if file
        else nullcontext([[*enumerate(inputs)]]) as batches
    ):
        for batch_index, batch in enumerate(batches):
            response = request_scores(text for _, text in batch)
            totals.add_response(response)
            if summary:
                continue
            if batch_index == 0 and not context.as_json:
                output.print_lines([_HEADING])
            _print_scores(batch, response, context.as_json)
    return CommandResult(totals.compute_metrics(), [str(totals)] if summary or len(inputs) != 1 else [])
