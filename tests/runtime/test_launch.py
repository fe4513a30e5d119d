"""One ``serve`` as an operator would run it: keys, two API servers, metrics and logs.

The last test stops it.
"""

import json
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.api import ModelApi, assert_problem, assert_success
from harness.processes import Service, find_free_port, wait_until
from tests.support.corpora import PRINTER_DOCUMENTS

WRITE_KEY, READ_KEY, USER_TEXT = "writers-secret", "readers-secret", "unmentionable"
COMMAND = (sys.executable, "-m", "eigenstream")


def create_auth_headers(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("launch")
    redirected_command = ("sh", "-c", 'exec "$@" > "$4.out" 2> "$4.log"', "sh", *COMMAND)
    with closing(Service(directory / "data", program=redirected_command)) as service:
        options = ["--processes", "2", "--demo", "--api-key", WRITE_KEY, "--read-only-key", READ_KEY]
        service.process = service.start("serve", *options)
        service.http.headers.update(create_auth_headers(WRITE_KEY))
        yield service


def find_child(service, name):
    children = psutil.Process(service.process.pid).children()
    [process] = [process for process in children if f'[["{name}"' in process.cmdline()[-1]]
    return process


@contextmanager
def pause_process(service, process):
    try:
        service.pause(process)
        yield
    finally:
        process.resume()


def parse_samples(response):
    assert response.status_code == 200
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def select_values(samples, name, key_label, **labels):
    return {
        sample.labels[key_label]: sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    }


def test_demo_is_loaded_with_api_key(service):
    wait_until(lambda: "demo is ready" in (service.data_dir.parent / "serve.out").read_text())
    models = assert_success(service.http.get("/v1/models"))["models"]
    assert [model["observations"] > 1000 for model in models] == [True, True, False, True]


def test_keys_control_read_and_write_access(service):
    model = ModelApi(service.http)
    model.write([*PRINTER_DOCUMENTS, {"id": USER_TEXT, "text": USER_TEXT}])
    with httpx.Client(base_url=service.url, trust_env=False) as client:
        response = client.get("/metrics")
        assert_problem(response, 401, "unauthorized")
        assert response.headers["WWW-Authenticate"] == "Bearer"
        assert_problem(client.get("/healthz", headers={"Host": "other.example"}), 403, "foreign_host")
        client.headers.update(create_auth_headers(READ_KEY))
        assert assert_success(client.post(f"{model.path}/search", json={"query": USER_TEXT}))["hits"]
        assert assert_success(client.get(f"{model.path}/documents/{USER_TEXT}"))["text"] == USER_TEXT
        assert_problem(client.delete(model.path), 403, "forbidden")


def test_small_query_is_authenticated_and_counted(service):
    model = ModelApi(service.http)
    model.write(PRINTER_DOCUMENTS)
    with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http:

        def post_projection(headers):
            return http.post(f"{model.path}/project", json={"inputs": ["ink"]}, headers=headers)

        # The first request maps the model, and the second finds it in the cache.
        assert assert_success(post_projection(create_auth_headers(READ_KEY))) == assert_success(
            post_projection(create_auth_headers(READ_KEY))
        )
        assert_problem(post_projection({}), 401, "unauthorized")
        assert_problem(
            post_projection(create_auth_headers(READ_KEY) | {"Origin": "http://other.example"}),
            403,
            "foreign_origin",
        )
    samples = parse_samples(service.http.get("/metrics"))
    request_counts = select_values(
        samples, "eigenstream_requests_total", "process", route="/v1/models/{name}/project"
    )
    assert sum(request_counts.values()) == 2


def test_rejection_does_not_wait_for_body(service):
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=60) as connection:
        connection.sendall(
            b"POST /v1/models/m/documents HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n"
        )
        assert connection.recv(1024).startswith(b"HTTP/1.1 401")


def test_keys_are_absent_from_child_arguments_and_worker_environment(service):
    worker = find_child(service, "worker")
    assert "secret" not in repr([worker.cmdline(), find_child(service, "api-2").cmdline()])
    assert WRITE_KEY not in repr(worker.environ())


def test_scrape_covers_models_and_all_processes(service):
    model = ModelApi(service.http)
    model.write(PRINTER_DOCUMENTS)
    report = model.wait_until_settled()
    samples = parse_samples(service.http.get("/metrics"))
    assert select_values(samples, "eigenstream_process_up", "process") == {
        "api-1": 1,
        "api-2": 1,
        "worker": 1,
    }
    if sys.platform == "linux":
        assert select_values(samples, "process_resident_memory_bytes", "process")["worker"] > 10 << 20
    assert (
        select_values(samples, "eigenstream_records_applied_total", "process", kind="documents")["worker"]
        >= 3
    )
    expected = {"applied_records_total": 3, "backlog_records": 0, "residual": report["residual"]}
    for name, value in expected.items():
        assert select_values(samples, f"eigenstream_model_{name}", "model")[model.name] == value
    assert select_values(samples, "eigenstream_model_state", "state", model=model.name)["converged"] == 1
    service.http.delete(model.path)
    assert model.name not in service.http.get("/metrics").text


def test_paused_worker_is_reported_down_with_backlog(service):
    model = ModelApi(service.http)
    with pause_process(service, find_child(service, "worker")):
        model.write(PRINTER_DOCUMENTS, wait=False)
        samples = parse_samples(service.http.get("/metrics"))
    assert select_values(samples, "eigenstream_process_up", "process")["worker"] == 0
    expected = {"accepted_records_total": 3, "applied_records_total": 0, "backlog_records": 3}
    for name, value in expected.items():
        assert select_values(samples, f"eigenstream_model_{name}", "model")[model.name] == value


def test_requests_are_counted_per_api_server(service):
    for count, other_process in ((2, find_child(service, "api-2")), (3, psutil.Process(service.process.pid))):
        with (
            pause_process(service, other_process),
            httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http,
        ):
            for number in range(count):
                assert_problem(
                    http.get(f"/v1/models/none/terms/{number}", headers=create_auth_headers(READ_KEY)), 404
                )
            # A request is counted after its response, and before the next on its connection.
            assert_problem(http.get("/v1/models"), 401)
    samples = parse_samples(service.http.get("/metrics"))
    route = "/v1/models/{name}/terms/{term}"
    for name in ("eigenstream_requests_total", "eigenstream_request_duration_seconds_count"):
        assert select_values(samples, name, "process", route=route) == {"api-1": 2, "api-2": 3}


def test_client_cannot_add_label_value(service):
    service.http.request("PROPFIND", f"/{USER_TEXT}")
    response = service.http.get("/metrics")
    assert USER_TEXT not in response.text
    assert select_values(parse_samples(response), "eigenstream_requests_total", "route", method="other") == {
        "none": 1
    }


@pytest.mark.parametrize("conflict", ["directory", "port"])
def test_second_service_on_same_directory_or_port_is_rejected(service, tmp_path, conflict):
    directory = service.data_dir if conflict == "directory" else tmp_path
    port = httpx.URL(service.url).port if conflict == "port" else 0
    command = [*COMMAND, "serve", "--data-dir", directory, "--port", str(port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    remedy = "--data-dir" if conflict == "directory" else "--port"
    assert re.fullmatch(f"eigenstream: .*already.*{remedy}.*\n", result.stderr)


def test_standalone_worker_serves_metrics_with_key(service):
    port = find_free_port()
    worker = service.start("worker", "--metrics-port", str(port), "--read-only-key", READ_KEY)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
        wait_until(lambda: assert_success(http.get("/healthz")), tolerate=httpx.TransportError)
        assert_problem(http.get("/metrics"), 401)
        samples = parse_samples(http.get("/metrics", headers=create_auth_headers(READ_KEY)))
    assert select_values(samples, "eigenstream_process_up", "process") == {"worker": 1}
    worker.terminate()
    assert worker.wait() == 0


def test_monitoring_page_lists_every_metric(service):
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    exposed = re.findall(r"^# TYPE (eigenstream_\w+)", service.http.get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"^\| `(eigenstream_\w+)`", page, re.MULTILINE)) == set(exposed)


def test_shutdown_ends_all_processes_and_log_has_no_secrets(service):
    children = psutil.Process(service.process.pid).children()
    service.process.terminate()
    assert service.process.wait() == 0
    assert [process.is_running() for process in children] == [False] * 2
    log = (service.data_dir.parent / "serve.log").read_text()
    records = [json.loads(line) for line in log.splitlines()]
    assert {record["process"] for record in records} == {"api-1", "api-2", "worker"}
    assert {record["process"] for record in records if record["event"] == "Shutting down"} == {
        "api-1",
        "api-2",
    }
    assert not any(secret in log for secret in (WRITE_KEY, READ_KEY, USER_TEXT))
