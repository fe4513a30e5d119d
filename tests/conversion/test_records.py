"""The conversion of data frames, matrices and NumPy values to records and query inputs."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from eigenstream.conversion.records import convert_inputs, convert_record, iter_records
from eigenstream.errors import InvalidInputError

FRAME_CLASSES = [pd.DataFrame, pl.DataFrame, pl.LazyFrame]
COLUMNS = {
    "id": [1, 2, None],
    "text": ["lamp flickers", None, "door squeaks"],
    "cost": [1.5, float("nan"), None],
    "due": [datetime.datetime(2023, 4, 5), None, None],
}
RECORDS = [
    {"id": 1, "text": "lamp flickers", "cost": 1.5, "due": "2023-04-05T00:00:00"},
    {"id": 2},
    {"text": "door squeaks"},
]
MATRIX = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 4]])
MATRIX_CLASSES = [np.array, scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.lil_array]


def convert_records(records, is_pairs=False):
    return [convert_record(record, is_pairs) for record in iter_records(records, is_pairs)]


@pytest.mark.parametrize("create_frame", [*FRAME_CLASSES, lambda data: pd.DataFrame(data).to_dict("records")])
def test_missing_values_are_absent_fields(create_frame):
    # ``repr`` distinguishes the id 1 from 1.0, which the service would reject.
    assert repr(convert_records(create_frame(COLUMNS))) == repr(RECORDS)


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pa.table])
def test_struct_column_omits_null_fields(create_frame):
    frame = create_frame({"features": [{"a": 1, "b": None}, {"a": None, "b": 2}]})
    assert convert_records(frame) == convert_inputs(frame) == [{"features": {"a": 1}}, {"features": {"b": 2}}]


def test_named_index_is_column():
    assert convert_records(pd.DataFrame(COLUMNS).convert_dtypes().set_index("id")) == RECORDS


def test_numpy_values_become_json_values():
    record = {
        "count": np.int8(3),
        "when": np.datetime64("2023-04-05T06:07:08", "ns"),
        "nested": {"values": np.array([0.5, np.nan], np.float32), "never": np.datetime64("NaT", "s")},
        "unknown": np.float32("nan"),
        "null": None,
    }
    expected = {"count": 3, "when": "2023-04-05T06:07:08", "nested": {"values": [0.5, None]}, "null": None}
    assert convert_record(record, False) == expected


@pytest.mark.parametrize("create_matrix", MATRIX_CLASSES)
def test_matrix_rows_are_features(create_matrix):
    expected = [{"features": {"1": 2}}, {"features": {}}, {"features": {"0": 3, "2": 4}}]
    assert convert_records(create_matrix(MATRIX)) == convert_inputs(create_matrix(MATRIX)) == expected


def test_sparse_entries_are_pairs():
    pairs = convert_records(scipy.sparse.csc_array(MATRIX), is_pairs=True)
    assert [tuple(pair.values()) for pair in pairs] == [(0, "1", 2), (2, "0", 3), (2, "2", 4)]


@pytest.mark.parametrize("create_frame", FRAME_CLASSES)
def test_only_two_columns_are_pairs_by_position(create_frame):
    columns = {"user": [7], "item": ["tea"]}
    assert convert_records(create_frame(columns), is_pairs=True) == [{"left": 7, "right": "tea"}]
    with pytest.raises(InvalidInputError, match="user, item, time"):
        convert_records(create_frame(columns | {"time": [1_600_000_000]}), is_pairs=True)


@pytest.mark.parametrize("create_frame", FRAME_CLASSES)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (COLUMNS, ["lamp flickers", "", "door squeaks"]),
        ({"body": ["a", "b"]}, ["a", "b"]),
        ({"id": ["a"], "year": [1]}, [{"id": "a"}]),
        ({"tokens": [["a", "b"]]}, [{"tokens": ["a", "b"]}]),
    ],
)
def test_query_has_one_input_for_each_row(create_frame, columns, expected):
    assert convert_inputs(create_frame(columns)) == expected


@pytest.mark.parametrize("convert", [convert_records, convert_inputs])
def test_frame_without_content_column_is_rejected(convert):
    with pytest.raises(InvalidInputError, match="title, body"):
        convert(pd.DataFrame({"title": ["a"], "body": ["b"]}))


def test_array_with_one_column_gives_texts():
    array = pd.DataFrame({"text": ["paper jam", "no ink"]}).to_numpy()
    assert list(iter_records(array, False)) == convert_inputs(array) == ["paper jam", "no ink"]


@pytest.mark.parametrize("to_array", [pd.DataFrame.to_numpy, pd.DataFrame.to_records])
def test_rows_of_text_array_are_not_read_as_tokens(to_array):
    with pytest.raises(InvalidInputError) as raised:
        iter_records(to_array(pd.DataFrame({"id": ["a"], "text": ["paper jam"]})), False)
    assert raised.value.param == "records"


def test_periods_and_intervals_become_strings():
    record = {"text": "a", "month": pd.Period("2024-03"), "bin": pd.Interval(0, 2)}
    assert convert_record(record, False) == {"text": "a", "month": "2024-03", "bin": "(0, 2]"}
