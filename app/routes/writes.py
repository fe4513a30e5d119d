"""Write documents, pairs and sentences."""

from typing import Annotated, Any

from anyio.to_thread import run_sync
from fastapi import Header, Path, Query, Request, Response

from eigenstream.app import problems
from eigenstream.app.catalog import Catalog, sources
from eigenstream.app.request_body.decoding import BodyFormat
from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.app.request_body.streaming import (
    BlockingBodyReader,
    StreamThreadPool,
    get_content_length,
    read_body,
)
from eigenstream.app.routes.acknowledgement import (
    IDEMPOTENCY_KEY_DESCRIPTION,
    WRITE_RESPONSES,
    acknowledge_write,
)
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.app.writes.group_commit import GroupCommitter
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.app.writes.sentence_deletion import submit_sentence_deletion
from eigenstream.errors import EigenstreamError
from eigenstream.schemas.documents import SOURCE_NAME, RecordWriteOptions, WriteOptions
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.reports import SourceProgress

router = create_router("writes", MODEL_PATH)

MAX_CONCURRENT_STREAMS = 256
SMALL_BODY_BYTES = 64 << 10
_stream_threads = StreamThreadPool(MAX_CONCURRENT_STREAMS, "streamed writes")
_group_committer = GroupCommitter(max_threads=64)


async def _ingest_body(
    write_request: WriteRequest, request: Request, body_format: BodyFormat, catalog: Catalog
) -> None:
    """Run ``write_request`` on a thread. A small body is read first, so a slow sender occupies no thread."""
    content_length = get_content_length(request)
    if content_length is None or content_length > SMALL_BODY_BYTES:
        upload = BlockingBodyReader(request.stream(), write_request.flush, catalog.shutdown_event)
        await _stream_threads.run(write_request.run, upload, body_format)
        return
    with MemoryReservation() as reservation:
        body = await read_body(request, reservation)
    await _group_committer.run(catalog, write_request, body, body_format)


def _describe_body(kind: str) -> dict[str, Any]:
    """Return the OpenAPI description of a body with records of ``kind``."""
    spec = KIND_SPECS[kind]
    record_schema = spec.record_class.model_json_schema()
    content = {
        "application/json": {"schema": {"anyOf": [record_schema, {"type": "array", "items": record_schema}]}},
        "application/x-ndjson": {"schema": {"type": "string", "description": "One JSON record per line."}},
        "text/plain": {
            "schema": {"type": "string", "description": f"On each line, {spec.line_description}."}
        },
    }
    return {"requestBody": {"required": True, "content": content}}


def _get_body_format(request: Request) -> BodyFormat:
    return BodyFormat.from_headers(
        request.headers.get("Content-Type"), request.headers.get("Content-Encoding")
    )


def _add_write_route(kind: str) -> None:
    spec = KIND_SPECS[kind]

    async def write_records(
        name: ModelNameParameter,
        catalog: CatalogDependency,
        request: Request,
        options: Annotated[RecordWriteOptions, Query()],
        idempotency_key: Annotated[str | None, Header(description=IDEMPOTENCY_KEY_DESCRIPTION)] = None,
    ) -> Response:
        """Append records to the log. 202 means durable. Invalid records are listed, and the rest accepted."""
        body_format = _get_body_format(request)
        write_request = WriteRequest(
            catalog, name, kind, idempotency_key, options.source, options.batch, not options.wait
        )
        try:
            await _ingest_body(write_request, request, body_format, catalog)
        except EigenstreamError as error:
            return problems.create_problem_response(
                error, **write_request.get_partial_result(error).model_dump()
            )
        return await acknowledge_write(catalog, write_request, options)

    router.add_api_route(
        f"/{spec.route}",
        write_records,
        methods=["POST"],
        name=f"write_{spec.route}",
        openapi_extra=_describe_body(kind),
        **WRITE_RESPONSES,
    )


for kind_name in KIND_SPECS:
    _add_write_route(kind_name)


@router.post(
    "/sentences/delete", name="delete_sentences", openapi_extra=_describe_body("ngrams"), **WRITE_RESPONSES
)
async def delete_sentences(
    name: ModelNameParameter,
    catalog: CatalogDependency,
    request: Request,
    options: Annotated[WriteOptions, Query()],
    idempotency_key: Annotated[str | None, Header(description=IDEMPOTENCY_KEY_DESCRIPTION)] = None,
) -> Response:
    """Subtract records that were sent to `/sentences`. If the model lacks a sentence, nothing changes."""
    body_format = _get_body_format(request)
    with MemoryReservation() as reservation:
        body = await read_body(request, reservation)
        write_request = await run_sync(
            submit_sentence_deletion, catalog, name, body, body_format, idempotency_key
        )
    return await acknowledge_write(catalog, write_request, options)


@router.get("/sources/{source}", name="source_progress")
def get_source_progress(
    name: ModelNameParameter,
    source: Annotated[str, Path(pattern=f"^{SOURCE_NAME}$")],
    catalog: CatalogDependency,
) -> SourceProgress:
    """Get the last `batch` of `source` that the model has. It decreases if an older backup is restored."""
    return sources.get_source_progress(catalog, name, source)
