"""One stream of structured logs on standard error: readable on a terminal, and JSON lines anywhere else.

Code logs through the standard library, with its fields in ``extra``.
"""

import logging
import sqlite3
import sys
import threading
import traceback

import structlog
from structlog.typing import EventDict, ExcInfo, Processor

from eigenstream.errors import StorageError, StoreFullError, UnavailableError

# These describe the system. Other messages may contain a term, an id or a document, as a KeyError's does.
_SAFE_MESSAGE_ERRORS = (
    OSError,
    MemoryError,
    ImportError,
    sqlite3.OperationalError,
    StorageError,
    StoreFullError,
    UnavailableError,
)


def _format_exception_chain(exc_info: ExcInfo) -> str:
    """Format an exception and its causes, omitting every message that may contain user data."""
    chain: list[BaseException] = []
    error: BaseException | None = exc_info[1]
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\nwhich caused\n".join(map(_format_exception, reversed(chain)))


def _format_exception(error: BaseException) -> str:
    lines = ["Traceback (most recent call last):\n", *traceback.format_tb(error.__traceback__)]
    lines.append(type(error).__qualname__ + (f": {error}" if isinstance(error, _SAFE_MESSAGE_ERRORS) else ""))
    if isinstance(error, BaseExceptionGroup):
        lines += [f"\nwhich contains\n{_format_exception(member)}" for member in error.exceptions]
    return "".join(lines)


def create_formatter(process: str, for_terminal: bool) -> logging.Formatter:
    """Return a formatter that labels each record with ``process``."""

    def add_process_label(_logger: object, _method: str, event: EventDict) -> EventDict:
        # uvicorn repeats some messages with ANSI colour codes.
        event.pop("color_message", None)
        return {**event, "process": process}

    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if for_terminal
        else structlog.processors.JSONRenderer()
    )
    return structlog.stdlib.ProcessorFormatter(
        processor=renderer,
        foreign_pre_chain=[
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ExtraAdder(),
            structlog.processors.ExceptionRenderer(_format_exception_chain),
            add_process_label,
        ],
    )


def configure_logging(process: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(create_formatter(process, sys.stderr.isatty()))
    # Below WARNING, other libraries log URLs, which contain users' ids and terms.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING)
    for name in ("eigenstream", "uvicorn"):
        logging.getLogger(name).setLevel(level.upper())
    logging.captureWarnings(True)
    logger = logging.getLogger("eigenstream")
    sys.excepthook = lambda _type, error, _traceback: logger.critical("the process failed", exc_info=error)
    threading.excepthook = lambda hook_args: logger.error("a thread failed", exc_info=hook_args.exc_value)
