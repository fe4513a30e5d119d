"""A request that tries a limit, and the contents of the largest bodies."""

import json
import tarfile
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any, NamedTuple

from benchmarks.server import iter_chunks
from eigenstream.app.request_body.json_parsing import (
    MAX_JSON_VALUES,
    MAX_OBJECT_MEMBERS,
)
from eigenstream.app.writes.sentence_deletion import MAX_DELETED_CHARACTERS, MAX_DELETED_RECORDS
from eigenstream.schemas import documents, fields, filters, predictions, queries
from eigenstream.storage import archive

RANK, WORD_COUNT, DOCUMENT_COUNT = 256, 20_000, fields.MAX_RESULTS
WORDS = [f"w{index}" for index in range(WORD_COUNT)]
LONG_DOCUMENT_BYTES = 1 << 20
REPEATED_SENTENCE = "w1 " * (MAX_DELETED_CHARACTERS // MAX_DELETED_RECORDS // 3)
MARGIN = 100
"""Bytes or values for the rest of a request."""
ASTRAL = "\N{GRINNING FACE}"
"""One such character makes Python store a whole string at four bytes a character."""


class LimitRequest(NamedTuple):
    path: str
    """After ``/v1/models/``, unless it is absolute."""
    build_body: Callable[[], Any] | None = None
    """Returns a JSON value, or text or bytes to send verbatim. Without it, the request is a GET."""
    marker: bytes = b""
    expected_count: int | None = None
    """How often a correct response contains ``marker``. None if the request is to be refused."""
    media_type: str = "application/json"
    content_encoding: str = "identity"

    def encode_body(self):
        body = self.build_body() if self.build_body else b""
        if not isinstance(body, str | bytes):
            body = json.dumps(body, separators=(",", ":"))
        return body.encode() if isinstance(body, str) else body

    def send_content(self, service, content):
        path = self.path if self.path.startswith("/") else f"/v1/models/{self.path}"
        if not content:
            return service.http.get(path)
        # The server closes a connection after a 500, which would fail the next request.
        headers = {
            "Content-Type": self.media_type,
            "Content-Encoding": self.content_encoding,
            "Connection": "close",
        }
        return service.http.post(path, content=iter_chunks(content), headers=headers)

    def classify_response(self, response):
        if response.is_client_error and self.expected_count is None:
            return f"refused, {response.status_code}"
        if response.is_success and response.content.count(self.marker) == self.expected_count:
            return "correct"
        return f"FAILED, {response.status_code}: {response.content[:200]}"


def repeat_words(count):
    return list(islice(cycle(WORDS), count))


def build_text(byte_count):
    text = " ".join(WORDS) + " "
    return (text * (byte_count // len(text) + 1))[:byte_count]


def build_query_texts(count, byte_count=fields.MAX_QUERY_BYTES):
    """Return ``count`` texts that together fill a body of ``byte_count``."""
    length = (byte_count - MARGIN) // count - 4
    text = build_text(length + WORD_COUNT)
    return [text[index % WORD_COUNT :][:length] for index in range(count)]


def build_nested_filter():
    condition = {"number": {"$in": list(range(filters.MAX_LISTED_VALUES))}}
    for _ in range(filters.MAX_DEPTH - 2):
        condition = {"$and": [condition]}
    clauses = [{f"field{index}": 1} for index in range(filters.MAX_CONDITIONS - filters.MAX_DEPTH - 1)]
    return {"$or": [condition, *clauses]}


def build_json_write(character, character_count):
    record = json.dumps({"text": character + " " * (1 << 20), "learn": False}, ensure_ascii=False)
    return f"[{','.join([record] * (character_count // (len(record) + 1)))}]"


def build_features(count=MAX_OBJECT_MEMBERS, prefix=""):
    return {f"{prefix}{index:x}": 1 for index in range(count)}


def build_largest_objects():
    return [build_features(prefix=f"{index}-") for index in range(MAX_OBJECTS)]


def build_distinct_trigrams(count):
    """Return sentences in which about ``count`` different pairs of words are followed by a third."""
    steps = range(1, count // (WORD_COUNT + 1) + 1)
    return [[WORDS[index * step % WORD_COUNT] for index in range(WORD_COUNT)] for step in steps]


def build_archive_with_large_header():
    header = tarfile.TarInfo("model.json")
    header.size = archive.MAX_JSON_BYTES + 1
    return header.tobuf() + b" " * header.size


def build_ids():
    return [f"{index:060}" for index in range(documents.MAX_DELETED_IDS)]


MAX_INPUTS, MAX_PREDICTIONS, MAX_RESULTS = (
    queries.MAX_INPUTS,
    predictions.MAX_PREDICTIONS,
    fields.MAX_RESULTS,
)
MAX_LISTS = MAX_JSON_VALUES // 2 - MARGIN
MAX_OBJECTS = MAX_JSON_VALUES // (MAX_OBJECT_MEMBERS + MARGIN)
MAX_DELETED_SYMBOLS, MAX_CONTEXT_SYMBOLS, MAX_DEEP_HISTORIES, MAX_NESTING = 100_000, 1000, 349_000, 200
SIMILARITY_SIDE = int(queries.MAX_SIMILARITIES**0.5)
STORED_REPEATS = queries.MAX_REFERENCED_BYTES // LONG_DOCUMENT_BYTES
RETURNED_REPEATS = queries.MAX_STORED_BYTES // LONG_DOCUMENT_BYTES
ACCEPTED_ONE = b'"accepted":1,', 1
NDJSON = "application/x-ndjson"
