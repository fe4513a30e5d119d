"""Import an archive: a backup, or a model from another service."""

from http import HTTPStatus

from fastapi import Request

from eigenstream.app.catalog.imports import import_archive
from eigenstream.app.request_body.streaming import BlockingBodyReader, StreamThreadPool
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.schemas.reports import Description

router = create_router("exports", MODEL_PATH)

_REQUEST_BODY = {
    "required": True,
    "content": {"application/x-tar": {"schema": {"type": "string", "format": "binary"}}},
}
MAX_CONCURRENT_IMPORTS = 4
_import_threads = StreamThreadPool(MAX_CONCURRENT_IMPORTS, "imports")


@router.post(
    "/import",
    status_code=HTTPStatus.CREATED,
    openapi_extra={"requestBody": _REQUEST_BODY},
    name="import_model",
)
async def import_model(name: ModelNameParameter, catalog: CatalogDependency, request: Request) -> Description:
    """Create a model from the output of `export?format=archive`. 409 if the name is in use."""
    body = BlockingBodyReader(request.stream(), lambda: None, catalog.shutdown_event)
    return (await _import_threads.run(import_archive, catalog, name, body)).get_description()
