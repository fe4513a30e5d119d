"""Blocked execution of work that needs a dense row over the vocabulary for each history."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.jit import Int32Matrix, Int64Array
from eigenstream.models.cancellation import map_cancellable

_BLOCK_ENTRY_COUNT = 1 << 19
_MAX_QUERY_ENTRIES = 1 << 32


def split_row_blocks(row_count: int, column_count: int) -> list[slice]:
    """Split the rows of a dense matrix into blocks that fit in the CPU cache."""
    block_size = max(_BLOCK_ENTRY_COUNT // max(column_count, 1), 1)
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def map_history_blocks(
    task: Callable[[Int32Matrix, Any, Any], None],
    history: Int32Matrix,
    event_indices: Int64Array,
    column_count: int,
) -> None:
    """Call ``task`` in parallel on blocks of the distinct histories of the events ``event_indices``.

    ``task`` receives the block, the indices of its events, and the block index of each event's history.
    """
    distinct, history_indices = np.unique(history[:, event_indices], axis=1, return_inverse=True)
    if distinct.shape[1] * column_count > _MAX_QUERY_ENTRIES:
        raise InvalidInputError(
            f"{distinct.shape[1]} distinct histories is above this model's limit of "
            f"{_MAX_QUERY_ENTRIES // column_count} for this method; send fewer inputs",
            param="method",
        )
    order = np.argsort(history_indices)
    event_indices, history_indices = event_indices[order], history_indices[order]

    def run_block(block: slice) -> None:
        span = slice(*history_indices.searchsorted([block.start, block.stop]))
        block_histories = np.ascontiguousarray(distinct[:, block])
        task(block_histories, event_indices[span], history_indices[span] - block.start)

    map_cancellable(run_block, split_row_blocks(distinct.shape[1], column_count))
