"""Exports of trackers, spreadsheets and data frames are read with their types."""

import gzip
import io
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from eigenstream.readers import sources
from eigenstream.readers.dates import parse_date
from tests.support.reading import drop_line_numbers, read_sources
from tests.support.workbooks import build_workbook


@pytest.fixture
def read_column(read_file):
    def save_and_read(cells, name="value", **options):
        rows = "".join(f'a,"{cell}"\n' for cell in cells)
        records, rejections = read_file("a.csv", f"text,{name}\n{rows}", **options)
        assert not rejections
        return [record["metadata"].get(name) for _, record in records]

    return save_and_read


def test_repeated_columns_become_lists(read_file):
    content = "Summary,Label,Label,Comment,Comment,Link,Link\nJam,desk,ink,One,Two,7,8\nVPN,,net,,,,\n"
    records, _ = read_file("a.csv", content, text_columns=("summary", "comment"))
    assert drop_line_numbers(records) == [
        {"text": "Jam\n\nOne\n\nTwo", "metadata": {"label": ["desk", "ink"], "link": [7, 8]}},
        {"text": "VPN", "metadata": {"label": ["net"]}},
    ]


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        (["30/Sep/21 17:20", "5/Jun/24 12:05 AM"], ["2021-09-30T17:20:00", "2024-06-05T00:05:00"]),
        (["01/02/2024", "25/02/2024", "N/A"], ["2024-02-01", "2024-02-25", None]),
        (["1/2/2024 9:05:01 pm", "2/25/2024"], ["2024-01-02T21:05:01", "2024-02-25"]),
        (["05.05.2024", "3. Sept 2024", "March 1st, 2024"], ["2024-05-05", "2024-09-03", "2024-03-01"]),
        (["2024/1/2", "2024-01-02 03:04:05 UTC"], ["2024-01-02", "2024-01-02T03:04:05+00:00"]),
        (["Tue, 02 Jan 2024 03:04:05 -0500"], ["2024-01-02T03:04:05-05:00"]),
    ],
)
def test_date_column_becomes_iso_8601(read_column, cells, expected_values):
    assert read_column(cells) == expected_values


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-02T03:04:05.678Z", "2024-01-03"],
        ["1.2.10", "2.3.11"],
        ["01/02/2024", "soon"],
        ["31/02/2024"],
        ["12 boxes 2024"],
        ["3.1", "3.10"],
        ["3.10", "3.9", "4"],
    ],
)
def test_cells_are_unchanged_unless_conversion_is_certain(read_column, cells):
    assert read_column(cells) == cells


def test_trailing_zero_is_significant_only_in_versions(read_column):
    assert read_column(["4.50", "12.10", "3"]) == [4.5, 12.1, 3]
    assert read_column(["4.50", "4.49", "9.99"]) == [4.5, 4.49, 9.99]
    assert read_column(["3.10", "2.0"], "fix version") == ["3.10", "2.0"]
    assert read_column(["4.5", "4.50"], number_columns=("Value",)) == [4.5, 4.5]


@pytest.mark.parametrize("cells", [["22.04", "22.10"], ["22.04.10", "23.10.01"], ["2024.01.15"]])
def test_padded_versions_are_neither_numbers_nor_dates(read_column, cells):
    assert read_column(cells, "version") == cells


def test_date_of_version_is_converted(read_column):
    assert read_column(["25.12.24"], "version date") == ["2024-12-25"]


def test_booleans_are_read_in_any_case(read_column):
    assert read_column(["TRUE", "false", "N/A"]) == [True, False, None]
    assert read_column(["true", "maybe"]) == ["true", "maybe"]


def test_rejected_row_does_not_affect_types(read_file):
    records, [rejection] = read_file("a.csv", "text,price\n,EUR\nink,4\n")
    assert (records, rejection.line) == ([(3, {"text": "ink", "metadata": {"price": 4}})], 2)


@pytest.mark.parametrize(
    ("name", "content", "expected_detail"),
    [
        ("a.csv", "text,price\na,$4.50\n", "since line 2 has '$4.50'"),
        ("a.jsonl", '{"text": "7", "price": "4.5"}\n', "numbers in 'price' are quoted"),
        ("a.csv", "text,due\na,45321\n", "if 45321 is a date"),
        ("a.jsonl", '{"text": "a", "due": "2 Oct 2021"}\n', "--date-order"),
    ],
)
def test_unconverted_column_is_explained(tmp_path, name, content, expected_detail):
    (path := tmp_path / name).write_text(content)
    _, [message] = read_sources([sources.InputFile(path)])
    assert expected_detail in message.detail


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_nan_is_null_and_dates_are_converted_on_request(read_file, name):
    line = '{"text": "NaN", "price": NaN, "due": "02/10/2021"}'
    content = f"[{line}]" if name == "a.json" else line + "\n"
    assert read_file(name, content)[0] == [(1, {"text": "NaN", "price": None, "due": "02/10/2021"})]
    assert read_file(name, content, date_order="dmy")[0][0][1]["due"] == "2021-10-02"


def test_date_order_is_shared_by_columns_and_checked_against_option(read_file):
    content = "text,opened,closed\na,01/25/2024,02/03/2024\n"
    assert read_file("a.csv", content)[0][0][1]["metadata"]["closed"] == "2024-02-03"
    records, [rejection] = read_file("a.csv", content, date_order="dmy")
    assert (records, "--date-order mdy" in rejection.detail) == ([], True)


@settings(max_examples=40, derandomize=True)
@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%d/%b/%y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%A, %B %d, %Y at %H:%M:%S"]),
)
def test_formatted_date_round_trips(instant, pattern):
    assert parse_date(instant.strftime(pattern), "dmy") == instant.isoformat(timespec="seconds")


@pytest.mark.parametrize("extra_digits", ["", "123", ".5"])
def test_timestamps_are_counts_only_on_request(read_file, extra_digits):
    content = f"ann\ttea\t1650000000{extra_digits}\nbob\tjam\t978300760{extra_digits}\n"
    records, [rejection] = read_file("a.tsv", content, kind="pairs")
    assert (records, "--count-column" in rejection.detail) == ([], True)
    records, _ = read_file("a.tsv", content, kind="pairs", header=False, left_column="1", right_column="2")
    assert records[0] == (1, {"left": "ann", "right": "tea"})
    assert read_file("a.tsv", content, kind="pairs", count_column="3")[0][0][1]["count"] >= 1650000000


@pytest.mark.parametrize(
    ("content", "cause"),
    [("\n\\data\\\nngram 1=2\n\n\\1-grams:\n-1.5\tink\n", "ARPA"), ("1 2\nink 0.5 -1.5\n", "word2vec")],
)
def test_exported_model_is_not_read_as_sentences(read_file, content, cause):
    records, [rejection] = read_file("model.txt", content, kind="ngrams")
    assert (records, cause in rejection.detail) == ([], True)
    assert read_file("model.txt", content, kind="ngrams", format="lines")[0]


@pytest.mark.parametrize("text_column", ["text", "Text"])
def test_only_boolean_json_fields_are_flags(read_file, text_column):
    objects = [{"index": 0, "learn": "no"}, {"index": 2}, {"index": False}]
    content = "".join(json.dumps({text_column: "a"} | fields) + "\n" for fields in objects)
    assert drop_line_numbers(read_file("a.jsonl", content)[0]) == [
        {"text": "a", "metadata": {"index": 0, "learn": "no"}},
        {"text": "a", "metadata": {"index": 2}},
        {"text": "a", "index": False},
    ]


@pytest.mark.parametrize("wrap", [list, lambda issues: {"total": 2, "result": {"issues": issues}}])
def test_dotted_paths_select_nested_fields(read_file, wrap):
    issues = [{"key": "A-1", "fields": {"title": "Jam", "team": "desk"}}, {"key": "A-2", "fields": None}]
    content = json.dumps(wrap(issues))
    records, [rejection] = read_file("a.json", content, text_columns=("Fields.Title",), id_column="key")
    assert drop_line_numbers(records) == [{"id": "A-1", "text": "Jam", "fields": {"team": "desk"}}]
    assert "'fields.title'" in rejection.detail
    assert "'fields.title'" in read_file("a.json", content)[1][0].detail


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook_cells_retain_their_types(read_file, decimal):
    rows = [
        ["Report"],
        ["ID", "Text", "Price", "Due", "Done", "Zip", "Team"],
        [7, "Jam", 1.234, date(2024, 2, 1), True, "01234", "desk"],
        [8, "Ink", 0.1 + 0.2, datetime(2024, 3, 4, 5, 6), False, 90210, None],
    ]
    records, rejections = read_file("a.xlsx", build_workbook({"tickets": rows}, "H4:H5"), decimal=decimal)
    assert ([(number, record["id"]) for number, record in records], rejections) == ([(4, "7"), (5, "8")], [])
    assert [record["metadata"] for _, record in records] == [
        {"price": 1.234, "due": "2024-02-01", "done": True, "zip": "01234", "team": "desk"},
        {"price": 0.3, "due": "2024-03-04T05:06:00", "done": False, "zip": "90210", "team": "desk"},
    ]


def test_visible_sheets_with_required_columns_are_read(read_file):
    sheets = {"cover": [["Read me"]], "empty": []} | {
        name: [["text"], [name]] for name in ("a", "hidden", "b")
    }
    content = build_workbook(sheets)
    assert [record["text"] for _, record in read_file("a.xlsx", content)[0]] == ["a", "b"]
    assert [record["text"] for _, record in read_file("a.xlsx", content, sheet="Hidden")[0]] == ["hidden"]
    assert "'cover'" in read_file("a.xlsx", content, sheet="c")[1][0].detail


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet_values_become_json(read_file, compress):
    columns = {
        "ID": [1.0, 2.0, 3.0],
        "post": [{"body": "Jam", "tags": ["ink"]}, None, {"body": "VPN"}],
        "index": [0, 1, 2],
        "price": [Decimal("4.50"), None, None],
        "score": [float("nan"), 1, 0.5],
        "at": pyarrow.array([1_000_000_001, None, None], pyarrow.timestamp("ns", UTC)),
    }
    parquet.write_table(pyarrow.table(columns), content := io.BytesIO())
    records, [rejection] = read_file("a.parquet", compress(content.getvalue()), text_columns=("post.body",))
    first_metadata = {"post": {"tags": ["ink"]}, "index": 0, "price": 4.5, "at": "1970-01-01T00:00:01+00:00"}
    assert rejection.line == 2
    assert drop_line_numbers(records) == [
        {"id": 1, "text": "Jam", "metadata": first_metadata},
        {"id": 3, "text": "VPN", "metadata": {"post": {}, "index": 2, "score": 0.5}},
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", build_workbook({"a": [["text"]]})[:-30], "truncated"),
        ("a.docx", build_workbook({"a": [["text"]]}), "cannot be read as docx"),
        ("a.csv", build_workbook({"a": [["text"]]}), "--format xlsx"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(100), "password"),
        ("a.xls", b"<html><table></table></html>", "HTML"),
        ("a.parquet", b"PAR1\x15 truncated", "cannot be read as parquet"),
        ("a.pdf", b"%PDF-1.4 truncated", "cannot be read as pdf"),
    ],
    ids=["truncated", "docx", "csv", "encrypted", "html", "parquet", "pdf"],
)
def test_unreadable_file_is_rejected_with_cause(read_file, name, content, cause):
    records, [rejection] = read_file(name, content)
    assert (records, cause in rejection.detail) == ([], True)


def test_workbook_above_size_limit_is_rejected(read_file, monkeypatch):
    monkeypatch.setattr(sources, "_MAX_UNZIPPED_BYTES", 1000)
    assert "limit of 1000" in read_file("a.xlsx", build_workbook({"a": [["text"]]}))[1][0].detail


def test_missing_extra_is_named(read_file, monkeypatch):
    monkeypatch.delitem(sys.modules, "eigenstream.readers.pdf_reader", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert "[files]" in read_file("a.pdf", b"%PDF-1.4")[1][0].detail
