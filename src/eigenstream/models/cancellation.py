"""Cooperative cancellation of queries. A long loop calls ``check_cancelled`` between its iterations.

The check is a context variable, so that it reaches any depth without a parameter on every function. It does
nothing unless the caller of the query has set one.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from typing import TypeVar

from eigenstream.errors import ComputationCancelledError
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.kernels.thread_pool import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")

cancellation_check: ContextVar[CancellationCheck] = ContextVar("cancellation_check", default=never_cancel)


def check_cancelled() -> None:
    """Raise ``ComputationCancelledError`` if the current query is to stop."""
    cancellation_check.get()()


def map_cancellable(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``parallel_map(task, items)``. The caller's cancellation check applies on every thread."""
    context, has_failed = copy_context(), False

    def run_task(item: Item) -> Result:
        # The pool runs the queued items even after ``parallel_map`` has raised.
        if has_failed:
            raise ComputationCancelledError("another item has failed")
        check_cancelled()
        return task(item)

    try:
        return parallel_map(lambda item: context.copy().run(run_task, item), items)
    except Exception:
        has_failed = True
        raise
