"""Exponential decay of counts. Time is the number of observations: sentences, or the sum of pair counts."""

from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.jit import BoolArray, Float64Array

_MIN_COUNT = 1e-30
"""A count never decays to 0, so that its symbols remain known until it is dropped."""
EXPIRY_HALF_LIVES = 20
"""A count of 1 has decayed to nothing after this many half-lives."""
MIN_EXPIRED_FRACTION = 1 / 3
"""Under a stream, expired counts are dropped once they are this fraction of the table."""
_MAX_EAGER_NONZEROS = 10_000
"""A smaller table is cheap enough to rescale on every write."""


class CountDecay(NamedTuple):
    half_life: float | None
    """None disables decay."""

    @property
    def is_enabled(self) -> bool:
        return bool(self.half_life)

    def compute_factor(self, elapsed: Any) -> Any:
        """Return the fraction of a count that remains after ``elapsed``, a scalar or an array."""
        return np.maximum(np.exp2(-elapsed / (self.half_life or np.inf)), _MIN_COUNT)

    def discount_counts(self, counts: Float64Array) -> Float64Array:
        """Return each of ``counts`` decayed to the time of the last. A count of 3 is 3 observations."""
        if not self.half_life:
            return counts
        rate = np.log(2) / self.half_life
        later_totals = counts[::-1].cumsum()[::-1] - counts
        return np.expm1(-rate * counts) / np.expm1(-rate) * self.compute_factor(later_totals)

    def is_rescale_due(self, elapsed: float, nonzero_count: int) -> bool:
        """Return whether to rewrite a table of ``nonzero_count`` entries, last rescaled ``elapsed`` ago."""
        return elapsed > (self.half_life or np.inf) or nonzero_count < _MAX_EAGER_NONZEROS


def scale_events(events: Events, factor: float) -> Events:
    """Return ``events`` with each weight multiplied by ``factor``."""
    weights = events.weights * factor
    return events._replace(weights=np.copysign(np.abs(weights).clip(_MIN_COUNT), weights))


def find_expired(magnitudes: Float64Array) -> BoolArray:
    """Return whether each of ``magnitudes`` is negligible beside 1, or beside the largest if that is less."""
    return magnitudes < min(magnitudes.max(initial=0), 1) * 2.0**-EXPIRY_HALF_LIVES
