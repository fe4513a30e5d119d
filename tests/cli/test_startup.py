"""A command imports only what it needs, and its help lists every kind."""

import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from eigenstream import cli
from eigenstream.schemas.kinds import KIND_SPECS
from harness.processes import find_free_port


@pytest.mark.parametrize(("module", "commands"), cli.COMMAND_MODULES.items())
def test_command_modules_match_defined_commands(module, commands):
    assert tuple(typer.main.get_group(cli.build_app(commands[0])).commands) == commands, module


def test_client_and_commands_import_no_kernels():
    script = (
        "import sys, eigenstream.cli.ingest.deduplication; from eigenstream import Client, cli; "
        "cli.build_app(); print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"numba", "numpy", "fastapi"} & set(result.stdout.split())


@pytest.mark.parametrize("command", ["create", "ingest"])
def test_help_lists_every_kind(command):
    result = CliRunner().invoke(cli.build_app(command), [command, "--help"], env={"COLUMNS": "200"})
    assert "|".join(KIND_SPECS) in result.output


def test_ingest_imports_no_optional_library(tmp_path):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import eigenstream.__main__"
    arguments = "ingest", "m", tmp_path, "--url", f"127.0.0.1:{find_free_port()}"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    modules = set(result.stdout.split())
    assert "eigenstream.readers.csv_reader" in modules
    assert not modules & {"docx", "markdown_it", "pyarrow", "pypdfium2", "python_calamine", "selectolax"}
