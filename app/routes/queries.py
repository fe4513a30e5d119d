"""Queries. Each is served from one version of the model."""

from typing import Annotated

from fastapi import Query, Response

from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, VersionDependency, execute_query
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.schemas import queries, trends
from eigenstream.schemas.documents import StoredDocument

router = create_router("queries", MODEL_PATH, QueryRoute)


@router.post("/search", name="search", response_model=queries.SearchResult | queries.SearchResults)
def search_documents(version: VersionDependency, query: queries.SearchQuery) -> Response:
    """Find the documents most similar to a text, or to a stored document, which is then excluded."""
    return execute_query(version, "search", query)


@router.post("/project", name="project", response_model=queries.Projections)
def project_inputs(version: VersionDependency, query: queries.ProjectQuery) -> Response:
    """Compute latent vectors. Only vectors from the same version are comparable."""
    return execute_query(version, "project", query)


@router.post("/similarity", name="similarity", response_model=queries.Similarities)
def compute_similarities(version: VersionDependency, query: queries.SimilarityQuery) -> Response:
    return execute_query(version, "similarity", query)


@router.post("/neighbors", name="neighbors", response_model=queries.Neighbors)
def find_neighbors(version: VersionDependency, query: queries.NeighborsQuery) -> Response:
    """Find the terms whose usage is most similar to that of `term`."""
    return execute_query(version, "neighbors", query)


@router.post("/trends", name="trends", response_model=trends.Trends)
def find_trends(version: VersionDependency, query: trends.TrendsQuery) -> Response:
    """Find the topics that are stronger in the recent, or the filtered, documents than in the rest."""
    return execute_query(version, "trends", query)


@router.get("/components", name="components", response_model=queries.Components | queries.PairComponents)
def list_components(
    version: VersionDependency, query: Annotated[queries.ComponentsQuery, Query()]
) -> Response:
    """List the leading singular values, each with the terms that have the largest loadings in its vector."""
    return execute_query(version, "components", query)


@router.get("/terms/{term:opaque}", name="term_statistics", response_model=queries.TermStatistics)
def get_term_statistics(version: VersionDependency, term: str) -> Response:
    return execute_query(version, "term", term)


@router.get("/documents", name="list_documents", response_model=queries.DocumentList)
def list_documents(
    version: VersionDependency, query: Annotated[queries.DocumentListQuery, Query()]
) -> Response:
    """List the stored documents in pages, including those that search does not return."""
    return execute_query(version, "documents", query)


@router.get("/documents/{id:opaque}", name="read_document", response_model=StoredDocument)
def get_document(version: VersionDependency, id: str) -> Response:
    return execute_query(version, "document", id)
