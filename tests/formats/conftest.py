import json
import tarfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.conftest import start_redis
from tests.support.forks import ForkedService


class Deployment(NamedTuple):
    """A copy of a format 1 bundle, with a service on it that has no process running yet."""

    directory: Path
    service: ForkedService
    recording: dict


@pytest.fixture(params=["sqlite", "redis"])
def log_backend(request):
    return request.param


@pytest.fixture
def deployment(log_backend, tmp_path):
    with tarfile.open(Path(__file__).parent / f"format-1/{log_backend}.tar.xz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    with ExitStack() as stack:
        redis_url = None
        if log_backend == "redis":
            redis_url = stack.enter_context(closing(start_redis(tmp_path / "redis"))).url
        service = stack.enter_context(closing(ForkedService(tmp_path / "data", redis_url)))
        yield Deployment(tmp_path, service, json.loads((tmp_path / "recording.json").read_text()))
