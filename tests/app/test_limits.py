"""Input above a limit is rejected with a remedy, input at the limit is accepted, and the docs match."""

import gzip
import io
import itertools
import json
import re
import socket
import tracemalloc
import zlib
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from eigenstream.app.catalog.reader import MAX_MAPPED_BYTES
from eigenstream.app.request_body import decoding, json_parsing, memory_budget, streaming
from eigenstream.app.request_body.decoding import EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO, BodyFormat
from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.app.routes import imports, writes
from eigenstream.app.routes.execution import encoding, scheduler
from eigenstream.app.writes import ingestion, line_errors
from eigenstream.app.writes.sentence_deletion import MAX_DELETED_CHARACTERS, MAX_DELETED_RECORDS
from eigenstream.config import DEFAULT_CONFIG
from eigenstream.errors import InvalidInputError, TooLargeError, UnavailableError
from eigenstream.kernels import string_table
from eigenstream.models import documents, registry
from eigenstream.models.documents.metadata_index import MAX_INDEX_BYTES
from eigenstream.models.ngrams.prediction import MAX_ADAPTED_CONTEXTS
from eigenstream.models.ngrams.queries import MAX_ADAPTED_CHARACTERS
from eigenstream.models.ngrams.text import MAX_QUERY_TEXT_BYTES
from eigenstream.schemas import documents as document_schemas
from eigenstream.schemas import fields, filters, predictions, queries
from eigenstream.settings import ApiServerSettings, ServiceSettings
from eigenstream.storage import archive
from eigenstream.streams import ChunkReader
from harness.api import NDJSON, assert_problem, assert_success
from harness.processes import wait_until
from tests.support.corpora import PRINTER_DOCUMENTS
from tests.support.markers import sqlite_only

JSON, TEXT = {"Content-Type": "application/json"}, {"Content-Type": "text/plain"}

DOCUMENTED_LIMITS = {
    "A line": [fields.MAX_RECORD_CHARACTERS],
    "A JSON body": [fields.MAX_JSON_CHARACTERS, memory_budget.MAX_RESERVED_BYTES // 4],
    "Any other body": [fields.MAX_QUERY_BYTES, streaming.BODY_TIMEOUT_S],
    "Decompressed size": [MAX_EXPANSION_RATIO, EXPANSION_ALLOWANCE_BYTES],
    "Values in one JSON text": [json_parsing.MAX_JSON_VALUES, json_parsing.MAX_RECORD_ARRAY_VALUES],
    "Members of all objects": [json_parsing.MAX_OBJECT_MEMBERS],
    "Silence": [streaming.STREAM_IDLE_TIMEOUT_S],
    "Rejected records": [line_errors.MAX_REJECTED_RECORDS, line_errors.MAX_REJECTED_PER_ACCEPTED],
    "Generated `ids`": [DEFAULT_CONFIG.max_listed_ids],
    "Text scored with `adapt`": [MAX_ADAPTED_CHARACTERS, MAX_ADAPTED_CONTEXTS],
    "One deletion of sentences": [MAX_DELETED_RECORDS, MAX_DELETED_CHARACTERS],
    "A document id": [fields.MAX_ID_CHARACTERS],
    "A token": [fields.MAX_TERM_CHARACTERS],
    "Ids in one deletion": [document_schemas.MAX_DELETED_IDS],
    "Inputs of a query": [queries.MAX_INPUTS, predictions.MAX_PREDICTIONS],
    "Texts for embeddings": [fields.MAX_RESULTS],
    "A filter": [
        filters.MAX_DEPTH,
        filters.MAX_CONDITIONS,
        filters.MAX_LISTED_VALUES,
        filters.MAX_NAME_CHARACTERS,
    ],
    "`limit` of `search`": [fields.MAX_RESULTS, queries.MAX_HITS],
    "Similarities": [queries.MAX_SIMILARITIES],
    "Coordinates": [queries.MAX_COORDINATES],
    "Stored documents": [queries.MAX_STORED_BYTES, queries.MAX_REFERENCED_BYTES],
    "Text of one query": [MAX_QUERY_TEXT_BYTES],
    "A JSON response": [encoding.MAX_RESPONSE_BYTES, streaming.BODY_TIMEOUT_S],
    "Queries waiting": [scheduler.MAX_WAITING_QUERIES_PER_MODEL],
    "Short queries": [scheduler.MAX_SHORT_QUERIES],
    "Long queries": [scheduler.MAX_LONG_QUERIES],
    "Mapped models": [MAX_MAPPED_BYTES],
    "Filter indexes": [MAX_INDEX_BYTES],
    "A word of a text": [string_table.MAX_TERM_BYTES],
    "`rank`": [fields.MAX_RANK],
    "Models": [ApiServerSettings().max_models],
    "A model's backlog": [ServiceSettings().max_backlog_bytes],
    "Streamed writes at once": [writes.MAX_CONCURRENT_STREAMS, writes.SMALL_BODY_BYTES],
    "Imports at once": [imports.MAX_CONCURRENT_IMPORTS],
    "Bodies, lines": [
        memory_budget.MAX_RESERVED_BYTES,
        memory_budget.EXEMPT_BYTES,
        streaming.BODY_COPY_COUNT,
        decoding.LINE_COPY_COUNT,
    ],
    "An archive": [archive.MAX_PARTS, archive.MAX_JSON_BYTES],
}


def test_documented_limits_match_constants():
    rows = (Path(__file__).parents[2] / "docs/limits.md").read_text().splitlines()
    for label, limits in DOCUMENTED_LIMITS.items():
        [cell] = [row.split("|")[2] for row in rows if row.startswith(f"| {label}")]
        matches = re.findall(r"(\d[\d,]*)(?: ([KMG])i)?", cell)
        numbers = [int(digits.replace(",", "")) << 10 * " KMG".index(unit or " ") for digits, unit in matches]
        assert numbers[: len(limits)] == limits, label


def iter_body_lines(chunks, content_encoding=None):
    body_format = BodyFormat.from_headers("text/plain", content_encoding)
    with MemoryReservation() as reservation:
        for lines in body_format.iter_lines(ChunkReader(chunks), reservation):
            yield from zip(*lines, strict=True)


@given(st.text("ab é漢\r\n"), st.integers(1, 9), st.sampled_from([None, "gzip"]))
def test_body_lines_are_independent_of_chunk_size(text, chunk_size, content_encoding):
    body = gzip.compress(text.encode()) + gzip.compress(b"") if content_encoding else text.encode()
    chunks = (body[start : start + chunk_size] for start in range(0, len(body), chunk_size))
    expected = [(number, line) for number, line in enumerate(re.split("\r\n|\r|\n", text), 1) if line.strip()]
    assert list(iter_body_lines(chunks, content_encoding)) == expected


def test_endless_gzip_bomb_is_rejected_in_bounded_memory():
    member = gzip.compress((b" " * 1000 + b"\n") * 1000)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="send it uncompressed"):
        list(iter_body_lines(itertools.repeat(member), "gzip"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 << 20


def test_gzip_stream_with_typical_log_ratio_is_unlimited():
    member = gzip.compress(b"".join(b"%d %s\n" % (index * 7919, b"ink jam " * 100) for index in range(1000)))
    assert len(zlib.decompress(member, 31)) > 50 * len(member)
    assert sum(1 for _ in iter_body_lines([member] * 120, "gzip")) == 120_000


@pytest.mark.parametrize(
    ("value", "is_valid_write", "is_valid_query"),
    [
        ([0] * 20, True, True),
        ([[0] * 20, [0] * 20, dict.fromkeys("abc", "," * 100)], True, False),
        ([0] * 51, False, False),
        ([[0] * 21], False, False),
        ({"a": dict.fromkeys("abc")}, False, True),
        (dict.fromkeys("abcd"), False, False),
    ],
)
def test_json_is_limited_by_values_and_members(monkeypatch, value, is_valid_write, is_valid_query):
    monkeypatch.setattr(json_parsing, "MAX_RECORD_ARRAY_VALUES", 50)
    monkeypatch.setattr(json_parsing, "MAX_JSON_VALUES", 20)
    monkeypatch.setattr(json_parsing, "MAX_OBJECT_MEMBERS", 3)
    with nullcontext() if is_valid_write else pytest.raises(TooLargeError):
        json_parsing.validate_records_size(json.dumps(value), "the body")
    with nullcontext() if is_valid_query else pytest.raises(TooLargeError):
        assert json_parsing.parse_json_body(json.dumps(value).encode()) == value


def test_large_requests_share_memory_budget_and_small_ones_are_exempt():
    with MemoryReservation() as reservation:
        reservation.resize(memory_budget.MAX_RESERVED_BYTES)
        assert len(list(iter_body_lines([b"x" * 60_000] * 10))) == 1
        with pytest.raises(UnavailableError) as raised:
            list(iter_body_lines([b"x" * 60_000] * 50))
        assert raised.value.code == "busy"
    assert len(list(iter_body_lines([b"x" * 60_000] * 50))) == 1


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        (queries.SearchQuery, dict.fromkeys(map(str, range(5000)))),
        (queries.ProjectQuery, {"inputs": [None] * 5000}),
        (queries.Input, {"tokens": [None] * 5000}),
        (queries.Input, {"features": dict.fromkeys(map(str, range(5000)))}),
        (document_schemas.Deletion, {"ids": [None] * 5000}),
    ],
)
def test_validation_error_count_is_bounded(schema, body):
    with pytest.raises(ValidationError) as raised:
        schema.model_validate(body)
    assert raised.value.error_count() <= 100


@pytest.mark.parametrize(
    ("operation", "query"),
    [
        ("score", predictions.ScoreQuery(inputs=["ink jam"] * 3)),
        ("probability", predictions.ProbabilityQuery(pairs=[{"left": "ink jam", "right": "ink"}] * 3)),
        ("next", predictions.NextQuery(context="ink jam " * 3)),
        ("next", predictions.NextQuery(history="ink jam " * 3)),
    ],
)
def test_ngram_query_with_too_much_text_is_rejected(monkeypatch, operation, query):
    model = registry.restore_model({"kind": "ngrams"}, {}, {})
    registry.execute_query("m", model, operation, query)
    monkeypatch.setattr("eigenstream.models.ngrams.text.MAX_QUERY_TEXT_BYTES", 20)
    with pytest.raises(InvalidInputError):
        registry.execute_query("m", model, operation, query)


def test_filter_with_long_field_names_is_rejected():
    with pytest.raises(ValidationError, match="field names"):
        queries.SearchQuery(query="ink", filter={"k" * 10_000: {str(index): 1 for index in range(200)}})


@pytest.mark.parametrize(("character", "max_length"), [("a", 400), ("€", 200), ("\N{GRINNING FACE}", 100)])
def test_json_body_is_limited_by_its_size_in_memory(monkeypatch, character, max_length):
    monkeypatch.setattr(decoding, "MAX_RESERVED_BYTES", 400)

    def decode_body(length):
        body = io.BytesIO(f'"{character}"'.ljust(length).encode())
        with MemoryReservation() as reservation:
            return list(BodyFormat.from_headers(None, None).iter_lines(body, reservation))

    assert len(decode_body(max_length)) == 1
    with pytest.raises(TooLargeError):
        decode_body(max_length + 1)


def test_nested_fields_do_not_copy_long_parent_name():
    long_name = "k" * 100_000
    model = registry.restore_model({"kind": "documents"}, {}, {}).learn(
        [
            {"id": "a", "text": "ink", long_name: {str(index): index for index in range(2000)}},
            {"id": "b", "text": "ink"},
        ]
    )
    tracemalloc.start()
    hits = documents.search(model, queries.SearchQuery(query="ink", filter={f"{long_name}.7": 7})).hits
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [hit.id for hit in hits] == ["a"]
    assert peak_bytes < 20 << 20


def test_generated_ids_are_sequential_and_listed_up_to_limit(catalog):
    catalog.config = replace(catalog.config, max_listed_ids=25_000)
    write = ingestion.WriteRequest(catalog, "m", "documents", None)
    write.run(io.BytesIO(b"ink jam\n\n" * 60_000), BodyFormat.from_headers("text/plain", None))
    prefix = write.written.ids[0].removesuffix("-1")
    assert (write.written.accepted, write.written.offset) == (60_000, 60_000)
    assert write.written.ids == [f"{prefix}-{index}" for index in range(1, 25_001)]


@sqlite_only
def test_too_many_json_values_are_rejected_before_parsing(model_api):
    values = b"[" + b"0," * json_parsing.MAX_RECORD_ARRAY_VALUES + b"0]"
    for response in (
        model_api.create().send(values, JSON),
        model_api.send(b'{"text": "ink", "a": %b}' % values),
        model_api.http.post(f"{model_api.path}/search", content=b'{"queries": %b}' % values, headers=JSON),
    ):
        assert "JSON values" in assert_problem(response, 413)["detail"]


@sqlite_only
def test_mostly_invalid_body_is_rejected_early(model_api):
    body = assert_problem(
        model_api.send(b'{"text": "ink"}\n' + b"x\n" * 1_000_000, NDJSON), 422, "invalid_json"
    )
    assert (body["accepted"], len(body["errors"])) == (1, 100)
    assert model_api.wait_until_settled()["observations"] == 1
    assert line_errors.MAX_REJECTED_RECORDS < body["rejected"] < 2 * line_errors.MAX_REJECTED_RECORDS


@sqlite_only
def test_error_response_truncates_long_field_name(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    assert len(model_api.post("search", **{"k" * 1_000_000: 1}).content) < 1000


@sqlite_only
def test_token_at_length_limit_is_accepted(model_api):
    longest_token = "é" * fields.MAX_TERM_CHARACTERS
    body = assert_success(
        model_api.send(json.dumps([{"tokens": [longest_token]}, {"tokens": [longest_token + "e"]}]), JSON)
    )
    assert (body["accepted"], body["errors"][0]["line"]) == (1, 2)
    assert model_api.post_query("search", query={"tokens": [longest_token]})["unknown_terms"] == []


@sqlite_only
def test_filter_at_value_limit_is_accepted(model_api):
    model_api.write([{"id": "a", "text": "ink", "n": 5}])
    values = list(range(filters.MAX_LISTED_VALUES))
    assert list(model_api.search_scores("ink", filter={"n": {"$in": values}})) == ["a"]
    response = model_api.post("search", query="ink", filter={"n": {"$in": values, "$nin": [1]}})
    assert "field in common" in assert_problem(response, 422)["detail"]


@sqlite_only
@pytest.mark.parametrize("charset", ["utf-7", "punycode", "idna", "unicode_escape"])
def test_unsafe_codec_is_rejected_as_charset(model_api, charset):
    assert_problem(model_api.send(b"ink", {"Content-Type": f"text/plain; charset={charset}"}), 415)


@sqlite_only
def test_idle_streams_do_not_block_small_writes_or_queries(service, model_api):
    model_api.create()
    url = service.http.base_url
    request_head = (
        f"POST {model_api.path}/documents HTTP/1.1\r\nHost: {url.host}\r\n"
        "Content-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    with ExitStack() as streams:
        for _ in range(writes.MAX_CONCURRENT_STREAMS):
            stream = streams.enter_context(socket.create_connection((url.host, url.port)))
            stream.sendall(request_head.encode() + b"4\r\nink\n\r\n")
        wait_until(lambda: model_api.get()["observations"] == writes.MAX_CONCURRENT_STREAMS)
        response = model_api.send(iter([b"jam"]), TEXT)
        assert (assert_problem(response, 503, "busy")["accepted"], response.headers["Retry-After"]) == (
            0,
            "1",
        )
        assert assert_success(model_api.send(b"jam", TEXT))["ids"] == list(
            model_api.search_scores("jam", latent_weight=0)
        )
    wait_until(lambda: model_api.send(iter([b"jam"]), TEXT).is_success)
