"""Infer whether a column holds numbers, dates, Booleans, or strings that only resemble them."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from eigenstream.errors import InvalidInputError
from eigenstream.readers.dates import DateProfile, parse_date
from eigenstream.readers.options import DateOrder, DecimalMark, ReaderOptions

# In a column of numbers or dates these denote an empty cell, as do spreadsheet errors such as #DIV/0!.
_MISSING_VALUE = re.compile(r"[-–—]|#?n/a|na[nt]?|null|none|\\n|#[a-z/0]+[!?]|0000-00-00.*", re.IGNORECASE)
_VERSION = re.compile(r"(\d{1,4})\.(0|[1-9]\d{0,2})")
_DECIMAL = re.compile(r"(\d+)\.(\d+)")
_THREE_PART_VERSION = re.compile(r"\d+\.\d+\.\d\d")
"""With padded fields, such as 22.04.10 or 2024.01.15, it is also a valid date."""
_VERSION_COLUMN_NAME = re.compile(r"(?<!con)version|release$")
_BOOLEANS = {"true": True, "false": False}
_NUMBER_WITH_SYMBOL = re.compile(r"-?[$€£¥₹] ?[\d.,]+|-?[\d.,]+\s?[$€£¥₹%]|[０-９．]+")
_DATE_COLUMN_NAME = re.compile(r"date|created|updated|due|closed|resolved")
_SERIAL_DATE = re.compile(r"[345]\d{4}(\.\d+)?")
"""A spreadsheet's count of days, for a date from 1982 to 2064."""
_MAX_EXACT_DIGITS = 15
_GROUP_SEPARATORS = "'’\u00a0\u202f"
_INTEGER = re.compile(rf"0|-?[1-9][0-9]{{0,{_MAX_EXACT_DIGITS - 1}}}")


def _compile_number_format(mark: str, separator: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """Return the pattern of a number with the decimal ``mark``, and its translation to Python's syntax."""
    integer = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{separator}{_GROUP_SEPARATORS}][0-9]{{3}})+"
    # 12E3 is more often a product code than a number, so an exponent needs a sign or a fraction.
    pattern = rf"[-−]?(?:(?:{integer})?[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?|(?:{integer})(?:[eE][-+][0-9]+)?)"
    return re.compile(pattern), str.maketrans(f"{mark}−", ".-", separator + _GROUP_SEPARATORS)


_NUMBER_FORMATS = {".": _compile_number_format(".", ","), ",": _compile_number_format(",", ".")}


def parse_number(cell: str, mark: DecimalMark) -> int | float | None:
    """Return ``cell`` as a number, or None if that loses leading zeros, a plus sign or integer digits."""
    if _INTEGER.fullmatch(cell):
        return int(cell)
    pattern, translation = _NUMBER_FORMATS[mark]
    if not pattern.fullmatch(cell):
        return None
    if (literal := cell.translate(translation)).lstrip("-").isdigit():
        return int(literal) if _INTEGER.fullmatch(literal) else None
    return number if math.isfinite(number := float(literal)) else None


class ColumnType(NamedTuple):
    label: str
    parse_cell: Callable[[str], Any]
    """Returns None for a cell that denotes a missing value."""


STRING_TYPE = ColumnType("strings", str)


class _VersionProfile:
    """Whether a column's decimals are versions, in which 3.10 is not 3.1, or quantities such as 4.50."""

    def __init__(self, name: str) -> None:
        self.has_version_name = bool(_VERSION_COLUMN_NAME.search(name)) and "date" not in name
        self._is_possible = True
        self._majors_with_short_minor: set[str] = set()
        self._lossy_cells: dict[str, tuple[int, str]] = {}
        """For each major number, the line number and text of the first cell that would lose a zero."""

    def add_cell(self, line_number: int, cell: str) -> None:
        # A padded fraction, as in 22.04, is that of a quantity unless the column's name says otherwise.
        pattern = _DECIMAL if self.has_version_name else _VERSION
        if not (match := self._is_possible and pattern.fullmatch(cell)):
            self._is_possible = False
            return
        major, minor = match.groups()
        if len(minor) == 1:
            self._majors_with_short_minor.add(major)
        if minor[-1] == "0" and (len(minor) > 1 or self.has_version_name):
            self._lossy_cells.setdefault(major, (line_number, cell))

    def find_lossy_cell(self) -> tuple[int, str] | None:
        """Return a cell whose final zero is significant. Beside 3.9, that of 3.10 cannot be padding."""
        for major, cell in self._lossy_cells.items():
            if self._is_possible and (self.has_version_name or major in self._majors_with_short_minor):
                return cell
        return None


class ColumnProfile:
    """The types that all cells of a column allow. One type applies to all, such as 01234 and 90210."""

    def __init__(self, name: str, *, must_be_numeric: bool) -> None:
        self._name = name
        self._must_be_numeric = must_be_numeric
        self._is_boolean = True
        self._marks: set[DecimalMark] = {".", ","}
        """The decimal marks under which every cell so far is a number."""
        self._has_numbers = False
        self._ambiguous: tuple[int, str] | None = None
        """The line number and text of a cell whose value depends on the mark, preferably with a comma."""
        self._non_numeric: tuple[int, str] | None = None
        """The line number and text of the first cell that is not a number."""
        self._versions = _VersionProfile(name)
        self.dates = DateProfile(name)

    def add_cell(self, line_number: int, cell: str) -> None:
        if (self._non_numeric and self._has_numbers) or is_missing_value(cell):
            return
        self._is_boolean = self._is_boolean and cell.lower() in _BOOLEANS
        if _INTEGER.fullmatch(cell) or self._add_decimal(line_number, cell):
            self._has_numbers = True
            self.dates.non_date = self.dates.non_date or (line_number, cell)
        elif not self._must_be_numeric:
            self._non_numeric = self._non_numeric or (line_number, cell)
            if self._versions.has_version_name and _THREE_PART_VERSION.fullmatch(cell):
                self.dates.non_date = self.dates.non_date or (line_number, cell)
            else:
                self.dates.add_cell(line_number, cell)

    def _add_decimal(self, line_number: int, cell: str) -> bool:
        """Return whether ``cell`` is a number under a decimal mark that the earlier cells allow."""
        values = {mark: parse_number(cell, mark) for mark in self._marks}
        if not (valid_marks := {mark for mark, number in values.items() if number is not None}):
            return False
        self._marks = valid_marks
        if len(set(values.values())) > 1 and (self._ambiguous is None or "," not in self._ambiguous[1]):
            self._ambiguous = line_number, cell
        if not self._must_be_numeric:
            self._versions.add_cell(line_number, cell)
        return True

    def explain_type(self) -> str | None:
        """Return why a column that seems to contain numbers or dates is read otherwise, if it is."""
        hint = ""
        first_cell = self.dates.non_date[1] if self.dates.non_date else ""
        if (
            not self._non_numeric
            and _DATE_COLUMN_NAME.search(self._name)
            and _SERIAL_DATE.fullmatch(first_cell)
        ):
            return f"{self._name!r} is read as numbers; if {first_cell} is a date, format the column as dates"
        if self.dates.has_dates:
            cause = self.dates.non_date
        elif self._non_numeric:
            cause = (
                self._non_numeric if self._has_numbers or _NUMBER_WITH_SYMBOL.fullmatch(first_cell) else None
            )
        else:
            cause, hint = self._versions.find_lossy_cell(), " (see --number-column)"
        return (
            cause and f"{self._name!r} is read as strings, since line {cause[0]} has {cause[1]!r:.40}{hint}"
        )

    def resolve_type(self, options: ReaderOptions, delimiter: str, date_orders: set[DateOrder]) -> ColumnType:
        """Return the type, or raise if it is ambiguous. ``date_orders`` are those that the table proves."""
        if self._non_numeric and self._is_boolean:
            return ColumnType("booleans", lambda cell: _BOOLEANS.get(cell.lower()))
        if self.dates.has_dates and not self.dates.non_date:
            order = self.dates.resolve_order(options.date_order, date_orders)
            return ColumnType("dates", partial(parse_date, order=order))
        if self._non_numeric or self._versions.find_lossy_cell():
            return STRING_TYPE
        mark = self._resolve_decimal_mark(options.decimal, delimiter)
        is_numeric = self._must_be_numeric or (self._has_numbers and mark in self._marks)
        return ColumnType("numbers", partial(parse_number, mark=mark)) if is_numeric else STRING_TYPE

    def _resolve_decimal_mark(self, explicit_mark: DecimalMark | None, delimiter: str) -> DecimalMark:
        if explicit_mark is None and self._ambiguous and "," in self._marks:
            line_number, cell = self._ambiguous
            # Locales with a decimal comma delimit cells by semicolons, so there 1.234 is ambiguous too.
            if "." not in self._marks or "," in cell or delimiter == ";":
                alternative = "" if self._must_be_numeric else " or read it as text with --string-column"
                raise InvalidInputError(
                    f"line {line_number} has {cell!r} in column {self._name!r}, which depends on the decimal "
                    f"mark; add --decimal , or --decimal .{alternative}"
                )
        return explicit_mark or "."


def is_missing_value(cell: str) -> bool:
    return bool(_MISSING_VALUE.fullmatch(cell))
