"""Each way of saving a file yields the same records, or an error that names the remedy."""

import csv
import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import readers
from eigenstream.readers import json_values
from eigenstream.readers.discovery import open_sources
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import INVALID_ENCODING_MESSAGE, MAX_CHUNK_RECORDS
from eigenstream.readers.sources import InputFile
from tests.support.reading import drop_line_numbers, read_sources

TABLE = 'id,text,year,zip\n007,"Café, and\n""more""",2019,01234\n8,Ink,2020,90210\n'
DOCUMENTS = [
    {"id": "007", "text": 'Café, and\n"more"', "metadata": {"year": 2019, "zip": "01234"}},
    {"id": "8", "text": "Ink", "metadata": {"year": 2020, "zip": "90210"}},
]
JSON_LINES = "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in DOCUMENTS)
ENCODERS = {
    "plain": str.encode,
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
for_each_format = pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", TABLE),
        ("a.CSV", TABLE.replace("id,text,year", "Export\n\n,,,\n ID ,Text,YEAR") + ",,,\n"),
        ("a.csv", "sep=;\n" + TABLE.replace(",", ";").replace("é;", "é,")),
        ("a.tsv", TABLE.replace(",", "\t").replace("é\t", "é,")),
        ("a.jsonl", JSON_LINES),
        ("a.json", JSON_LINES),
        ("a.json", json.dumps(DOCUMENTS, indent=2)),
        ("a.jsonl", json.dumps(DOCUMENTS)),
        ("a.jsonl", JSON_LINES.replace('"id"', '"ID"').replace('"text"', '"Text"')),
    ],
    ids=["csv", "titled", "semicolons", "tsv", "jsonl", "jsonl-as-json", "json", "json-as-jsonl", "key-case"],
)


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
@for_each_format
def test_all_formats_and_encodings_yield_same_records(read_file, name, text, encode):
    records, rejections = read_file(name, encode(text))
    assert (drop_line_numbers(records), rejections) == (DOCUMENTS, [])


@for_each_format
def test_utf16_without_bom_requires_encoding_option(read_file, name, text):
    records, [rejection] = read_file(name, text.encode("utf-16-be"))
    assert not records
    assert "--encoding" in rejection.detail
    records, rejections = read_file(name, text.encode("utf-16-be"), encoding="utf-16-be")
    assert (drop_line_numbers(records), rejections) == (DOCUMENTS, [])


def test_bom_overrides_encoding_option(read_file):
    records, _ = read_file("a.csv", TABLE.encode("utf-8-sig"), encoding="cp1252")
    assert drop_line_numbers(records) == DOCUMENTS


@pytest.mark.parametrize(
    ("content", "cause", "options", "expected_fields"),
    [
        ("text\nCafé\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, {"text": "Café"}),
        ("text,é\na,b\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, {"metadata": {"é": "b"}}),
        ("text;n\na;1,5\n", "--decimal", {"decimal": ","}, {"metadata": {"n": 1.5}}),
        ("text;n\na;1.234\n", "--decimal", {"decimal": ","}, {"metadata": {"n": 1234}}),
        ('text,n\na,"1,234"\n', "--decimal", {"decimal": "."}, {"metadata": {"n": 1234}}),
        ('text,n\na,"1,2"\n', "--string-column", {"string_columns": ("N",)}, {"metadata": {"n": "1,2"}}),
        ("title,body\na,b\n", "--text-column", {"text_columns": ("title", "body")}, {"text": "a\n\nb"}),
        ('text\tn\n"Hi" all\t1\n', "--no-quotes", {"quotes": False}, {"text": '"Hi" all'}),
        ("text,id,ID,n\na,1,2,3\n", "'id' 2 times", {"id_column": "n"}, {"id": "3"}),
        ("text,d\na,01/02/24\n", "--date-order", {"date_order": "dmy"}, {"metadata": {"d": "2024-02-01"}}),
        ("text,d\na,01/02/24\n", "--date-order", {"date_order": "mdy"}, {"metadata": {"d": "2024-01-02"}}),
        (
            "text,d\na,13/1/24\nb,1/13/24\n",
            "line 3",
            {"string_columns": ("d",)},
            {"metadata": {"d": "13/1/24"}},
        ),
    ],
)
def test_ambiguous_table_is_rejected_with_resolving_option(
    read_file, content, cause, options, expected_fields
):
    records, [rejection] = read_file("a.csv", content)
    assert not records
    assert cause in rejection.detail
    records, rejections = read_file("a.csv", content, **options)
    assert not rejections
    assert expected_fields.items() <= records[0][1].items()


def test_delimiters_inside_multiline_cells_are_ignored(read_file):
    _, [rejection] = read_file("a.csv", 'Summary,Key,Body\nJam,1,"Steps:\na;b;c\nd;e;f\ng;h;i"\nInk,2,None\n')
    assert "'Summary', 'Key', 'Body'" in rejection.detail


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        (["1", "-2.50", "1e-05"], [1, -2.5, 1e-5]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["3", "N/A", "#DIV/0!", ""], [3, None, None, None]),
        (["90210", "01234"], ["90210", "01234"]),
        (["1", "4111111111111111"], ["1", "4111111111111111"]),
        (["+4930123", "12E3", "1e+999"], ["+4930123", "12E3", "1e+999"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_column_is_numeric_only_if_conversion_is_lossless(read_file, cells, expected_values):
    records, _ = read_file("a.csv", "text,index\n" + "".join(f'a,"{cell}"\n' for cell in cells))
    assert [record["metadata"].get("index") for _, record in records] == expected_values


def test_line_numbers_match_file(read_file):
    records, rejections = read_file("a.csv", 'Title\nid,text\n1,"a\nb"\n\n2,b,c\n,d\n3,\nid,text\n4,e\n')
    assert (list(dict(records)), [rejection.line for rejection in rejections]) == ([3, 10], [6, 7, 8])
    assert read_file("a.json", '[\n {"text":\n "a"},\n\n "b"]')[0] == [(2, {"text": "a"}), (5, {"text": "b"})]
    _, [rejection] = read_file("a.json", '[\n {"text":\n "a"},\n\n "b",\n {"text": }\n]')
    assert "line 6 is not valid JSON" in rejection.detail


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", b'[{"text": "a"},\n{"text": "caf\xe9"},\n{"text": "b"}]'),
        ("a.jsonl", b'{"text": "a"}\n{"text": "caf\xe9"}\n{"text": "b"}\n'),
    ],
)
def test_undecodable_json_record_is_rejected_alone(read_file, name, content):
    records, [rejection] = read_file(name, content)
    assert (list(dict(records)), rejection.line, rejection.detail) == ([1, 3], 2, INVALID_ENCODING_MESSAGE)


def test_json_lines_in_api_schema_are_passed_verbatim(tmp_path):
    lines = [b'{"text":  "a", "id": 1}', rb'{"id": "\u00e9", "text": "b"}']
    (path := tmp_path / "a.jsonl").write_bytes(b"\r\n{broken\r\n".join(lines) + b"\r\n")
    [chunk], [rejection] = read_sources([InputFile(path)])
    assert (chunk.lines, chunk.ids, rejection.line) == (lines, [b"1", "é".encode()], 2)


def test_json_lines_are_numbered_across_chunks(tmp_path):
    line_count = 2 * MAX_CHUNK_RECORDS + 1
    (path := tmp_path / "a.jsonl").write_text('{"text":"a"}\n' * line_count)
    chunks, _ = read_sources([InputFile(path)])
    assert max(len(chunk.lines) for chunk in chunks) == MAX_CHUNK_RECORDS
    assert [number for chunk in chunks for number in chunk.line_numbers] == list(range(1, line_count + 1))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", 'Left,Right,Count\n007,"b, c",2\n', {}),
        ("a.txt", "007\tb, c\t2\n", {}),
        ("a.txt", "007\tb, c\t2\n", {"format": "lines"}),
        (
            "a.csv",
            "n;to;from\n2;b, c;007\n",
            {"left_column": "from", "right_column": "to", "count_column": "n"},
        ),
        ("a.json", '[["007", "b, c", 2]]', {}),
        ("a.jsonl", '{"left": "007", "right": "b, c", "count": 2, "at": 1}\n', {}),
    ],
)
def test_pairs_are_read_from_all_formats(read_file, name, content, options):
    records, rejections = read_file(name, content, kind="pairs", **options)
    assert (drop_line_numbers(records), rejections) == ([{"left": "007", "right": "b, c", "count": 2}], [])


def test_pair_line_has_two_symbols_and_optional_count(read_file):
    text = "a\tb\nalone\na\tb\t2\textra\na\tb\tmany\na\tb\t1,500\n"
    records, rejections = read_file("a.txt", text, kind="pairs", format="lines")
    assert records == [(1, {"left": "a", "right": "b", "count": 1})]
    assert [rejection.line for rejection in rejections] == [2, 3, 4, 5]
    assert read_file("a.txt", text, kind="pairs", format="lines", decimal=",")[0][-1][1]["count"] == 1.5


def test_two_column_pairs_require_known_header_or_no_header_option(read_file):
    assert "--no-header" in read_file("a.csv", "user,item\nann,tea\n", kind="pairs")[1][0].detail
    records, _ = read_file("a.csv", "ann,tea\n", kind="pairs", header=False)
    assert records == [(1, {"left": "ann", "right": "tea"})]


def test_text_is_split_into_lines_or_paragraphs(read_file):
    text = "One line\nwraps.\n\nNext\n"
    assert list(dict(read_file("a.txt", text, kind="ngrams")[0])) == [1, 2, 4]
    paragraphs, _ = read_file("a.txt", text, kind="ngrams", format="paragraphs", tokenized=True)
    assert dict(paragraphs) == {1: {"tokens": ["One", "line", "wraps."]}, 4: {"tokens": ["Next"]}}


def test_displaced_id_field_moves_to_metadata(read_file):
    content = '{"id": 1, "key": "k", "body": "b"}\n'
    records, _ = read_file("a.jsonl", content, id_column="key", text_columns=("body",))
    assert dict(records) == {1: {"id": "k", "text": "b", "metadata": {"id": 1}}}


def test_truncated_gzip_file_is_rejected(read_file):
    _, [rejection] = read_file("a.jsonl.gz", gzip.compress(JSON_LINES.encode())[:-12])
    assert "truncated" in rejection.detail


def read_directory(directory, files, encoding):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    with open_sources([directory, directory / "a.md"], encoding) as sources:
        chunks, messages = read_sources(sources)
    return [json.loads(chunk.lines[0]) for chunk in chunks], messages


def test_directory_yields_visible_text_files_by_relative_path(tmp_path):
    files = {
        "a.md": "né".encode("utf-8-sig"),
        "sub/b": "né".encode("cp1252"),
        ".git/c.txt": b"no",
        ".hidden": b"no",
        "d.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0",
        "e.rtf": b"{\\rtf1 looks like text",
    }
    documents, messages = read_directory(tmp_path, files, "cp1252")
    assert documents == [{"id": path, "text": "né", "metadata": {"path": path}} for path in ("a.md", "sub/b")]
    assert [message.category for message in messages] == ["skipped"] * 2


def test_utf8_file_in_directory_is_rejected_under_other_encoding(tmp_path):
    files = {"a.md": "né".encode(), "b.md": "né".encode("cp1252"), "c.md": b"ascii"}
    documents, [message] = read_directory(tmp_path, files, "cp1252")
    assert [document["text"] for document in documents] == ["né", "ascii"]
    assert (message.category, "--encoding" in message.detail) == ("rejected", True)


def test_json_array_is_read_in_constant_memory(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": "word " * 2000}] * 1000))
    tracemalloc.start()
    try:
        record_count = sum(
            len(chunk.lines) for chunk in readers.read_records(InputFile(path), ReaderOptions())
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert record_count == 1000
    assert peak_bytes < path.stat().st_size / 4


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON_VALUES, max_size=5), st.integers(1, 9), st.sampled_from([None, 1]))
def test_json_values_are_independent_of_chunk_size(values, chunk_size, indent):
    text = json.dumps(values, indent=indent)
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    assert drop_line_numbers(json_values.iter_values(chunks)) == values


@given(
    st.lists(st.text('a,;|\t\n" é', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_cells_round_trip_with_any_delimiter(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    chunks, _ = read_sources([InputFile(path)])
    assert [json.loads(line)["text"] for chunk in chunks for line in chunk.lines] == texts


@pytest.mark.parametrize(
    ("name", "content", "expected_detail"),
    [
        ("a.tsv", 'id\ttext\n1\t"tall\n2\tdisk\n3\tof 5"\n', "line 2 has quotes around tabs"),
        ("a.csv", "text\nink\nText\n", "line 3 repeats the header"),
        ("a.jsonl", '{"_id": "d1", "text": "ink"}\n', "ids generated, and '_id'"),
        ("a.json", '{"total": 1, "data": [{"text": "ink"}]}', "records from the list 'data'"),
    ],
)
def test_suspicious_input_produces_message(tmp_path, name, content, expected_detail):
    (path := tmp_path / name).write_text(content)
    _, [message] = read_sources([InputFile(path)])
    assert expected_detail in message.detail
