"""Export one version of a model as a file for other programs."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Query
from fastapi.responses import StreamingResponse

from eigenstream.app.catalog.exports import export_archive
from eigenstream.app.catalog.version_cache import ModelVersion
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.models import registry, vector_files
from eigenstream.schemas.queries import ExportQuery

router = create_router("exports", MODEL_PATH, QueryRoute)

_FILE_TYPES = {
    "npz": ("npz", "application/zip"),
    "word2vec": ("vec", "text/plain"),
    "arpa": ("kneser-ney.arpa", "text/plain"),
    "archive": ("tar", "application/x-tar"),
}


def _export_chunks(version: ModelVersion, query: ExportQuery) -> Iterable[Any]:
    model = version.model
    match query.format:
        case "npz":
            return vector_files.export_npz(model)
        case "word2vec":
            return vector_files.export_word2vec(model, query.side, query.singular_value_exponent)
        case _:
            return registry.execute_query(version.manifest.name, model, "arpa", query)


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for _, media_type in _FILE_TYPES.values()}}},
    name="export",
)
def export_model(
    name: ModelNameParameter, query: Annotated[ExportQuery, Query()], catalog: CatalogDependency
) -> StreamingResponse:
    """Export one version of the model, whose number is in the header `Eigenstream-Version`.

    An archive of a corrupt model has its intact documents. `Eigenstream-Omitted-Documents` counts the rest.
    """
    headers = {}
    chunks: Iterable[Any]
    if query.format == "archive":
        manifest, chunks, omitted_count = export_archive(catalog, name)
        if omitted_count:
            headers["Eigenstream-Omitted-Documents"] = str(omitted_count)
    else:
        version = catalog.get_version(name)
        manifest, chunks = version.manifest, _export_chunks(version, query)
    suffix, media_type = _FILE_TYPES[query.format]
    headers["Content-Disposition"] = f'attachment; filename="{manifest.name}.{suffix}"'
    headers["Eigenstream-Version"] = str(manifest.version)
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
