"""The mark on a log entry whose writer does not wait for it, so that a worker may gather it with others."""

import numpy as np

from eigenstream.storage import bundle
from eigenstream.storage.log.base import LogEntry

_ARRAY_NAME = "deferrable"
DEFERRAL_MARK: bundle.Arrays = {_ARRAY_NAME: np.zeros(0, np.uint8)}


def is_deferrable(entry: LogEntry) -> bool:
    return bundle.has_array(entry.payload, _ARRAY_NAME)
