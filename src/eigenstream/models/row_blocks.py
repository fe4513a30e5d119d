"""Responses whose long list is derived from arrays one block at a time.

A caller that only serializes the response uses ``defer_rows``, so that no more than one block exists as
Python objects. Any other caller gets an ordinary, complete response.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from pydantic import BaseModel

from eigenstream.models.cancellation import check_cancelled

ResponseT = TypeVar("ResponseT", bound=BaseModel)

VALUES_PER_BLOCK = 1 << 14

_defers_rows: ContextVar[bool] = ContextVar("defers_rows", default=False)


@contextmanager
def defer_rows() -> Iterator[None]:
    """Within the block, let queries return responses that contain ``RowBlocks``."""
    token = _defers_rows.set(True)
    try:
        yield
    finally:
        _defers_rows.reset(token)


@dataclass(frozen=True)
class RowBlocks:
    """A list of ``row_count`` rows of about ``values_per_row`` scalars. Iteration yields it in blocks."""

    row_count: int
    values_per_row: int
    build_rows: Callable[[slice], list[Any]]
    """Returns a slice of the list. A row is a list, or a dict of every field of its schema."""

    @property
    def is_long(self) -> bool:
        return self.row_count * self.values_per_row > VALUES_PER_BLOCK

    def __iter__(self) -> Iterator[list[Any]]:
        block_size = max(VALUES_PER_BLOCK // max(self.values_per_row, 1), 1)
        for start in range(0, self.row_count, block_size):
            check_cancelled()
            yield self.build_rows(slice(start, min(start + block_size, self.row_count)))


def iter_blocks(rows: RowBlocks | list[Any]) -> Iterator[list[Any]]:
    """Yield the blocks of a response's list, whether or not it is deferred."""
    return iter(rows if isinstance(rows, RowBlocks) else [rows])


def build_response(response_class: type[ResponseT], **fields: Any) -> ResponseT:
    """Return a ``response_class`` of ``fields``. Long ``RowBlocks`` stay unbuilt under ``defer_rows``."""
    if _defers_rows.get() and any(
        isinstance(value, RowBlocks) and value.is_long for value in fields.values()
    ):
        return response_class.model_construct(**fields)
    return response_class.model_validate(
        {
            name: list(chain.from_iterable(value)) if isinstance(value, RowBlocks) else value
            for name, value in fields.items()
        }
    )
