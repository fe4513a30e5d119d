"""The route class through which every query passes."""

from contextlib import suppress
from functools import partial

import msgspec
from fastapi import Request, Response

from eigenstream.app.auth import AccessLevel
from eigenstream.app.routes.api_route import ApiRoute
from eigenstream.app.routes.execution.scheduler import ScheduledQuery

MAX_SHORT_BODY_BYTES = 256 << 10
"""A query with a larger body is long from the start, since parsing cannot be preempted."""


class _NamedModel(msgspec.Struct):
    model: str


def _get_model_name(request: Request, content: bytes) -> str:
    """Return the model that the path names, or else the body. A snapshot shares the slots of its model."""
    name: str = request.path_params.get("name", "")
    if not name:
        with suppress(ValueError, RecursionError):
            name = msgspec.json.decode(content, type=_NamedModel).model
    return name.partition("@")[0]


class QueryRoute(ApiRoute):
    """A route that changes nothing, so a read-only key may use it whatever its method.

    Its endpoint is a blocking function. The scheduler runs it, and may cancel it or call it again.
    """

    access_level = AccessLevel.READ

    async def handle_content(self, request: Request, content: bytes) -> Response:
        query = ScheduledQuery(
            request.app.state.scheduler, _get_model_name(request, content), request.receive
        )
        return await query.run(
            partial(self.call_blocking_endpoint, request, content), len(content) > MAX_SHORT_BODY_BYTES
        )
