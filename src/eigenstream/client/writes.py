"""Send an iterable of records as idempotent batch requests."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import httpx
from pydantic_core import to_json

from eigenstream.client.batching import send_in_batches
from eigenstream.client.connection import Connection, ProxyLimitError
from eigenstream.client.splitting import BatchSplitter
from eigenstream.conversion.records import convert_record, iter_records
from eigenstream.errors import InvalidInputError
from eigenstream.schemas.reports import LineError, RejectedRange, Written

InputRecord = str | Sequence[Any] | Mapping[str, Any]

_MAX_LISTED_ERRORS = 100
_BODY_CHUNK_BYTES = 1 << 19


class WriteResult(Written):
    """The result of a write. An error's ``line`` is the 1-based index of its record."""

    visible: bool = False
    """Whether the call waited for the write and queries see it. The write is durable either way."""


def generate_idempotency_key() -> str:
    return secrets.token_hex(16)


def write_batch(
    connection: Connection, path: str, body: bytes, key: str | None, parameters: Mapping[str, Any]
) -> WriteResult:
    """Post the NDJSON ``body`` under the idempotency ``key``. Do not raise if all records are rejected."""
    headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(len(body))}
    if key:
        headers["Idempotency-Key"] = key
    # httpcore copies the remainder of a chunk after each partial socket write.
    chunks = [
        memoryview(body)[offset : offset + _BODY_CHUNK_BYTES]
        for offset in range(0, len(body), _BODY_CHUNK_BYTES)
    ]
    response = connection.send_with_retries("POST", path, content=chunks, headers=headers, params=parameters)
    if not response.is_success and not _is_record_rejection(response):
        raise connection.parse_error(response)
    return parse_write_result(connection, response)


def parse_write_result(connection: Connection, response: httpx.Response) -> WriteResult:
    result = connection.parse_json(WriteResult, response.content)
    result.visible = response.status_code == HTTPStatus.OK
    return result


def _is_record_rejection(response: httpx.Response) -> bool:
    """Return whether invalid records alone caused the failure. Its code is then that of the first one."""
    # A 422 from a proxy need not be JSON.
    with suppress(ValueError, LookupError, TypeError):
        problem = response.json()
        has_record_code: bool = problem["code"] == problem["errors"][0]["code"]
        return has_record_code and response.status_code == InvalidInputError.http_status
    return False


class _EncodedRecord(NamedTuple):
    """One line of a request body."""

    line: bytes
    error: LineError | None = None
    """Why the record cannot be sent. ``line`` is then a placeholder that preserves the numbering."""

    @classmethod
    def from_error(cls, code: str, detail: str) -> "_EncodedRecord":
        return cls(b"null", LineError(line=0, code=code, detail=detail))

    def get_size(self) -> int:
        return len(self.line)


def _encode_record(record: InputRecord, is_pairs: bool) -> _EncodedRecord:
    try:
        return _EncodedRecord(to_json(convert_record(record, is_pairs)))
    except ValueError as error:
        return _EncodedRecord.from_error(InvalidInputError.code, str(error))


def _explain_placeholders(result: WriteResult, records: list[_EncodedRecord]) -> None:
    """Replace the service's reason for rejecting each placeholder in ``records`` with the true one."""
    reports: list[tuple[int, LineError | RejectedRange]] = [(error.line, error) for error in result.errors]
    reports += [(rejected_range.first_line, rejected_range) for rejected_range in result.rejected_ranges]
    for line_number, report in reports:
        if error := records[line_number - 1].error:
            report.code, report.detail = error.code, error.detail


class BatchedWrite:
    """The batches of one call, and their combined result.

    ``send_body`` takes a request body, its idempotency key and whether to wait for visibility.
    """

    def __init__(
        self,
        send_body: Callable[[bytes, str, bool], WriteResult],
        wait: bool,
        on_batch: Callable[[WriteResult], None] | None,
    ) -> None:
        self._send_body = send_body
        self._wait = wait
        self._on_batch = on_batch
        self._total = WriteResult(accepted=0, rejected=0, errors=[], offset=0, ids=[], visible=wait)
        self._unawaited_request: tuple[bytes, str] | None = None
        """The body and key of the latest batch, if the call must still wait for it."""

    def send_records(self, records: Iterable[InputRecord], route: str) -> WriteResult:
        total, is_pairs = self._total, route == "pairs"
        encoded_records = (_encode_record(record, is_pairs) for record in iter_records(records, is_pairs))
        splitter = BatchSplitter(self._send_batch, _EncodedRecord.get_size, self._reject_record)
        try:
            send_in_batches(encoded_records, _EncodedRecord.get_size, splitter.send_batch)
        except Exception as error:
            error.add_note(f"The service had confirmed the first {total.accepted + total.rejected} records.")
            raise
        if total.rejected and not total.accepted:
            first_error = total.errors[0]
            raise InvalidInputError(
                f"no record was accepted. Record {first_error.line}: {first_error.detail}",
                code=first_error.code,
            )
        if self._unawaited_request:
            # The batch was sent before it was known to be the last. A retry under its key only waits.
            total.visible = self._send_body(*self._unawaited_request, True).visible
        return total

    def _reject_record(self, _: _EncodedRecord, error: ProxyLimitError) -> None:
        self._send_batch([_EncodedRecord.from_error(error.code, str(error))], False)

    def _send_batch(self, records: list[_EncodedRecord], is_last: bool) -> None:
        total = self._total
        body = b"\n".join(record.line for record in records)
        key = generate_idempotency_key()
        result = self._send_body(body, key, self._wait and is_last)
        _explain_placeholders(result, records)
        line_offset = total.accepted + total.rejected
        for error in result.errors:
            error.line += line_offset
        for rejected_range in result.rejected_ranges:
            rejected_range.first_line += line_offset
            rejected_range.last_line += line_offset
        total.accepted += result.accepted
        total.rejected += result.rejected
        total.errors += result.errors[: _MAX_LISTED_ERRORS - len(total.errors)]
        if result.accepted:
            total.offset = result.offset
            total.visible = result.visible
            self._unawaited_request = (body, key) if self._wait and not is_last else None
        if self._on_batch:
            self._on_batch(result)
        else:
            total.ids += result.ids
            total.rejected_ranges += result.rejected_ranges
