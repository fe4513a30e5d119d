"""Parse the values of a JSON file one at a time, with their line numbers, in constant memory.

The standard decoder runs over a sliding buffer. A streaming parser such as ijson reports no positions, and
aborts the whole file at a NaN or at an undecodable byte, which must invalidate only its own record.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from eigenstream.errors import InvalidInputError
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS

_WHITESPACE = re.compile(r"[\s\ufeff\x1a]*")
_NUMBER_CONTINUATION = re.compile(r"[-+.eE0-9]*\Z")
DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))
"""Reads NaN, which Python writes for a data frame's missing values, as null."""


class _JsonScanner:
    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = filter(None, texts)
        self._buffer = ""
        self._offset = 0
        self._line_number = 1

    def _extend_buffer(self) -> bool:
        """Double the unread text, so that a long value is decoded few times. Return whether it grew."""
        parts = [self._buffer[self._offset :]]
        length = unread_length = len(parts[0])
        while length <= min(2 * unread_length, MAX_RECORD_CHARACTERS) and (text := next(self._texts, "")):
            parts.append(text)
            length += len(text)
        if length > unread_length:
            self._buffer, self._offset = "".join(parts), 0
        return length > unread_length

    def _advance_to(self, offset: int) -> None:
        self._line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def peek_character(self) -> str:
        """Return the next character that is not whitespace, or an empty string at the end."""
        while True:
            self._advance_to(_WHITESPACE.match(self._buffer, self._offset).end())  # type: ignore[union-attr]
            if self._offset < len(self._buffer) or not self._extend_buffer():
                return self._buffer[self._offset : self._offset + 1]

    def accept_character(self, character: str) -> bool:
        if is_next := self.peek_character() == character:
            self._offset += 1
        return is_next

    def read_value(self) -> tuple[int, Any]:
        self.peek_character()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                if self._extend_buffer():
                    continue
                if error.pos - self._offset > MAX_RECORD_CHARACTERS // 2:
                    raise self.build_error("a value is too long; expected an array of records") from error
                self._advance_to(error.pos)
                raise self.build_error(error.msg.removesuffix(" at").removesuffix(" starting")) from error
            except (RecursionError, ValueError) as error:
                raise self.build_error("a value is nested too deeply, or a number is too long") from error
            if not (_NUMBER_CONTINUATION.match(self._buffer, end) and self._extend_buffer()):
                line_number = self._line_number
                self._advance_to(end)
                return line_number, value

    def build_error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(
            f"line {self._line_number} is not valid JSON ({cause}); correct it and retry"
        )


def iter_values(texts: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each element of a top-level array, and of other top-level values."""
    scanner = _JsonScanner(texts)
    while scanner.peek_character():
        if not scanner.accept_character("["):
            yield scanner.read_value()
            continue
        while not scanner.accept_character("]"):
            yield scanner.read_value()
            if not scanner.accept_character(",") and scanner.peek_character() != "]":
                raise scanner.build_error("expected a comma or ]")
