"""A Redis primary that is replaced by its replica loses nothing that was acknowledged."""

from contextlib import closing

import pytest
import redis as redis_library

from harness.api import NDJSON, ModelApi, assert_problem, assert_success, encode_ndjson
from harness.processes import find_free_port, wait_until
from tests.conftest import start_redis
from tests.faults.kills import fail_over_at_random
from tests.faults.writers import RetryingWriter, wait_for_progress, write_in_background
from tests.support.forks import ForkedService
from tests.support.replication import ReplicatedRedis, Sentinel


@pytest.fixture
def replicated(tmp_path):
    with closing(start_redis(tmp_path / "redis", ReplicatedRedis)) as servers:
        yield servers


@pytest.fixture
def service(replicated, tmp_path):
    with closing(ForkedService(tmp_path / "data", replicated.url)) as service:
        yield service


def create_documents(*ids):
    return [{"id": document_id, "text": f"about {document_id}"} for document_id in ids]


def test_random_failovers_neither_lose_nor_duplicate_records(service, replicated):
    for writer in fail_over_at_random(service, replicated, failover_count=4, seed=0):
        writer.assert_exactly_once()


@pytest.mark.parametrize("closes_connections", [True, False])
def test_open_stream_is_not_acknowledged_at_offsets_that_the_worker_has_passed(
    service, replicated, closes_connections
):
    service.start("api")
    service.start("worker")
    model = ModelApi(service.http).create()

    def generate_body():
        yield encode_ndjson(create_documents("first"))
        wait_until(lambda: model.get()["observations"] == 1)
        replicated.replica.execute_command("REPLICAOF", "NO", "ONE")
        wait_until(lambda: replicated.primary.execute_command("INFO")["connected_slaves"] == 0)
        model.write(create_documents("a", "b", "c"))
        replicated.promote_replica()
        if closes_connections:
            replicated.address.disconnect_all()
        else:
            replicated.replica.execute_command("REPLICAOF", "127.0.0.1", replicated.primary.port)
        yield encode_ndjson(create_documents("second", "third"))

    assert assert_problem(model.send(generate_body()), 503)["accepted"] == 1
    wait_until(lambda: model.send(encode_ndjson(create_documents("second", "third"))).status_code == 200)
    assert model.wait_until_settled()["observations"] == 6


def test_unreplicated_write_is_neither_acknowledged_nor_applied(service, replicated):
    service.start("api")
    service.start("worker")
    model = ModelApi(service.http, "pairs").create(kind="pairs")
    body, headers = encode_ndjson([{"left": "tea", "right": "milk"}]), NDJSON | {"Idempotency-Key": "once"}
    replicated.link.is_forwarding.clear()
    # The second attempt finds the idempotency record of the first.
    for _ in range(2):
        assert "no replica" in assert_problem(model.send(body, headers, wait=False), 503)["detail"]
    assert model.get()["observations"] == 0
    replicated.fail_over()
    wait_until(lambda: model.send(body, headers).status_code == 200)
    assert model.wait_until_settled()["observations"] == 1


def test_demoted_primary_is_dropped_although_its_connections_stay_open(service, replicated):
    service.start("api")
    service.start("worker")
    writer = RetryingWriter(service.http, "pairs")
    writer.write()
    writer.assert_exactly_once()
    replicated.promote_replica()
    replicated.attach_replica(replicated.link.port)
    writer.write()
    writer.assert_exactly_once()
    assert_success(service.http.get("/readyz"))


@pytest.mark.parametrize("fault", ["crash", "forced failover"])
def test_sentinel_url_follows_the_primary(replicated, tmp_path, fault):
    replicated.attach_replica(replicated.primary.port)
    with closing(Sentinel(tmp_path, replicated.primary.port)) as sentinel:
        # Nothing listens at the first address.
        url = f"redis+sentinel://127.0.0.1:{find_free_port()},127.0.0.1:{sentinel.port}/eigen/0"
        with closing(ForkedService(tmp_path / "data", url)) as service:
            service.start("api")
            service.start("worker")
            writer = RetryingWriter(service.http, "pairs")
            with write_in_background([writer]):
                wait_for_progress(writer)
                if fault == "crash":
                    replicated.primary.close()
                else:
                    wait_until(
                        lambda: sentinel.client.sentinel_failover("eigen"),
                        tolerate=redis_library.ResponseError,
                    )
                wait_until(
                    lambda: sentinel.client.sentinel_master("eigen")["port"] == replicated.replica.port
                )
                wait_for_progress(writer)
            writer.assert_exactly_once()
