"""Send requests at their limits, with the API server's private memory capped (Linux).

``python -m benchmarks.limits NAME...`` tries only the named limits.
"""

from contextlib import contextmanager
from typing import Annotated

import httpx
import numpy as np
import psutil
import typer

from benchmarks import results
from benchmarks.limit_queries import QUERIES
from benchmarks.limit_requests import (
    DOCUMENT_COUNT,
    LONG_DOCUMENT_BYTES,
    RANK,
    REPEATED_SENTENCE,
    WORD_COUNT,
    WORDS,
)
from benchmarks.limit_scenarios import SCENARIOS
from benchmarks.limit_writes import WRITES
from benchmarks.measurement import collect_samples, sample_private_memory, time_call
from benchmarks.server import start_service
from eigenstream.app.writes.sentence_deletion import MAX_DELETED_RECORDS
from harness.api import ModelApi

REQUESTS = QUERIES | WRITES
NAMES = (*REQUESTS, *SCENARIOS)
MEMORY_CAP_BYTES = 2 * 10**9
_WORDS_PER_TEXT = 20
_PROBE_INTERVAL_S = 0.05


def _create_model(service, name):
    """Create the model that a request's path names. Each word is in ten texts."""
    rng = np.random.default_rng(0)
    word_ids = rng.permutation(np.arange(DOCUMENT_COUNT * _WORDS_PER_TEXT) % WORD_COUNT)
    word_lists = np.array(WORDS)[word_ids].reshape(DOCUMENT_COUNT, -1).tolist()
    texts = list(map(" ".join, word_lists))
    match name:
        case "documents":
            api = ModelApi(service.http, name=name).create(rank=RANK, tolerance=0.5)
            records = [{"text": text, "metadata": {"number": index}} for index, text in enumerate(texts)]
            records.append({"id": "long", "text": "w1  " * (LONG_DOCUMENT_BYTES // 4), "learn": False})
        case "ngrams":
            api, records = ModelApi(service.http, "sentences", name).create(kind=name), texts
        case "pairs":
            api = ModelApi(service.http, "pairs", name).create(kind=name)
            records = [{"left": user, "right": items} for user, items in zip(WORDS, word_lists, strict=False)]
        case "repeats":
            api = ModelApi(service.http, "sentences", name).create(kind="ngrams")
            records = [REPEATED_SENTENCE] * MAX_DELETED_RECORDS
        case "controls":
            # JSON takes six bytes for each control character.
            api = ModelApi(service.http, name=name).create(rank=2)
            records = ["w1 " + "\x01" * (LONG_DOCUMENT_BYTES - 3)]
        case _:
            ModelApi(service.http, name=name).create(rank=2)
            return
    api.write(records)
    api.wait_until_settled()


@contextmanager
def sample_latency(service, path):
    """Collect the latencies of ``GET path``, in seconds."""
    with collect_samples(
        lambda: service.http.get(path).elapsed.total_seconds(), _PROBE_INTERVAL_S
    ) as samples:
        yield samples


def _prepare_trial(name, service, api_server):
    """Return a function that tries the limit ``name``, and returns the outcome."""
    if request := REQUESTS.get(name):
        content = request.encode_body()
        return lambda: request.classify_response(request.send_content(service, content))

    def run_scenario():
        try:
            SCENARIOS[name](service, api_server)
        except (AssertionError, httpx.HTTPError) as error:
            return f"FAILED: {error!r:.200}"
        return "correct"

    return run_scenario


def try_limit(name, service, api_server):
    """Return the outcome, the time, the peak private memory and the slowest health check."""
    run_trial = _prepare_trial(name, service, api_server)
    with sample_private_memory(api_server) as megabytes, sample_latency(service, "/healthz") as latencies:
        duration_s, outcome = time_call(run_trial, 1)
    durations = map(results.format_duration, (duration_s, max(latencies, default=0)))
    return outcome, max(megabytes, default=0.0), *durations


def _list_model_names(limit_names):
    paths = (REQUESTS[name].path for name in limit_names if name in REQUESTS)
    return dict.fromkeys(["documents", "sink", *(path.partition("/")[0] or "documents" for path in paths)])


def measure_limits(names=NAMES):
    yield "Limit", "Outcome", "Peak MB", "Time", "Slowest `/healthz`"
    with start_service() as (service, worker):
        for model_name in _list_model_names(names):
            _create_model(service, model_name)
        api_server = worker.parent()
        api_server.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP_BYTES, psutil.RLIM_INFINITY))
        for name in names:
            yield name, *try_limit(name, service, api_server)


def main(names: Annotated[list[str], typer.Argument(help=f"Any of {', '.join(NAMES)}.")]):
    for row in measure_limits(names):
        print(results.format_row(row), flush=True)


JOBS = {"limits": lambda _: measure_limits()}

if __name__ == "__main__":
    typer.run(main)
