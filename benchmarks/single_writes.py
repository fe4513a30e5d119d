"""Compare the rate of durable single-record writes with that of a route that only appends."""

import statistics
import sys
from pathlib import Path

from benchmarks.raw_http import measure_request_rate
from benchmarks.results import Comparison, format_number
from benchmarks.server import create_service, start_service
from harness.api import ModelApi

_WRITER_COUNT = 32
_ROUND_COUNT, _ROUND_S = 3, 2.0
_BASELINE_PROGRAM = (sys.executable, Path(__file__).with_name("append_server.py"))


def _measure_write_rate(service, path, bodies):
    port = service.http.base_url.port
    return statistics.median(
        measure_request_rate(port, path, bodies, _ROUND_S, _WRITER_COUNT) for _ in range(_ROUND_COUNT)
    )


def compare_single_writes(corpus):
    """Eigenstream's worker learns the documents meanwhile, on the same cores."""
    bodies = [{"text": text} for text in corpus.texts[:5000]]
    for log_name, use_redis in [("SQLite", False), ("Redis", True)]:
        with create_service(use_redis, program=_BASELINE_PROGRAM) as baseline:
            baseline.start("serve")
            baseline_rate = _measure_write_rate(baseline, "/append", bodies)
        with start_service(use_redis) as (service, _):
            api = ModelApi(service.http, "documents").create(kind="documents")
            rate = _measure_write_rate(service, f"{api.path}/documents", bodies)
        yield Comparison(
            f"Durable single writes, {_WRITER_COUNT} writers, {log_name}",
            "FastAPI with one synced append",
            1 / rate,
            1 / baseline_rate,
            format_cost=lambda interval_s: f"{format_number(1 / interval_s)} a second",
        )


JOBS = {"single-writes": compare_single_writes}
