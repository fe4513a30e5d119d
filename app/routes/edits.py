"""Delete stored records and patch metadata. Each edit is appended to the log, after earlier writes."""

from http import HTTPStatus
from typing import Annotated, Any

from anyio.to_thread import run_sync
from fastapi import Header, Query, Response

from eigenstream.app.routes.acknowledgement import (
    IDEMPOTENCY_KEY_DESCRIPTION,
    WRITE_RESPONSES,
    acknowledge_write,
)
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import (
    MODEL_PATH,
    CatalogDependency,
    ModelNameParameter,
)
from eigenstream.app.routes.execution.encoding import create_json_response
from eigenstream.app.writes import edits
from eigenstream.app.writes.pair_deletion import submit_pair_deletion
from eigenstream.schemas.documents import Amendment, Deletion, DeletionPreview, WriteOptions
from eigenstream.schemas.records import PairDeletion
from eigenstream.schemas.reports import Written

router = create_router("writes", MODEL_PATH)

WriteOptionsParameter = Annotated[WriteOptions, Query()]
IdempotencyKeyHeader = Annotated[
    str | None, Header(alias="Idempotency-Key", description=IDEMPOTENCY_KEY_DESCRIPTION)
]
_DELETION_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Written | DeletionPreview, "description": "Durable and visible to queries, or a dry run"}
}


@router.post(
    "/documents/delete",
    name="delete_documents",
    status_code=HTTPStatus.ACCEPTED,
    response_model=Written,
    responses=_DELETION_RESPONSES,
)
async def delete_documents(
    name: ModelNameParameter,
    deletion: Deletion,
    catalog: CatalogDependency,
    options: WriteOptionsParameter,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Response:
    """Delete by `ids`, or all that match `filter` at this offset in the log. `dry_run` only counts them."""
    if deletion.dry_run:
        return await run_sync(lambda: create_json_response(edits.dry_run_deletion(catalog, name, deletion)))
    write_request = await run_sync(edits.submit_deletion, catalog, name, deletion, idempotency_key)
    return await acknowledge_write(catalog, write_request, options)


@router.delete("/documents/{id:opaque}", name="delete_document", **WRITE_RESPONSES)
async def delete_document(
    name: ModelNameParameter,
    id: str,
    catalog: CatalogDependency,
    options: WriteOptionsParameter,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Response:
    """Delete a document. If it does not exist, nothing changes."""
    deletion = Deletion.model_construct(ids=[id])
    return await delete_documents(name, deletion, catalog, options, idempotency_key)


@router.patch("/documents/{id:opaque}", name="amend_document", **WRITE_RESPONSES)
async def patch_document(
    name: ModelNameParameter,
    id: str,
    amendment: Amendment,
    catalog: CatalogDependency,
    options: WriteOptionsParameter,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Response:
    """Merge `metadata` into the document's metadata. Null removes a field."""
    write_request = await run_sync(edits.submit_patch, catalog, name, id, amendment, idempotency_key)
    return await acknowledge_write(catalog, write_request, options)


@router.post("/pairs/delete", name="delete_pairs", **WRITE_RESPONSES)
async def delete_pairs(
    name: ModelNameParameter,
    deletion: PairDeletion,
    catalog: CatalogDependency,
    options: WriteOptionsParameter,
    idempotency_key: IdempotencyKeyHeader = None,
) -> Response:
    """Delete users (`left`), items (`right`) or single `pairs`, as they are at this offset in the log."""
    write_request = await run_sync(submit_pair_deletion, catalog, name, deletion, idempotency_key)
    return await acknowledge_write(catalog, write_request, options)
