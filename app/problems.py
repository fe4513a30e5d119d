"""Convert errors to HTTP responses: RFC 9457 problem details."""

import gc
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from eigenstream import errors
from eigenstream.schemas.reports import Problem

MEDIA_TYPE = "application/problem+json"

_COMPATIBLE_PATHS = {"/v1/embeddings", "/v1/models", "/v2/rerank"}
"""The paths that OpenAI's and Cohere's clients request."""
_CODES_BY_STATUS = {404: errors.NotFoundError.code, 405: "method_not_allowed", 413: errors.TooLargeError.code}
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def _build_problem(status: HTTPStatus, code: str, detail: str, param: str | None = None) -> dict[str, Any]:
    return Problem(title=status.phrase, status=status, detail=detail, code=code, param=param).model_dump()


def _build_response(problem: dict[str, Any]) -> JSONResponse:
    return JSONResponse(problem, problem["status"], _HEADERS_BY_STATUS.get(problem["status"]), MEDIA_TYPE)


def _release_frames(error: Exception) -> None:
    """Break the reference cycle between an error from another thread and the frames that it passed.

    They would retain the request's body until a collection.
    """
    error.__traceback__ = error.__cause__ = error.__context__ = None


def _describe_error(error: errors.EigenstreamError) -> dict[str, Any]:
    _release_frames(error)
    return _build_problem(error.http_status, error.code, str(error), error.param)


def _add_openai_fields(problem: dict[str, Any]) -> dict[str, Any]:
    """Add OpenAI's ``error`` object, which its clients read instead of the body, and Cohere's ``message``."""
    is_server_error = problem["status"] >= HTTPStatus.INTERNAL_SERVER_ERROR
    problem = problem | {"message": problem["detail"]}
    return problem | {
        "error": problem | {"type": "server_error" if is_server_error else "invalid_request_error"}
    }


def _respond_to_request(request: Request, problem: dict[str, Any]) -> JSONResponse:
    is_compatible_route = request.scope["path"] in _COMPATIBLE_PATHS
    return _build_response(_add_openai_fields(problem) if is_compatible_route else problem)


def create_problem_response(error: errors.EigenstreamError, **extra_fields: Any) -> JSONResponse:
    """Return the response for ``error``, with ``extra_fields`` beside the standard ones."""
    return _build_response(_describe_error(error) | extra_fields)


def create_openai_problem_response(error: errors.EigenstreamError) -> JSONResponse:
    """Return the response for ``error``, with the fields that OpenAI's and Cohere's clients show."""
    return _build_response(_add_openai_fields(_describe_error(error)))


def _handle_error(request: Request, error: errors.EigenstreamError) -> JSONResponse:
    return _respond_to_request(request, _describe_error(error))


def _handle_http_exception(request: Request, error: HTTPException) -> JSONResponse:
    status = HTTPStatus(error.status_code)
    detail = f"{request.method} {request.url.path:.200}: {error.detail}; see /openapi.json"
    problem = _build_problem(status, _CODES_BY_STATUS.get(status, "bad_request"), detail)
    response = _respond_to_request(request, problem)
    response.headers.update(error.headers or {})
    return response


def _handle_disconnect(request: Request, error: ClientDisconnect) -> JSONResponse:
    _release_frames(error)
    return _handle_error(request, errors.InvalidInputError("the connection closed early"))


def _handle_unexpected_error(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, MemoryError):
        # The tracebacks of earlier such errors were logged, so they still retain their requests' bodies.
        gc.collect()
    return _handle_error(request, errors.EigenstreamError("the service failed; its log has the cause"))


def install_exception_handlers(app: FastAPI) -> None:
    handlers: dict[type[Exception], Any] = {
        errors.EigenstreamError: _handle_error,
        HTTPException: _handle_http_exception,
        ClientDisconnect: _handle_disconnect,
        Exception: _handle_unexpected_error,
    }
    for exception_class, handler in handlers.items():
        app.add_exception_handler(exception_class, handler)
