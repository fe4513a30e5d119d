"""The start-up sequence and signal handling of a service process."""

import gc
import os
import signal
from collections.abc import Callable
from importlib import import_module
from types import FrameType

from threadpoolctl import threadpool_limits

from eigenstream.runtime import malloc_tuning


def set_signal_handler(handler: Callable[[int, FrameType | None], None]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)


def begin_loading() -> None:
    """Make a signal terminate the process immediately, until ``end_loading`` sets another handler.

    There is nothing to drain yet, and an exception raised in one of LLVM's callbacks would be lost.
    """
    set_signal_handler(lambda *_: os._exit(0))
    malloc_tuning.limit_arenas()


def limit_blas_threads() -> None:
    """Limit BLAS to one thread. Its threads spin after each call, and would compete with the kernels'."""
    # The limit applies only to libraries that are loaded, and NumPy and SciPy each have their own.
    import_module("scipy.linalg")
    threadpool_limits(1, user_api="blas")


def lower_priority(niceness: int) -> None:
    """Raise the niceness, so that a worker that uses every core does not delay queries on the same host.

    On Linux it applies to this thread and those that it starts later, which do all the training.
    """
    os.nice(niceness)


def end_loading(signal_handler: Callable[[int, FrameType | None], None]) -> None:
    """Freeze the loaded objects, and call ``signal_handler`` on SIGINT and SIGTERM from now on."""
    # They are never freed, and a full collection that traversed them would stall every thread.
    gc.freeze()
    set_signal_handler(signal_handler)
