"""Decide when a model applies small writes, takes a Hebbian step, and refines its basis."""

import math

_GATHER_INTERVAL_S = 0.75
"""Small writes are gathered for this long, because each version and each step has a fixed cost."""
MAX_GATHERED_BYTES = 256 << 10
_MIN_STREAM_S = 2.0
"""A shorter burst of small writes is applied at once."""
_POLL_INTERVAL_S, _MIN_IDLE_S = 0.02, 0.1
_MIN_SETTLE_S = 1.0
_SETTLE_FACTOR = 4
"""An accurate basis is refined after a pause of this multiple of the last refinement's duration."""
_BULK_BYTES_PER_S = 4e6
"""Faster writes are a bulk load, which steps and refinements would only delay."""
_RATE_WINDOW_S = 0.5
_BULK_BACKLOG_BYTES = _BULK_BYTES_PER_S * _RATE_WINDOW_S
"""A larger backlog is also a bulk load, however slowly this machine applies it."""
_MAX_BULK_LOAD_S = 120.0
_COOLDOWN_FACTOR = 0.25
_MAX_RETRY_DELAY_S = 300


class RefinementPolicy:
    """One model's recent writes, steps and refinements, and the rules that schedule the next ones.

    Every ``now`` is in seconds on the same monotonic clock.
    """

    def __init__(self, now: float) -> None:
        self._written_at = self._paused_at = self._refined_at = self._stream_started_at = now
        self._next_step_at = self._gather_until = -math.inf
        self._bytes_per_s = self._last_duration_s = 0.0
        self._backlog_bytes = self._consecutive_failure_count = 0

    def record_backlog(self, byte_count: int) -> None:
        """Record that ``byte_count`` bytes of the log have not been applied."""
        self._backlog_bytes = byte_count

    def record_write(
        self, now: float, byte_count: int = 0, duration_s: float = 0, is_awaited: bool = True
    ) -> None:
        """Record that ``byte_count`` bytes of the log have been applied in ``duration_s``.

        A writer that did not wait for them could have written meanwhile, so its pause includes that time.
        """
        self._paused_at = now if is_awaited else now - duration_s
        self._bytes_per_s *= math.exp((self._written_at - now) / _RATE_WINDOW_S)
        self._bytes_per_s += byte_count / max(_RATE_WINDOW_S, duration_s)
        if byte_count >= MAX_GATHERED_BYTES or now - self._written_at > _MIN_STREAM_S:
            self._stream_started_at = now
        self._written_at, self._gather_until = now, now - duration_s + _GATHER_INTERVAL_S

    def record_step(self, started_at: float) -> None:
        self._next_step_at = started_at + _GATHER_INTERVAL_S

    def record_step_failure(self, now: float) -> None:
        """Suspend steps. Writes continue, and refinements learn them."""
        self._next_step_at = now + _MAX_RETRY_DELAY_S

    def record_refinement(self, now: float, duration_s: float) -> None:
        """Record that a refinement has ended, whether it succeeded, failed or was cancelled."""
        self._refined_at, self._last_duration_s = now, duration_s

    def record_failure(self) -> None:
        self._consecutive_failure_count += 1

    def reset_failures(self) -> None:
        self._consecutive_failure_count = 0

    def can_retry(self, now: float) -> bool:
        """Return whether the exponential backoff after a failed refinement has elapsed."""
        backoff_s = min(2**self._consecutive_failure_count, _MAX_RETRY_DELAY_S)
        return now - self._refined_at >= max(backoff_s, _SETTLE_FACTOR * self._last_duration_s)

    def is_idle(self, now: float, has_backlog: bool) -> bool:
        """Return whether writes have paused. With ``has_backlog``, time spent on other steps is no pause."""
        return not has_backlog and now - self._paused_at >= _MIN_IDLE_S

    def _is_bulk_loading(self, now: float, has_backlog: bool) -> bool:
        is_bulk = self._bytes_per_s > _BULK_BYTES_PER_S or self._backlog_bytes > _BULK_BACKLOG_BYTES
        return is_bulk and not self.is_idle(now, has_backlog)

    def should_gather(self, now: float) -> bool:
        """Return whether a steady stream's small writes may stay in the log, if no client waits for them."""
        return now < self._gather_until and self._written_at - self._stream_started_at >= _MIN_STREAM_S

    def get_poll_interval_s(self, now: float) -> float:
        """Return how long a model that is not settled may sleep, unless a write arrives."""
        if not self.should_gather(now):
            return _POLL_INTERVAL_S
        return min(due_at for due_at in (self._gather_until, self._next_step_at) if due_at > now) - now

    def should_step(self, now: float, has_backlog: bool) -> bool:
        return now >= self._next_step_at and not self._is_bulk_loading(now, has_backlog)

    def should_converge(self, now: float, has_backlog: bool, is_urgent: bool) -> bool:
        """Return whether a stale model is to be refined until it converges.

        It is if a client is waiting, as ``is_urgent`` says, or after a pause that is long beside the cost.
        """
        settle_s = max(_SETTLE_FACTOR * self._last_duration_s, _MIN_SETTLE_S)
        return not has_backlog and (is_urgent or now - self._written_at >= settle_s)

    def should_correct(self, now: float, has_backlog: bool) -> bool:
        """Return whether a model that needs a correction may start one.

        A bulk load is refined once, at its end. The model spaces out the corrections of a stream.
        """
        since_refinement_s, cooldown_s = now - self._refined_at, _COOLDOWN_FACTOR * self._last_duration_s
        if self._is_bulk_loading(now, has_backlog):
            return since_refinement_s >= max(_MAX_BULK_LOAD_S, self._last_duration_s)
        if not self.is_idle(now, has_backlog):
            # A bulk load takes a moment to show its rate.
            return since_refinement_s >= max(cooldown_s, _MIN_SETTLE_S)
        return since_refinement_s >= cooldown_s or now - self._written_at >= _MIN_SETTLE_S
