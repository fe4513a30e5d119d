import gc
import itertools
from contextlib import ExitStack, closing
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from eigenstream.app.catalog import Catalog
from eigenstream.app.server import create_app
from eigenstream.config import DEFAULT_CONFIG
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage, open_store
from harness.api import ModelApi
from harness.processes import RedisCluster, RedisServer
from tests.support.forks import ForkedService
from tests.support.http_proxy import HttpProxy
from tests.support.programs import require
from tests.support.seaweed import Seaweed

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    # At the default threshold, the collector repeatedly traverses the imported libraries.
    gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def start_redis(directory, server_class=RedisServer):
    require("redis-server", "Redis")
    return server_class(directory)


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with closing(start_redis(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "redis"])
def redis_url(request):
    """Each log backend's URL; None for the embedded log."""
    return None if request.param == "sqlite" else request.getfixturevalue("shared_redis").url


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with closing(start_redis(tmp_path_factory.mktemp("cluster"), RedisCluster)) as cluster:
        yield cluster


@pytest.fixture
def private_redis(tmp_path):
    """A Redis server that the test may kill or flush."""
    with closing(start_redis(tmp_path / "redis")) as server:
        yield server


@pytest.fixture(scope="session")
def get_shared_service(tmp_path_factory):
    """A function from a log's URL to its service. A parametrized fixture would restart it for every file."""
    with ExitStack() as stack:

        @cache
        def start_service(redis_url):
            data_dir = tmp_path_factory.mktemp("service") / "data"
            service = stack.enter_context(closing(ForkedService(data_dir, redis_url)))
            service.configure(lease_ttl_s=DEFAULT_CONFIG.lease_ttl_s)
            service.start("worker")
            service.start("api")
            return service

        yield start_service


@pytest.fixture(scope="session")
def service(redis_url, get_shared_service):
    return get_shared_service(redis_url)


@pytest.fixture
def model_api(service):
    """The API of a model that does not exist yet."""
    return ModelApi(service.http)


@pytest.fixture
def forked_service(redis_url, tmp_path):
    """A private service, with no process started."""
    with closing(ForkedService(tmp_path / "data", redis_url)) as service:
        yield service


@pytest.fixture
def catalog(tmp_path):
    """An in-process catalog on an empty data directory, without a worker."""
    store, log = open_storage(ServiceSettings(data_dir=tmp_path))
    with closing(log):
        catalog = Catalog(store, log, max_models=10)
        yield catalog
        catalog.shutdown_event.set()


@pytest.fixture
def app(catalog):
    """The ASGI app on ``catalog``, without a server."""
    app = create_app()
    app.state.catalog = catalog
    return app


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with closing(Seaweed(tmp_path_factory.mktemp("seaweed"))) as server:
        yield server


@pytest.fixture
def s3_proxy(seaweed, monkeypatch):
    """A proxy through which stores that are opened later reach S3."""
    with closing(HttpProxy(seaweed.port)) as proxy:
        seaweed.configure_environment(monkeypatch, proxy.server_port)
        yield proxy


@pytest.fixture
def open_s3_store(seaweed, monkeypatch, tmp_path):
    """A function that opens one bucket, each time from a new host. Its Redis URL is never used."""
    seaweed.configure_environment(monkeypatch)
    url, host_numbers = seaweed.generate_url(), itertools.count()

    def open_host(**settings):
        defaults = {
            "data_dir": tmp_path / f"host{next(host_numbers)}",
            "store": url,
            "redis": "redis://127.0.0.1",
        }
        return open_store(ServiceSettings(**defaults | settings))

    return open_host


@pytest.fixture(params=["filesystem", "s3"])
def open_test_store(request, tmp_path):
    """A function that opens one store as a new process would, for each backend."""
    if request.param == "s3":
        return request.getfixturevalue("open_s3_store")
    return lambda: open_store(ServiceSettings(data_dir=tmp_path / "data"))
