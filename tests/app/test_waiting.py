"""A write that is in the log is acknowledged, even if its caller cannot wait until it is applied."""

import asyncio

import httpx
import pytest

from eigenstream.errors import UnavailableError
from eigenstream.schemas.settings import DocumentSettings


async def write_and_wait(app):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
        return await http.post("/v1/models/m/documents", params={"wait": True}, json={"text": "ink"})


@pytest.mark.parametrize(("outcome", "expected_status"), [("recovery", 200), ("shutdown", 202)])
def test_store_outage_during_wait_does_not_request_retry(app, catalog, monkeypatch, outcome, expected_status):
    catalog.create_model("m", DocumentSettings())
    manifest, get_manifest, failures = catalog.get_manifest("m"), catalog.get_manifest, []

    def get_manifest_or_fail(name):
        if catalog.log.wal.get_status(manifest.stream).head == 0:
            return get_manifest(name)
        failures.append(name)
        if len(failures) == 3 and outcome == "recovery":
            catalog.store.get_version_store(name).commit_version(manifest.create_successor(offset=1))
            monkeypatch.undo()
        elif len(failures) == 3:
            catalog.shutdown_event.set()
        raise UnavailableError("the store is unreachable")

    monkeypatch.setattr(catalog, "get_manifest", get_manifest_or_fail)
    response = asyncio.run(write_and_wait(app))
    assert (response.status_code, response.json()["accepted"], len(failures)) == (expected_status, 1, 3)
