"""Report the rejected records of a write, each with its cause and the remedy."""

import json
import re

from pydantic import ValidationError

from eigenstream.errors import InvalidInputError
from eigenstream.schemas.fields import explain_validation_error
from eigenstream.schemas.reports import LineError, RejectedRange, Written

MAX_REJECTED_RANGES = 100_000
MAX_REJECTED_RECORDS, MAX_REJECTED_PER_ACCEPTED = 100_000, 10
_MAX_LISTED_ERRORS = 100
_MAX_INSPECTED_ERRORS = 1000
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def create_line_error(line_number: int, line: str, error: ValueError) -> LineError:
    code, detail = _classify_error(line, error)
    return LineError(line=line_number, code=code, detail=detail)


def record_errors(written: Written, errors: list[LineError]) -> None:
    """Add ``errors`` to the lists of ``written``, as far as their limits allow."""
    ranges = written.rejected_ranges
    written.errors += errors[: _MAX_LISTED_ERRORS - len(written.errors)]
    for error in errors:
        if ranges and (ranges[-1].last_line + 1, ranges[-1].detail) == (error.line, error.detail):
            ranges[-1].last_line = error.line
        elif len(ranges) < MAX_REJECTED_RANGES:
            ranges.append(
                RejectedRange(
                    first_line=error.line, last_line=error.line, code=error.code, detail=error.detail
                )
            )


def create_rejection_error(written: Written, reason: str) -> InvalidInputError:
    """Return the error of a whole write, which quotes its first rejected record."""
    first_error = written.errors[0]
    return InvalidInputError(
        f"{reason}. Line {first_error.line}: {first_error.detail}", code=first_error.code
    )


def validate_rejection_rate(written: Written) -> None:
    """Reject a body of mostly invalid records near its start, instead of reading it to its end."""
    accepted, rejected = written.accepted, written.rejected
    if rejected > MAX_REJECTED_RECORDS + MAX_REJECTED_PER_ACCEPTED * accepted:
        raise create_rejection_error(
            written, f"{rejected} records were rejected and {accepted} accepted, so the rest was not read"
        )


def _has_escaped_lone_surrogate(text: str) -> bool:
    """Return whether ``text`` is JSON that escapes a lone surrogate, to pydantic just ``json_invalid``."""
    if _SURROGATE_ESCAPE.search(text):
        try:
            json.dumps(json.loads(text), ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            return isinstance(error, UnicodeEncodeError)
    return False


def _classify_error(line: str, error: ValueError) -> tuple[str, str]:
    """Return the error's code and detail."""
    code = "invalid_record"
    if not isinstance(error, ValidationError):
        return code, str(error)
    if error.error_count() > _MAX_INSPECTED_ERRORS:
        return code, f"The record has {error.error_count()} fields that are unknown or invalid; remove them"
    first_error = error.errors()[0]
    _, detail = explain_validation_error(first_error)
    is_invalid_json = first_error["type"] == "json_invalid"
    if first_error["type"] == "string_unicode" or (is_invalid_json and _has_escaped_lone_surrogate(line)):
        code = "invalid_encoding"
        detail = (
            "The record contains a lone surrogate, or bytes that are not UTF-8; "
            "correct it, or name its charset in Content-Type"
        )
    elif is_invalid_json:
        code = "invalid_json"
        # Each record is parsed alone, so the parser's line number would contradict that of the body.
        detail = detail.replace(" at line 1 column ", " at column ")
    if line.lstrip().startswith("[") and not first_error["loc"]:
        detail += "; for an array of records, send application/json"
    return code, detail
