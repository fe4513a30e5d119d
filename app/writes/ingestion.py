"""Validate the records of one write, and append the valid ones to the log in batches."""

import io
from array import array
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

from eigenstream import integrity
from eigenstream.app.catalog import Catalog
from eigenstream.app.request_body.decoding import BodyFormat, LineBatch
from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.app.writes.idempotency import KEY_REUSED_CODE, WriteDeduplicator
from eigenstream.app.writes.line_errors import (
    MAX_REJECTED_RANGES,
    create_line_error,
    create_rejection_error,
    record_errors,
    validate_rejection_rate,
)
from eigenstream.app.writes.log_appender import LogAppender
from eigenstream.errors import (
    ConflictError,
    EigenstreamError,
)
from eigenstream.models import registry
from eigenstream.models.record_encoder import RecordEncoder
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.reports import LineError, Written
from eigenstream.storage import bundle
from eigenstream.storage.log.base import IdempotencyUpdate, NewEntry
from eigenstream.storage.log.deferral import DEFERRAL_MARK
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.source_positions import SourcePosition, encode_position

_BATCH_CHARACTERS, _BATCH_RECORDS = 2 << 20, 20_000


class _ValidRecords(NamedTuple):
    indices: Sequence[int]
    """The ascending index of each record in the body."""
    records: list[Any]


def _create_encoder(settings: Mapping[str, Any]) -> RecordEncoder[Any]:
    model_class, parsed_settings = registry.parse_settings(settings)
    return model_class.encoder_class(parsed_settings)


@cache
def _get_default_encoder(kind: str) -> RecordEncoder[Any]:
    return _create_encoder({"kind": kind})


def create_model_encoder(manifest: Manifest, kind: str) -> RecordEncoder[Any]:
    """Return the encoder of the model of ``manifest``. Raise unless it can accept records of ``kind``."""
    if (model_kind := manifest.settings["kind"]) != kind:
        raise ConflictError(
            f"model {manifest.name} is of kind {model_kind}; "
            f"write to /{KIND_SPECS[model_kind].route}, or use another name",
            code="wrong_kind",
        )
    integrity.validate_no_data_loss(manifest)
    registry.validate_analyzer(manifest.settings, manifest.scalar_state)
    return _create_encoder(manifest.settings)


class WriteRequest:
    """One write to the model ``name``. ``written`` counts only durable records, even after an error."""

    def __init__(
        self,
        catalog: Catalog,
        name: str,
        kind: str,
        idempotency_key: str | None,
        source: str | None = None,
        batch_number: int = 0,
        is_deferrable: bool = False,
    ) -> None:
        """With a ``source``, each log entry carries its position in the request ``batch_number``.

        ``is_deferrable`` means that the caller does not wait for queries to see the write.
        """
        self._deferral_mark = DEFERRAL_MARK if is_deferrable else {}
        self._catalog, self.name, self.kind = catalog, name, kind
        self._source, self._batch_number = source, batch_number
        self._is_plain_text = False
        self._deduplicator = WriteDeduplicator(idempotency_key)
        self._pending_lines = LineBatch([], [])
        self._pending_character_count = 0
        self._generated_id_indices = array("q")
        """The indices in the body of the first ``max_listed_ids`` records that got a generated id."""
        self._encoder = _get_default_encoder(kind)
        self._appender: LogAppender | None = None
        self.manifest: Manifest | None = None
        """The model written to. For a name never used, the first valid record creates it."""
        self.written = Written(accepted=0, rejected=0, errors=[], offset=0, ids=[])

    @property
    def _processed_count(self) -> int:
        return self.written.accepted + self.written.rejected

    def run(self, body: io.RawIOBase | io.BytesIO, body_format: BodyFormat) -> None:
        """Read ``body`` to its end. Raise ``InvalidInputError`` if every record was rejected."""
        self._is_plain_text = body_format.syntax == "text"
        self._encoder = _get_default_encoder(self.kind)
        if manifest := self._catalog.reader.find_manifest(self.name):
            self._attach_model(manifest)
        try:
            with MemoryReservation() as reservation:
                for lines in body_format.iter_lines(body, reservation):
                    self._pending_lines.extend(lines)
                    self._pending_character_count += sum(map(len, lines.texts))
                    if (
                        self._pending_character_count >= _BATCH_CHARACTERS
                        or len(self._pending_lines.texts) >= _BATCH_RECORDS
                    ):
                        self.flush()
                        validate_rejection_rate(self.written)
                self.flush(is_last=True)
        finally:
            self.written.ids = list(map(self._generate_id, self._generated_id_indices))
        if self.written.rejected and not self.written.accepted:
            raise create_rejection_error(self.written, "no record was accepted")

    def prepare_entry(
        self, body: bytes, body_format: BodyFormat, encoder: RecordEncoder[Any]
    ) -> tuple[NewEntry, list[str]] | None:
        """Encode all of ``body`` as a first attempt, for the caller to append. Also return the generated ids.

        Return None unless it has only valid records. ``run`` can still be called afterwards.
        """
        self._is_plain_text, self._encoder = body_format.syntax == "text", encoder
        lines = LineBatch([], [])
        with MemoryReservation() as reservation:
            for batch in body_format.iter_lines(io.BytesIO(body), reservation):
                lines.extend(batch)
        valid, errors = self._parse_lines(lines)
        if errors or (entry := self._encode_entry(lines.texts, valid, is_last=True)) is None:
            return None
        rows_without_id = encoder.find_missing_ids(valid.records)[: self._catalog.config.max_listed_ids]
        return entry, list(map(self._generate_id, rows_without_id))

    def submit_records(self, lines: list[str], records: list[Any], validate: Callable[[], None]) -> None:
        """Append encoded ``records`` to an existing model. The digest of ``lines`` identifies a retry.

        ``validate`` is skipped for a retry, since the first attempt may have changed what it checks.
        """
        self._attach_model(self._catalog.get_manifest(self.name))
        if not self.written.offset:
            validate()
        self._append_records(lines, _ValidRecords(range(len(records)), records), is_last=True)
        self.written.accepted = len(records)

    def get_partial_result(self, error: EigenstreamError) -> Written:
        """Return what this request wrote before ``error``."""
        if error.code == KEY_REUSED_CODE:
            return Written(accepted=0, rejected=0, errors=[], offset=self.written.offset, ids=[])
        return self.written

    def flush(self, is_last: bool = False) -> None:
        """Append the lines read so far. ``is_last`` marks the end of the body."""
        lines, self._pending_lines = self._pending_lines, LineBatch([], [])
        self._pending_character_count = 0
        valid, errors = self._parse_lines(lines)
        if valid.records and self._appender and self._processed_count:
            self._appender.refresh_manifest()
        if valid.records and self.manifest is None:
            default_settings = self._encoder.settings
            self._attach_model(self._catalog.writer.create_on_first_write(self.name, default_settings))
            if self._encoder.settings != default_settings:
                # Another request created the model first, with other settings.
                valid, errors = self._parse_lines(lines)
        committed_update = self._append_records(lines.texts, valid, is_last) if self.manifest else None
        self._deduplicator.advance_past(lines.texts, committed_update)
        self.written.accepted += len(valid.records)
        self.written.rejected += len(lines.texts) - len(valid.records)
        record_errors(self.written, errors)
        capacity = self._catalog.config.max_listed_ids - len(self._generated_id_indices)
        rows_without_id = self._encoder.find_missing_ids(valid.records)
        self._generated_id_indices.extend(valid.indices[row] for row in rows_without_id[:capacity])

    def _attach_model(self, manifest: Manifest) -> None:
        """Validate that the model of ``manifest`` can accept this write, and adopt its settings."""
        self.manifest, self._encoder = manifest, create_model_encoder(manifest, self.kind)
        self._appender = LogAppender(self._catalog, manifest, self._deduplicator)
        self.written.offset = self._appender.offset

    def _parse_lines(self, lines: LineBatch) -> tuple[_ValidRecords, list[LineError]]:
        """Return the valid records, and the errors that the response can list."""
        first_index = self._processed_count
        if records := self._encoder.parse_valid_batch(lines.texts, self._is_plain_text):
            return _ValidRecords(range(first_index, first_index + len(records)), records), []
        indices, records, errors = [], [], []
        parse_record = self._encoder.parse_line if self._is_plain_text else self._encoder.parse_json
        for index, line_number, line in zip(count(first_index), *lines):
            try:
                records.append(parse_record(line))
                indices.append(index)
            except ValueError as error:
                if len(self.written.rejected_ranges) < MAX_REJECTED_RANGES:
                    errors.append(create_line_error(line_number, line, error))
        return _ValidRecords(indices, records), errors

    def _generate_id(self, index: int) -> str:
        return f"{self._deduplicator.id_prefix}-{index + 1}"

    def _encode_entry(self, lines: list[str], valid: _ValidRecords, is_last: bool) -> NewEntry | None:
        """Return the entry of the records that no earlier attempt appended, or None if none is needed."""
        first_new_index = self._processed_count + self._deduplicator.count_duplicates(lines, is_last)
        first_row = bisect_left(valid.indices, first_new_index)
        indices, records = valid.indices[first_row:], valid.records[first_row:]
        if not records and not (is_last and self._deduplicator.has_incomplete_record):
            return None
        for row in self._encoder.find_missing_ids(records):
            records[row] = self._encoder.assign_id(records[row], self._generate_id(indices[row]))
        batch = self._encoder.encode_batch(records)
        payload = bundle.pack_arrays({**self._encode_position(len(lines)), **batch, **self._deferral_mark})
        return NewEntry(payload, len(records), self._deduplicator.prepare_update(lines, is_last))

    def _append_records(
        self, lines: list[str], valid: _ValidRecords, is_last: bool
    ) -> IdempotencyUpdate | None:
        """Append the records that no earlier attempt did. Return any idempotency update committed."""
        assert self._appender
        try:
            # A stream in progress gets backpressure instead of an error.
            entry = self._appender.append_entry(
                partial(self._encode_entry, lines, valid, is_last), can_wait=self.written.accepted > 0
            )
        finally:
            self.manifest, self.written.offset = self._appender.manifest, self._appender.offset
        return entry and entry.idempotency_update

    def _encode_position(self, line_count: int) -> bundle.Arrays:
        position = SourcePosition(self._batch_number, self._processed_count + line_count)
        return encode_position(self._source, position) if self._source else {}
