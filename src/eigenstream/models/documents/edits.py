"""Apply log records to a corpus in order: documents, deletions and metadata patches."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.batch import DELETE, DELETE_WHERE, PATCH, DocumentBatch, DocumentRecord
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.filters import match_metadata, match_segment
from eigenstream.schemas.documents import Deletion, encode_metadata

_EDIT_FLAGS = DELETE | DELETE_WHERE | PATCH
_NO_OP_RECORD = DocumentRecord("", b"", b"", DELETE)


def create_deletion_records(deletion: Deletion) -> list[DocumentRecord]:
    if deletion.ids is None:
        return [DocumentRecord("", b"", encode_metadata(deletion.filter), DELETE_WHERE)]
    return [DocumentRecord(document_id, b"", b"", DELETE) for document_id in deletion.ids]


def create_patch_record(document_id: str, metadata: dict[str, Any]) -> DocumentRecord:
    return DocumentRecord(document_id, b"", encode_metadata(metadata), PATCH)


def _apply_merge_patch(target: Any, patch: Any) -> Any:
    """Return ``target`` with the JSON Merge Patch (RFC 7386) ``patch`` applied."""
    if not isinstance(patch, dict):
        return patch
    fields = target if isinstance(target, dict) else {}
    return {
        name: _apply_merge_patch(fields.get(name), patch[name]) if name in patch else value
        for name, value in (fields | patch).items()
        if patch.get(name, True) is not None
    }


def _drop_overridden_fields(patch: dict[str, Any], later_patch: dict[str, Any]) -> dict[str, Any]:
    """Return ``patch`` without the fields, at any depth, that ``later_patch`` sets or removes."""
    remaining_fields = {}
    for name, value in patch.items():
        if name not in later_patch:
            remaining_fields[name] = value
        elif isinstance(value, dict) and isinstance(later_patch[name], dict):
            remaining_fields[name] = _drop_overridden_fields(value, later_patch[name])
    return remaining_fields


def _group_by_action(batch: DocumentBatch) -> Iterator[tuple[int, DocumentBatch]]:
    """Yield each run of consecutive records with the same edit flag, which is 0 for documents."""
    actions = batch.flags & _EDIT_FLAGS
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(actions)) + 1).tolist(), batch.size]):
        yield int(actions[start]), batch.take(np.arange(start, stop))


def _apply_patches(corpus: Corpus, patches: DocumentBatch) -> Corpus:
    metadata_by_location: dict[tuple[int, int], Any] = {}
    for patch_index, (segment_index, row) in enumerate(corpus.find_locations(patches.ids).tolist()):
        if segment_index >= 0:
            stored_json = corpus.segments[segment_index].documents.batch.metadata.get_bytes(row)
            metadata = metadata_by_location.get((segment_index, row), json.loads(stored_json or "{}"))
            patch = json.loads(patches.metadata.get_bytes(patch_index))
            metadata_by_location[segment_index, row] = _apply_merge_patch(metadata, patch)
    encoded = [encode_metadata(metadata) if metadata else b"" for metadata in metadata_by_location.values()]
    locations = np.array(list(metadata_by_location), np.int64).reshape(-1, 2)
    return corpus.replace_metadata(locations, StringArray.from_bytes(encoded))


def _delete_matching(corpus: Corpus, condition: dict[str, Any]) -> Corpus:
    return corpus.remove_rows(
        [np.flatnonzero(match_segment(segment, condition) & segment.is_live) for segment in corpus.segments]
    )


def apply_records(corpus: Corpus, batch: DocumentBatch) -> Corpus:
    """Return ``corpus`` with ``batch`` applied. Edits of unknown ids are ignored.

    New and merged segments have no projection yet.
    """
    for action, records in _group_by_action(batch):
        if action == PATCH:
            corpus = _apply_patches(corpus, records)
        elif action == DELETE:
            corpus = corpus.remove_rows(corpus.group_rows_by_segment(corpus.find_locations(records.ids)))
        elif action == DELETE_WHERE:
            for index in range(records.size):
                corpus = _delete_matching(corpus, json.loads(records.metadata.get_bytes(index)))
        else:
            corpus = corpus.add_documents(records)
    return corpus


def _supersede_with_patch(record: DocumentRecord, later_patch: dict[str, Any]) -> DocumentRecord:
    """Return ``record`` changed so that applying it after ``later_patch`` does not undo that patch."""
    if record.flags & (DELETE | DELETE_WHERE):
        return record
    metadata = json.loads(record.metadata or "{}")
    if record.flags & PATCH:
        # The stored document receives ``later_patch`` itself, so its values need not be copied here.
        return record._replace(metadata=encode_metadata(_drop_overridden_fields(metadata, later_patch)))
    metadata = _apply_merge_patch(metadata, later_patch)
    return record._replace(metadata=encode_metadata(metadata) if metadata else b"")


def supersede_documents(unapplied: DocumentBatch, later: DocumentBatch) -> DocumentBatch | None:
    """Return ``unapplied`` with the edits of ``later`` made to its records, or None if none is affected.

    A record that is replaced or deleted becomes a deletion of no id, which preserves the record count.
    """
    original_records = [
        DocumentRecord(
            unapplied.ids.text(row), unapplied.bodies.get_bytes(row), unapplied.metadata.get_bytes(row), flags
        )
        for row, flags in enumerate(unapplied.flags.tolist())
    ]
    records = list(original_records)
    rows_by_id = defaultdict(list)
    for row, record in enumerate(records):
        rows_by_id[record.id].append(row)
    for later_row, flags in enumerate(later.flags.tolist()):
        later_metadata = later.metadata.get_bytes(later_row)
        if flags & DELETE_WHERE:
            metadata = StringArray.from_bytes([record.metadata for record in records])
            rows = np.flatnonzero(match_metadata(metadata, json.loads(later_metadata))).tolist()
            rows = [row for row in rows if not records[row].flags & _EDIT_FLAGS]
        else:
            rows = rows_by_id.get(later.ids.text(later_row) or None, [])
        for row in rows:
            if flags & PATCH:
                records[row] = _supersede_with_patch(records[row], json.loads(later_metadata))
            else:
                records[row] = _NO_OP_RECORD
    return None if records == original_records else DocumentBatch.from_records(records)
