"""Measure the service's overhead: the throughput of small queries, and search latency under load."""

import statistics
from contextlib import closing

import numpy as np

from benchmarks.measurement import collect_samples
from benchmarks.raw_http import RawConnection, measure_request_rate
from benchmarks.results import IDLE_BASELINE, Comparison, format_duration
from benchmarks.server import iter_chunks, load_model, start_service
from harness.api import assert_success
from harness.processes import wait_until

_ROUND_COUNT = 5
_SEARCH_INTERVAL_S = 0.005
_MIN_IDLE_SEARCHES = 500


def measure_throughput(corpus):
    yield "Query", "Corpus", "Requests a second"
    phrases = corpus.sample_phrases(1000)
    word_lists = (phrase.lower().split() for phrase in phrases)
    pairs = ({"left": words[:-1][-2:], "right": words[-1]} for words in word_lists)
    with start_service() as (service, _):
        for kind, route, bodies in [
            ("documents", "project", [{"inputs": [phrase]} for phrase in phrases]),
            ("ngrams", "probability", [{"pairs": [pair]} for pair in pairs]),
        ]:
            api, _ = load_model(service, corpus.text_only_ndjson, kind=kind)
            port, path = service.http.base_url.port, f"{api.path}/{route}"
            rate = statistics.median(measure_request_rate(port, path, bodies) for _ in range(_ROUND_COUNT))
            yield f"`{route}`", corpus.name, rate


def compare_latency_under_load(corpus):
    """Search a model of ``corpus`` while it learns a second copy, and again after it has converged."""
    with start_service() as (service, _):
        api, _ = load_model(service, corpus.ndjson)
        bodies = [{"query": phrase} for phrase in corpus.sample_phrases(1000)]
        second_copy = iter_chunks(corpus.text_only_ndjson)
        with closing(RawConnection(service.http.base_url.port, f"{api.path}/search", bodies)) as connection:
            with collect_samples(connection.time_request, _SEARCH_INTERVAL_S) as busy_latencies:
                assert_success(api.send(second_copy, wait=False))
                api.wait_until_settled()
            with collect_samples(connection.time_request, _SEARCH_INTERVAL_S) as idle_latencies:
                wait_until(lambda: len(idle_latencies) >= _MIN_IDLE_SEARCHES)
    busy_median, busy_p99 = np.quantile(busy_latencies, [0.5, 0.99])
    idle_median, idle_p99 = np.quantile(idle_latencies, [0.5, 0.99])
    quality = (
        f"median {format_duration(busy_median)}; {format_duration(idle_median)}, "
        f"of {len(busy_latencies):,} and {len(idle_latencies):,}"
    )
    yield Comparison("Search p99 during a bulk load", IDLE_BASELINE, busy_p99, idle_p99, quality)


COMPARISON_JOBS = {"load": compare_latency_under_load}
JOBS = {"throughput": measure_throughput}
