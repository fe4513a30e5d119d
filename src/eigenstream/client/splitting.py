"""Send a batch in smaller parts when a proxy limits the size of a request."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from eigenstream.client.connection import ProxyLimitError

ItemT = TypeVar("ItemT")


@dataclass
class BatchSplitter(Generic[ItemT]):
    """A wrapper of ``send_request``, which takes a batch and whether it is the last.

    ``split_item`` returns the parts of an item that contains several records, or else only that item.
    ``reject_item`` receives a record that is above the limit by itself.
    """

    send_request: Callable[[list[ItemT], bool], None]
    get_size: Callable[[ItemT], int]
    reject_item: Callable[[ItemT, ProxyLimitError], None]
    split_item: Callable[[ItemT], list[ItemT]] = lambda item: [item]
    _rejected_size: float = math.inf
    """The size of the smallest batch that the proxy has rejected."""

    def send_batch(self, items: list[ItemT], is_last: bool) -> None:
        """Send ``items`` in order, halving any batch that the proxy rejects or would reject."""
        size = sum(map(self.get_size, items))
        if len(items) == 1 or size < self._rejected_size:
            try:
                self.send_request(items, is_last)
                return
            except ProxyLimitError as error:
                self._rejected_size = min(self._rejected_size, size)
                if len(items) == 1 and len(items := self.split_item(items[0])) == 1:
                    self.reject_item(items[0], error)
                    return
        self.send_batch(items[: len(items) // 2], False)
        self.send_batch(items[len(items) // 2 :], is_last)
