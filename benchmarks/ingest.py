"""Measure the command line's overhead: ``eigenstream ingest`` against one POST of the file by curl."""

import gzip
import subprocess
from functools import partial

import numpy as np

from benchmarks.measurement import time_call
from benchmarks.results import CURL_BASELINE, Comparison
from benchmarks.server import open_command_line, start_service
from harness.api import ModelApi

_ROUND_COUNT = 3


def _post_with_curl(url, model_name, path):
    options = ["-sS", "--fail", "--noproxy", "*", "-X", "POST", "-T", path]
    options += [
        "-HContent-Type: application/x-ndjson",
        *["-HContent-Encoding: gzip"] * (path.suffix == ".gz"),
    ]
    command = ["curl", *options, f"{url}/v1/models/{model_name}/documents"]
    subprocess.run(command, check=True, capture_output=True)


def _time_upload(service, upload, path, document_count):
    api = ModelApi(service.http)
    duration_s, _ = time_call(partial(upload, api.name, path), 1)
    report = api.get("convergence")
    assert report["observations"] + report["backlog"] == document_count, report
    # The next upload must start with an idle worker.
    api.wait_until_settled()
    service.http.delete(api.path).raise_for_status()
    return duration_s


def compare_ingest(corpus):
    """Alternate the two on one service, so that drift in the machine's speed affects both."""
    with start_service() as (service, _), open_command_line(service.url) as (run_command, directory):
        uploaders = partial(run_command, "ingest"), partial(_post_with_curl, service.url)
        for label, path, content in [
            ("a file", directory / "corpus.jsonl", corpus.ndjson),
            ("a gzipped file", directory / "corpus.jsonl.gz", gzip.compress(corpus.ndjson, compresslevel=6)),
        ]:
            path.write_bytes(content)
            durations = [
                [_time_upload(service, upload, path, len(corpus.texts)) for upload in uploaders]
                for _ in range(_ROUND_COUNT)
            ]
            yield Comparison(f"`ingest` of {label}", CURL_BASELINE, *np.median(durations, axis=0))


JOBS = {"ingest": compare_ingest}
