"""Writes: body formats, invalid records and idempotent retries."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest

from harness.api import NDJSON, assert_problem, assert_success, encode_ndjson
from harness.processes import wait_until
from tests.support import corpora
from tests.support.corpora import PRINTER_DOCUMENTS
from tests.support.markers import sqlite_only

JSON_HEADERS = {"Content-Type": "application/json"}
TEXT_HEADERS = {"Content-Type": "text/plain"}
NDJSON_BODY = encode_ndjson(PRINTER_DOCUMENTS)
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (NDJSON_BODY, NDJSON),
        (NDJSON_BODY.rstrip(), NDJSON),
        (NDJSON_BODY.replace(b"\n", b"\r\n"), NDJSON),
        (NDJSON_BODY.replace(b"\n", b"\r"), NDJSON),
        (BOM + NDJSON_BODY, NDJSON),
        (b"\n" + NDJSON_BODY.replace(b"\n", b"\n \t\n\n"), NDJSON),
        (NDJSON_BODY.decode().encode("utf-16"), {"Content-Type": "Application/X-NDJSON; charset=UTF-16"}),
        (
            gzip.compress(NDJSON_BODY[:20], mtime=0) + gzip.compress(NDJSON_BODY[20:], mtime=0),
            NDJSON | {"Content-Encoding": "gzip"},
        ),
        (BOM + json.dumps(PRINTER_DOCUMENTS, indent=2).encode(), JSON_HEADERS),
        (json.dumps(PRINTER_DOCUMENTS).encode(), {}),
        (b"ink ink jam\r\n\r\nink tray\r\nink fee", TEXT_HEADERS),
    ],
    ids=range(11),
)
@sqlite_only
def test_every_body_format_produces_same_model(model_api, body, headers):
    response = model_api.send((body[offset : offset + 7] for offset in range(0, len(body), 7)), headers)
    assert (response.status_code, response.json()["accepted"], response.json()["rejected"]) == (200, 3, 0)
    assert model_api.get("terms/ink")["global_weight"] == pytest.approx(0.053605, abs=1e-6)
    assert model_api.post_query("search", query="jam")["hits"][0]["text"] == "ink ink jam"


def test_malformed_line_is_reported_by_number_and_other_lines_are_accepted(model_api):
    response = model_api.send(b'{"text": "ink"}\n\n{"text": oops}\n{"text": "jam"}\n', wait=False)
    [error] = response.json()["errors"]
    assert (response.status_code, response.json()["accepted"], response.json()["rejected"]) == (202, 2, 1)
    assert (error["line"], error["code"]) == (3, "invalid_json")
    assert model_api.wait_until_settled()["observations"] == 2


@pytest.mark.parametrize("body_format", ["ndjson", "array"])
@pytest.mark.parametrize(
    ("record", "code", "expected_text"),
    [
        (b'{"features": {"ink": NaN}}', "invalid_record", "finite"),
        (b'{"features": {"ink": 1e999}}', "invalid_record", "finite"),
        (b'{"features": {"ink": -1}}', "invalid_record", "weighting none"),
        (b'{"features": {"ink": true}}', "invalid_record", "features.ink"),
        (b'{"text": "ink \\ud800"}', "invalid_encoding", "surrogate"),
        (b'{"text": "caf\xe9"}', "invalid_encoding", "UTF-8"),
        (b'{"text": 5}', "invalid_record", "text is 5"),
        (b'{"body": "ink"}', "invalid_record", "it has body"),
        (b'{"text": "ink", "tokens": ["ink"]}', "invalid_record", "exactly one"),
        (b'{"tokens": [""]}', "invalid_record", "tokens.0"),
        (b'{"text": "ink", "id": ""}', "invalid_record", "id"),
        (b'{"text": "ink", "price": NaN}', "invalid_record", "NaN"),
        (b'{"text": "ink", "team": 1, "metadata": {"team": 2}}', "invalid_record", "'team'"),
        (b'{"text": "ink", "deep": ' + b"[" * 300 + b"]" * 300 + b"}", "invalid_json", "recursion limit"),
        (b"[]", "invalid_record", "object"),
    ],
    ids=range(15),
)
@sqlite_only
def test_invalid_record_is_rejected_before_log_append(model_api, body_format, record, code, expected_text):
    def send_records(*records):
        if body_format == "ndjson":
            return model_api.send(b"\n".join(records))
        return model_api.send(b"[" + b",".join(records) + b"]", JSON_HEADERS)

    problem = assert_problem(send_records(record), 422, code)
    assert expected_text in problem["detail"]
    assert (problem["accepted"], problem["rejected"]) == (0, 1)
    assert_problem(model_api.http.get(model_api.path), 404)
    partial_result = assert_success(send_records(b'{"text": "ink"}', record))
    assert (partial_result["offset"], partial_result["errors"][0]["line"]) == (1, 2)


@pytest.mark.parametrize(
    ("body", "headers", "status", "code", "expected_text"),
    [
        (NDJSON_BODY, JSON_HEADERS, 422, "invalid_json", "application/x-ndjson"),
        (b"[" * 100_000, JSON_HEADERS, 422, "invalid_json", "JSON"),
        (NDJSON_BODY.decode().encode("utf-16"), TEXT_HEADERS, 422, "invalid_encoding", "charset=utf-16"),
        (gzip.compress(NDJSON_BODY), TEXT_HEADERS, 422, "invalid_encoding", "Content-Encoding: gzip"),
        (NDJSON_BODY, NDJSON | {"Content-Encoding": "gzip"}, 422, "invalid_gzip", "gzip"),
        (NDJSON_BODY, NDJSON | {"Content-Encoding": "br"}, 415, "unsupported_media_type", "'br'"),
        (NDJSON_BODY, {"Content-Type": "text/plain; charset=zlib"}, 415, "unsupported_media_type", "'zlib'"),
        (
            NDJSON_BODY,
            {"Content-Type": "application/x-www-form-urlencoded"},
            415,
            "unsupported_media_type",
            "application/json",
        ),
        (
            gzip.compress(b"x" * (40 << 20)),
            TEXT_HEADERS | {"Content-Encoding": "gzip"},
            413,
            "too_large",
            "line 1",
        ),
        (b"ink\0jam", TEXT_HEADERS, 422, "invalid_encoding", "NUL"),
        (json.dumps(PRINTER_DOCUMENTS).encode(), NDJSON, 422, "invalid_record", "application/json"),
        (json.dumps(PRINTER_DOCUMENTS, indent=2).encode(), NDJSON, 422, "invalid_json", "application/json"),
    ],
    ids=range(12),
)
@sqlite_only
def test_unreadable_body_is_rejected_with_remedy(model_api, body, headers, status, code, expected_text):
    assert expected_text in assert_problem(model_api.send(body, headers), status, code)["detail"]


def test_mid_stream_error_reports_accepted_count(model_api):
    body = gzip.compress(encode_ndjson({"text": text} for text in corpora.generate_texts(20_000)), 1)
    problem = assert_problem(
        model_api.send(body[:-1000], NDJSON | {"Content-Encoding": "gzip"}), 422, "invalid_gzip"
    )
    assert 0 < problem["accepted"] == model_api.wait_until_settled()["observations"]


@pytest.mark.parametrize("content_encoding", ["identity", "gzip"])
def test_records_are_applied_while_stream_is_open(model_api, content_encoding):
    compressor = zlib.compressobj(wbits=31)

    def iter_chunks():
        for sent_count, record in enumerate(PRINTER_DOCUMENTS, 1):
            line = encode_ndjson([record])
            yield (
                compressor.compress(line) + compressor.flush(zlib.Z_SYNC_FLUSH)
                if content_encoding == "gzip"
                else line
            )
            wait_until(lambda expected=sent_count: model_api.get()["observations"] == expected)
        yield compressor.flush() if content_encoding == "gzip" else b""

    response = model_api.create().send(iter_chunks(), NDJSON | {"Content-Encoding": content_encoding})
    assert assert_success(response)["accepted"] == 3


@sqlite_only
def test_non_utf8_query_is_rejected(model_api):
    response = model_api.create().http.post(
        f"{model_api.path}/search", content=b'{"query": "caf\xe9"}', headers=JSON_HEADERS
    )
    assert "UTF-8" in assert_problem(response, 422, "invalid_encoding")["detail"]


@pytest.mark.parametrize("document_id", ["a/b/../c", "007", "Ünï ?#%", "<b>", "line\nbreak", "end/"])
@sqlite_only
def test_document_round_trips_unchanged(model_api, document_id):
    text = "Ink\u2028\x00 \U0001f5a8 jam\n"
    model_api.write(
        [{"id": document_id, "text": text, "team": "net", "metadata": {"n": 10**30, "tags": [None, 1.5]}}]
    )
    document = model_api.get(f"documents/{quote(document_id, safe='')}")
    assert (document["id"], document["text"]) == (document_id, text)
    assert document["metadata"] == {"team": "net", "n": 10**30, "tags": [None, 1.5]}


def test_missing_ids_are_generated_and_integer_ids_become_strings(model_api):
    result = model_api.write([{"text": "ink"}, {"id": 1, "tokens": ["New York"]}, {"features": {"a/b": 0.5}}])
    text_document, feature_document = (
        model_api.get(f"documents/{document_id}") for document_id in result["ids"]
    )
    assert (text_document["text"], feature_document["features"]) == ("ink", {"a/b": 0.5})
    assert model_api.get("documents/1")["tokens"] == ["New York"]
    assert (model_api.get("terms/New York")["count"], model_api.get("terms/a/b")["count"]) == (1, 0.5)


def test_repeated_id_replaces_document(model_api):
    model_api.write(PRINTER_DOCUMENTS)
    model_api.write([{"id": "d3", "text": "toner"}, {"id": "d3", "text": "paper"}])
    assert (model_api.get()["observations"], model_api.get("documents/d3")["text"]) == (3, "paper")
    assert (model_api.search_scores("fee toner"), list(model_api.search_scores("paper"))) == ({}, ["d3"])


def test_learn_and_index_flags_are_independent(model_api):
    model_api.write([*PRINTER_DOCUMENTS, {"id": "probe", "text": "jam zebra", "learn": False}])
    assert model_api.get("terms/ink")["global_weight"] == pytest.approx(0.053605, abs=1e-6)
    assert list(model_api.search_scores("zebra", latent_weight=0.5)) == ["probe"]
    assert model_api.search_scores("jam", latent_weight=1)["probe"] == pytest.approx(1)
    model_api.write([{"id": "background", "text": "jam toner", "index": False}])
    assert model_api.get("terms/jam")["documents"] == 2
    assert "background" not in model_api.search_scores("jam toner", min_score=-1)


def test_negative_features_are_accepted_without_weighting(model_api):
    model_api.create(weighting="none", normalize=False)
    model_api.write([{"features": {"a": 3, "b": -4}}, {"features": {"a": 0.8, "b": 0.6, "c": 0}}])
    assert model_api.get_singular_values() == pytest.approx([5, 1])


def test_retry_is_applied_once_and_returns_same_response(model_api):
    body, headers = b"ink\njam\n\xff\nfee\n", TEXT_HEADERS | {"Idempotency-Key": "one"}
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: assert_success(model_api.send(body, headers)), range(4)))
    model_api.write(["toner"])
    assert results == [assert_success(model_api.send(body, headers))] * 4
    assert (results[0]["accepted"], model_api.wait_until_settled()["observations"]) == (3, 4)


@pytest.mark.parametrize("different_body", [b"ink\nfee\n", b"ink\n", b"ink\njam\nfee\n"])
def test_idempotency_key_reused_with_different_body_is_rejected(model_api, different_body):
    headers = TEXT_HEADERS | {"Idempotency-Key": "one"}
    assert_success(model_api.send(b"ink\njam\n", headers))
    problem = assert_problem(model_api.send(different_body, headers), 422, "idempotency_key_reused")
    assert problem["accepted"] == 0
    assert model_api.wait_until_settled()["observations"] == 2


def test_retry_of_interrupted_stream_is_applied_once(model_api):
    headers = NDJSON | {"Idempotency-Key": "one"}
    lines = [encode_ndjson([{"text": f"ink {index}"}]) for index in range(10)]

    def iter_interrupted_body():
        yield b"".join(lines[:4]) + lines[4][:9]
        wait_until(lambda: model_api.get()["observations"] == 4)
        raise httpx.WriteError("simulated connection failure")

    with pytest.raises(httpx.WriteError):
        model_api.create(store=False).send(iter_interrupted_body(), headers)
    assert assert_success(model_api.send(b"".join(lines), headers))["accepted"] == 10
    assert model_api.get("terms/ink")["count"] == 10
