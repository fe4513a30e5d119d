"""Validate the records of a documents model, and encode them for the log."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eigenstream.models.documents.batch import INDEX, LEARN, DocumentBatch, DocumentRecord, encode_content
from eigenstream.models.parts import Part
from eigenstream.models.record_encoder import RecordEncoder, validate_nonnegative
from eigenstream.schemas.documents import Document
from eigenstream.schemas.fields import MAX_ID_CHARACTERS, MAX_RECORD_CHARACTERS, convert_int_to_str
from eigenstream.schemas.settings import DocumentSettings

_decode_object, _encode_json = msgspec.json.Decoder(dict[str, Any]).decode, msgspec.json.Encoder().encode
_RESERVED_FIELDS = frozenset(Document.model_fields)
_MAX_CONTAINER_COUNT = 100
"""Metadata with more arrays and objects may be nested deeper than ``Document`` allows."""


def _parse_text_document(line: str) -> DocumentRecord:
    """Parse a record that has only a text, an id and metadata, several times faster than ``Document``.

    Raise ``ValueError`` or ``KeyError`` for any other record, even if it is valid.
    """
    fields = _decode_object(line)
    text, document_id = fields.pop("text"), convert_int_to_str(fields.pop("id", None))
    if not _RESERVED_FIELDS.isdisjoint(fields) and (
        len(fields) > 1 or type(fields := fields["metadata"]) is not dict
    ):
        raise ValueError("the record has options, or metadata to merge")
    metadata = _encode_json(fields) if fields else b""
    is_valid_id = document_id is None or (
        type(document_id) is str and 0 < len(document_id) <= MAX_ID_CHARACTERS
    )
    if not (type(text) is str and is_valid_id):
        raise ValueError("text or id is invalid")
    if len(metadata) > _MAX_CONTAINER_COUNT < metadata.count(b"[") + metadata.count(b"{"):
        raise ValueError(f"metadata has more than {_MAX_CONTAINER_COUNT} arrays and objects")
    return DocumentRecord(document_id, text.encode(), metadata, LEARN | INDEX)


class DocumentEncoder(RecordEncoder[DocumentRecord]):
    record_schema = Document
    settings: DocumentSettings

    def parse_valid_batch(self, texts: Sequence[str], is_plain_text: bool) -> list[DocumentRecord] | None:
        if not self.settings.store or max(map(len, texts), default=0) > MAX_RECORD_CHARACTERS:
            return None
        try:
            if is_plain_text:
                return [DocumentRecord(None, text.encode(), b"", LEARN | INDEX) for text in texts]
            return list(map(_parse_text_document, texts))
        except (ValueError, KeyError, RecursionError):
            return None

    def _convert_record(self, record: Document) -> DocumentRecord:
        validate_nonnegative(record.features, self.settings.weighting)
        if not (record.learn or self.settings.store):
            raise ValueError(
                "learn is false, but the model has store false, so the document would have no effect"
            )
        body, flags = encode_content(record)
        if not self.settings.store:
            return DocumentRecord("", body, b"", flags | LEARN)
        return DocumentRecord(
            record.id, body, record.encode_metadata(), flags | LEARN * record.learn | INDEX * record.index
        )

    def find_missing_ids(self, records: Sequence[DocumentRecord]) -> list[int]:
        return [index for index, record in enumerate(records) if record.id is None]

    def assign_id(self, record: DocumentRecord, generated_id: str) -> DocumentRecord:
        return DocumentRecord(generated_id, *record[1:])

    def encode_batch(self, records: Sequence[DocumentRecord]) -> Part:
        return DocumentBatch.from_records(records).to_part()
