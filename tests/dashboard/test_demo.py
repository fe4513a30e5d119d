"""The models that ``serve --demo`` loads."""

import re
import shlex
import sys
from functools import cache
from types import SimpleNamespace

import httpx
import pytest
from typer.testing import CliRunner

from eigenstream.cli import build_app, demo
from eigenstream.cli.demo import load_demo
from tests.dashboard.page_objects import WRITE_KEY


@pytest.fixture(scope="module", autouse=True)
def parse_standard_library_once():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(demo, "read_standard_library", cache(demo.read_standard_library))
        yield


def test_demo_loads_once_and_prints_working_commands(authenticated_service, client, capsys):
    load_demo(authenticated_service.url, WRITE_KEY)
    output = capsys.readouterr().out
    assert f"{authenticated_service.url}/ " in output
    assert WRITE_KEY not in output
    assert "antigravity" not in sys.modules
    document_model = client.model("demo-docs")
    assert document_model.describe().observations > 2000
    output_by_command = {}
    for arguments in map(shlex.split, re.findall(r"^ +eigenstream (.+)", output, re.MULTILINE)):
        result = CliRunner().invoke(build_app(), arguments, env={"EIGENSTREAM_API_KEY": WRITE_KEY})
        assert (result.exit_code, result.stderr) == (0, ""), result.output
        output_by_command[arguments[0]] = result.stdout
    assert "bz2" in output_by_command["search"]
    assert "shutil.copy2" in output_by_command["similar"]
    assert "bytes" in output_by_command["next"]
    assert "xml" in output_by_command["trends"]

    document_model.update(rank=50)
    document_model.delete_document("bz2", wait=True)
    observation_counts = [model.observations for model in client.models()]
    load_demo(authenticated_service.url, WRITE_KEY)
    assert [model.observations for model in client.models()] == observation_counts
    assert capsys.readouterr().out == output


def test_demo_does_not_modify_existing_models_with_same_names(authenticated_service, client, capsys):
    client.model("demo-docs").create(rank=100, language="english")
    client.model("demo-words").create("pairs").add_pairs([("tea", "milk")], wait=True)
    load_demo(authenticated_service.url, WRITE_KEY)
    descriptions = [client.model(name).describe() for name in ("demo-docs", "demo-words")]
    assert [(model.kind, model.observations) for model in descriptions] == [("documents", 0), ("pairs", 1)]
    output = capsys.readouterr().out
    assert re.findall(r"^ +# .*?(demo-\w+)", output, re.MULTILINE) == ["demo-docs", "demo-words"]
    assert re.findall(r"^ +eigenstream \w+ (\S+)", output, re.MULTILINE) == ["demo-imports"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_feed_stops_when_its_model_is_deleted(client, monkeypatch, is_replaced):
    model = client.model("demo-docs").create(seed=demo._DEMO_SEED)

    def delete_model(_):
        model.delete()
        if is_replaced:
            model.create()

    monkeypatch.setattr(demo, "time", SimpleNamespace(sleep=delete_model))
    demo._feed_documents(model, [{"id": "bz2", "text": "Compress a file."}], rate=1)
    reports = [client.model(description.name).convergence() for description in client.models()]
    assert [(report.observations, report.backlog) for report in reports] == [(0, 0)] * is_replaced


def test_every_example_succeeds_while_documents_are_fed_gradually(authenticated_service, client, monkeypatch):
    document_counts = []
    monkeypatch.setattr(
        "eigenstream.cli.demo.time",
        SimpleNamespace(
            sleep=lambda _: document_counts.append(client.model("demo-docs").describe().observations)
        ),
    )
    load_demo(authenticated_service.url, WRITE_KEY, rate=1500)
    assert 100 < document_counts[0] < 300
    client.model("demo-docs").convergence(wait_s=60)
    assert client.model("demo-docs").describe().observations > 2000

    with httpx.Client(
        base_url=authenticated_service.url, headers={"Authorization": f"Bearer {WRITE_KEY}"}, timeout=60
    ) as http:
        archive = http.get("/v1/models/demo-imports/export?format=archive").content
        operations = [
            (path, method, operation)
            for path, methods in http.get("/openapi.json").json()["paths"].items()
            for method, operation in methods.items()
        ]
        # Deletions go first, since no example may depend on another.
        for path, method, operation in sorted(
            operations, key=lambda entry: entry[1] != "delete" and "delete" not in entry[0]
        ):
            required = [parameter for parameter in operation.get("parameters", ()) if parameter["required"]]
            values = {parameter["name"]: parameter["example"] for parameter in required}
            query = {
                parameter["name"]: parameter["example"]
                for parameter in required
                if parameter["in"] == "query"
            }
            content = operation.get("requestBody", {}).get("content")
            body = {}
            if content:
                body = (
                    {"content": archive}
                    if "application/x-tar" in content
                    else {"json": content["application/json"]["example"]}
                )
            with http.stream(method, path.format(**values), params=query, **body) as response:
                assert response.is_success, (operation["operationId"], response.read())
