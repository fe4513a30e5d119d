"""The dashboard, the OpenAPI document and its page, and their static files. None contains any user data."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from eigenstream.app.auth import PublicRoute

router = APIRouter(include_in_schema=False, route_class=PublicRoute)

_DASHBOARD_DIRECTORY = Path(__file__).parent.parent / "dashboard"
_PACKAGE_ASSETS = {
    "plotly": ["package_data/plotly.min.js"],
    "fastapi_offline": ["static/swagger-ui-bundle.js", "static/swagger-ui.css"],
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    # The hash is that of the empty string: Plotly adds an empty <style>, and fills it through the CSSOM.
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # A browser revalidates its copy on each use, so an upgrade never mixes old files with new.
    "Cache-Control": "no-cache",
}


@cache
def _find_assets() -> dict[str, Path]:
    """Return the assets by file name. A request's path is only a key here, which prevents path traversal."""
    package_paths = [
        Path(str(files(package)), path) for package, paths in _PACKAGE_ASSETS.items() for path in paths
    ]
    return {path.name: path for path in [*_DASHBOARD_DIRECTORY.glob("*.*"), *package_paths]}


@router.get("/static/{file:path}")
def get_asset(file: str, request: Request) -> Response:
    if (path := _find_assets().get(file)) is None:
        raise HTTPException(404)
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update(_HEADERS)
    return response


@router.get("/")
def get_dashboard(request: Request) -> Response:
    return get_asset("index.html", request)


@router.get("/docs")
def get_api_page(request: Request) -> Response:
    return get_asset("docs.html", request)


@router.get("/openapi.json")
async def get_openapi_document(request: Request) -> Response:
    return JSONResponse(request.app.openapi())
