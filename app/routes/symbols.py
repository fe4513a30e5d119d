"""The symbols of a pairs model."""

from typing import Annotated

from fastapi import Query, Response

from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, VersionDependency, execute_query
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.schemas.symbols import SymbolList, SymbolsQuery

router = create_router("queries", MODEL_PATH, QueryRoute)


@router.get("/symbols", name="list_symbols", response_model=SymbolList)
def list_symbols(version: VersionDependency, query: Annotated[SymbolsQuery, Query()]) -> Response:
    """List the most frequent left or right symbols of a pairs model that start with a prefix."""
    return execute_query(version, "symbols", query)
