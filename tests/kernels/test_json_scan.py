import json

from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.json_scan import JsonSize, measure_json

TEXTS = st.text('a"\\,:[]{}é', max_size=6)
VALUES = st.recursive(TEXTS | st.integers(), lambda values: st.lists(values) | st.dictionaries(TEXTS, values))


def list_containers(value):
    if not isinstance(value, list | dict):
        return []
    children = value.values() if isinstance(value, dict) else value
    return [value, *(container for child in children for container in list_containers(child))]


def count_values(value):
    return sum(max(len(container), 1) for container in list_containers(value))


def list_member_counts(value):
    return [len(fields) for fields in list_containers(value) if isinstance(fields, dict)]


@given(VALUES, st.integers(1, 9))
def test_size_matches_parsed_value_for_any_chunk_size(value, chunk_size):
    text = json.dumps(value, ensure_ascii=False).encode()
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    elements = value if isinstance(value, list) else [value]
    assert measure_json(chunks) == JsonSize(
        count_values(value),
        max(map(count_values, elements), default=0),
        max(map(sum, map(list_member_counts, elements)), default=0),
        max(list_member_counts(value), default=0),
    )


def test_unbalanced_brackets_are_counted():
    assert measure_json([b"]" * 5000 + b":" + b'{"a":' * 5000]).value_count == 5000
