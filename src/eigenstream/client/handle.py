"""The base class of model handles, and the encoding of request paths."""

import re
from typing import Any
from urllib.parse import quote

from eigenstream.client.connection import Connection, ResponseT
from eigenstream.errors import InvalidInputError
from eigenstream.schemas.fields import MODEL_NAME


def validate_name(name: str, pattern: str = MODEL_NAME) -> str:
    """Return ``name`` if it matches ``pattern``.

    The service validates names too, but a name with a slash or a dot would select another route.
    """
    if not re.fullmatch(pattern, name):
        raise InvalidInputError(
            f"{name!r:.80} is not a valid name; use up to 63 of a-z, 0-9, _ and -, "
            "starting with a letter or digit",
            param="name",
        )
    return name


def encode_path_segment(value: str | int) -> str:
    """Percent-encode an id or term, including its dots, so that `.` and `..` are not normalized away."""
    if value == "":
        raise InvalidInputError("an id or a term cannot be empty")
    return quote(str(value), safe="", errors="surrogatepass").replace(".", "%2E")


def drop_none_values(**fields: Any) -> dict[str, Any]:
    """Return ``fields`` without the None values, for which the service then uses its defaults."""
    return {name: value for name, value in fields.items() if value is not None}


class ModelHandle:
    """A connection and the path of one model or snapshot."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = validate_name(name, f"{MODEL_NAME}(@{MODEL_NAME})?")
        self._connection = connection
        self._path = f"/v1/models/{name}"

    def __repr__(self) -> str:
        return f"<model {self.name} at {self._connection.url}>"

    def _get_resource(self, response_class: type[ResponseT], route: str, **parameters: Any) -> ResponseT:
        return self._connection.fetch_json(response_class, "GET", self._path + route, params=parameters)

    def _post_query(self, response_class: type[ResponseT], route: str, **query: Any) -> ResponseT:
        return self._connection.fetch_json(
            response_class, "POST", self._path + route, drop_none_values(**query)
        )
