"""Compaction of one model: erase removed documents from its parts, in bounded steps."""

import math
import time

from eigenstream.models.base import Model
from eigenstream.workers.publisher import Publisher


class Compactor:
    """The timing and progress of one model's compaction, which persist across its time slices.

    Steps run between writes, on the thread that applies them. Removals accumulate for ``interval_s``,
    since each can require a whole segment to be rewritten.
    """

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._due_at: float | None = -math.inf
        """None while nothing needs compaction. Removals that an earlier worker left are due immediately."""
        self._cursor = 0
        """Where the current pass continues, or 0 between passes."""
        self._pass_started_at = 0.0

    def is_due(self, model: Model, is_urgent: bool) -> bool:
        """Return whether to run a step now. The first call that finds removed data starts the interval."""
        if not model.needs_compaction:
            self._cursor, self._due_at = 0, None
            return False
        now = time.monotonic()
        if self._due_at is None:
            self._due_at = now + self._interval_s
        return is_urgent or self._cursor > 0 or now >= self._due_at

    def run_step(self, model: Model, publisher: Publisher) -> None:
        """Compact part of ``model``, and publish the result."""
        if not self._cursor:
            self._pass_started_at = time.monotonic()
        compacted_model, next_cursor = model.compact_step(self._cursor, publisher.persist_part)
        publisher.publish_model(compacted_model)
        self._cursor = next_cursor or 0
        if next_cursor is None:
            # Under continual removals, a very large model spends at most half its time compacting.
            duration_s = time.monotonic() - self._pass_started_at
            self._due_at = self._pass_started_at + max(self._interval_s, 2 * duration_s)
