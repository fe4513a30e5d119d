"""Measure time and memory."""

import statistics
import threading
import time
from contextlib import contextmanager

_MAX_REPEATED_DURATION_S = 15


def time_call(function, repeat_count=3):
    """Return the median duration of ``function()`` in seconds, and its last result. A slow call runs once."""
    durations = []
    while len(durations) < repeat_count and min(durations, default=0) < _MAX_REPEATED_DURATION_S:
        started_at = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - started_at)
    return statistics.median(durations), result


@contextmanager
def collect_samples(measure, interval_s):
    """Yield a list to which a thread appends ``measure()`` every ``interval_s``, until the block exits."""
    samples, stop_event = [], threading.Event()

    def append_samples():
        while not stop_event.wait(interval_s):
            samples.append(measure())

    thread = threading.Thread(target=append_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def sample_private_memory(process):
    """Collect the resident megabytes of ``process`` that no file backs (Linux)."""

    def get_private_megabytes():
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 1e6

    return collect_samples(get_private_megabytes, 0.01)
