"""Read CSV and TSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from eigenstream.errors import InvalidInputError
from eigenstream.readers.headers import MAX_SAMPLE_ROWS, TableRow, find_header
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem
from eigenstream.readers.sources import InputFile
from eigenstream.readers.table_reader import TableReader
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS

_DELIMITERS = "\t;|,"
"""In order of preference: the first is the least likely to occur inside a cell."""


def _parse_rows(lines: Iterable[str], delimiter: str, quotes: bool, *, strict: bool) -> Iterator[TableRow]:
    """Yield the non-empty rows, with their cells trimmed. ``lines`` must include their endings."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True)  # type: ignore[arg-type]
    line_number = 1
    try:
        for raw_cells in reader:
            if any(cells := [cell.strip().rstrip("\0") for cell in raw_cells]):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(
            f"the row on line {line_number} has a quote that does not end with its cell ({error}); "
            "correct it, or add --no-quotes if quotes are ordinary characters in this file"
        ) from error


def _parse_sample(sample: str, delimiter: str, quotes: bool) -> list[TableRow]:
    rows: list[TableRow] = []
    with suppress(InvalidInputError):
        rows += islice(
            _parse_rows(io.StringIO(sample, None), delimiter, quotes, strict=False), MAX_SAMPLE_ROWS
        )
    return rows


def read_table(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    source.spool()
    if options.format == "tsv":
        options = replace(options, delimiter=options.delimiter or "\t")
    delimiters = options.delimiter or _DELIMITERS
    parses = {delimiter: _parse_sample(source.sample, delimiter, options.quotes) for delimiter in delimiters}
    header = find_header(parses, options)

    def iter_rows() -> Iterator[TableRow]:
        lines = (line + "\n" for line in source.iter_lines())
        return _parse_rows(lines, header.delimiter, options.quotes, strict=True)

    yield from TableReader(source.name, header, iter_rows, options).iter_items()
