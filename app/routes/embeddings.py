"""Routes that are compatible with OpenAI's and Cohere's clients."""

from fastapi import Response

from eigenstream.app.catalog import Catalog
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import CatalogDependency, execute_query
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.errors import EigenstreamError, IncompatibleRequestError
from eigenstream.schemas.embeddings import Embeddings, EmbeddingsQuery, ListedModel, Reranked, RerankQuery
from eigenstream.schemas.reports import Description
from eigenstream.schemas.snapshots import LIVE

router = create_router("other ecosystems", route_class=QueryRoute)


def list_model_ids(catalog: Catalog, descriptions: list[Description]) -> list[ListedModel]:
    """Return each model's name and, for a documents model, the names that `/v1/embeddings` accepts."""
    model_ids = []
    for description in descriptions:
        model_ids.append(name := description.name)
        if description.kind == "documents":
            snapshot_names = catalog.store.get_snapshot_store(name).list_names(description.identity)
            model_ids += [f"{name}@{snapshot_name}" for snapshot_name in (*snapshot_names, LIVE)]
    return [ListedModel(id=model_id) for model_id in model_ids]


def _execute_on_named_model(
    catalog: Catalog, operation: str, query: EmbeddingsQuery | RerankQuery
) -> Response:
    try:
        return execute_query(catalog.get_version(query.model), operation, query)
    except EigenstreamError as error:
        if error.param in ("name", "snapshot"):
            error.param = "model"
        raise


@router.post("/v1/embeddings", name="embeddings", response_model=Embeddings)
def create_embeddings(query: EmbeddingsQuery, catalog: CatalogDependency) -> Response:
    """Embed texts in OpenAI's format. A `model` without `@` is rejected, since callers store vectors."""
    if "@" not in query.model:
        name = f"{query.model:.63}"
        raise IncompatibleRequestError(
            f"model {name} keeps learning, so stored vectors from it would stop matching new ones; "
            f'POST {{"name":"v1"}} to /v1/models/{name}/snapshots and request {name}@v1, '
            f"or request {name}@live if you store none",
            param="model",
            code="snapshot_required",
        )
    return _execute_on_named_model(catalog, "embeddings", query)


@router.post("/v2/rerank", name="rerank", response_model=Reranked)
def rerank_documents(query: RerankQuery, catalog: CatalogDependency) -> Response:
    """Rank `documents` for `query`, in Cohere's format. They are neither stored nor learned."""
    return _execute_on_named_model(catalog, "rerank", query)
