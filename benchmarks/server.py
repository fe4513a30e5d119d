"""Start a service, load models into it, and run commands against it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from eigenstream.models import registry
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.storage.store import Store
from harness.api import ModelApi, assert_success
from harness.processes import RedisServer, Service

_CHUNK_BYTES = 1 << 20
_POLL_INTERVAL_S = 0.02


@contextmanager
def create_service(use_redis=False, **options):
    """Yield a ``Service`` with an empty data directory and log, none of whose commands has started."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis_url = stack.enter_context(closing(RedisServer(directory / "redis"))).url if use_redis else None
        yield stack.enter_context(closing(Service(directory / "data", redis_url, **options)))


@contextmanager
def start_service(use_redis=False):
    """Yield a new ``eigenstream serve`` with an empty data directory, and its worker process."""
    with create_service(use_redis) as service:
        [worker] = psutil.Process(service.start("serve").pid).children()
        yield service, worker


@contextmanager
def open_command_line(url):
    """Yield a function that runs a command against the service at ``url``, and a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"EIGENSTREAM_URL": url, "EIGENSTREAM_STATE_DIR": directory}

        def run_command(*arguments):
            command = [sys.executable, "-m", "eigenstream", *map(str, arguments)]
            subprocess.run(command, check=True, capture_output=True, env=environment)

        yield run_command, Path(directory)


def iter_chunks(*bodies):
    """Yield ``bodies`` in chunks, because httpx copies the rest of a chunk after every partial send."""
    for body in bodies:
        for offset in range(0, len(body), _CHUNK_BYTES):
            yield body[offset : offset + _CHUNK_BYTES]


def load_model(service, *bodies, kind="documents", **settings):
    """POST ``bodies`` to a new model, and return its API and its report once it can be queried.

    The report is polled, because ``convergence?wait`` would start the refinement early.
    """
    api = ModelApi(service.http, KIND_SPECS[kind].route).create(kind=kind, **settings)
    assert_success(api.send(iter_chunks(*bodies), wait=False))
    while (
        (report := api.get("convergence"))["backlog"] or report["unlearned"] or report["state"] == "refining"
    ):
        time.sleep(_POLL_INTERVAL_S)
    if settings.get("store", True):
        report = api.poll_until_converged()
        if kind == "documents":
            assert api.search_scores("the people of the world")
        else:
            assert api.post_query("next")["candidates"]
    return api, report


def open_stored_model(service, api):
    """Open the latest version of the model of ``api`` in this process."""
    return open_model(service.data_dir, api.name)


def open_model(data_directory, name):
    manifest, parts = Store(data_directory).get_version_store(name).open_latest()
    return registry.restore_model(manifest.settings, manifest.scalar_state, parts)
