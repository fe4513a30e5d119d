"""Append document deletions and metadata patches to a model's log.

An edit is accepted while a corrupt part awaits its rebuild, unless it can only be validated against the
corpus: a dry run, or a filter that negates a field.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from eigenstream.app.catalog import Catalog, names
from eigenstream.app.catalog.backlog import wait_for_backlog
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.errors import InvalidInputError, ReindexingError
from eigenstream.models import registry
from eigenstream.models.base import Model
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.batch import DocumentRecord
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.deletion import (
    find_unknown_negated_fields,
    preview_deletion,
    validate_filter,
)
from eigenstream.models.documents.edits import create_deletion_records, create_patch_record
from eigenstream.schemas.documents import Amendment, Deletion, DeletionPreview
from eigenstream.storage.manifest import Manifest


def submit_deletion(
    catalog: Catalog, name: str, deletion: Deletion, idempotency_key: str | None
) -> WriteRequest:
    records = create_deletion_records(deletion)
    validate = partial(_validate_filter, catalog, name, deletion)
    return _submit_edit(catalog, name, records, idempotency_key, validate)


def dry_run_deletion(catalog: Catalog, name: str, deletion: Deletion) -> DeletionPreview:
    """Count the documents that ``deletion`` would remove, or raise the error that it would raise."""
    _validate_filter(catalog, name, deletion)
    manifest, corpus = _open_corpus(catalog, name)
    return preview_deletion(corpus, deletion).model_copy(update={"version": manifest.version})


def submit_patch(
    catalog: Catalog, name: str, document_id: str, amendment: Amendment, idempotency_key: str | None
) -> WriteRequest:
    record = create_patch_record(document_id, amendment.metadata)
    validate = partial(_validate_document_exists, catalog, name, document_id)
    return _submit_edit(catalog, name, [record], idempotency_key, validate)


def _get_editable_manifest(catalog: Catalog, name: str) -> Manifest:
    """Return the manifest of ``name``. Raise unless it is a live model that stores documents."""
    manifest = catalog.get_manifest(names.validate_writable_name(name))
    registry.validate_kind(name, manifest.settings["kind"], "document")
    if not manifest.settings["store"]:
        raise InvalidInputError(
            f"deleting or changing a document needs stored documents, and model {name} has store false; "
            "use one with store true",
            code="not_stored",
        )
    return manifest


def _get_corpus(model: Model) -> Corpus:
    assert isinstance(model, DocumentModel)
    return model.corpus


def _open_corpus(catalog: Catalog, name: str) -> tuple[Manifest, Corpus]:
    _get_editable_manifest(catalog, name)
    manifest, model, _ = catalog.get_version(name)
    # The model may have been recreated as another kind since its manifest was read.
    registry.validate_kind(name, model.settings.kind, "document")
    return manifest, _get_corpus(model)


def _validate_document_exists(catalog: Catalog, name: str, document_id: str) -> None:
    """Raise ``NotFoundError`` if the document is missing. Skip the check under a backlog or a rebuild."""
    manifest = catalog.get_manifest(name)
    if manifest.corruption:
        return
    # The head is read before the version, so a version that has reached it includes every earlier write.
    head = catalog.reader.get_head_offset(manifest)
    with suppress(ReindexingError):
        manifest, corpus = _open_corpus(catalog, name)
        if head <= manifest.offset:
            corpus.locate_documents([document_id])


def _validate_filter(catalog: Catalog, name: str, deletion: Deletion) -> None:
    """Reject a filter that matches by negating a field which no document has."""
    if deletion.filter is None:
        return
    manifest = _get_editable_manifest(catalog, name)
    # Every field is unknown to an empty corpus, so this finds any negation without opening a part.
    empty_model = registry.restore_model(manifest.settings | {"language": None}, {}, {})
    if not find_unknown_negated_fields(_get_corpus(empty_model), deletion.filter):
        return
    head = catalog.reader.get_head_offset(manifest)
    if not find_unknown_negated_fields(_open_corpus(catalog, name)[1], deletion.filter):
        return
    # A field that seems unknown may be in the backlog.
    wait_for_backlog(catalog, name)
    manifest, corpus = _open_corpus(catalog, name)
    validate_filter(corpus, deletion.filter, has_backlog=manifest.offset < head)


def _submit_edit(
    catalog: Catalog,
    name: str,
    records: list[DocumentRecord],
    idempotency_key: str | None,
    validate: Callable[[], None],
) -> WriteRequest:
    _get_editable_manifest(catalog, name)
    write_request = WriteRequest(catalog, name, "documents", idempotency_key)
    write_request.submit_records(list(map(_format_for_digest, records)), records, validate)
    return write_request


def _format_for_digest(record: DocumentRecord) -> str:
    """Return the text whose digest an idempotency record stores. It is part of the stored format."""
    return (
        f"Entry(id={record.id!r}, body={record.body!r}, metadata={record.metadata!r}, flags={record.flags})"
    )
