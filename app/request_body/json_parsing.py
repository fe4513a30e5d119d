"""Parse JSON within limits that bound both its memory and how long one call holds the GIL."""

import json
from typing import Any

from eigenstream.errors import InvalidInputError, TooLargeError
from eigenstream.kernels.json_scan import measure_json
from eigenstream.streams import BOM

MAX_JSON_VALUES = 2_000_000
"""For a query or a record. Validation and the query itself take up to 500 bytes for each value."""
MAX_RECORD_ARRAY_VALUES = 10_000_000
MAX_OBJECT_MEMBERS = 300_000
"""A member takes ten times as long to parse as an element of an array."""
_SCAN_CHUNK_CHARACTERS = 1 << 20

JSON_DECODER = json.JSONDecoder(object_hook=lambda fields: fields)
"""It accepts NaN and lone surrogates, so that validation can name the record or field that has one. Its
hook is Python code, so other threads can take the GIL after each object."""


def _validate_count(subject: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise TooLargeError(f"{subject} has {count} {unit}, above the limit of {limit}; split it")


def validate_records_size(text: str, subject: str) -> None:
    """Raise ``TooLargeError``, naming ``subject``, if the record or array of records ``text`` is too large.

    Call this before parsing, because a value of three bytes can occupy 70 once parsed.
    """
    if len(text) > MAX_OBJECT_MEMBERS:
        size = measure_json(
            text[start : start + _SCAN_CHUNK_CHARACTERS].encode(errors="surrogatepass")
            for start in range(0, len(text), _SCAN_CHUNK_CHARACTERS)
        )
        _validate_count(subject, size.value_count, MAX_RECORD_ARRAY_VALUES, "JSON values")
        _validate_count(subject, size.max_element_values, MAX_JSON_VALUES, "JSON values in one record")
        _validate_count(subject, size.max_element_members, MAX_OBJECT_MEMBERS, "object members in one record")


def parse_json_body(content: bytes) -> Any:
    """Parse the body of any request but a write of records."""
    if len(content) > MAX_OBJECT_MEMBERS:
        size = measure_json([content])
        _validate_count("the body", size.value_count, MAX_JSON_VALUES, "JSON values")
        _validate_count("the body", size.max_object_members, MAX_OBJECT_MEMBERS, "members in one object")
    try:
        return JSON_DECODER.decode(content.decode(errors="surrogatepass").removeprefix(BOM))
    except UnicodeError as error:
        raise InvalidInputError(f"the body is not UTF-8: {error}", code="invalid_encoding") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the body is not valid JSON: {error}", code="invalid_json") from error
