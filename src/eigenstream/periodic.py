"""Repeat a background task on a dedicated thread."""

import logging
from collections.abc import Callable
from threading import Event, Thread

_logger = logging.getLogger(__name__)


class PeriodicTask(Thread):
    """A thread that runs ``task`` immediately and then repeatedly until ``stop_event``, and logs errors."""

    def __init__(self, name: str, task: Callable[[], None], stop_event: Event, interval_s: float) -> None:
        super().__init__(name=name, daemon=True)
        self._task, self._stop_event = task, stop_event
        self._interval_s = interval_s

    def run(self) -> None:
        pause_s = 0.0
        while not self._stop_event.wait(pause_s):
            try:
                self._task()
            except Exception as error:
                _logger.warning("a background task failed", exc_info=error, extra={"task": self.name})
            pause_s = self._interval_s
