"""Read rows of cells in two passes. The first infers column types, so an ambiguous table yields no record."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from eigenstream.errors import InvalidInputError
from eigenstream.readers.columns import (
    ColumnMapping,
    ColumnSpec,
    describe_missing_column,
    format_names,
    normalize_name,
)
from eigenstream.readers.headers import MAX_SAMPLE_ROWS, TableHeader, TableRow
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage
from eigenstream.readers.type_inference import STRING_TYPE, ColumnProfile, is_missing_value, parse_number

_UNIX_TIMES_S = (631_152_000, 4_102_444_800)
"""From 1990 to 2100."""


def _is_unix_time(cell: str) -> bool:
    """Return whether ``cell`` could be a Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    digits = cell.partition(".")[0]
    seconds = parse_number(digits[: 10 - (1 - len(digits)) % 3], ".") if len(digits) <= 19 else None
    return seconds is not None and _UNIX_TIMES_S[0] <= seconds < _UNIX_TIMES_S[1]


class TableReader:
    """The table that each call of ``iter_all_rows`` yields from its start. ``name`` is for messages."""

    def __init__(
        self,
        name: str,
        header: TableHeader,
        iter_all_rows: Callable[[], Iterator[TableRow]],
        options: ReaderOptions,
    ) -> None:
        self._name, self._header, self._iter_all_rows = name, header, iter_all_rows
        self._warnings: dict[str, int] = {}
        """Each possible cause of lost rows, and the first line number at which it occurred."""
        self._options = options = options if header.line_number else self._assign_positional_columns(options)
        self._mapping = ColumnMapping(header.names, options)
        self._repeated_names = {name for name, count in Counter(header.names).items() if count > 1}
        self._validate_columns()
        required_names = [
            self._mapping.text_columns,
            *([name] for name in self._mapping.field_columns.values()),
        ]
        self._required_indices = [
            [index for index, name in enumerate(header.names) if name in names]
            for names in required_names
            if names
        ]
        """For each field of a record, the indices of the columns that can supply it."""
        self._profiles = profiles = self._profile_columns()
        date_orders = {order for profile in profiles.values() for order in profile.dates.proven_orders}
        self._types = {
            name: column_type
            for name, profile in profiles.items()
            if (column_type := profile.resolve_type(options, header.delimiter, date_orders)) != STRING_TYPE
        }

    def _assign_positional_columns(self, options: ReaderOptions) -> ReaderOptions:
        """Select the default columns of a table without a header: those of a pair, or a single text."""
        column_count = len(self._header.names)
        if options.kind != "pairs" or options.left_column or options.right_column:
            is_single_text = column_count == 1 and not options.text_columns
            return replace(options, text_columns=("1",)) if is_single_text else options
        if column_count == 3 and not options.count_column:
            rows = [row for row in islice(self._iter_rows(), MAX_SAMPLE_ROWS) if len(row[1]) > 2]
            if rows and all(_is_unix_time(cells[2]) for _, cells in rows):
                raise InvalidInputError(
                    f"column 3 looks like Unix timestamps, such as {rows[0][1][2]}, and not counts; "
                    "add --no-header --left-column 1 --right-column 2 to ignore it, "
                    "or --count-column 3 if these are counts"
                )
            options = replace(options, count_column="3")
        return replace(options, left_column="1", right_column="2")

    def _validate_columns(self) -> None:
        names = self._header.names
        for field, name in self._mapping.field_columns.items():
            if name in self._repeated_names:
                raise InvalidInputError(
                    f"the header on line {self._header.line_number} has {name!r} {names.count(name)} times, "
                    f"but a record has one {field}; rename one, or select another with --{field}-column"
                )
        typed_columns = {"string": self._options.string_columns, "number": self._options.number_columns}
        for type_name, selected_names in typed_columns.items():
            for name in selected_names:
                if normalize_name(name) not in names:
                    raise InvalidInputError(describe_missing_column(ColumnSpec(type_name, name, True), names))

    def _iter_rows(self) -> Iterator[TableRow]:
        """Yield the rows below the header, omitting its repetitions in concatenated exports."""
        for line_number, cells in self._iter_all_rows():
            if line_number <= self._header.line_number:
                continue
            if self._is_repeated_header(cells):
                self._warnings.setdefault("repeats the header, and such rows are ignored", line_number)
            else:
                yield line_number, cells

    def _is_repeated_header(self, cells: list[str]) -> bool:
        names = self._header.names
        return (
            self._header.line_number > 0
            and len(cells) == len(names)
            and all(
                name.startswith("column ") if not cell else len(cell) < 200 and normalize_name(cell) == name
                for cell, name in zip(cells, names, strict=True)
            )
        )

    def _has_required_cells(self, cells: list[str]) -> bool:
        """Return whether the row can be a record. One of totals or units must not affect a column's type."""
        column_count = len(self._header.names)
        if len(cells) < column_count:
            cells = cells + [""] * (column_count - len(cells))
        for indices in self._required_indices:
            if not any(map(cells.__getitem__, indices)):
                return False
        return not any(cells[column_count:])

    def _profile_columns(self) -> dict[str, ColumnProfile]:
        """Read the whole table, and return the profile of each column whose type is inferred."""
        options, names = self._options, self._header.names
        count_column = self._mapping.field_columns.get("count")
        numeric_names = {count_column, *map(normalize_name, options.number_columns)}
        metadata_names = set(self._mapping.other_columns) - set(map(normalize_name, options.string_columns))
        profiles = {
            name: ColumnProfile(name, must_be_numeric=name in numeric_names)
            for name in names
            if name == count_column or (options.kind == "documents" and name in metadata_names)
        }
        indexed_profiles = [(index, profiles[name]) for index, name in enumerate(names) if name in profiles]
        for line_number, cells in self._iter_rows():
            # TSV writers often do no quoting, so two stray quotes can merge the rows between them.
            if self._header.delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                self._warnings.setdefault(
                    "has quotes around tabs and line breaks (see --no-quotes)", line_number
                )
            if self._has_required_cells(cells):
                for index, profile in indexed_profiles:
                    if index < len(cells) and cells[index]:
                        profile.add_cell(line_number, cells[index])
        return profiles

    def _describe_table(self) -> str:
        parts = [self._mapping.describe_columns()]
        if (line_number := self._header.line_number) != 1:
            parts.insert(0, f"read from the header on line {line_number}" if line_number else "no header")
        if self._options.kind == "documents":
            names_by_label = defaultdict(list)
            for name in self._mapping.other_columns:
                names_by_label[self._types.get(name, STRING_TYPE).label].append(name)
                if name in self._repeated_names:
                    names_by_label["lists"].append(name)
            labels = sorted(names_by_label, key=["numbers", "dates", "booleans", "strings", "lists"].index)
            parts += [f"{label}: {format_names(names_by_label[label])}" for label in labels]
        parts += filter(None, (profile.explain_type() for profile in self._profiles.values()))
        parts += [f"line {line_number} {warning}" for warning, line_number in self._warnings.items()]
        return "; ".join(parts)

    def _parse_cell(self, name: str, cell: str) -> Any:
        """Return the value of a ``cell`` of the typed column ``name``, or None if it is missing."""
        if (value := self._types[name].parse_cell(cell)) is None:
            if name == self._mapping.field_columns.get("count"):
                raise ValueError(f"the count is {cell!r:.60}, expected a number such as 3")
            if not is_missing_value(cell):
                raise ValueError(f"{name!r} is {cell!r:.60}, expected a number such as 3")
        return value

    def _build_record(self, cells: list[str]) -> dict[str, Any]:
        names = self._header.names
        if any(cells[len(names) :]):
            raise ValueError(
                f"the row has {len(cells)} cells, expected {len(names)}; "
                f"quote any cell that contains {self._header.delimiter!r}"
            )
        row: dict[str, Any] = {}
        for name, cell in zip(names, cells, strict=False):
            if not cell or (value := self._parse_cell(name, cell) if name in self._types else cell) is None:
                continue
            if name in self._repeated_names:
                row.setdefault(name, []).append(value)
            else:
                row[name] = value
        return self._mapping.build_record(row, is_table_row=True)

    def iter_items(self) -> Iterator[ReaderItem]:
        """Yield a note on how the columns are read, and then each row's record or rejection."""
        yield ReaderMessage(self._name, None, self._describe_table(), "note")
        for line_number, cells in self._iter_rows():
            try:
                yield line_number, self._build_record(cells)
            except ValueError as error:
                yield ReaderMessage(self._name, line_number, str(error))
