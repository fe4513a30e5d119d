"""What routes share: their parameters, and the dispatch of a query to its kind of model."""

from typing import Annotated, Any

from fastapi import Depends, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.version_cache import ModelVersion
from eigenstream.app.routes.execution.encoding import create_json_response
from eigenstream.models import registry
from eigenstream.models.row_blocks import defer_rows

MODEL_PATH = "/v1/models/{name}"


class _OpaqueConvertor(PathConvertor):
    """The rest of the path, including line breaks, since ids and terms are opaque strings."""

    regex = "(?s:.+)"


register_url_convertor("opaque", _OpaqueConvertor())


def _get_catalog(request: Request) -> Catalog:
    catalog: Catalog = request.app.state.catalog
    return catalog


CatalogDependency = Annotated[Catalog, Depends(_get_catalog)]
ModelNameParameter = Annotated[
    str,
    Path(
        description="Up to 63 of a-z, 0-9, _ and -, starting with a letter or digit. "
        "To read a snapshot, `name@snapshot`."
    ),
]


def _get_version(name: ModelNameParameter, request: Request) -> ModelVersion:
    return _get_catalog(request).get_version(name)


VersionDependency = Annotated[ModelVersion, Depends(_get_version)]
"""Resolving it may block, so it is only for an endpoint that is not a coroutine."""


def execute_query(version: ModelVersion, operation: str, query: Any) -> Response:
    """Return the response of ``version`` to ``query``, which includes the version's number."""
    with defer_rows():
        result = registry.execute_query(version.manifest.name, version.model, operation, query)
    result.version = version.manifest.version
    return create_json_response(result)
