"""Decompression and line splitting do not depend on chunk boundaries, and never read ahead."""

import gzip
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import streams
from eigenstream.errors import InvalidInputError, TooLargeError


def split_chunks(data, chunk_size):
    return (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))


@given(st.text("a\r\n", max_size=30), st.integers(1, 9))
def test_lines_are_independent_of_chunk_size(text, chunk_size):
    blocks = streams.split_lines(streams.decode_text(split_chunks(text.encode(), chunk_size), "utf-8"), 30)
    numbered_lines = [pair for first_number, lines in blocks for pair in enumerate(lines, first_number)]
    assert numbered_lines == list(enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1))


def test_line_above_limit_is_rejected():
    assert len(list(streams.split_lines(["a\nbb", "b\n"], 3))) == 3
    with pytest.raises(TooLargeError, match="line 2"):
        list(streams.split_lines(["a\nbb", "bb\n"], 3))


@given(
    st.lists(
        st.builds(lambda unit, count: unit * count, st.binary(), st.integers(1, 50)), min_size=1, max_size=3
    ),
    st.integers(1, 200),
    st.integers(1, 200),
    st.integers(0, 9),
)
def test_gzip_members_are_independent_of_chunk_sizes(members, input_size, output_size, padding_size):
    compressed = b"".join(map(gzip.compress, members)) + b"\0" * padding_size
    chunks = list(streams.decompress_gzip(split_chunks(compressed, input_size), output_size))
    assert b"".join(chunks) == b"".join(members)
    assert max(map(len, chunks)) <= output_size


@pytest.mark.parametrize(
    "data",
    [b"", b"not gzip at all", gzip.compress(b"ink")[:-1], gzip.compress(b"ink")[:-8] + b"x" * 8],
    ids=["empty", "plain", "truncated", "checksum"],
)
def test_invalid_gzip_is_rejected(data):
    with pytest.raises(InvalidInputError) as raised:
        list(streams.decompress_gzip([data], 100))
    assert raised.value.code == "invalid_gzip"


def test_flushed_gzip_data_is_available_before_next_chunk():
    compressor = zlib.compressobj(wbits=31)
    lines = [b"ink\n", b"jam\n"]
    chunks = (compressor.compress(line) + compressor.flush(zlib.Z_SYNC_FLUSH) for line in lines)
    file = streams.ChunkReader(streams.decompress_gzip(chunks, 100))
    assert [file.read(100) for _ in lines] == lines
