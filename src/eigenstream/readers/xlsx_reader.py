"""Read the sheets of a workbook as tables: xlsx, and also xls, xlsb and ods."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from functools import partial
from itertools import islice
from typing import Any

import python_calamine as calamine

from eigenstream.errors import InvalidInputError
from eigenstream.readers.columns import format_names, normalize_name
from eigenstream.readers.headers import MAX_SAMPLE_ROWS, TableRow, find_header
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage
from eigenstream.readers.sources import InputFile
from eigenstream.readers.table_reader import TableReader

PARSER_ERRORS = (calamine.CalamineError,)
_SIGNIFICANT_DIGITS = 15
"""The precision of a spreadsheet. Further digits are rounding errors of its formulas."""


def _format_cell(value: Any, options: ReaderOptions) -> str:
    """Return ``value`` as an unambiguous CSV cell, so that typed and text cells share one inference."""
    if isinstance(value, float):
        text = str(int(value)) if value.is_integer() else f"{value:.{_SIGNIFICANT_DIGITS}g}"
        return text.replace(".", options.decimal or ".")
    return value.isoformat() if isinstance(value, date | time) else str(value).strip()


def _iter_rows(sheet: calamine.CalamineSheet, options: ReaderOptions) -> Iterator[TableRow]:
    """Yield the non-empty rows. A cell that is merged across rows has its value in each of them."""
    if sheet.start is None:
        return
    first_row_index, first_column_index = sheet.start
    rows = sheet.to_python()
    continued_columns = defaultdict(list)
    with suppress(calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if top >= first_row_index and 0 <= left - first_column_index < sheet.width:
                for row_index in range(top + 1, min(bottom + 1, first_row_index + len(rows))):
                    continued_columns[row_index].append(left - first_column_index)
    cells: list[str] = []
    for row_index, values in enumerate(rows, first_row_index):
        previous_cells, cells = cells, [_format_cell(value, options) for value in values]
        has_own_values = any(cells)
        for column_index in continued_columns.get(row_index, ()):
            cells[column_index] = previous_cells[column_index]
        if has_own_values:
            yield row_index + 1, cells


def _select_sheets(workbook: calamine.CalamineWorkbook, selected_name: str | None) -> list[str]:
    """Return the name that --sheet selects, or those of the visible worksheets."""
    if selected_name is None:
        return [
            sheet.name
            for sheet in workbook.sheets_metadata
            if (sheet.typ, sheet.visible)
            == (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        ]
    names = [name for name in workbook.sheet_names if normalize_name(name) == normalize_name(selected_name)]
    if not names:
        raise InvalidInputError(
            f"--sheet {selected_name!r} is not among {format_names(workbook.sheet_names)}"
        )
    return names


def read_items(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    """Read each sheet that has the required columns. Line numbers are row numbers."""
    with source.open_seekable() as file:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
    source.sheet = normalize_name(options.sheet or "")
    tables, header_errors = {}, {}
    for name in _select_sheets(workbook, options.sheet):
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=source.suffix != ".ods")
        iter_rows = partial(_iter_rows, sheet, options)
        if sample := list(islice(iter_rows(), MAX_SAMPLE_ROWS)):
            try:
                tables[name] = find_header({"": sample}, options), iter_rows
            except InvalidInputError as error:
                header_errors[name] = f"sheet {name!r}: {error}"
    if header_errors and not tables:
        raise InvalidInputError("; ".join(islice(header_errors.values(), 3)))
    if unread_names := [name for name in workbook.sheet_names if name not in tables and not options.sheet]:
        detail = f"sheets not read, as they are hidden or lack the columns: {format_names(unread_names)}"
        yield ReaderMessage(source.name, None, detail, "note")
    for name, (header, iter_rows) in tables.items():
        prefix = f"sheet {name!r}: " if len(tables) > 1 else ""
        try:
            for item in TableReader(source.name, header, iter_rows, options).iter_items():
                yield item._replace(detail=prefix + item.detail) if isinstance(item, ReaderMessage) else item
        except InvalidInputError as error:
            yield ReaderMessage(source.name, None, f"{prefix}{error}")
