"""The progress of each named source of writes, as recorded by the model itself.

A write can carry a position. It is stored in the log entry, and the worker commits it with the records.
So every backup or archive includes it, and it tells a writer which records the model contains.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from eigenstream.errors import CorruptionError
from eigenstream.storage import bundle
from eigenstream.storage.log.base import LogEntry

MAX_SOURCES = 1000
_ARRAY_PREFIX = "source:"
_MAX_HEADER_BYTES = 128
"""The position is an entry's first array, so its name lies within this many bytes."""


class SourcePosition(NamedTuple):
    batch: int
    """The source's number for a request. It increases from one request to the next."""
    record_count: int
    """How many records of that request have been accepted or rejected."""


SourcePositions = Mapping[str, SourcePosition]


def encode_position(source: str, position: SourcePosition) -> bundle.Arrays:
    """Return the array to put first in a log entry."""
    return {_ARRAY_PREFIX + source: np.array([position.batch, position.record_count], np.int64)}


def _decode_positions(entry: LogEntry) -> Iterator[tuple[str, SourcePosition]]:
    if _ARRAY_PREFIX.encode() in entry.payload[:_MAX_HEADER_BYTES]:
        # A corrupt entry becomes a dead letter, and has no position.
        with suppress(CorruptionError):
            for name, array in bundle.unpack_arrays(entry.payload, "a log entry").items():
                if name.startswith(_ARRAY_PREFIX):
                    yield name.removeprefix(_ARRAY_PREFIX), SourcePosition(*array.tolist())


def advance_positions(positions: SourcePositions, entries: Iterable[LogEntry]) -> SourcePositions:
    """Return ``positions`` after ``entries``. Past ``MAX_SOURCES``, the least recently used are dropped."""
    new_positions = dict(positions)
    for entry in entries:
        for source, position in _decode_positions(entry):
            new_positions[source] = max(new_positions.pop(source, position), position)
    return dict(list(new_positions.items())[-MAX_SOURCES:])
