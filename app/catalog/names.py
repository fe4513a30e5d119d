"""The names of models and snapshots, and the errors for a name that is malformed or unknown."""

import re

from eigenstream.errors import InvalidInputError, NotFoundError
from eigenstream.schemas.fields import MODEL_NAME
from eigenstream.schemas.snapshots import LIVE
from eigenstream.storage.manifest import Manifest


def is_snapshot(name: str) -> bool:
    """Return whether ``name`` has the form ``model@snapshot``, other than ``model@live``."""
    return "@" in name and name.partition("@")[2] != LIVE


def get_model_name(name: str) -> str:
    """Return ``name`` without any ``@snapshot``."""
    return name.partition("@")[0]


def validate_name(name: str, noun: str, param: str) -> str:
    """Return ``name`` if it is well formed. The error calls it a ``noun`` name, given in ``param``."""
    if not re.fullmatch(MODEL_NAME, name):
        raise InvalidInputError(
            f"{name!r:.80} is not a {noun} name; "
            "use up to 63 of a-z, 0-9, _ and -, starting with a letter or digit",
            param=param,
        )
    return name


def validate_snapshot_name(snapshot_name: str) -> str:
    return validate_name(snapshot_name, "snapshot", "snapshot")


def validate_writable_name(name: str) -> str:
    """Return ``name`` if it is a well-formed model name without ``@``."""
    model_name, separator, _ = name.partition("@")
    validate_name(model_name, "model", "name")
    if separator:
        raise InvalidInputError(
            f"{name!r:.130} is read-only, because a name with @ is a snapshot or a view; "
            f"send changes to {model_name}, and manage snapshots at /v1/models/{model_name}/snapshots",
            param="name",
            code="read_only",
        )
    return name


def require_model(name: str, manifest: Manifest | None) -> Manifest:
    """Return ``manifest``. Raise ``NotFoundError`` if it is None or a tombstone."""
    if manifest is None or manifest.deleted:
        reason = "was deleted" if manifest else "does not exist"
        raise NotFoundError(
            f"model {name} {reason}; create it with PUT /v1/models/{name}",
            param="name",
            code="model_not_found",
        )
    return manifest


def create_snapshot_not_found_error(model_name: str, snapshot_name: str) -> NotFoundError:
    return NotFoundError(
        f"model {model_name} has no snapshot {snapshot_name}; "
        f"GET /v1/models/{model_name}/snapshots lists them",
        param="snapshot",
        code="snapshot_not_found",
    )
