"""Print user-supplied text literally, so that it is never interpreted as markup or escape sequences."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

# Control characters, line separators, bidirectional overrides, and surrogates from undecoded bytes.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_EXCERPT_LENGTH = 400
_MIN_LAST_COLUMN_WIDTH = 30


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with its backslash escape."""
    return _UNSAFE_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(escape_control_characters(line))
    sys.stdout.flush()


def print_warning(line: str) -> None:
    print(escape_control_characters(line), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value)), flush=True)


def format_count(count: float, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_excerpt(text: str) -> str:
    """Return the start of ``text`` on one line."""
    excerpt = " ".join(text[: _MAX_EXCERPT_LENGTH + 1].split())
    return f"{excerpt}…" if len(text) > _MAX_EXCERPT_LENGTH else excerpt


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a table, with the last column truncated to fit a terminal.

    A column whose heading starts with ``>`` is right-aligned.
    """
    # Importing rich.table would slow every query.
    from rich.cells import cell_len, set_cell_size

    cells = [
        [heading.lstrip(">") for heading in headings],
        *([escape_control_characters(cell) for cell in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        available_width = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
        widths[-1] = min(widths[-1], max(available_width, _MIN_LAST_COLUMN_WIDTH))

    def format_cell(cell: str, width: int, heading: str) -> str:
        if (padding := width - cell_len(cell)) < 0:
            return set_cell_size(cell, width - 1) + "…"
        return " " * padding + cell if heading.startswith(">") else cell + " " * padding

    return ["  ".join(map(format_cell, row, widths, headings)).rstrip() for row in cells]
