"""Create, describe, change and delete models."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Body, Response

from eigenstream.app.routes.api_route import create_response, create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.app.routes.embeddings import list_model_ids
from eigenstream.schemas.embeddings import Descriptions
from eigenstream.schemas.kinds import NewModel
from eigenstream.schemas.reports import Description
from eigenstream.schemas.settings import DocumentSettings, SettingsChange

router = create_router("models")


@router.get("/v1/models", name="list_models")
def list_models(catalog: CatalogDependency) -> Descriptions:
    descriptions, unreadable = catalog.reader.list_descriptions()
    return Descriptions(
        models=descriptions, unreadable=unreadable, data=list_model_ids(catalog, descriptions)
    )


@router.put(
    MODEL_PATH,
    responses={201: {"model": Description, "description": "Created"}},
    name="create_model",
    response_model=Description,
)
def create_model(
    name: ModelNameParameter,
    catalog: CatalogDependency,
    settings: Annotated[NewModel | None, Body()] = None,
) -> Response:
    """Create a model: 201 if it is new, 200 if it exists with these settings, and 409 if with others."""
    is_new = catalog.create_model(name, settings or DocumentSettings())
    description = catalog.get_version(name).get_description()
    return create_response(description, HTTPStatus.CREATED if is_new else HTTPStatus.OK)


@router.get(MODEL_PATH, name="describe_model")
def describe_model(name: ModelNameParameter, catalog: CatalogDependency) -> Description:
    return catalog.get_version(name).get_description()


@router.patch(MODEL_PATH, name="change_model")
def update_model(
    name: ModelNameParameter, changes: SettingsChange, catalog: CatalogDependency
) -> Description:
    """Change `rank`, `tolerance` or `language`. The old version serves queries until the new one is ready."""
    catalog.writer.update_settings(name, changes)
    return catalog.get_version(name).get_description()


@router.delete(MODEL_PATH, status_code=HTTPStatus.NO_CONTENT, name="delete_model")
def delete_model(name: ModelNameParameter, catalog: CatalogDependency) -> None:
    """Delete the model, its documents and its log. Writes to the name then get 404 until a PUT."""
    catalog.deleter.delete_model(name)
