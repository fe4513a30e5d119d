"""The route class of the API, and the routers that use it."""

from collections.abc import Callable, Coroutine
from functools import partial
from http import HTTPStatus
from inspect import iscoroutinefunction
from typing import Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.routing import Match
from starlette.types import Scope

from eigenstream.app import problems
from eigenstream.app.request_body.memory_budget import EXEMPT_BYTES, MemoryReservation
from eigenstream.app.request_body.streaming import read_body
from eigenstream.app.routes.arguments import resolve_arguments
from eigenstream.schemas.reports import Problem

MAX_INLINE_BODY_BYTES = 8 << 10
"""A body up to this size is parsed on the event loop, which takes less time than a switch of threads."""

_large_body_limiter = CapacityLimiter(1)
"""A parsed body can take fifty times its size, which the memory budget does not count."""
_PROBLEM_RESPONSE = {
    "description": "A problem",
    "content": {problems.MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}


def create_response(content: Any, status_code: int) -> Response:
    """Return ``content`` as JSON, or an empty response if it is None."""
    if content is None:
        return Response(status_code=status_code)
    return Response(to_json(content, inf_nan_mode="null"), status_code, media_type="application/json")


class ApiRoute(APIRoute):
    """A route that reads its body within the limits of size, time and memory, and calls its endpoint.

    FastAPI derives the parameters and the OpenAPI document from the endpoint's signature. Its own handler
    is not used: that parses a body of any size on the event loop, and costs more than a small query.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        # The router tries each route in turn, and the base class takes ten times as long to reject a path.
        return super().matches(scope) if self.path_regex.match(scope["path"]) else (Match.NONE, {})

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        self._is_async = iscoroutinefunction(self.endpoint)
        return self._read_and_handle if self.body_field else partial(self.handle_content, content=b"")

    async def _read_and_handle(self, request: Request) -> Response:
        with MemoryReservation() as reservation:
            return await self.handle_content(request, await read_body(request, reservation))

    async def handle_content(self, request: Request, content: bytes) -> Response:
        """Return the response to ``request``, whose body is ``content``."""
        if len(content) <= EXEMPT_BYTES:
            return await self._call_endpoint(request, content)
        async with _large_body_limiter:
            return await self._call_endpoint(request, content)

    async def _call_endpoint(self, request: Request, content: bytes) -> Response:
        if not self._is_async:
            return await run_sync(self.call_blocking_endpoint, request, content)
        if len(content) <= MAX_INLINE_BODY_BYTES:
            arguments = resolve_arguments(self.dependant, request, content)
        else:
            arguments = await run_sync(resolve_arguments, self.dependant, request, content)
        return self._convert_result(await self.endpoint(**arguments))

    def call_blocking_endpoint(self, request: Request, content: bytes) -> Response:
        return self._convert_result(self.endpoint(**resolve_arguments(self.dependant, request, content)))

    def _convert_result(self, result: Any) -> Response:
        if isinstance(result, Response):
            return result
        return create_response(result, self.status_code or HTTPStatus.OK)


def create_router(tag: str, prefix: str = "", route_class: type[APIRoute] = ApiRoute) -> APIRouter:
    """Return a router whose routes are complete, so that the application can take them as they are."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=route_class,
        responses={"default": _PROBLEM_RESPONSE},
        generate_unique_id_function=lambda route: route.name,
    )
