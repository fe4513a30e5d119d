"""Convert the dates of spreadsheets and issue trackers to ISO 8601, which sorts chronologically."""

import re
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import get_args

from eigenstream.errors import InvalidInputError
from eigenstream.readers.options import DateOrder

_DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# With dots, only padded or four-digit fields distinguish a date from a version such as 1.2.10.
_DATE_TIME = re.compile(
    rf"""{_WEEKDAY}(?:
        (?P<year_first>\d{{4}}(?:[-/](?:\d\d?|[a-z]{{3}})[-/]\d\d?|\.\d\d\.\d\d))
        |(?P<numeric>\d\d?(?:[-/]\d\d?[-/]\d\d(?:\d\d)?|\.\ ?\d\d?\.\ ?\d{{4}})|\d\d\.\d\d\.\d\d)
        |(?P<day_first>{_DAY}[-/.\ ]+[a-z]{{3,9}}[-/.,\ ]+\d\d(?:\d\d)?)
        |(?P<month_first>[a-z]{{3,9}}\.?\ +{_DAY},?\ +\d{{4}})
    )(?:(?:T|,?\ +(?:at\ )?)
        (?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)\s?(?P<meridiem>[ap]m)?
        \ ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)?
    )?""",
    re.IGNORECASE | re.VERBOSE,
)
_DATE_FIELD = re.compile(r"\d+|[a-z]{3,}")
_FIELD_ORDERS = {"year_first": "ymd", "day_first": "dmy", "month_first": "mdy"}


@lru_cache(maxsize=1 << 14)
def _parse_day(text: str, field_order: str) -> str | None:
    """Return ``text`` as YYYY-MM-DD, or None if it is not a date in ``field_order``, such as dmy."""
    fields = dict(zip(field_order, _DATE_FIELD.findall(text.lower()), strict=True))
    if fields["m"] == "sept":
        fields["m"] = "sep"
    month_code = "%m" if fields["m"].isdigit() else "%b" if len(fields["m"]) == 3 else "%B"
    year_code = "%Y" if len(fields["y"]) == 4 else "%y"
    with suppress(ValueError):
        parsed = datetime.strptime("{y} {m} {d}".format_map(fields), f"{year_code} {month_code} %d")
        return parsed.date().isoformat()
    return None


@lru_cache(maxsize=1 << 14)
def _parse_time(clock: str, meridiem: str | None, zone: str | None) -> str:
    """Return the time of day in ISO 8601, or raise ``ValueError``."""
    hour, _, remainder = clock.partition(":")
    if meridiem:
        hour = str(datetime.strptime(hour + meridiem, "%I%p").hour)
    offset = (zone.upper().lstrip("UTCGM") or "Z") if zone else ""
    return time.fromisoformat(f"{hour:0>2}:{remainder}{offset}").isoformat()


def parse_date(cell: str, order: DateOrder) -> str | None:
    """Return ``cell`` in ISO 8601, or None if it is not a date. ``order`` applies to one like 01/02/2024."""
    match = _DATE_TIME.fullmatch(cell)
    return _convert_match(match, order) if match else None


def _convert_match(match: re.Match[str], order: DateOrder) -> str | None:
    shape = next((name for name in _FIELD_ORDERS if match[name]), "numeric")
    day = _parse_day(match[shape], _FIELD_ORDERS.get(shape, order))
    if not (day and match["clock"]):
        return day
    with suppress(ValueError):
        time_of_day = _parse_time(*match.group("clock", "meridiem", "zone"))
        return match[0] if match[0].startswith(f"{day}T") else f"{day}T{time_of_day}"
    return None


class DateProfile:
    """The date orders that the cells of the column ``name`` allow."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.has_dates = False
        self.non_date: tuple[int, str] | None = None
        """The line number and text of the first cell that is not a date."""
        self._ambiguous: tuple[int, str] | None = None
        self._evidence: dict[DateOrder, tuple[int, str]] = {}
        """For each order, the first cell that is a date in that order alone."""

    def add_cell(self, line_number: int, cell: str) -> None:
        if self.non_date and self.has_dates:
            return
        values = {}
        if match := _DATE_TIME.fullmatch(cell):
            orders = _DATE_ORDERS if match["numeric"] else _DATE_ORDERS[:1]
            values = {order: value for order in orders if (value := _convert_match(match, order))}
        if not values:
            self.non_date = self.non_date or (line_number, cell)
            return
        self.has_dates = True
        if len(values) < len(orders):
            self._evidence.setdefault(next(iter(values)), (line_number, cell))
        elif len(set(values.values())) > 1:
            self._ambiguous = self._ambiguous or (line_number, cell)

    @property
    def proven_orders(self) -> set[DateOrder]:
        return set() if self.non_date else set(self._evidence)

    def resolve_order(self, explicit_order: DateOrder | None, table_orders: set[DateOrder]) -> DateOrder:
        """Return the order to parse with. ``table_orders`` are those that any column of the table proves."""
        orders = {explicit_order} if explicit_order else self.proven_orders or table_orders
        if len(self._evidence) > 1:
            cells = " and ".join(f"line {number} has {cell!r}" for number, cell in self._evidence.values())
            raise InvalidInputError(
                f"column {self._name!r} mixes day-first and month-first dates: {cells}; "
                "correct them, or read it as text with --string-column"
            )
        for order in self.proven_orders - orders:
            line_number, cell = self._evidence[order]
            raise InvalidInputError(
                f"line {line_number} has {cell!r} in column {self._name!r}, which is not a date with "
                f"--date-order {explicit_order}; use --date-order {order}, or correct it"
            )
        if self._ambiguous and len(orders) != 1:
            line_number, cell = self._ambiguous
            raise InvalidInputError(
                f"line {line_number} has {cell!r} in column {self._name!r}, where the day or the month could "
                "be first; add --date-order dmy or --date-order mdy, or read it as text with --string-column"
            )
        return min(orders or _DATE_ORDERS)
