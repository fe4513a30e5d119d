"""Authenticate and authorize a request from its request line and headers, before any body is read."""

import hmac
import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from hashlib import sha256
from typing import Any

from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import SecretStr
from starlette.routing import BaseRoute, compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from eigenstream.app import problems
from eigenstream.errors import ForbiddenError, UnauthorizedError
from eigenstream.settings import AccessSettings, is_loopback

_AUTHORITY = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[^:/@\[\]]+))(?::(?P<port>\d*))?")


class AccessLevel(Enum):
    """The key that a route requires, if the service has keys. A route class sets it as ``access_level``.

    Without that attribute, and for an unknown route, GET and HEAD are ``READ`` and the rest ``WRITE``.
    """

    PUBLIC = auto()
    READ = auto()
    WRITE = auto()


class PublicRoute(APIRoute):
    """A route that requires no key."""

    access_level = AccessLevel.PUBLIC


class _AccessTable:
    """The access levels of ``routes``, in the order in which the router tries them."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self._rules: dict[str, list[tuple[re.Pattern[str], AccessLevel | None]]] = {}
        for context in iter_route_contexts(routes):
            rule = compile_path(context.path or "")[0], getattr(context.original_route, "access_level", None)
            for method in context.methods or ():
                self._rules.setdefault(method, []).append(rule)

    def get_access_level(self, method: str, path: str) -> AccessLevel:
        method = "GET" if method == "HEAD" else method
        default_level = AccessLevel.READ if method == "GET" else AccessLevel.WRITE
        for pattern, level in self._rules.get(method, ()):
            if pattern.fullmatch(path):
                return level or default_level
        return default_level


@lru_cache(64)
def _parse_authority(authority: str) -> tuple[str, str]:
    """Return the host name and the port. Both are empty if ``authority`` is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["address"] or match["name"], match["port"] or "") if match else ("", "")


class _KeySet:
    """API keys with a constant-time lookup: their digests have one length, and all are compared."""

    def __init__(self, keys: Iterable[SecretStr]) -> None:
        self._digests = [sha256(key.get_secret_value().encode()).digest() for key in keys]

    def __contains__(self, key: bytes) -> bool:
        digest = sha256(key).digest()
        return sum(hmac.compare_digest(digest, known_digest) for known_digest in self._digests) > 0


class AuthMiddleware:
    """ASGI middleware that responds with 401 or 403 instead of ``app``, whose routes are ``routes``."""

    def __init__(self, app: ASGIApp, settings: AccessSettings, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._access_table = _AccessTable(routes)
        self._requires_key = settings.has_keys
        self._read_write_keys = _KeySet(settings.api_key)
        self._read_only_keys = _KeySet(settings.read_only_key)
        self._allowed_hosts = frozenset(settings.allowed_host)
        # On another address the service cannot know its host names, and has keys to protect it.
        self._validates_host = is_loopback(settings.host) or bool(self._allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            try:
                if self._validates_host:
                    self._validate_host_and_origin(headers, scope["server"][0])
                if self._requires_key:
                    self._validate_key(headers, scope["method"], scope["path"])
            except (UnauthorizedError, ForbiddenError) as error:
                handler = problems.create_openai_problem_response(error)
        await handler(scope, receive, send)

    def _validate_host_and_origin(self, headers: dict[bytes, bytes], server_address: str) -> None:
        """Reject what a web page makes a browser send: a cross-origin request, or one by DNS rebinding."""
        host = headers.get(b"host", b"localhost").decode("latin-1")
        host_name, port = _parse_authority(host)
        if not (host_name == server_address or host_name in self._allowed_hosts or is_loopback(host_name)):
            raise ForbiddenError(
                f"Host {host!r:.100} is not this service; behind a proxy, give the name to --allowed-host",
                param="Host",
                code="foreign_host",
            )
        if b"origin" not in headers:
            return
        origin = headers[b"origin"].decode("latin-1")
        origin_name, origin_port = _parse_authority(origin.partition("://")[2])
        is_same_origin = origin_port == port and (
            origin_name == host_name or (is_loopback(origin_name) and is_loopback(host_name))
        )
        if not (is_same_origin or origin_name in self._allowed_hosts):
            raise ForbiddenError(
                f"Origin {origin!r:.100} may not use this service; "
                "behind a proxy, give its host name to --allowed-host",
                param="Origin",
                code="foreign_origin",
            )

    def _validate_key(self, headers: dict[bytes, bytes], method: str, path: str) -> None:
        if (access_level := self._access_table.get_access_level(method, path)) is AccessLevel.PUBLIC:
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (key := key.strip()):
            raise UnauthorizedError(
                "this service needs an API key; send it as Authorization: Bearer KEY", param="Authorization"
            )
        can_write, can_read = key in self._read_write_keys, key in self._read_only_keys
        if not (can_write or can_read):
            raise UnauthorizedError(
                "the API key is not one of this service's; ask its operator for the current one",
                param="Authorization",
            )
        if access_level is AccessLevel.WRITE and not can_write:
            raise ForbiddenError(
                "the API key is read-only, and this is not a query; use a read-write key",
                param="Authorization",
            )


def declare_security(openapi: dict[str, Any], routes: Sequence[BaseRoute]) -> dict[str, Any]:
    """Add the access rules of ``routes`` to ``openapi``. A security dependency would slow every request."""
    openapi["components"]["securitySchemes"] = {
        "bearer": {
            "type": "http",
            "scheme": "bearer",
            "description": "Needed if the service has API keys. A read-only key may GET, and POST queries.",
        }
    }
    openapi["security"] = [{"bearer": []}, {}]
    access_table = _AccessTable(routes)
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            if access_table.get_access_level(method.upper(), path) is AccessLevel.PUBLIC:
                operation["security"] = []
    return openapi
