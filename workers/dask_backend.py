"""Run the passes of a refinement on Dask.

AᵀA X is a sum over blocks of rows. Each block is sent to a Dask worker once. A pass then sends X to each
worker, which applies the same kernel to its blocks, and sums the results.
"""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from distributed import Client, Future, KilledWorker
from threadpoolctl import threadpool_limits

from eigenstream.config import DEFAULT_CONFIG
from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.packed_rows import RowBlock, unpack_rows
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory, create_local_operator

_logger = logging.getLogger(__name__)

_ScaledRows = tuple[RowBlock, Float64Array]
"""Consecutive rows and their scales."""

_POLL_INTERVAL_S = 1
_MAX_ATTEMPTS = 4
_RETRYABLE_ERRORS = (CancelledError, KilledWorker, OSError)


@cache
def _limit_blas_threads() -> None:
    """Limit BLAS once per process. Its threads spin after each call, and compete with the kernels'."""
    threadpool_limits(1, user_api="blas")


def _multiply_partial_gram(template: ScaledMatrix, x: Matrix, *row_blocks: _ScaledRows) -> Matrix:
    """Return AᵀA ``x`` on a Dask worker, where A is ``template`` with the rows of ``row_blocks``."""
    _limit_blas_threads()
    blocks, scales = zip(*row_blocks, strict=True)
    return replace(template, blocks=blocks, row_scales=scales).multiply_gram(dense.pad_columns(x, x.dtype))


def _split_into_blocks(matrix: ScaledMatrix, min_count: int) -> list[_ScaledRows]:
    """Return the segments of ``matrix``, split further if there are fewer than ``min_count``."""
    splits_per_segment = math.ceil(min_count / len(matrix.blocks))
    return [
        (block.slice_rows(span.start, span.stop), scale[span])
        for block, scale in zip(matrix.blocks, matrix.row_scales, strict=True)
        for span in block.split_rows(splits_per_segment)
    ]


class _DistributedGramOperator:
    """The operator of one matrix. Its rows stay mapped locally, so a lost worker's blocks can be resent."""

    def __init__(
        self, client: Any, check_cancelled: CancellationCheck, timeout_s: float, matrix: ScaledMatrix
    ) -> None:
        self._client, self._check_cancelled = client, check_cancelled
        self._timeout_s, self._matrix = timeout_s, matrix
        self._unassigned_blocks: list[_ScaledRows] | None = None
        self._blocks_by_worker: dict[str, list[tuple[_ScaledRows, Future]]] = {}
        self._templates_by_worker: dict[str, Future] = {}
        self._is_local = False

    def __call__(self, x: Matrix) -> Matrix:
        if not self._is_local:
            for _ in range(_MAX_ATTEMPTS):
                try:
                    return self._run_pass(x)
                except _RETRYABLE_ERRORS as error:
                    _logger.warning("a pass on Dask was interrupted", extra={"cause": type(error).__name__})
            _logger.warning("Dask failed %d times, so the rest of the refinement runs locally", _MAX_ATTEMPTS)
            self._is_local = True
        return self._matrix.multiply_gram(x)

    def _run_pass(self, x: Matrix) -> Matrix:
        self._assign_blocks()
        partial_sums = [
            self._client.submit(
                _multiply_partial_gram,
                self._templates_by_worker[worker],
                self._send_value(x, worker),
                *(future for _, future in blocks),
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
            for worker, blocks in self._blocks_by_worker.items()
            if blocks
        ]
        total = dense.allocate_zeros(len(x), x.shape[1], x.dtype)
        for partial_sum in partial_sums:
            total += self._wait_for_result(partial_sum)
        return total

    def _wait_for_result(self, future: Future) -> Matrix:
        """Poll ``future``, so that a stalled Dask worker cannot block cancellation."""
        while True:
            with suppress(TimeoutError):
                return future.result(_POLL_INTERVAL_S)
            self._check_cancelled()

    def _send_value(self, value: Any, worker: str) -> Future:
        return self._client.scatter([value], workers=[worker], hash=False, timeout=self._timeout_s)[0]

    def _count_nonzeros(self, worker: str) -> int:
        return sum(rows.nonzero_count for (rows, _), _ in self._blocks_by_worker[worker])

    def _assign_blocks(self) -> None:
        """Send each block that no live worker stores to the worker with the fewest nonzeros."""
        if not (workers := list(self._client.nthreads())):
            raise ConnectionError("Dask has no workers")
        if self._unassigned_blocks is None:
            self._unassigned_blocks = _split_into_blocks(self._matrix, len(workers))
        for worker in set(self._blocks_by_worker) - set(workers):
            self._unassigned_blocks += (block for block, _ in self._blocks_by_worker.pop(worker))
        for worker in set(workers) - set(self._blocks_by_worker):
            template = replace(self._matrix, blocks=(), row_scales=())
            self._templates_by_worker[worker] = self._send_value(template, worker)
            self._blocks_by_worker[worker] = []
        while self._unassigned_blocks:
            worker = min(workers, key=self._count_nonzeros)
            rows, scale = block = self._unassigned_blocks[-1]
            future = self._send_value((unpack_rows(rows).detach_rows(), scale), worker)
            self._blocks_by_worker[worker].append((block, future))
            self._unassigned_blocks.pop()


@contextmanager
def connect_to_dask(
    address: str,
    check_cancelled: CancellationCheck,
    timeout_s: float = DEFAULT_CONFIG.dask_connect_timeout_s,
) -> Iterator[GramOperatorFactory]:
    """Connect for one refinement. If ``address`` is unreachable, it runs locally with the same result."""
    try:
        client = Client(address, timeout=timeout_s, set_as_default=False)
    except OSError:
        _logger.warning("the Dask scheduler cannot be reached, so the refinement runs locally")
        yield create_local_operator
    else:
        with client:
            yield partial(_DistributedGramOperator, client, check_cancelled, timeout_s)
