"""The content of a log line."""

import io
import json
import logging

import pytest

from eigenstream.errors import InvalidInputError
from eigenstream.runtime.logging_config import create_formatter

USER_TEXT = "a private remark"


def format_log_line(for_terminal, error=None):
    stream, logger = io.StringIO(), logging.Logger("eigenstream.example")
    logger.addHandler(handler := logging.StreamHandler(stream))
    handler.setFormatter(create_formatter("worker", for_terminal))
    logger.warning("try %d failed", 2, extra={"model": "tickets"}, exc_info=error)
    return stream.getvalue()


def create_chained_error():
    try:
        try:
            {}[USER_TEXT]
        except KeyError as error:
            raise ExceptionGroup("several", [InvalidInputError(USER_TEXT), OSError("disk fault")]) from error
    except ExceptionGroup as group:
        return group


def test_line_is_json_with_extra_fields():
    line = json.loads(format_log_line(for_terminal=False))
    assert line.pop("timestamp").endswith("Z")
    assert line == {
        "event": "try 2 failed",
        "level": "warning",
        "logger": "eigenstream.example",
        "process": "worker",
        "model": "tickets",
    }


def test_terminal_output_is_plain_text():
    line = format_log_line(for_terminal=True)
    assert all(word in line for word in ("try 2 failed", "warning", "model", "tickets"))
    assert "{" not in line


@pytest.mark.parametrize("for_terminal", [False, True])
def test_traceback_has_locations_and_types_but_no_user_text(for_terminal):
    line = format_log_line(for_terminal, create_chained_error())
    for expected in ("create_chained_error", "KeyError", "InvalidInputError", "OSError: disk fault"):
        assert expected in line
    assert USER_TEXT not in line
