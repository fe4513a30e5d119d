"""Redirect a path with a trailing slash, by a relative URL that also works behind a proxy's prefix."""

from urllib.parse import quote

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from starlette.routing import Match
from starlette.types import Receive, Scope, Send


def install_slash_redirects(app: FastAPI) -> None:
    """Replace Starlette's redirects, whose absolute URLs lack the proxy's scheme, host and prefix."""
    router, respond_not_found = app.router, app.router.default

    async def handle_unmatched_path(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removesuffix("/")
        target_scope = {**scope, "path": path}
        if path == scope["path"] or all(
            route.matches(target_scope)[0] is Match.NONE for route in router.routes
        ):
            await respond_not_found(scope, receive, send)
            return
        location = "../" + quote(path.rpartition("/")[2], safe="@")
        query = scope["query_string"].decode("latin-1")
        await RedirectResponse(f"{location}?{query}" if query else location)(scope, receive, send)

    router.redirect_slashes = False
    router.default = handle_unmatched_path
