"""Send one batch on a background thread while the caller fills the next."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

ItemT = TypeVar("ItemT")

MAX_BATCH_BYTES = 8 << 20
MAX_BATCH_ITEMS = 20_000
_LINGER_S = 0.05


class _BatchSender(Generic[ItemT]):
    """A bounded buffer and its sender thread. At most two batches exist: one filling and one in flight."""

    def __init__(self, send_batch: Callable[[list[ItemT], bool], None]) -> None:
        self._send_batch = send_batch
        self._condition = threading.Condition()
        self._items: list[ItemT] = []
        self._byte_count = 0
        self._is_closed = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._send_batches, name="eigenstream-sender", daemon=True)
        self._thread.start()

    def add_item(self, item: ItemT, size_bytes: int) -> None:
        """Buffer ``item``, blocking while the buffer is full. Raise any error of the sender thread."""
        with self._condition:
            while self._is_full() and not self._error:
                self._condition.wait()
            if self._error:
                raise self._error
            self._items.append(item)
            self._byte_count += size_bytes
            if len(self._items) == 1 or self._is_full():
                self._condition.notify()

    def close(self) -> None:
        """Wait until all buffered items are sent. Raise any error of the sender thread."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()
        if self._error:
            raise self._error

    def cancel_pending(self) -> None:
        """Discard the buffered items and stop the sender thread, without waiting for it."""
        with self._condition:
            self._items = []
            self._is_closed = True
            self._condition.notify()

    def _is_full(self) -> bool:
        return self._byte_count >= MAX_BATCH_BYTES or len(self._items) >= MAX_BATCH_ITEMS

    def _take_batch(self) -> tuple[list[ItemT], bool]:
        """Return the next batch and whether the input has ended. The batch is empty only at the end."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self._is_closed)
            self._condition.wait_for(lambda: self._is_full() or self._is_closed, _LINGER_S)
            batch, self._items = self._items, []
            self._byte_count = 0
            self._condition.notify()
            return batch, self._is_closed

    def _send_batches(self) -> None:
        try:
            while True:
                batch, is_last = self._take_batch()
                if not batch:
                    return
                self._send_batch(batch, is_last)
        except BaseException as error:
            with self._condition:
                self._error = error
                self._condition.notify()


def send_in_batches(
    items: Iterable[ItemT], get_size: Callable[[ItemT], int], send_batch: Callable[[list[ItemT], bool], None]
) -> None:
    """Call ``send_batch(batch, is_last)`` on another thread, in order, one batch at a time.

    ``is_last`` is true only if the input had already ended. ``items`` is iterated on the caller's thread,
    because some iterators, such as SQLite cursors, are bound to it. A batch is sent when it is full or
    after ``_LINGER_S``, so a slow iterator is not delayed. If ``items`` raises, the items that it yielded
    are sent first. A ``KeyboardInterrupt`` propagates without waiting.
    """
    sender = _BatchSender(send_batch)
    try:
        try:
            for item in items:
                sender.add_item(item, get_size(item))
        except Exception:
            sender.close()
            raise
        sender.close()
    finally:
        sender.cancel_pending()
