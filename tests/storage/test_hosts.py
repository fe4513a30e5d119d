"""Two API servers and two workers with no shared directory, on Redis Cluster and S3."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import copy
from threading import Event
from typing import NamedTuple

import pytest

from harness.api import NDJSON, ModelApi, assert_problem, assert_success, encode_ndjson
from harness.processes import wait_until
from tests.support import streams
from tests.support.examples import (
    collect_responses,
    create_handle,
    create_trained_model,
    generate_records,
    get_snapshot_handle,
    take_snapshot,
)
from tests.support.forks import ForkedService


class Hosts(NamedTuple):
    api_servers: list
    workers: list
    """Pairs of a service and its process."""
    bucket: object


@pytest.fixture(scope="module")
def hosts(seaweed, redis_cluster, tmp_path_factory):
    url = seaweed.generate_url()
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        seaweed.configure_environment(monkeypatch)
        data_directories = [tmp_path_factory.mktemp("host") / "data" for _ in range(4)]
        services = [
            stack.enter_context(closing(ForkedService(path, redis_cluster.url))) for path in data_directories
        ]
        commands = ["api", "api", "worker", "worker"]
        processes = [
            service.start(command, "--store", url)
            for service, command in zip(services, commands, strict=True)
        ]
        yield Hosts(
            services[:2], list(zip(services[2:], processes[2:], strict=True)), seaweed.create_client(url)
        )


def route_through(api_server, model):
    """Return a handle on ``model`` that sends its requests to ``api_server``."""
    handle = copy(model)
    handle.http = api_server.http
    return handle


def test_write_acknowledged_by_one_api_server_is_visible_through_another(hosts):
    model = create_handle(None, "documents")
    handles = [route_through(api_server, model) for api_server in hosts.api_servers]
    for index in range(6):
        writer, reader = handles[index % 2], handles[1 - index % 2]
        writer.write([{"id": "a", "text": f"ticket {index}"}])
        assert reader.get("documents/a")["text"] == f"ticket {index}"
        if index % 3:
            settled_version = reader.wait_until_settled()["version"]
            assert writer.get()["version"] >= settled_version


def test_steps_reach_every_api_server(hosts):
    writer = streams.create_converged_model(ModelApi(hosts.api_servers[0].http))
    assert streams.learn_new_topic(writer)["residual_estimated"]
    assert streams.has_learned_new_topic(route_through(hosts.api_servers[1], writer))


def test_snapshots_exports_imports_and_deletion_span_hosts(hosts):
    first_server, second_server = hosts.api_servers
    model, imported_model = (
        create_trained_model(first_server.http, "documents"),
        create_handle(second_server.http, "documents"),
    )
    expected_responses = collect_responses(model, "documents")
    take_snapshot(model)
    model.write(generate_records("documents", seed=1))
    snapshot = get_snapshot_handle(route_through(second_server, model), "jan")
    assert collect_responses(snapshot, "documents") == expected_responses

    archive = second_server.http.get(f"{snapshot.path}/export", params={"format": "archive"}).content
    assert_success(second_server.http.post(f"{imported_model.path}/import", content=archive))
    assert collect_responses(route_through(first_server, imported_model), "documents") == expected_responses

    unqueried_model = route_through(first_server, create_handle(None, "documents"))
    unqueried_model.write(generate_records("documents"))
    assert unqueried_model.name in [
        entry["name"] for entry in assert_success(second_server.http.get("/v1/models"))["models"]
    ]
    assert not list(second_server.data_dir.glob(f"cache/copies/*{unqueried_model.name}*"))

    assert second_server.http.delete(model.path).status_code == 204
    assert_problem(first_server.http.get(model.path), 404, "model_not_found")
    model_prefix = f"models/{model.name}"
    wait_until(
        lambda: all("/versions/" in entry["path"] for entry in hosts.bucket.list(model_prefix).collect())
    )


def test_worker_death_neither_loses_nor_duplicates_records(hosts):
    """Documents without ids, pairs and sentences are all counted again if they are applied again."""
    models = {
        kind: create_handle(hosts.api_servers[0].http, kind) for kind in ("documents", "pairs", "ngrams")
    }
    sent_counts, stop_event = Counter(), Event()

    def create_batch(kind):
        return [{"left": "a", "right": "b"} if kind == "pairs" else {"text": "a b"}] * 5

    def write_until_stopped(kind):
        while not stop_event.is_set():
            handle = route_through(hosts.api_servers[sent_counts[kind] % 2], models[kind])
            sent_counts[kind] += assert_success(
                handle.send(encode_ndjson(create_batch(kind)), NDJSON, wait=False)
            )["accepted"]
            stop_event.wait(0.02)

    def has_cached_a_model(service):
        copies = (service.data_dir / "cache/copies").glob("*")
        return any(model.name in path.name for path in copies for model in models.values())

    def wait_for_progress():
        """Wait until every model has applied writes that have not been sent yet."""
        for kind, threshold in {kind: sent_counts[kind] + 5 for kind in models}.items():
            wait_until(lambda kind=kind, threshold=threshold: models[kind].get()["observations"] > threshold)

    for kind, model in models.items():
        model.create(kind=kind, rank=2)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(write_until_stopped, kind) for kind in models]
        try:
            wait_for_progress()
            service, process = next(worker for worker in hosts.workers if has_cached_a_model(worker[0]))
            service.kill(process)
            wait_for_progress()
        finally:
            stop_event.set()
    for future in futures:
        future.result()
    for kind, model in models.items():
        assert model.wait_until_settled()["backlog"] == 0
        assert [route_through(server, model).get()["observations"] for server in hosts.api_servers] == [
            sent_counts[kind]
        ] * 2
    assert not any((host.data_dir / "models").exists() for host in [*hosts.api_servers, service])
