"""The shared thread pool of the kernels, and the BLAS thread limit that applies while they run.

``NUMBA_NUM_THREADS`` sets the pool's size, which otherwise follows the CPU affinity and any cgroup quota.
Queries and learners call kernels concurrently, which not all of numba's threading layers allow. Kernels
release the GIL instead, and their callers split the work here.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import joblib
import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the cached controller finds it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_COUNT: int = (
    numba.config.NUMBA_NUM_THREADS if "NUMBA_NUM_THREADS" in os.environ else joblib.cpu_count()
)
_MIN_WORK_PER_THREAD = 1 << 20
"""Number of multiply-adds below which waking another thread costs more than it saves."""

_pool = ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="kernel")
"""One thread more than a call uses, so that a nested call can use the core of a thread that waits."""


@cache
def _get_blas_controller() -> Any:
    """Return the controller of the loaded BLAS libraries. Finding them takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


def _is_process_wide(library: Any) -> bool:
    """Return whether any thread can restore the setting of ``library``. MKL's and OpenMP's are per thread."""
    return library.internal_api != "mkl" and getattr(library, "threading_layer", None) != "openmp"


def _set_blas_thread_counts(thread_counts: dict[Any, int]) -> None:
    if not thread_counts:
        return
    for library, thread_count in thread_counts.items():
        library.set_num_threads(thread_count)
    # threadpoolctl 3.8 makes this thread the owner of OpenBLAS's setting, and ignores other threads until
    # the owner exits a ``limit`` block. An empty block changes nothing else.
    with _get_blas_controller().limit():
        pass


class _BlasThreadLimit:
    """A reference-counted limit of one thread on the BLAS libraries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._saved_thread_counts: dict[Any, int] = {}

    def acquire(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                thread_counts = {
                    library: thread_count
                    for library in _get_blas_controller().lib_controllers
                    if _is_process_wide(library) and (thread_count := library.num_threads) not in (1, None)
                }
                _set_blas_thread_counts(dict.fromkeys(thread_counts, 1))
                # A library that another thread owns has not changed, so it must not be restored.
                self._saved_thread_counts = {
                    library: count for library, count in thread_counts.items() if library.num_threads == 1
                }
            self._reference_count += 1

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                _set_blas_thread_counts(self._saved_thread_counts)


_blas_thread_limit = _BlasThreadLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within a ``with`` block, or as ``@limit_blas_threads()`` within a function.

    The kernels split their work across the pool themselves, and BLAS threads spin after each call, which
    would take the cores from the sparse kernel that follows. The setting is process-wide, so uses may nest
    and overlap across threads: the first to enter saves the caller's setting, and the last to exit
    restores it. A BLAS whose setting is per thread is left unchanged.
    """
    _blas_thread_limit.acquire()
    try:
        yield
    finally:
        _blas_thread_limit.release()


def choose_thread_count(work: int) -> int:
    """Return the number of threads to use for ``work`` multiply-adds."""
    return max(1, min(THREAD_COUNT, work // _MIN_WORK_PER_THREAD))


def split_range(length: int, work: int) -> list[slice]:
    """Split ``range(length)`` evenly, into one slice for each thread that ``work`` multiply-adds justify."""
    if (thread_count := choose_thread_count(work)) == 1:
        return [slice(0, length)]
    return [
        slice(*bounds)
        for bounds in pairwise(length * part // thread_count for part in range(thread_count + 1))
    ]


class _TaskQueue:
    """Tasks that several threads take in order, until none is left or one has failed."""

    def __init__(self, tasks: Iterable[Callable[[], Any]]) -> None:
        self.pending = deque(enumerate(tasks))
        self.results: dict[int, Any] = {}

    def run_pending(self) -> None:
        while True:
            try:
                index, task = self.pending.popleft()
            except IndexError:
                return
            try:
                self.results[index] = task()
            except BaseException:
                self.pending.clear()
                raise


def _submit_to_pool(function: Callable[[], None]) -> Future[None]:
    try:
        return _pool.submit(function)
    except RuntimeError as error:
        # OSError, so that thread exhaustion is not mistaken for an error in the data.
        raise OSError(
            f"could not start a kernel thread ({error}); raise the thread limit or lower NUMBA_NUM_THREADS"
        ) from error


def run_in_parallel(*tasks: Callable[[], Any], work: int | None = None) -> list[Any]:
    """Return ``[task() for task in tasks]``. Tasks start in order, on up to ``THREAD_COUNT`` threads.

    The calling thread is one of them, so a busy pool never blocks it, and calls may nest. With several
    tasks, BLAS is limited to one thread meanwhile. Tasks whose total ``work`` is small run in turn.
    """
    if len(tasks) < 2 or (work is not None and choose_thread_count(work) == 1):
        return [task() for task in tasks]
    queue = _TaskQueue(tasks)
    with limit_blas_threads():
        futures = [_submit_to_pool(queue.run_pending) for _ in range(min(len(tasks), THREAD_COUNT) - 1)]
        queue.run_pending()
        for future in futures:
            if not future.cancel():
                future.result()
    # A busy pool references ``queue`` until it reaches the cancelled futures, so the results are moved out.
    return [queue.results.pop(index) for index in range(len(tasks))]


def parallel_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``[task(item) for item in items]``, computed by ``run_in_parallel``."""
    return run_in_parallel(*[partial(task, item) for item in items])
