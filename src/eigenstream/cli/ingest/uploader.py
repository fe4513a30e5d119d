"""Send records to a model in batches, and record each batch in the state file."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from typing import Any, Literal, NamedTuple

from eigenstream.cli.ingest import rejections
from eigenstream.cli.ingest.batches import UNNUMBERED, BatchPrefix, FileSpan, UploadBatch
from eigenstream.cli.ingest.confirmation import Confirmation
from eigenstream.cli.ingest.report import IngestReport
from eigenstream.cli.ingest.state import IngestState
from eigenstream.cli.ingest.state_database import find_state_path
from eigenstream.client import RemoteModel
from eigenstream.client.batching import send_in_batches
from eigenstream.client.connection import ProxyLimitError
from eigenstream.client.splitting import BatchSplitter
from eigenstream.client.writes import WriteResult, generate_idempotency_key
from eigenstream.errors import ConflictError, TooLargeError
from eigenstream.readers.records import ReaderMessage, RecordChunk
from eigenstream.schemas.documents import Document
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.reports import Description

MAX_KEY_AGE_S = 23 * 60 * 60
"""The service retains an idempotency key for 24 hours. One hour is a margin for clock skew and retries."""
_RECORD_OVERHEAD_BYTES = 100
"""Added to each record's size, so that a batch of tiny records takes no longer than any other.

With the readers' limit on records per chunk, it keeps a batch below the 100,000 rejections at which the
service stops reading.
"""


class PendingChunk(NamedTuple):
    """Records to send, each with the fingerprint to store for it."""

    chunk: RecordChunk
    fingerprints: list[int]
    reset_file_key: bytes | None = None
    """Set on the first chunk of a file that ``--if-changed all`` resets."""

    def estimate_size(self) -> int:
        return sum(map(len, self.chunk.lines)) + _RECORD_OVERHEAD_BYTES * len(self.chunk.lines)

    def split_in_half(self) -> list["PendingChunk"]:
        """Return the two halves of the records, or only this chunk if it has one record."""
        count = len(self.chunk.lines)
        masks = [
            [(index >= count // 2) == is_second for index in range(count)] for is_second in (False, True)
        ]
        # The uploader has noted any reset by now.
        return [
            PendingChunk(self.chunk.select_records(mask), list(compress(self.fingerprints, mask)))
            for mask in masks
            if any(mask)
        ]


class Uploader:
    """The sender of one run's records.

    If ``description`` is None, the model is created only when a record needs it, so a file that fails to
    parse leaves no model of the wrong ``kind``. ``unconfirmed`` is the user's choice for a batch that an
    earlier run began and that cannot be retried.
    """

    def __init__(
        self,
        model: RemoteModel,
        description: Description | None,
        kind: str,
        unconfirmed: Literal["send", "skip"] | None,
        report: IngestReport,
    ) -> None:
        self._model = model
        self._existing_description = description
        self._kind = kind
        self._unconfirmed_action = unconfirmed
        self._report = report
        self._state: IngestState | None = None
        self._head = BatchPrefix(UNNUMBERED, 0)
        """The last batch that the model contains."""
        self._max_batch_number = 0
        self._pending_resets: set[bytes] = set()
        """The keys of the files whose reset is not yet attached to an accepted batch."""

    def close(self) -> None:
        if self._state:
            self._state.close()

    @cached_property
    def _description(self) -> Description:
        return self._existing_description or self._model.create(self._kind).describe()

    @cached_property
    def stores_documents(self) -> bool:
        """Whether a record with an id replaces any earlier record with that id."""
        description = self._description
        return KIND_SPECS[description.kind].record_class is Document and description.settings.stores_data

    @cached_property
    def confirmation(self) -> Confirmation:
        """The model's contents before this run. It must be read before a tracked batch is sent."""
        confirmation = Confirmation(self._model, self.get_state(), self.stores_documents)
        self._head, self._max_batch_number = confirmation.head, confirmation.max_batch_number
        return confirmation

    def get_state(self) -> IngestState:
        """Return the state. The first call opens it and resolves any earlier run's unconfirmed batch."""
        if self._state is None:
            state = self._state = IngestState(find_state_path(self._model.name, self._description.lineage))
            if batch := state.read_unconfirmed_batch():
                self._resolve_unconfirmed(state, batch)
        return self._state

    def send_chunks(self, pending_chunks: Iterable[PendingChunk]) -> None:
        splitter = BatchSplitter(
            self._send_batch, PendingChunk.estimate_size, self._reject_record, PendingChunk.split_in_half
        )
        send_in_batches(pending_chunks, PendingChunk.estimate_size, splitter.send_batch)

    def _reject_record(self, pending: PendingChunk, error: ProxyLimitError) -> None:
        self._report.rejected_by_service += 1
        self._report.add_message(
            ReaderMessage(pending.chunk.source.name, pending.chunk.line_numbers[0], str(error))
        )

    def _send_batch(self, pending_chunks: list[PendingChunk], _is_last: bool) -> None:
        chunks = [pending.chunk for pending in pending_chunks]
        if self.stores_documents and (sources := [chunk.source for chunk in chunks if chunk.has_path_id]):
            self.get_state().record_origins(sources)
        self._pending_resets.update(filter(None, (pending.reset_file_key for pending in pending_chunks)))
        # Numbers follow the clock, so they still increase if the state file is restored from a backup.
        self._max_batch_number = max(time.time_ns(), self._max_batch_number + 1)
        batch = _build_batch(pending_chunks, self._max_batch_number, self._description.identity)
        # Documents with ids replace themselves, and without a key the service computes no digest.
        is_idempotent = self.stores_documents and not any(None in chunk.ids for chunk in chunks)
        idempotency_key = None if is_idempotent else batch.idempotency_key
        if any(chunk.source.key for chunk in chunks):
            document_chunks = chunks if self.stores_documents else ()
            self.get_state().begin_batch(batch, self._head, self._pending_resets, document_chunks)
            try:
                result = self._write_tracked(self.get_state(), batch, idempotency_key)
            except ProxyLimitError:
                self.get_state().confirm_batch(batch, range(len(batch.fingerprints)))
                raise
            # A batch with no accepted record is not in the model's ancestry, so its resets carry over.
            if result.accepted:
                self._head = BatchPrefix(batch.number, len(batch.fingerprints))
                self._pending_resets.clear()
        else:
            result = self._write_body(batch.body, idempotency_key)
        self._report.accepted += result.accepted
        self._report.rejected_by_service += result.rejected
        for message in rejections.iter_rejection_messages(result, chunks):
            self._report.add_message(message)

    def _write_body(self, body: bytes, idempotency_key: str | None, **position: Any) -> WriteResult:
        return self._model.write_batch(KIND_SPECS[self._kind].route, body, idempotency_key, **position)

    def _write_tracked(
        self, state: IngestState, batch: UploadBatch, idempotency_key: str | None
    ) -> WriteResult:
        result = self._write_body(
            batch.body, idempotency_key, source=state.read_source_name(), batch=batch.number
        )
        id_prefix = result.ids[0].rpartition("-")[0] if result.ids else None
        state.confirm_batch(batch, rejections.list_rejected_indices(result), id_prefix)
        return result

    def _resolve_unconfirmed(self, state: IngestState, batch: UploadBatch) -> None:
        """Retry ``batch`` if the model's head is ``batch`` or its parent.

        Otherwise record it as sent: the model's source position then says how much of it arrived.
        """
        if batch.number == UNNUMBERED:
            state.confirm_batch(batch, self._find_missing_indices(batch))
            return
        accepted = self._model.source_progress(state.read_source_name()).accepted
        head_number = accepted.batch if accepted else UNNUMBERED
        is_at_head = head_number in (batch.number, state.read_parents()[batch.number].batch_number)
        if is_at_head and batch.model_identity == self._description.identity and batch.age_s < MAX_KEY_AGE_S:
            with suppress(TooLargeError):
                self._write_tracked(state, batch, batch.idempotency_key)
                return
        # Only a response has the prefix of the generated ids, so removals from this batch go undetected.
        state.confirm_batch(batch, ())

    def _find_missing_indices(self, batch: UploadBatch) -> Sequence[int]:
        """Return the indices of the records that the model lacks, for a batch that format 1 recorded."""
        reason = "and its idempotency key has expired"
        if batch.age_s < MAX_KEY_AGE_S:
            try:
                return rejections.list_rejected_indices(self._write_body(batch.body, batch.idempotency_key))
            except TooLargeError as error:
                reason = (
                    f"and the service may have accepted some records before it rejected the batch ({error})"
                )
        if self._unconfirmed_action is None:
            first_span, last_span = batch.spans[0], batch.spans[-1]
            raise ConflictError(
                f"an earlier ingest was interrupted while sending {first_span.file}:{first_span.first_line} "
                f"to {last_span.file}:{last_span.last_line}, {reason}; add --unconfirmed send "
                "(the records may count twice) or --unconfirmed skip (they may be missing)"
            )
        return range(len(batch.fingerprints)) if self._unconfirmed_action == "send" else ()


def _build_batch(pending_chunks: list[PendingChunk], number: int, model_identity: str) -> UploadBatch:
    chunks = [pending.chunk for pending in pending_chunks]
    return UploadBatch(
        idempotency_key=generate_idempotency_key(),
        sent_at=time.time(),
        body=b"\n".join(chain.from_iterable(chunk.lines for chunk in chunks)),
        spans=[
            FileSpan(
                os.fsdecode(chunk.source.key or b""),
                len(chunk.lines),
                chunk.line_numbers[0],
                chunk.line_numbers[-1],
            )
            for chunk in chunks
        ],
        fingerprints=list(chain.from_iterable(pending.fingerprints for pending in pending_chunks)),
        number=number,
        model_identity=model_identity,
    )
