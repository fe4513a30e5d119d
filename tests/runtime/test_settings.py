"""Options and variables: how they are read, which values are rejected, and their reference page."""

import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from eigenstream.cli import service
from eigenstream.cli.options import with_settings
from eigenstream.settings import ApiServerSettings, MetricsPortSettings, ServiceSettings, to_environment

SECRET = "s3cr3t"


def capture_api_settings(server_settings: ApiServerSettings, settings: ServiceSettings):
    """Take the options of ``api``, but open no port."""
    raise SystemExit((server_settings, settings))


def capture_worker_settings(server_settings: MetricsPortSettings):
    raise SystemExit((server_settings,))


def invoke_command(command, *arguments, **environment):
    """Return the settings that ``command`` received, or else its output."""
    cli = typer.Typer(rich_markup_mode=None)
    cli.command()(with_settings(command))
    result = CliRunner().invoke(cli, arguments, env=environment)
    settings = getattr(result.exception, "code", None)
    return settings if isinstance(settings, tuple) else result.output


@pytest.mark.parametrize(("value", "expected_port"), [("tcp://127.0.0.1:80", 8000), ("81", 81)])
def test_port_variable_of_kubernetes_service_is_ignored(monkeypatch, value, expected_port):
    monkeypatch.setenv("EIGENSTREAM_PORT", value)
    assert invoke_command(capture_api_settings)[0].port == expected_port


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "search.example"])
def test_non_loopback_host_requires_key(host):
    assert "needs an API key" in invoke_command(capture_api_settings, "--host", host, EIGENSTREAM_API_KEY="")
    assert "needs an API key" in invoke_command(
        capture_worker_settings, "--host", host, "--metrics-port", "9100"
    )
    assert invoke_command(capture_api_settings, "--host", host, "--api-key", SECRET)[0].host == host
    assert invoke_command(capture_worker_settings, "--host", host)[0].metrics_port is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_host_requires_no_key(host):
    assert not invoke_command(capture_api_settings, "--host", host)[0].has_keys


def test_keys_can_be_repeated_or_comma_separated():
    repeated = invoke_command(capture_api_settings, "--api-key", "a", "--api-key", "b,c")
    assert [key.get_secret_value() for key in repeated[0].api_key] == ["a", "b", "c"]
    assert invoke_command(capture_api_settings, EIGENSTREAM_API_KEY="a, b,c") == repeated


def test_settings_round_trip_through_environment():
    options = "--api-key a,b --read-only-key c --allowed-host x.example --accept-lossy-redis --processes 3"
    parent = invoke_command(
        capture_api_settings,
        *options.split(),
        "--data-dir",
        "my data",
        "--redis",
        "redis://:p%2F@localhost/1",
    )
    assert parent[1].accept_lossy_redis
    assert invoke_command(capture_api_settings, **to_environment(*parent)) == parent


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--api-key", f"{SECRET} é"], "printable ASCII"),
        (["--api-key", ""], "printable ASCII"),
        (["--api-key", SECRET, "--read-only-key", SECRET], "both"),
        (["--api-key", SECRET, "--port", "70000"], "--port"),
        (["--allowed-host", "https://search.example"], "name alone"),
        (["--redis", f"redis://:{SECRET}/x@localhost"], "percent-encoded"),
        (["--redis", f"redis://{SECRET}:12#34@localhost"], "percent-encoded"),
        (["--redis", f"redis://:[{SECRET}]@localhost"], "percent-encoded"),
        (["--redis", f"redis://localhost:{SECRET}"], "percent-encoded"),
    ],
)
def test_error_names_remedy_and_hides_secret(arguments, remedy):
    output = invoke_command(capture_api_settings, *arguments)
    assert remedy in output
    assert SECRET not in output


def test_help_and_repr_hide_secrets():
    environment = {"EIGENSTREAM_API_KEY": SECRET, "EIGENSTREAM_REDIS": f"redis://:{SECRET}@localhost"}
    assert "--api-key" in (output := invoke_command(capture_api_settings, "--help", **environment))
    assert SECRET in (settings := invoke_command(capture_api_settings, **environment))[1].redis
    assert SECRET not in output + repr(settings)


def test_reference_lists_every_option_with_commands_and_default():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `(--[\w-]+)` \| `(\w+)` \| ([^|]+) \| (?:`([^`]+)`|None|Off)", page, re.MULTILINE)
    documented = {
        (command, flag, variable, default)
        for flag, variable, commands, default in rows
        for command in commands.replace("all", "serve, api, worker").split(", ")
    }
    assert documented == {
        (name, option.opts[0], option.envvar, str(option.default or ""))
        for name, command in typer.main.get_command(service.commands).commands.items()
        for option in command.params
        if not option.hidden
    }
