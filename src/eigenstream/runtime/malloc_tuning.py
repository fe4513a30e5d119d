"""Keep glibc from retaining freed memory. With another C library this does nothing."""

import ctypes

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def limit_arenas() -> None:
    """Use one arena, so that any thread can reuse the memory that another has freed."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return the heap's free pages to the system, before or after a step that allocates many."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
