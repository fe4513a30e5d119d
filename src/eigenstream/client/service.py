"""The client's entry point: the service-wide routes, and handles for models."""

import os
from typing import Self

from eigenstream.client.connection import Connection
from eigenstream.client.model import RemoteModel
from eigenstream.errors import UnavailableError
from eigenstream.schemas.reports import Description, Descriptions

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A thread-safe client for one service.

    ``url`` and ``api_key`` default to ``EIGENSTREAM_URL`` and ``EIGENSTREAM_API_KEY``. A request times out
    after ``timeout_s`` without network activity. Transient failures are retried for up to ``retry_s``.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout_s: float = 300,
        retry_s: float = 60,
    ) -> None:
        self._connection = Connection(
            url or os.environ.get("EIGENSTREAM_URL") or DEFAULT_URL,
            # The service reads the same variable as a comma-separated list of keys.
            (os.environ.get("EIGENSTREAM_API_KEY", "") if api_key is None else api_key).partition(",")[0],
            timeout_s,
            retry_s,
        )

    def model(self, name: str) -> RemoteModel:
        """Return a handle for ``name`` or ``name@snapshot``, which need not exist. No request is sent."""
        return RemoteModel(self._connection, name)

    def models(self) -> list[Description]:
        """Return the description of every readable model."""
        return self._connection.fetch_json(Descriptions, "GET", "/v1/models").models

    def unreadable_models(self) -> dict[str, str]:
        """Return the cause for each model that ``models`` omits. Such a model can still be deleted."""
        return self._connection.fetch_json(Descriptions, "GET", "/v1/models").unreadable

    def alive(self) -> bool:
        """Return whether the API server responds."""
        return self._check_health("/healthz")

    def ready(self) -> bool:
        """Return whether the API server responds and can reach its log."""
        return self._check_health("/readyz")

    def metrics(self) -> str:
        """Return the metrics in the Prometheus text format."""
        return self._connection.send_request("GET", "/metrics").text

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_health(self, path: str) -> bool:
        try:
            return self._connection.send_once("GET", path).is_success
        except UnavailableError:
            return False
