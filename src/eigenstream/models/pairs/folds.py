"""The held-out pairs to which the mixing weights are fitted."""

from collections.abc import Iterator

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import CountRows
from eigenstream.models.count_model.tuning import plan_folds

_UNIT_COUNT_QUANTILE = 0.1
"""Where counts are fractional, the count at this quantile is treated as one event."""
_MIN_UNIT_LIMIT = 100
"""The lower bound of the cap on the number of events that one entry contributes to a fold."""


def sample_folds(table: CountRows, max_events: int, rng: np.random.Generator) -> Iterator[Events]:
    """Hold out each unit of a count at random, with a cap so that no entry outweighs all the others."""
    unit = min(1, np.quantile(table.counts, _UNIT_COUNT_QUANTILE, method="lower"))
    unit_counts = (table.counts / unit).clip(max=max(len(table.counts), _MIN_UNIT_LIMIT)).astype(np.int64)
    fold_count, fold_size = plan_folds(unit_counts.sum(), max_events)
    for _ in range(fold_count):
        weights = np.minimum(unit * rng.binomial(unit_counts, fold_size / unit_counts.sum()), table.counts)
        yield Events(table.row_indices[None], table.columns, weights).take(weights > 0)
