import uuid

import pytest

from eigenstream import Client


@pytest.fixture
def client(service):
    with Client(service.url, api_key="") as client:
        yield client


@pytest.fixture
def model(client):
    """Return a handle with an unused model name."""
    return client.model(f"m{uuid.uuid4().hex}")
