import io
import json
import uuid
from typing import NamedTuple

import pytest

from eigenstream import readers
from eigenstream.cli import main
from eigenstream.readers.records import RecordChunk


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout.splitlines()[-1])


@pytest.fixture
def run_cli(service, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EIGENSTREAM_URL", service.url)
    monkeypatch.setenv("EIGENSTREAM_STATE_DIR", str(tmp_path / ".state"))

    def run_command(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return CliResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def model_name():
    """Return an unused model name."""
    return f"m{uuid.uuid4().hex}"


@pytest.fixture
def single_record_chunks(monkeypatch):
    """Make the readers yield one chunk per record, so that a small file can span several batches."""
    read_records = readers.read_records

    def read_single_records(*args, **kwargs):
        for item in read_records(*args, **kwargs):
            if isinstance(item, RecordChunk):
                indices = range(len(item.lines))
                for selected_index in indices:
                    yield item.select_records([index == selected_index for index in indices])
            else:
                yield item

    monkeypatch.setattr(readers, "read_records", read_single_records)
