"""Only a Boolean sets a document's ``index`` or ``learn`` option."""

from harness.api import ModelApi, assert_success, encode_ndjson
from tests.support.markers import sqlite_only


@sqlite_only
def test_non_boolean_flag_is_rejected(service):
    records = [{"text": "ink", flag: value} for flag in ("index", "learn") for value in (0, 1, "no", False)]
    written = assert_success(ModelApi(service.http).send(encode_ndjson(records)))
    assert (written["accepted"], [error["line"] for error in written["errors"]]) == (2, [1, 2, 3, 5, 6, 7])
