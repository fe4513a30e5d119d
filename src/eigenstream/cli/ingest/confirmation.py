"""Determine which of the records in the state file the model contains."""

import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from eigenstream.cli.ingest.batches import UNNUMBERED, BatchPrefix, SentRecords
from eigenstream.cli.ingest.state import IngestState
from eigenstream.client import RemoteModel
from eigenstream.schemas.reports import BatchPosition


class ConfirmedRecord(NamedTuple):
    fingerprint: int
    generated_id: str | None
    """None unless the model stores documents and the batch's response was received."""


def _format_generated_id(id_prefix: str, batch_index: int) -> str:
    return f"{id_prefix}-{batch_index + 1}"


def _find_head(position: BatchPosition | None, parents: dict[int, BatchPrefix]) -> BatchPrefix:
    """Return the batch at ``position``, or the latest known one before it if the state file is older."""
    if position is None:
        return BatchPrefix(UNNUMBERED, 0)
    if position.batch in parents:
        return BatchPrefix(position.batch, position.records)
    batch_numbers = [UNNUMBERED, *sorted(parents)]
    return BatchPrefix(batch_numbers[bisect_right(batch_numbers, position.batch) - 1], sys.maxsize)


class Confirmation:
    """The model's contents at the start of a run. With ``stores_documents``, removals are detected too."""

    def __init__(self, model: RemoteModel, state: IngestState, stores_documents: bool) -> None:
        self._model, self._state, self._stores_documents = model, state, stores_documents
        self._progress = progress = model.source_progress(state.read_source_name())
        # Read after `progress`, so that every dead letter up to `progress.applied` is listed.
        self._has_dead_letters = stores_documents and bool(model.convergence().set_aside)
        parents = state.read_parents()
        self.head = ancestor = _find_head(progress.accepted, parents)
        """The last batch that the model contains."""
        self.max_batch_number = max([*parents, progress.accepted.batch if progress.accepted else UNNUMBERED])
        self._record_counts = {UNNUMBERED: sys.maxsize}
        """For each batch in the model's ancestry, how many of its records the model contains."""
        while ancestor.batch_number != UNNUMBERED:
            self._record_counts[ancestor.batch_number] = ancestor.record_count
            ancestor = parents[ancestor.batch_number]

    def contains_record(self, batch_number: int, batch_index: int) -> bool:
        return batch_index < self._record_counts.get(batch_number, 0)

    def iter_records(self, file_key: bytes) -> Iterator[ConfirmedRecord]:
        """Yield each fingerprinted record of ``file_key``, since its last reset, that the model has."""
        for records in self._read_since_reset(file_key):
            confirmed_count = max(self._record_counts.get(records.batch_number, 0) - records.start, 0)
            fingerprints = records.fingerprints[:confirmed_count]
            removed_indices = self._find_removed_indices(records, len(fingerprints))
            yield from (
                ConfirmedRecord(
                    fingerprint, records.id_prefix and _format_generated_id(records.id_prefix, index)
                )
                for index, fingerprint in enumerate(fingerprints, records.start)
                if fingerprint and index not in removed_indices
            )

    def may_contain_document(self, document_id: str) -> bool:
        has_backlog = self._model.convergence().backlog > 0
        return has_backlog or self._model.delete_documents([document_id], dry_run=True).matched > 0

    def has_unverifiable_records(self, file_key: bytes) -> bool:
        """Return whether format 1 recorded records of ``file_key`` that the model may no longer contain."""
        return self._lacks_unnumbered_records and any(
            records.batch_number == UNNUMBERED for records in self._read_since_reset(file_key)
        )

    def _read_since_reset(self, file_key: bytes) -> Iterator[SentRecords]:
        """Yield the records sent from ``file_key`` since its last reset in the model's ancestry."""
        resets = (number for number in self._state.read_resets(file_key) if number in self._record_counts)
        return self._state.read_sent_records(file_key, max(resets, default=UNNUMBERED))

    def _find_removed_indices(self, records: SentRecords, record_count: int) -> set[int]:
        """Return the batch indices of the deleted documents among the first ``record_count`` records."""
        # The ids in a dead letter are missing too, but resending it restores them.
        if self._has_dead_letters:
            return set()
        applied = self._progress.applied
        if not (records.id_prefix and applied and records.batch_number <= applied.batch):
            return set()
        stop = records.start + record_count
        if records.batch_number == applied.batch:
            # The rest of this batch is still in the backlog.
            stop = min(stop, applied.records)
        indices_by_id = {
            _format_generated_id(records.id_prefix, index): index for index in range(records.start, stop)
        }
        if not indices_by_id:
            return set()
        preview = self._model.delete_documents(list(indices_by_id), dry_run=True)
        return {indices_by_id[document_id] for document_id in preview.missing_ids}

    @cached_property
    def _lacks_unnumbered_records(self) -> bool:
        if not (sent_count := self._state.count_unnumbered_records()):
            return False
        report = self._model.convergence()
        record_count = report.observations + report.backlog
        if not self._stores_documents:
            # For pairs and sentences, `observations` does not count records, but the log offset does.
            record_count = max(record_count, self._progress.offset)
        return sent_count > record_count
