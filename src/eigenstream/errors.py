"""The exception hierarchy. Messages give the value and the remedy."""

import warnings
from http import HTTPStatus


class EigenstreamError(Exception):
    """The base class. ``code`` is a stable identifier; ``param`` names the invalid input, if any."""

    code = "internal_error"
    http_status = HTTPStatus.INTERNAL_SERVER_ERROR

    def __init__(self, detail: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(detail)
        self.param = param
        self.code = code or self.code


class InvalidInputError(EigenstreamError):
    """A request or a record is invalid."""

    code = "invalid_input"
    http_status = HTTPStatus.UNPROCESSABLE_ENTITY


class IncompatibleRequestError(EigenstreamError):
    """An OpenAI or Cohere client requested a feature that is not supported."""

    code = "bad_request"
    http_status = HTTPStatus.BAD_REQUEST


class TooLargeError(EigenstreamError):
    """The input exceeds a documented limit."""

    code = "too_large"
    http_status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class UnsupportedMediaError(EigenstreamError):
    """The body's type, character set or compression is not supported."""

    code = "unsupported_media_type"
    http_status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class UnauthorizedError(EigenstreamError):
    """The request has no API key, or an unknown one."""

    code = "unauthorized"
    http_status = HTTPStatus.UNAUTHORIZED


class ForbiddenError(EigenstreamError):
    """The key is read-only, or the request's host or origin is not allowed."""

    code = "forbidden"
    http_status = HTTPStatus.FORBIDDEN


class NotFoundError(EigenstreamError):
    """No such model, document or term."""

    code = "not_found"
    http_status = HTTPStatus.NOT_FOUND


class ConflictError(EigenstreamError):
    """The model exists, but its settings or state conflict with the request."""

    code = "conflict"
    http_status = HTTPStatus.CONFLICT


class BacklogFullError(EigenstreamError):
    """The model's backlog has reached ``max_backlog_bytes``."""

    code = "backlog_full"
    http_status = HTTPStatus.TOO_MANY_REQUESTS


class UnavailableError(EigenstreamError):
    """A dependency does not respond; a retry may succeed."""

    code = "unavailable"
    http_status = HTTPStatus.SERVICE_UNAVAILABLE


class StoreFullError(EigenstreamError):
    """The log or the model store has run out of space."""

    code = "disk_full"
    http_status = HTTPStatus.INSUFFICIENT_STORAGE


class StartupError(EigenstreamError):
    """A command cannot start with its configuration."""


class StorageError(EigenstreamError):
    """Stored data is corrupt, incomplete or in an unknown format."""

    code = "storage_error"


class UnsupportedFormatError(StorageError):
    """Stored data is in a format that this release does not read."""


class CorruptionError(StorageError):
    """Stored bytes differ from those that were written."""

    def __init__(self, origin: str, fault: str) -> None:
        super().__init__(f"{origin} {fault}; restore it from a backup, or delete the model")


class UnreadableModelError(StorageError):
    """Corruption has destroyed data that cannot be derived again."""


class ReindexingError(UnavailableError):
    """A model cannot respond until a worker has rebuilt its corrupt parts."""

    code = "reindexing"


class FailoverError(UnavailableError):
    """The log's server is not the one that the model's manifest names."""

    code = "log_unavailable"


class StaleVersionError(EigenstreamError):
    """Another process committed a version first."""


class StreamLostError(EigenstreamError):
    """The log no longer has the model's stream, or has only an older copy of it."""


class IdempotencyConflictError(EigenstreamError):
    """Another request with the same idempotency key appended first."""


class ComputationCancelledError(EigenstreamError):
    """A long computation stopped because it was cancelled."""


class RejectedRecordsWarning(UserWarning):
    """A model in the caller's process skipped invalid records, and learned the others."""

    def __init__(self, message: str, causes: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.causes = causes or {}
        """Why each record was skipped, by its 1-based index."""


# Python's default filter would hide a later batch's warning if it had the same text.
warnings.simplefilter("always", RejectedRecordsWarning, append=True)
