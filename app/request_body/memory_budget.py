"""Bound the memory of bodies and records that must be buffered completely before they are parsed."""

from threading import Lock
from typing import ClassVar, Self

from eigenstream.errors import UnavailableError

MAX_RESERVED_BYTES = 512 << 20
EXEMPT_BYTES = 1 << 20
"""Each request may use this much outside the budget, so that large requests cannot starve small ones."""


class MemoryReservation:
    """One request's part of the memory budget that all requests of this process share."""

    _lock: ClassVar[Lock] = Lock()
    _total_bytes: ClassVar[int] = 0

    def __init__(self) -> None:
        self._reserved_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int, copy_count: int = 1) -> None:
        """Reserve ``copy_count`` copies of ``size`` bytes in total, or raise ``UnavailableError``.

        Waiting instead could deadlock requests that each hold a part of the budget.
        """
        if not (growth := max(size - EXEMPT_BYTES, 0) * copy_count - self._reserved_bytes):
            return
        with self._lock:
            if MemoryReservation._total_bytes + growth > MAX_RESERVED_BYTES:
                raise UnavailableError(
                    f"large requests in progress have reserved the limit of {MAX_RESERVED_BYTES} bytes; "
                    "send this one again shortly, or split it",
                    code="busy",
                )
            MemoryReservation._total_bytes += growth
        self._reserved_bytes += growth
