"""Resolve an endpoint's arguments from a request.

An endpoint may declare path parameters, headers, one model of query parameters, one JSON body, the
``Request``, and dependencies that are not coroutines.
"""

from typing import Any

from fastapi import Request
from fastapi.dependencies.models import Dependant

from eigenstream.app.request_body.json_parsing import parse_json_body
from eigenstream.errors import InvalidInputError, UnsupportedMediaError
from eigenstream.schemas.fields import explain_validation_error


def _validate_field(field: Any, value: Any, location: tuple[str, ...] = ()) -> Any:
    """Return ``value`` as FastAPI's ``field`` declares it. ``location`` precedes the path in an error."""
    result, errors = field.validate(value, loc=location)
    if errors:
        param, detail = explain_validation_error(errors[0])
        raise InvalidInputError(detail, param=param)
    return result


def _validate_media_type(content_type: str | None) -> None:
    main_type, _, subtype = (content_type or "").partition(";")[0].strip().lower().partition("/")
    if main_type != "application" or subtype.rpartition("+")[2] != "json":
        raise UnsupportedMediaError(
            f"Content-Type {content_type!r:.80} is not supported by this route; send application/json",
            param="Content-Type",
        )


def _resolve_body(field: Any, request: Request, content: bytes) -> Any:
    if content:
        _validate_media_type(request.headers.get("Content-Type"))
        return _validate_field(field, parse_json_body(content))
    if field.field_info.is_required():
        raise InvalidInputError("the body is empty; send a JSON object")
    return field.default


def resolve_arguments(dependant: Dependant, request: Request, content: bytes) -> dict[str, Any]:
    """Return the arguments of ``dependant.call`` for ``request``, whose body is ``content``."""
    arguments: dict[Any, Any] = {}
    for dependency in dependant.dependencies:
        assert dependency.call
        result = dependency.call(**resolve_arguments(dependency, request, content))
        if dependency.name:
            arguments[dependency.name] = result
    if dependant.request_param_name:
        arguments[dependant.request_param_name] = request
    for field in dependant.path_params:
        arguments[field.name] = _validate_field(field, request.path_params[field.name], (field.name,))
    for field in dependant.query_params:
        parameters = dict(request.query_params) if request.scope["query_string"] else {}
        arguments[field.name] = _validate_field(field, parameters)
    for field in dependant.header_params:
        value = request.headers.get(field.alias, field.default)
        arguments[field.name] = _validate_field(field, value, (field.alias,))
    for field in dependant.body_params:
        arguments[field.name] = _resolve_body(field, request, content)
    return arguments
