import json

import pytest

from eigenstream.readers.sources import InputFile
from tests.support.reading import read_sources


@pytest.fixture
def read_file(tmp_path, monkeypatch):
    """Return a function that saves a file and returns its records by line number, and its rejections."""
    monkeypatch.chdir(tmp_path)

    def save_and_read(name, content, encoding=None, **options):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        chunks, messages = read_sources([InputFile(path, encoding)], **options)
        records = [
            (number, json.loads(line))
            for chunk in chunks
            for number, line in zip(chunk.line_numbers, chunk.lines, strict=True)
        ]
        return records, [message for message in messages if message.category == "rejected"]

    return save_and_read
