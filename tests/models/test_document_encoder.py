"""The fast parser of documents accepts a subset of what the schema accepts, with the same result."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.models.documents.encoder import DocumentEncoder
from eigenstream.schemas.fields import MAX_ID_CHARACTERS
from eigenstream.schemas.settings import DocumentSettings

ENCODER = DocumentEncoder(DocumentSettings())
FIELD_NAMES = st.sampled_from(["id", "text", "metadata", "learn", "index", "tokens", "year", "é"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(FIELD_NAMES, values, max_size=2),
    max_leaves=4,
)


def decode_metadata(record):
    return record._replace(metadata=json.loads(record.metadata or "null"))


@given(st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=3))
def test_fast_parse_equals_full_parse(fields):
    line = json.dumps({"text": "ink"} | fields)
    for record in ENCODER.parse_valid_batch([line], is_plain_text=False) or ():
        assert decode_metadata(record) == decode_metadata(ENCODER.parse_json(line))


def test_common_records_take_fast_path():
    lines = ['{"text": "a"}', '{"id": 7, "text": "é", "tags": ["é"]}', '{"text": "", "metadata": {"id": 1}}']
    assert ENCODER.parse_valid_batch(lines, is_plain_text=False) == list(map(ENCODER.parse_json, lines))
    assert ENCODER.parse_valid_batch(lines, is_plain_text=True) == list(map(ENCODER.parse_line, lines))


@pytest.mark.parametrize(
    "line",
    [
        pytest.param('{"text": "a", "x": ' + "[" * 300 + "]" * 300 + "}", id="deep"),
        pytest.param('{"text": "a", "x": ' + "[" * 9000 + "]" * 9000 + "}", id="beyond the stack"),
        pytest.param(json.dumps({"text": "a", "id": "x" * (MAX_ID_CHARACTERS + 1)}), id="long id"),
        '{"text": "a", "x": 1e999}',
        '{"text": "\\ud800"}',
        '{"text": "a", "x": "\udcff"}',
        '["text"]',
    ],
)
def test_invalid_record_is_left_to_full_parse(line):
    assert ENCODER.parse_valid_batch([line], is_plain_text=False) is None
    with pytest.raises(ValueError, match=r"\w"):
        ENCODER.parse_json(line)
