from contextlib import closing

import pytest

from tests.support.forks import ForkedService


@pytest.fixture(params=["sqlite", "redis"])
def redis(request):
    """Each log backend: a private Redis server, or None for the embedded log."""
    return request.getfixturevalue("private_redis") if request.param == "redis" else None


@pytest.fixture
def forked_service(redis, tmp_path):
    with closing(ForkedService(tmp_path / "data", redis and redis.url)) as service:
        yield service
