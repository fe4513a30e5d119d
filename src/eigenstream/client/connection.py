"""HTTP requests with retries, and the conversion of problem documents to the service's error classes."""

import ipaddress
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import Any, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from eigenstream import errors
from eigenstream.conversion.values import unwrap_array
from eigenstream.schemas.reports import Problem

ResponseT = TypeVar("ResponseT", bound=BaseModel)

_ERROR_CLASSES_BY_STATUS: dict[int, type[errors.EigenstreamError]] = {
    error_class.http_status: error_class
    for error_class in errors.EigenstreamError.__subclasses__()
    if "http_status" in vars(error_class)
} | dict.fromkeys((HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT), errors.UnavailableError)
_RETRYABLE_STATUSES = {
    status
    for status, error_class in _ERROR_CLASSES_BY_STATUS.items()
    if error_class in (errors.BacklogFullError, errors.UnavailableError)
}
_CONNECT_TIMEOUT_S = 10
_compute_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=5)


class ProxyLimitError(errors.TooLargeError):
    """A proxy responded with 413, so the service has none of the request, and smaller ones may succeed."""


def encode_json(value: Any) -> bytes:
    """Encode ``value`` as one line of JSON. NumPy arrays and scalars become lists and numbers."""
    try:
        return to_json(value, fallback=unwrap_array)
    except (TypeError, ValueError) as error:
        raise errors.InvalidInputError(f"{value!r:.80} cannot be encoded as JSON: {error}") from error


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        # The message omits the value, which may contain a secret.
        raise errors.InvalidInputError(
            "url must be an HTTP or HTTPS URL such as http://127.0.0.1:8000, with no password or query",
            param="url",
        )
    return url


def _is_local_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    """Return the response's ``Retry-After``, if any, plus an exponential backoff with jitter."""
    assert state.outcome is not None
    retry_after = "" if state.outcome.failed else state.outcome.result().headers.get("Retry-After", "")
    return (int(retry_after) if retry_after.isdecimal() else 0) + _compute_backoff(state)


class Connection:
    """An HTTP connection pool for one service. ``**options`` are those of ``httpx.Client.build_request``."""

    def __init__(self, url: str, api_key: str, timeout_s: float, retry_s: float) -> None:
        base_url = _parse_url(url.strip())
        api_key = api_key.strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise errors.InvalidInputError(
                "api_key contains a character that is not printable ASCII; copy the key again",
                param="api_key",
            )
        self.url = str(base_url).rstrip("/")
        self.timeout_s = timeout_s
        self._retry_s = retry_s
        self._has_responded = False
        # CA certificates are slow to load, and plain HTTP needs none because redirects are not followed.
        verify = base_url.scheme == "https"
        self._http = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            timeout=httpx.Timeout(timeout_s, connect=_CONNECT_TIMEOUT_S),
            verify=verify,
            # With an explicit transport, httpx ignores the proxy environment variables.
            transport=httpx.HTTPTransport(verify=verify) if _is_local_host(base_url.host) else None,
        )

    def close(self) -> None:
        self._http.close()

    def send_once(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """Send one request and return its response, whatever the status."""
        with self._translate_transport_errors():
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if not response.is_success:
                response.read()
        self._has_responded = True
        return response

    def send_with_retries(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send an idempotent request, and retry transient failures for up to ``retry_s``."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._is_retryable)
            | tenacity.retry_if_result(lambda response: response.status_code in _RETRYABLE_STATUSES),
            wait=_compute_retry_delay,
            stop=tenacity.stop_before_delay(self._retry_s),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(self.send_once, method, path, **options)

    def send_request(
        self, method: str, path: str, body: Any = None, *, idempotent: bool = True, **options: Any
    ) -> httpx.Response:
        """Send ``body`` as JSON, with retries if ``idempotent``. Raise the service's error on failure."""
        if body is not None:
            headers = {"Content-Type": "application/json"} | options.get("headers", {})
            options |= {"content": encode_json(body), "headers": headers}
        response = (self.send_with_retries if idempotent else self.send_once)(method, path, **options)
        if not response.is_success:
            raise self.parse_error(response)
        return response

    def fetch_json(
        self, response_class: type[ResponseT], method: str, path: str, body: Any = None, **options: Any
    ) -> ResponseT:
        """Call ``send_request``, and parse the response as ``response_class``."""
        return self.parse_json(response_class, self.send_request(method, path, body, **options).content)

    @contextmanager
    def open_stream(self, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Send a GET request, and yield the response before its body is read."""
        response = self.send_request("GET", path, stream=True, **options)
        with closing(response), self._translate_transport_errors():
            yield response

    def parse_json(self, response_class: type[ResponseT], content: bytes | str) -> ResponseT:
        try:
            return response_class.model_validate_json(content)
        except ValidationError as error:
            raise errors.EigenstreamError(
                f"the response from {self.url} does not match this version of Eigenstream; check the URL",
                code="unexpected_reply",
            ) from error

    def parse_error(self, response: httpx.Response) -> errors.EigenstreamError:
        """Return the error that an unsuccessful ``response`` describes."""
        status = response.status_code
        error_class = _ERROR_CLASSES_BY_STATUS.get(status, errors.EigenstreamError)
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            if status == errors.TooLargeError.http_status:
                return ProxyLimitError(
                    f"a proxy in front of {self.url} rejected the request as too large; "
                    "raise its limit on the size of a body, such as nginx's client_max_body_size"
                )
            return (error_class if status in _RETRYABLE_STATUSES else errors.EigenstreamError)(
                f"{self.url} returned {status} {response.reason_phrase} without an Eigenstream problem "
                "document; check the URL and any proxy",
                code="unexpected_reply",
            )
        # StorageError shares status 500 with the base class, so only the code identifies it.
        if error_class is errors.EigenstreamError and problem.code == errors.StorageError.code:
            error_class = errors.StorageError
        return error_class(problem.detail, param=problem.param, code=problem.code)

    def _is_retryable(self, error: BaseException) -> bool:
        # A service that has never responded is more likely to be stopped than restarting.
        return isinstance(error, errors.UnavailableError) and (
            self._has_responded or error.code != "unreachable"
        )

    @contextmanager
    def _translate_transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise errors.UnavailableError(
                f"cannot connect to {self.url} ({error}); start the service with `eigenstream serve`, "
                "or correct the URL (--url or EIGENSTREAM_URL)",
                code="unreachable",
            ) from error
        except httpx.RequestError as error:
            raise errors.UnavailableError(
                f"the connection to {self.url} failed ({error}); check that the service is running",
                code="connection_lost",
            ) from error
