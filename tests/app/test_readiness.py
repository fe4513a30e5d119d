"""The readiness probe fails when the store or the log cannot accept a write, and writes agree with it."""

import asyncio
import shutil
from contextlib import closing
from io import BytesIO

import pytest

from eigenstream.app.catalog import Catalog
from eigenstream.app.request_body.decoding import BodyFormat
from eigenstream.app.routes.health import check_readiness
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.errors import StoreFullError, UnavailableError
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage
from eigenstream.storage.disk_space import MIN_FREE_BYTES_FOR_APPEND
from eigenstream.storage.log.sqlite_log import SqliteLog
from eigenstream.storage.store import Store
from tests.support.http_proxy import ProxyResponse


def test_readiness_takes_one_request_and_fails_with_the_store(open_s3_store, s3_proxy, tmp_path):
    with closing(SqliteLog(ServiceSettings(data_dir=tmp_path))) as log:
        catalog = Catalog(open_s3_store(), log, max_models=1)
        s3_proxy.requests.clear()
        assert (asyncio.run(check_readiness(catalog)).status, len(s3_proxy.requests)) == ("ok", 1)
        s3_proxy.handler = lambda _: ProxyResponse(403)
        with pytest.raises(UnavailableError, match="the store") as raised:
            asyncio.run(check_readiness(catalog))
        assert raised.value.code == "store_unavailable"


def test_readiness_fails_without_data_directory(tmp_path):
    (directory := tmp_path / "data").mkdir()
    with closing(SqliteLog(ServiceSettings(data_dir=tmp_path))) as log:
        catalog = Catalog(Store(directory), log, max_models=1)
        assert asyncio.run(check_readiness(catalog)).status == "ok"
        shutil.rmtree(directory)
        with pytest.raises(UnavailableError, match="data directory data is missing"):
            asyncio.run(check_readiness(catalog))


def fake_free_space(monkeypatch, get_free_bytes):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=get_free_bytes()))


def write_text(catalog, name, text=b"ink"):
    request = WriteRequest(catalog, name, "documents", None)
    request.run(BytesIO(text), BodyFormat.from_headers("text/plain", None))
    return request.written


def test_readiness_probe_frees_disk_space_by_truncating_wal(catalog, tmp_path, monkeypatch):
    write_text(catalog, "m", b"ink " * 100_000)
    wal_path = tmp_path / "log.sqlite-wal"
    # The probe's own write takes a few pages of the WAL.
    headroom_bytes = 100_000
    assert wal_path.stat().st_size > headroom_bytes
    fake_free_space(monkeypatch, lambda: MIN_FREE_BYTES_FOR_APPEND + headroom_bytes - wal_path.stat().st_size)
    assert asyncio.run(check_readiness(catalog)).status == "ok"


def test_full_data_disk_fails_both_readiness_and_writes(redis_url, tmp_path, monkeypatch):
    store, log = open_storage(ServiceSettings(data_dir=tmp_path, redis=redis_url))
    with closing(log):
        catalog = Catalog(store, log, max_models=2)
        catalog.create_model("existing", DocumentSettings())
        fake_free_space(monkeypatch, lambda: MIN_FREE_BYTES_FOR_APPEND - 1)
        with pytest.raises(UnavailableError) as raised:
            asyncio.run(check_readiness(catalog))
        assert raised.value.code == "disk_full"
        for name in ("existing", "new"):
            with pytest.raises(StoreFullError):
                write_text(catalog, name)
        assert catalog.reader.get_latest_manifest("new") is None
        monkeypatch.undo()
        assert write_text(catalog, "existing").offset == 1
