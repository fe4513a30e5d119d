"""Per-model metrics. They are read from the log and the store at each scrape, so all API servers agree."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.progress import build_report
from eigenstream.errors import NotFoundError, ReindexingError, StorageError, StoreFullError, UnavailableError
from eigenstream.schemas.reports import Convergence, State


class _ModelSample(NamedTuple):
    version: int
    accepted_count: int
    applied_count: int
    report: Convergence


_GAUGES: dict[str, tuple[str, Callable[[Convergence], float | None]]] = {
    "backlog_records": ("Records accepted that queries do not see yet.", lambda report: report.backlog),
    "unlearned_records": (
        "Added or removed records that the basis does not reflect.",
        lambda report: report.unlearned,
    ),
    "observations": ("Documents, sentences, or the sum of pair counts.", lambda report: report.observations),
    "residual": ("The largest relative residual of the basis in use.", lambda report: report.residual),
    "residual_estimated": ("1 if the residual is an estimate.", lambda report: report.residual_estimated),
    "tolerance": ("The residual at which the model has converged.", lambda report: report.tolerance),
    "effective_rank": ("Components that the basis has.", lambda report: report.effective_rank),
    "energy_share": ("The fraction of the matrix's energy in the basis.", lambda report: report.energy_share),
    "running_perplexity": (
        "The perplexity of recent writes, each scored before it was learned.",
        lambda report: report.running_perplexity.low_rank if report.running_perplexity else None,
    ),
}
_COUNTERS: dict[str, tuple[str, Callable[[_ModelSample], int]]] = {
    "accepted_records": ("Records appended to the model's log.", lambda sample: sample.accepted_count),
    "applied_records": ("Records that the worker has applied.", lambda sample: sample.applied_count),
}


class ModelMetrics(Collector):
    """A collector that opens only the models that have changed, so that a scrape evicts no busy model."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._previous_samples: dict[str, _ModelSample] = {}

    def _sample_model(self, name: str) -> _ModelSample | None:
        manifest = self._catalog.reader.read_uncached_manifest(name)
        if manifest is None or manifest.deleted:
            return None
        accepted_count = max(self._catalog.reader.get_head_offset(manifest), manifest.offset)
        previous = self._previous_samples.get(name)
        if previous and (previous.version, previous.accepted_count) == (manifest.version, accepted_count):
            return previous
        return _ModelSample(
            manifest.version, accepted_count, manifest.offset, build_report(self._catalog, name)
        )

    def _sample_all_models(self) -> tuple[dict[str, _ModelSample], dict[str, State]]:
        """Return a sample of each readable model, and the state of every model."""
        self._catalog.reader.ping_log()
        samples = {}
        states: dict[str, State] = {}
        for name in self._catalog.reader.list_model_names():
            try:
                with suppress(NotFoundError):
                    if sample := self._sample_model(name):
                        samples[name] = sample
                        states[name] = sample.report.state
            except ReindexingError:
                states[name] = "refining"
            except (StorageError, StoreFullError):
                states[name] = "failed"
        self._previous_samples = samples
        return samples, states

    def collect(self) -> Iterator[Metric]:
        try:
            (samples, states), is_storage_up = self._sample_all_models(), True
        except UnavailableError:
            samples, states, is_storage_up = {}, {}, False
        yield GaugeMetricFamily(
            "eigenstream_storage_up", "Whether the log and the store respond.", is_storage_up
        )
        for suffix, (help_text, get_count) in _COUNTERS.items():
            counter = CounterMetricFamily(f"eigenstream_model_{suffix}", help_text, labels=["model"])
            for name, sample in samples.items():
                counter.add_metric([name], get_count(sample))
            yield counter
        for suffix, (help_text, get_value) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"eigenstream_model_{suffix}", help_text, labels=["model"])
            for name, sample in samples.items():
                if (value := get_value(sample.report)) is not None:
                    gauge.add_metric([name], value)
            yield gauge
        gauge = GaugeMetricFamily(
            "eigenstream_model_state", "1 for the state that the model is in.", labels=["model", "state"]
        )
        for name, current_state in states.items():
            for state in get_args(State):
                gauge.add_metric([name, state], state == current_state)
        yield gauge
