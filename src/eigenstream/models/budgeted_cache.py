"""A least-recently-used cache that is limited by the total size of its values."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from operator import itemgetter
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_MIN_ENTRY_COUNT = 8


class BudgetedCache(Generic[Key, Value]):
    """Values of at most ``max_bytes`` in total, where none counts for more than an eighth of that.

    The cap keeps a few oversized values from evicting each other on every use. Each step is one atomic
    operation on a dict, so threads need no lock, and a finalizer may call ``discard_where`` at any time.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()

    def get_value(self, key: Key) -> Value | None:
        """Return the value of ``key`` and mark it as recently used. None if it is absent."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put_value(self, key: Key, value: Value, byte_count: int) -> None:
        """Add or replace ``key``, then evict the least recently used values that exceed the budget."""
        self.put_values([(key, value, byte_count)])

    def put_values(self, entries: Iterable[tuple[Key, Value, int]]) -> None:
        """Apply ``put_value`` to all ``entries`` with one eviction pass, which costs O(cached values)."""
        for key, value, byte_count in entries:
            self._entries[key] = value, min(byte_count, self._max_bytes // _MIN_ENTRY_COUNT)
            with suppress(KeyError):
                self._entries.move_to_end(key)
        total_bytes = sum(map(itemgetter(1), list(dict.values(self._entries))))
        with suppress(KeyError):
            while total_bytes > self._max_bytes:
                _, (_, evicted_bytes) = self._entries.popitem(last=False)
                total_bytes -= evicted_bytes

    def discard_where(self, predicate: Callable[[Key], bool]) -> None:
        """Remove each key for which ``predicate`` is true."""
        for key in filter(predicate, list(dict.keys(self._entries))):
            self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
