"""Select the records to send: none that the model has, and none that would replace another by accident."""

from collections.abc import Callable, Iterator
from itertools import chain, compress
from typing import Literal

from eigenstream import readers
from eigenstream.cli import output
from eigenstream.cli.ingest.batches import UNTRACKED, compute_fingerprint
from eigenstream.cli.ingest.duplicate_index import DuplicateIndex
from eigenstream.cli.ingest.report import IngestReport
from eigenstream.cli.ingest.synchronization import Synchronizer
from eigenstream.cli.ingest.uploader import PendingChunk, Uploader
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderMessage, RecordChunk, encode_id
from eigenstream.readers.sources import InputFile

_FileAction = Literal["send_all", "reset_and_send_all", "send_new", "reject"]


def _drop_blank_lines(chunk: RecordChunk) -> RecordChunk:
    """Drop lines of Unicode whitespace. The service does not count them, which would shift later indices."""
    if None not in chunk.ids:
        return chunk
    has_content = [
        line[:1] == b"{" or bool(line.decode(errors="replace").removeprefix("\ufeff").strip())
        for line in chunk.lines
    ]
    return chunk if all(has_content) else chunk.select_records(has_content)


class Deduplicator:
    """The filter between the readers and the uploader. ``replace`` and ``if_changed`` are ingest options."""

    def __init__(
        self,
        uploader: Uploader,
        duplicate_index: DuplicateIndex,
        synchronizer: Synchronizer,
        reader_options: ReaderOptions,
        replace: bool,
        if_changed: Literal["new", "all"] | None,
        report: IngestReport,
    ) -> None:
        self._uploader = uploader
        self._reader_options = reader_options
        self._replace = replace
        self._if_changed = if_changed
        self._report = report
        self._duplicate_index = duplicate_index
        self._synchronizer = synchronizer

    def iter_pending_chunks(
        self, sources: list[InputFile], on_progress: Callable[[int], None]
    ) -> Iterator[PendingChunk]:
        """Yield the records to send. Call ``on_progress`` with the total number of bytes read."""
        completed_bytes = 0
        for source in sources:
            chunks = self._read_chunks(source, is_only_source=len(sources) == 1)
            for pending in self._select_unsent(source, chunks):
                if pending.chunk.lines:
                    yield pending
                on_progress(completed_bytes + source.position)
            completed_bytes += source.size

    def _report_rejection(self, source: InputFile, line_number: int | None, detail: str) -> None:
        self._report.add_local_message(ReaderMessage(source.name, line_number, detail))

    def _read_chunks(self, source: InputFile, is_only_source: bool) -> Iterator[RecordChunk]:
        is_first_chunk = True
        for item in readers.read_records(source, self._reader_options, is_only_source=is_only_source):
            if isinstance(item, ReaderMessage):
                self._report.add_local_message(item)
                continue
            if not self._uploader.stores_documents:
                yield item
                continue
            if is_first_chunk:
                if item.has_path_id and not self._replace and (detail := self._explain_path_conflict(source)):
                    self._report_rejection(source, None, detail)
                    return
                self._synchronizer.begin_file(item)
                is_first_chunk = False
            new_mask = self._duplicate_index.add_ids(item.ids)
            if new_mask and not self._replace:
                item, new_mask = self._reject_duplicate_ids(item, new_mask), None
            yield self._synchronizer.drop_unchanged(item, new_mask)

    def _explain_path_conflict(self, source: InputFile) -> str | None:
        """Return the error if another file, of this run or stored in the model, has the id of ``source``."""
        other_path = self._uploader.get_state().find_other_origin(source)
        if not self._duplicate_index.find_absent_ids([encode_id(source.id) or b""])[0]:
            other_path = "an earlier input of this run"
        elif not (other_path and self._uploader.confirmation.may_contain_document(source.id)):
            return None
        return (
            f"id {source.id!r} is already used by {other_path}; ingest a directory that contains "
            "both files, or add --replace to replace that document"
        )

    def _reject_duplicate_ids(self, chunk: RecordChunk, new_mask: list[bool]) -> RecordChunk:
        for line_number, encoded_id, is_new in zip(chunk.line_numbers, chunk.ids, new_mask, strict=True):
            if not is_new:
                document_id = (encoded_id or b"").decode(errors="replace")
                detail = (
                    f"duplicate id {document_id!r:.80}; check --id-column, or add --replace to keep the last"
                )
                self._report_rejection(chunk.source, line_number, detail)
        return chunk.select_records(new_mask)

    def _compute_fingerprints(self, chunk: RecordChunk) -> list[int]:
        stores_documents = self._uploader.stores_documents
        if not chunk.source.key or (stores_documents and None not in chunk.ids):
            return [UNTRACKED] * len(chunk.lines)
        return [
            UNTRACKED if stores_documents and document_id is not None else compute_fingerprint(line)
            for line, document_id in zip(chunk.lines, chunk.ids, strict=True)
        ]

    def _select_unsent(self, source: InputFile, chunks: Iterator[RecordChunk]) -> Iterator[PendingChunk]:
        # Opening the state file creates the model, which a file without records must not do.
        if (first_chunk := next(chunks, None)) is None:
            return
        action = self._choose_action(source)
        if action == "reject":
            return
        reset_file_key = source.key if action == "reset_and_send_all" else None
        for chunk in map(_drop_blank_lines, chain([first_chunk], chunks)):
            fingerprints = self._compute_fingerprints(chunk)
            if action == "send_new":
                new_mask = [not is_sent for is_sent in self._duplicate_index.match_fingerprints(fingerprints)]
                self._report.already_sent += new_mask.count(False)
                yield PendingChunk(chunk.select_records(new_mask), list(compress(fingerprints, new_mask)))
            else:
                yield PendingChunk(chunk, fingerprints, reset_file_key)
                if chunk.lines:
                    reset_file_key = None

    def _choose_action(self, source: InputFile) -> _FileAction:
        """Compare ``source`` with the records that were sent from it before."""
        if not source.key:
            return "send_all"
        confirmation = self._uploader.confirmation
        fingerprints = (record.fingerprint for record in confirmation.iter_records(source.key))
        sent_count = self._duplicate_index.load_fingerprints(fingerprints)
        if not sent_count:
            return "send_all"
        if self._if_changed == "new":
            return "send_new"
        if confirmation.has_unverifiable_records(source.key):
            detail = (
                "the model contains fewer records than version 0.1.0 sent to it, and the missing ones cannot "
                "be identified; add --if-changed new to send only records not sent before, "
                "or --if-changed all to send all"
            )
        elif missing_count := self._count_missing_records(source, source.key, sent_count):
            detail = (
                f"the file no longer contains {missing_count:,} of the "
                f"{output.format_count(sent_count, 'record')} sent from it before, or other options parse "
                "them differently, and the model still has them; add --if-changed new to send only records "
                "not sent before, or --if-changed all if this is new data under an old name, or delete the "
                "model and start again"
            )
        else:
            return "send_new"
        if self._if_changed == "all":
            return "reset_and_send_all"
        self._report_rejection(source, None, detail)
        return "reject"

    def _count_missing_records(self, source: InputFile, file_key: bytes, sent_count: int) -> int:
        """Return how many sent records ``source`` lacks, or 0 if ``--sync`` can remove them all."""
        missing_count = sent_count - sum(
            sum(self._duplicate_index.match_fingerprints(self._compute_fingerprints(item)))
            for item in readers.read_records(source, self._reader_options)
            if isinstance(item, RecordChunk)
        )
        if missing_count and self._synchronizer.is_enabled and not self._if_changed:
            # Only the fingerprints that the file did not use up still match.
            stale_ids = [
                record.generated_id
                for record in self._uploader.confirmation.iter_records(file_key)
                if record.generated_id and self._duplicate_index.match_fingerprints([record.fingerprint])[0]
            ]
            if len(stale_ids) == missing_count:
                self._synchronizer.stale_generated_ids[file_key] = stale_ids
                missing_count = 0
        self._duplicate_index.reset_matches()
        return missing_count
