"""Model metrics while a model is corrupt or the log is unavailable."""

from contextlib import closing, contextmanager

import pytest

from eigenstream.app.catalog import Catalog
from eigenstream.app.metrics.models import ModelMetrics
from eigenstream.app.metrics.scraping import create_registry
from eigenstream.errors import UnavailableError
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_storage


@contextmanager
def open_metrics(**settings):
    store, log = open_storage(ServiceSettings(**settings))
    with closing(log):
        catalog = Catalog(store, log, 10)
        yield catalog, create_registry(ModelMetrics(catalog)).get_sample_value
        catalog.shutdown_event.set()


def test_corrupt_model_is_reported_as_failed_beside_others(tmp_path):
    with open_metrics(data_dir=tmp_path) as (catalog, get_value):
        for name in ("corrupt", "intact"):
            catalog.create_model(name, DocumentSettings())
        [manifest_path] = tmp_path.glob("models/corrupt/versions/*.json")
        manifest_path.unlink()
        manifest_path.write_text("{")
        assert get_value("eigenstream_model_state", {"model": "corrupt", "state": "failed"}) == 1
        assert get_value("eigenstream_model_state", {"model": "intact", "state": "empty"}) == 1


def test_unavailable_log_sets_storage_up_to_zero(tmp_path, private_redis):
    with open_metrics(data_dir=tmp_path, redis=private_redis.url) as (catalog, get_value):
        catalog.create_model("tickets", DocumentSettings())
        assert get_value("eigenstream_storage_up") == 1
        private_redis.close()
        assert get_value("eigenstream_storage_up") == 0
        assert get_value("eigenstream_model_backlog_records", {"model": "tickets"}) is None


def test_rejected_redis_password_appears_in_no_error_or_log(tmp_path, private_redis, caplog):
    url = private_redis.url.replace("//", "//someone:s3cr3t@")
    with open_metrics(data_dir=tmp_path, redis=url) as (catalog, get_value):
        assert get_value("eigenstream_storage_up") == 0
        with pytest.raises(UnavailableError, match="password") as raised:
            catalog.log.ping()
    assert "s3cr3t" not in f"{raised.value} {caplog.text}"
