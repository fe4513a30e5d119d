"""The map of a model's documents."""

from typing import Annotated

from fastapi import Query, Response

from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, VersionDependency, execute_query
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.schemas.maps import DocumentMap, MapQuery

router = create_router("queries", MODEL_PATH, QueryRoute)


@router.get("/map", name="document_map", response_model=DocumentMap)
def get_document_map(version: VersionDependency, query: Annotated[MapQuery, Query()]) -> Response:
    """Project a uniform sample of the searchable documents onto the leading components."""
    return execute_query(version, "map", query)
