"""Skip the documents that the model already has, and remove those that their source no longer has.

A *root* is an argument of ``ingest``: a directory or a file. A document is removed only if it was sent from
that root, the model still has the content that was sent, and its file was deleted or read without an error.
Without ``--sync``, only the former passages of the document files that this run read are removed.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice
from pathlib import Path

from xxhash import xxh3_64_digest

from eigenstream.cli import output
from eigenstream.cli.ingest.duplicate_index import DuplicateIndex
from eigenstream.cli.ingest.provenance import DocumentProvenance, SourceFile
from eigenstream.cli.ingest.report import IngestReport
from eigenstream.cli.ingest.uploader import Uploader
from eigenstream.client import RemoteModel
from eigenstream.errors import NotFoundError, UnavailableError
from eigenstream.readers.discovery import FileSelection
from eigenstream.readers.records import ReaderMessage, RecordChunk, hash_content
from eigenstream.readers.sources import InputFile
from eigenstream.schemas.fields import MAX_ID_CHARACTERS

_DELETION_BATCH_SIZE = 10_000
_POLL_INTERVAL_S = 0.05
_STALL_TIMEOUT_S = 120


class Synchronizer:
    """The comparison of one run with what earlier runs sent. ``selection`` is None without ``--sync``."""

    def __init__(
        self,
        model: RemoteModel,
        uploader: Uploader,
        duplicate_index: DuplicateIndex,
        selection: FileSelection | None,
        report: IngestReport,
    ) -> None:
        self._model, self._uploader, self._duplicate_index = model, uploader, duplicate_index
        self._selection, self._report = selection, report
        self.is_enabled = selection is not None
        self._has_waited = False
        self._missing_ids: dict[bytes | None, set[bytes]] = {}
        """For each root, the ids that were sent from it and that the model lacked before this run."""
        self._sources_with_records: set[InputFile] = set()
        self._resent_document_files: dict[InputFile, int] = {}
        """The document files that an earlier run sent too, with their file numbers."""
        self.stale_generated_ids: dict[bytes, list[str]] = {}
        """By file key, the generated ids of the records that a file with records no longer has."""

    @property
    def _provenance(self) -> DocumentProvenance:
        return self._uploader.get_state().provenance

    def begin_file(self, first_chunk: RecordChunk) -> None:
        """Register the source of ``first_chunk``, before any of its records is sent."""
        source = first_chunk.source
        self._sources_with_records.add(source)
        self.stale_generated_ids[source.key or b""] = []
        if self.is_enabled and source.root_key and source.root_key not in self._missing_ids:
            self._wait_for_backlog()
            file_numbers = (file.number for file in self._provenance.read_files(source.root_key))
            id_pages = self._provenance.iter_id_pages(file_numbers)
            self._missing_ids[source.root_key] = set(
                chain.from_iterable(map(self._find_missing_ids, id_pages))
            )
        if first_chunk.has_path_id and (file_number := self._provenance.find_file_number(source)):
            self._resent_document_files[source] = file_number

    def drop_unchanged(self, chunk: RecordChunk, first_occurrences: Sequence[bool] | None) -> RecordChunk:
        """Drop the documents that the model has as they are. An id that this run repeats is always sent."""
        if not (self.is_enabled and any(chunk.ids)):
            return chunk
        file_number = self._provenance.find_file_number(chunk.source)
        missing_ids = self._missing_ids[chunk.source.root_key]
        changed_mask = [True] * len(chunk.lines)
        for index, version in self._provenance.read_last_versions(chunk.ids).items():
            changed_mask[index] = not (
                (version.file_number, version.line_hash) == (file_number, xxh3_64_digest(chunk.lines[index]))
                and self._uploader.confirmation.contains_record(version.batch_number, version.batch_index)
                and chunk.ids[index] not in missing_ids
                and (first_occurrences is None or first_occurrences[index])
            )
        self._report.already_sent += changed_mask.count(False)
        return chunk.select_records(changed_mask)

    def remove_stale_documents(self, sources: Iterable[InputFile]) -> None:
        """Delete what ``sources`` no longer contain. Call it after all of their records were sent."""
        if self._selection is None:
            resent_files = self._resent_document_files.items()
            if file_numbers := {number for source, number in resent_files if self._is_complete(source)}:
                self._delete_documents(self._iter_stale_ids(file_numbers))
            return
        sources_by_root = defaultdict(list)
        for source in sources:
            sources_by_root[source.root_key].append(source)
        for root_key, root_sources in sources_by_root.items():
            # A root without records is more likely a failed export or mount than a request to remove all.
            if root_key and not self._sources_with_records.isdisjoint(root_sources):
                files = list(self._iter_removable_files(root_key, root_sources, self._selection))
                self._delete_documents(self._iter_stale_ids({file.number for file in files}))
                # Generated ids are tracked by file, so they could be those of a sheet that was not read.
                file_keys = {file.key for file in files}.difference(
                    source.key
                    for source in root_sources
                    if source.sheet and self._provenance.has_other_sheets(source)
                )
                self._delete_documents(chain.from_iterable(map(self._list_stale_generated_ids, file_keys)))

    def _is_complete(self, source: InputFile) -> bool:
        """Return whether every record of ``source`` is known, and none was rejected."""
        return source.name not in self._report.incomplete_files

    def _iter_removable_files(
        self, root_key: bytes, sources: list[InputFile], selection: FileSelection
    ) -> Iterator[SourceFile]:
        sources_by_path = {source.id: source for source in sources}
        # On a file system that ignores case, a file exists under its old name after a change of case.
        folded_paths = {path.casefold() for path in sources_by_path}
        for file in self._provenance.read_files(root_key):
            # The path of a file that is its own root depends on the working directory.
            source = sources_by_path.get(file.path) if sources[0].in_directory else sources[0]
            if source is None:
                path = Path(os.fsdecode(root_key), file.path)
                exists = (path.is_file() or path.is_symlink()) and file.path.casefold() not in folded_paths
                if selection.contains_file(Path(file.path)) and not exists:
                    yield file
            elif not self._is_complete(source):
                self._add_note(source.name, "nothing that was sent from it is removed until it has no errors")
            elif source.sheet in ("", file.sheet):
                yield file

    def _list_stale_generated_ids(self, file_key: bytes) -> list[str]:
        if file_key in self.stale_generated_ids:
            return self.stale_generated_ids[file_key]
        records = self._uploader.confirmation.iter_records(file_key)
        return [record.generated_id for record in records if record.generated_id]

    def _iter_stale_ids(self, file_numbers: set[int]) -> Iterator[str]:
        """Yield the ids that this run did not read, and whose stored content came from ``file_numbers``."""
        for ids in self._provenance.iter_id_pages(file_numbers):
            if not (unread_ids := list(compress(ids, self._duplicate_index.find_absent_ids(ids)))):
                continue
            self._wait_for_backlog()
            for encoded_id in sorted(set(unread_ids) - self._find_missing_ids(unread_ids)):
                with suppress(NotFoundError):
                    document = self._model.document(encoded_id.decode())
                    sender = self._provenance.find_sender(encoded_id, hash_content(dict(document)))
                    if sender in file_numbers:
                        yield document.id
                    elif sender is None:
                        self._add_note(document.id, "not removed, since another writer has replaced its text")

    def _find_missing_ids(self, ids: list[bytes]) -> set[bytes]:
        # The service rejected the record of an invalid id, and would reject this request too.
        decoded_ids = (encoded_id.decode(errors="replace") for encoded_id in ids)
        valid_ids = [document_id for document_id in decoded_ids if len(document_id) <= MAX_ID_CHARACTERS]
        missing_ids = self._model.delete_documents(valid_ids, dry_run=True).missing_ids if valid_ids else []
        return set(ids) - set(map(str.encode, set(valid_ids).difference(missing_ids)))

    def _delete_documents(self, ids: Iterable[str]) -> None:
        id_iterator = iter(ids)
        while batch := list(islice(id_iterator, _DELETION_BATCH_SIZE)):
            self._model.delete_documents(batch)
            self._report.removed += len(batch)

    def _wait_for_backlog(self) -> None:
        """On the first call, wait until queries see every write that the model has accepted so far."""
        if self._has_waited:
            return
        source_name = self._uploader.get_state().read_source_name()
        target_offset = log_offset = self._model.source_progress(source_name).offset
        max_visible_offset, deadline = -1, 0.0
        # The log's end is read before the backlog, so concurrent writes can only lower the estimate.
        while (visible_offset := log_offset - (backlog := self._model.convergence().backlog)) < target_offset:
            if visible_offset > max_visible_offset or not deadline:
                max_visible_offset, deadline = visible_offset, time.monotonic() + _STALL_TIMEOUT_S
            elif time.monotonic() > deadline:
                raise UnavailableError(
                    f"model {self._model.name} has not applied {output.format_count(backlog, 'record')} in "
                    f"{_STALL_TIMEOUT_S} s, so nothing was removed; check `eigenstream status` and the worker"
                )
            time.sleep(_POLL_INTERVAL_S)
            log_offset = self._model.source_progress(source_name).offset
        self._has_waited = True

    def _add_note(self, subject: str, detail: str) -> None:
        self._report.add_message(ReaderMessage(subject, None, detail, "note"))
