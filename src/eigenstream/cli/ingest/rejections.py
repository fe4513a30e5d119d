"""Map the records that the service rejected back to their files and lines."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from eigenstream.client.writes import WriteResult
from eigenstream.readers.records import INVALID_ENCODING_MESSAGE, ReaderMessage, RecordChunk
from eigenstream.schemas.reports import RejectedRange


def _get_indices(rejected_range: RejectedRange) -> range:
    return range(rejected_range.first_line - 1, rejected_range.last_line)


def list_rejected_indices(result: WriteResult) -> list[int]:
    """Return the index in the batch of each rejected record."""
    return [index for rejected_range in result.rejected_ranges for index in _get_indices(rejected_range)]


def iter_rejection_messages(result: WriteResult, chunks: list[RecordChunk]) -> Iterator[ReaderMessage]:
    """Yield the file, line and cause of each rejected record of the batch built from ``chunks``."""
    chunk_starts = [0, *accumulate(len(chunk.lines) for chunk in chunks)]
    for rejected_range in result.rejected_ranges:
        detail = (
            INVALID_ENCODING_MESSAGE if rejected_range.code == "invalid_encoding" else rejected_range.detail
        )
        for index in _get_indices(rejected_range):
            chunk_index = bisect_right(chunk_starts, index) - 1
            chunk = chunks[chunk_index]
            yield ReaderMessage(
                chunk.source.name, chunk.line_numbers[index - chunk_starts[chunk_index]], detail
            )
