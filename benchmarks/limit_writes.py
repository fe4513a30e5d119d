"""Writes at the limits of docs/limits.md, each in the most costly form that is known."""

import gzip
import json

from benchmarks.limit_requests import (
    ACCEPTED_ONE,
    ASTRAL,
    MARGIN,
    MAX_DELETED_SYMBOLS,
    MAX_LISTS,
    MAX_NESTING,
    NDJSON,
    REPEATED_SENTENCE,
    LimitRequest,
    build_archive_with_large_header,
    build_features,
    build_ids,
    build_json_write,
    build_text,
)
from eigenstream.app.request_body.decoding import EXPANSION_ALLOWANCE_BYTES
from eigenstream.app.request_body.json_parsing import (
    MAX_JSON_VALUES,
    MAX_OBJECT_MEMBERS,
    MAX_RECORD_ARRAY_VALUES,
)
from eigenstream.app.request_body.memory_budget import MAX_RESERVED_BYTES
from eigenstream.app.writes.line_errors import MAX_REJECTED_RANGES, MAX_REJECTED_RECORDS
from eigenstream.app.writes.sentence_deletion import MAX_DELETED_RECORDS
from eigenstream.schemas import fields

WRITES = {
    "deletion-dry-run": LimitRequest(
        "documents/documents/delete",
        lambda: {"ids": build_ids(), "dry_run": True},
        b"{",
        1,
    ),
    "deleted-ids": LimitRequest("sink/documents/delete", lambda: {"ids": build_ids()}, b'"rejected":0,', 1),
    "deleted-pairs": LimitRequest(
        "pairs/pairs/delete",
        lambda: {"pairs": [{"left": name, "right": name * 9} for name in build_ids()[:MAX_DELETED_SYMBOLS]]},
        b'"rejected":0,',
        1,
    ),
    "deleted-sentences": LimitRequest(
        "repeats/sentences/delete",
        lambda: f"{REPEATED_SENTENCE}\n" * MAX_DELETED_RECORDS,
        b'"accepted":%d,' % MAX_DELETED_RECORDS,
        1,
        "text/plain",
    ),
    "too-long-line": LimitRequest(
        "sink/documents", lambda: "w" * (fields.MAX_RECORD_CHARACTERS + 1), media_type="text/plain"
    ),
    "gzip-bomb": LimitRequest(
        "sink/documents",
        lambda: gzip.compress(b" " * (1 << 20) + b"\n") * (4 * EXPANSION_ALLOWANCE_BYTES >> 20),
        media_type="text/plain",
        content_encoding="gzip",
    ),
    "rejected-records": LimitRequest(
        "sink/documents", lambda: "{\n" * 10 * MAX_REJECTED_RECORDS, media_type=NDJSON
    ),
    "rejected-ranges": LimitRequest(
        "sink/documents",
        lambda: '{\n{"text": ""}\n' * (MAX_REJECTED_RANGES + 1),
        b'"first_line"',
        MAX_REJECTED_RANGES,
        NDJSON,
    ),
    "archive-header": LimitRequest("/v1/models/imported/import", build_archive_with_large_header),
    "record-fields": LimitRequest(
        "sink/documents?wait=true",
        lambda: {
            "id": "i" * fields.MAX_ID_CHARACTERS,
            "features": {"w" * fields.MAX_TERM_CHARACTERS: fields.MAX_FEATURE},
            "nested": json.loads("[" * (MAX_NESTING - 1) + "]" * (MAX_NESTING - 1)),
        },
        *ACCEPTED_ONE,
    ),
    "pair-cells": LimitRequest(
        "pairs/pairs", lambda: {"left": build_features(1024), "right": build_features(1024)}, *ACCEPTED_ONE
    ),
    "line-members": LimitRequest(
        "sink/documents",
        lambda: {"text": "w1", "values": build_features(MAX_OBJECT_MEMBERS - MARGIN)},
        *ACCEPTED_ONE,
        NDJSON,
    ),
    "array-values": LimitRequest(
        "sink/documents",
        lambda: [{"text": "w1", "values": [[]] * (MAX_LISTS)}] * (MAX_RECORD_ARRAY_VALUES // MAX_JSON_VALUES),
        b'"rejected":0,',
        1,
    ),
    "line": LimitRequest(
        "sink/documents",
        lambda: json.dumps({"text": ASTRAL + build_text(fields.MAX_RECORD_CHARACTERS - MARGIN)}),
        *ACCEPTED_ONE,
        NDJSON,
    ),
    "line-values": LimitRequest(
        "sink/documents",
        lambda: {"text": "w1", "values": [[]] * (MAX_JSON_VALUES // 2 - MARGIN)},
        *ACCEPTED_ONE,
        NDJSON,
    ),
    "json-write": LimitRequest(
        "sink/documents",
        lambda: build_json_write("€", fields.MAX_JSON_CHARACTERS),
        b'"rejected":0,',
        1,
    ),
    "json-write-emoji": LimitRequest(
        "sink/documents",
        lambda: build_json_write(ASTRAL, MAX_RESERVED_BYTES // 4),
        b'"rejected":0,',
        1,
    ),
    "generated-ids": LimitRequest(
        "sink/documents", lambda: "w1\n" * 1_000_000, b'"accepted":1000000,', 1, "text/plain"
    ),
}
