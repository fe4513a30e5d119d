"""The worker's metrics. No label contains a model's name, so the number of series is fixed."""

from prometheus_client import Counter, Histogram

_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)

RECORDS_APPLIED = Counter("eigenstream_records_applied", "Records made visible to queries.", ["kind"])
DEAD_LETTERS = Counter("eigenstream_batches_set_aside", "Batches that crashed the learner.", ["kind"])
APPLY_SECONDS = Histogram(
    "eigenstream_apply_seconds", "Time to apply and publish one version.", ["kind"], buckets=_BUCKETS_S
)
REFINE_SECONDS = Histogram(
    "eigenstream_refine_seconds", "Duration of a completed refinement.", ["kind"], buckets=_BUCKETS_S
)
STEP_SECONDS = Histogram(
    "eigenstream_step_seconds", "Time to take and publish one Hebbian step.", ["kind"], buckets=_BUCKETS_S
)
