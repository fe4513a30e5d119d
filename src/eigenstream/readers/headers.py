"""Find a table's delimiter, and its header below any title rows."""

from collections import Counter
from typing import NamedTuple

from eigenstream.errors import InvalidInputError
from eigenstream.readers import type_inference
from eigenstream.readers.columns import describe_missing_column, list_column_specs, normalize_name
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import INVALID_ENCODING_MESSAGE

TableRow = tuple[int, list[str]]
"""The line number on which a row begins, and its cells."""

_SINGLE_COLUMN_DELIMITER = "\x1f"
"""A character that text does not contain, so that the commas of a single column stay in its cells."""
MAX_SAMPLE_ROWS = 30


class TableHeader(NamedTuple):
    delimiter: str
    line_number: int
    """0 if the table has no header."""
    names: list[str]
    """A name can occur several times."""


def _measure_regularity(rows: list[TableRow]) -> tuple[float, int]:
    """Return the fraction of ``rows`` that have the most common cell count above 1, and that count."""
    frequencies = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((frequency / len(rows), count) for count, frequency in frequencies.items()), default=(0, 1))


def _infer_delimiter(parses: dict[str, list[TableRow]]) -> tuple[str, list[str]]:
    """Return the delimiter with the most regular rows, and the first of them that fills every used column.

    ``csv.Sniffer`` finds no delimiter in a table that has a title or a short row.
    """
    delimiter = max(parses, key=lambda candidate: _measure_regularity(parses[candidate])[0])
    _, cell_count = _measure_regularity(parses[delimiter])
    rows = [cells for _, cells in parses[delimiter] if len(cells) == cell_count]
    column_count = max((number for cells in rows for number, cell in enumerate(cells, 1) if cell), default=0)
    return delimiter, next((cells[:column_count] for cells in rows if cells[column_count - 1]), [])


def _validate_decoded(cells: list[str]) -> None:
    if any("\ufffd" in cell for cell in cells):
        raise InvalidInputError(INVALID_ENCODING_MESSAGE)


def _build_header(delimiter: str, line_number: int, cells: list[str]) -> TableHeader:
    """Lower-case the names, so that a filter does not depend on each export's capitalization."""
    _validate_decoded(cells)
    names = [normalize_name(cell) or f"column {number}" for number, cell in enumerate(cells, 1)]
    return TableHeader(delimiter, line_number, names)


def find_header(parses: dict[str, list[TableRow]], options: ReaderOptions) -> TableHeader:
    """Return the first row that names the required columns, or else number the columns.

    ``parses`` has the table's first rows under each candidate delimiter.
    """
    specs = [spec for spec in list_column_specs(options) if spec.required]
    required_names = {normalize_name(spec.name) for spec in specs}
    # A row with a single name may be a title, so it sorts last. More cells break a tie between delimiters.
    candidates = [
        (sum(map(bool, cells)) == 1, line_number, -len(cells), delimiter, cells)
        for delimiter, rows in parses.items()
        for line_number, cells in rows
        if required_names <= set(map(normalize_name, cells))
    ]
    if options.header and candidates:
        _, line_number, _, delimiter, cells = min(candidates)
        if len(cells) == 1:
            delimiter = options.delimiter or _SINGLE_COLUMN_DELIMITER
        return _build_header(delimiter, line_number, cells)

    delimiter, cells = _infer_delimiter(parses)
    has_count = len(cells) == 3 and any(
        type_inference.parse_number(cells[2], mark) is not None for mark in (".", ",")
    )
    if not options.header or (options.kind == "pairs" and has_count and not options.left_column):
        return TableHeader(delimiter, 0, [str(number) for number in range(1, len(cells) + 1)])
    _validate_decoded(cells)
    spec = next(
        (spec for spec in specs if normalize_name(spec.name) not in map(normalize_name, cells)), specs[0]
    )
    raise InvalidInputError(f"{describe_missing_column(spec, cells)}, or add --no-header if that row is data")
