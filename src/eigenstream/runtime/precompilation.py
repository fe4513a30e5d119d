"""Compile the kernels, or load them from numba's cache, before a request needs them."""

import fcntl
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Event, Thread

from eigenstream import kernels

_STARTUP_WAIT_S = 5.0
"""Enough to load every kernel from the cache. Compiling them takes ten times as long."""
_PAUSE_S = 0.001
"""Lets a request that needs another kernel take the compiler's lock."""


def _compile_each_kernel() -> Iterator[None]:
    """Compile every kernel, those of documents first, and yield after each.

    The first pass skips a kernel whose module another process is compiling, so processes share the work.
    """
    from eigenstream.kernels.jit import Kernel

    for is_first_pass in (True, False):
        for kernel in Kernel.instances:
            with kernel.source_path.open("rb") as source, suppress(BlockingIOError):
                if is_first_pass:
                    fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
                kernel.compile()
            yield


def _import_kernels() -> None:
    import_module("eigenstream.models.documents")
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)


def compile_kernels() -> None:
    """Fill numba's cache, for example while an image is built."""
    _import_kernels()
    for _ in _compile_each_kernel():
        pass


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Enter once the kernels are loaded or, on a first start, while a thread is still compiling them."""
    stop_event = Event()

    def compile_until_stopped() -> None:
        for _ in _compile_each_kernel():
            if stop_event.wait(_PAUSE_S):
                return

    _import_kernels()
    thread = Thread(target=compile_until_stopped, name="compiler")
    thread.start()
    try:
        thread.join(_STARTUP_WAIT_S)
        yield
    finally:
        stop_event.set()
        thread.join()
