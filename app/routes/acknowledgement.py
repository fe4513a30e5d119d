"""The response to every write and edit: 202 once it is durable, or 200 if the caller waited to see it."""

from http import HTTPStatus
from typing import Any

from fastapi import Response

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.convergence import wait_until_visible
from eigenstream.app.routes.api_route import create_response
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.schemas.documents import WriteOptions
from eigenstream.schemas.reports import Written

WRITE_RESPONSES: dict[str, Any] = {
    "status_code": HTTPStatus.ACCEPTED,
    "response_model": Written,
    "responses": {200: {"model": Written, "description": "Durable, and visible to queries"}},
}
IDEMPOTENCY_KEY_DESCRIPTION = "Deduplicates a retry of this request, so that it is applied once."


async def acknowledge_write(catalog: Catalog, write_request: WriteRequest, options: WriteOptions) -> Response:
    """Return the result of ``write_request``. With ``options.wait``, first wait until queries see it."""
    manifest, written = write_request.manifest, write_request.written
    # An empty body creates no model, and leaves nothing to wait for.
    is_visible = options.wait and (
        manifest is None or await wait_until_visible(catalog, manifest, written.offset)
    )
    return create_response(written, HTTPStatus.OK if is_visible else HTTPStatus.ACCEPTED)
