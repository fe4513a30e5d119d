"""Measure how other clients affect a small search: costly queries, many models, and idle event streams."""

import json
import statistics
import time
from contextlib import ExitStack, closing

from benchmarks.limits import sample_latency
from benchmarks.measurement import collect_samples, sample_private_memory, time_call
from benchmarks.raw_http import RawConnection, open_request
from benchmarks.results import format_duration, format_number
from benchmarks.server import load_model, start_service
from harness.api import ModelApi

_SEARCH_COUNT = 200
_ABANDONED_QUERY_COUNT, _CLIENT_TIMEOUT_S = 45, 3
_ABANDONED_TEXT_BYTES = 200_000
_MODEL_COUNTS = 64, 65
_STREAM_COUNTS = 0, 50, 300
_WIDE_DOCUMENT_COUNT, _WIDE_FIELD_COUNT = 5000, 150
_IDLE_S = 2


def _connect_search(service, api, **options):
    bodies = [{"query": "ink", **options}]
    return closing(RawConnection(service.http.base_url.port, f"{api.path}/search", bodies))


def _create_small_model(service):
    api = ModelApi(service.http).create(rank=2)
    api.write([{"text": "ink and paper", "metadata": {"team": "net"}}])
    return api


def _measure_idle_cpu(process):
    """Return the percentage of a core that ``process`` uses over the next ``_IDLE_S``."""
    return f"{process.cpu_percent(_IDLE_S):.0f}% of a core"


def _measure_large_responses(service, api_server, corpus):
    api, _ = load_model(service, corpus.text_only_ndjson, rank=200)
    phrases = corpus.sample_phrases(1000) * 50
    for label, send_request in [
        ("4,000,000 weights", lambda: service.http.get(f"{api.path}/components?limit=200&terms=20000")),
        ("50,000 projections", lambda: api.post("project", inputs=phrases)),
    ]:
        with sample_private_memory(api_server) as megabytes, sample_latency(service, "/healthz") as latencies:
            response = send_request().raise_for_status()
        growth = format_number(max(megabytes) - megabytes[0])
        yield f"{label}: memory; response", f"{growth} MB; {format_number(len(response.content) / 1e6)} MB"
        yield f"{label}: slowest `/healthz`", format_duration(max(latencies))


def _measure_abandoned_queries(service, api_server, corpus):
    api, _ = load_model(service, corpus.text_only_ndjson, kind="ngrams")
    body = {"inputs": [" ".join(corpus.texts)[:_ABANDONED_TEXT_BYTES]], "method": "low_rank_deep"}
    label = f"{_ABANDONED_QUERY_COUNT} `low_rank_deep` queries"
    with _connect_search(service, _create_small_model(service)) as search, ExitStack() as connections:
        search.time_request()
        with (
            collect_samples(search.time_request, 0.05) as searches,
            sample_latency(service, "/readyz") as probes,
        ):
            for _ in range(_ABANDONED_QUERY_COUNT):
                connections.enter_context(
                    open_request(
                        service.http.base_url.port, "POST", f"{api.path}/score", json.dumps(body).encode()
                    )
                )
            time.sleep(_CLIENT_TIMEOUT_S)
    yield f"{label}: slowest search; `/readyz`", "; ".join(map(format_duration, (max(searches), max(probes))))
    yield f"{label}: after their clients leave", _measure_idle_cpu(api_server)


def _measure_filters(service, api_server, corpus):
    with ExitStack() as stack:
        searches = [
            stack.enter_context(
                _connect_search(service, _create_small_model(service), filter={"team": "net"})
            )
            for _ in range(max(_MODEL_COUNTS))
        ]
        for model_count in _MODEL_COUNTS:
            median_s = statistics.median(search.time_request() for search in searches[:model_count] * 5)
            yield f"Filtered search over {model_count} models in turn", format_duration(median_s)
    api = ModelApi(service.http).create(rank=2)
    api.write(
        {"text": "ink", "metadata": {f"field{field}": f"{row}-{field}" for field in range(_WIDE_FIELD_COUNT)}}
        for row in range(_WIDE_DOCUMENT_COUNT)
    )
    api.wait_until_settled()
    with sample_private_memory(api_server) as megabytes:
        duration_s, _ = time_call(lambda: api.post_query("search", query="ink", filter={"field7": "7-7"}), 1)
    growth = format_number(max(megabytes) - megabytes[0])
    yield f"First filter on one of {_WIDE_FIELD_COUNT} fields", f"{format_duration(duration_s)}; {growth} MB"


def _measure_idle_streams(service, api_server, corpus):
    api = _create_small_model(service)
    api.wait_until_settled()
    for stream_count in _STREAM_COUNTS:
        with _connect_search(service, api) as search, ExitStack() as streams:
            for _ in range(stream_count):
                stream = streams.enter_context(
                    open_request(service.http.base_url.port, "GET", f"{api.path}/convergence/events")
                )
                assert stream.recv(1 << 16).startswith(b"HTTP/1.1 200")
            idle_cpu = _measure_idle_cpu(api_server)
            median_s = statistics.median(search.time_request() for _ in range(_SEARCH_COUNT))
        yield (
            f"{stream_count} idle event streams: search; at rest",
            f"{format_duration(median_s)}; {idle_cpu}",
        )


def measure_isolation(corpus):
    yield "Situation", "Result"
    with start_service() as (service, worker):
        for measure in (
            _measure_large_responses,
            _measure_abandoned_queries,
            _measure_idle_streams,
            _measure_filters,
        ):
            yield from measure(service, worker.parent(), corpus)


JOBS = {"isolation": measure_isolation}
