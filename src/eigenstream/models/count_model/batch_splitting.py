"""Splitting of one write into the chunks that a count model learns in turn."""

from itertools import pairwise
from typing import NamedTuple

OBSOLETE_GROWTH_FACTOR = 4
"""Factors and mixing weights are obsolete once the model has grown by this factor."""
EDGE_CHUNK_SIZE = 1000
"""The maximum number of records in a chunk that is split from the start or the end of a write."""


class WriteChunk(NamedTuple):
    """A range of the records of a write."""

    start: int
    stop: int
    is_scored: bool
    """Whether the chunk contributes to the running perplexity."""
    skips_tuning: bool
    """Whether the rest of the write would make obsolete any mixing weights fitted after this chunk."""

    @property
    def record_count(self) -> int:
        return self.stop - self.start


def split_write(record_count: int, learned_count: int) -> list[WriteChunk]:
    """Split a write of ``record_count`` records to a model that has learned ``learned_count`` records.

    The head of a model's first write gives it an initial basis. A write larger than the model is scored
    on its tail, after the rest is learned, which better reflects the current model.
    """
    head_stop = 0 if learned_count else min(record_count // 2, EDGE_CHUNK_SIZE)
    has_tail = record_count > max(2 * EDGE_CHUNK_SIZE, learned_count)
    tail_start = record_count - EDGE_CHUNK_SIZE if has_tail else record_count
    return [
        WriteChunk(
            start,
            stop,
            is_scored=stop == record_count,
            skips_tuning=stop * OBSOLETE_GROWTH_FACTOR < record_count,
        )
        for start, stop in pairwise(sorted({0, head_stop, tail_start, record_count}))
    ]
