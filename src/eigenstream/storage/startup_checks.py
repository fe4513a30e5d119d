"""Checks that a store must pass at start, before any model is written to it."""

import json
from contextlib import suppress

from eigenstream.errors import StartupError
from eigenstream.storage.manifest import generate_token
from eigenstream.storage.migrations import validate_format
from eigenstream.storage.object_store.base import ObjectStore

_FORMAT = 1
_PROBE_KEY, _LOG_BINDING_KEY, _LOG_ID_KEY = "probe", "log.json", "log.id"


def validate_conditional_writes(objects: ObjectStore) -> None:
    """Reject a store that accepts but ignores ``If-None-Match``, which would let two commits both succeed."""
    objects.create_if_absent(_PROBE_KEY, b"first")
    if objects.create_if_absent(_PROBE_KEY, b"second") or objects.read_object(_PROBE_KEY) != b"first":
        objects.delete_objects([_PROBE_KEY])
        raise StartupError(
            "the store overwrote an object despite If-None-Match, so it could lose writes; "
            "use one that supports conditional writes"
        )


def _read_or_create(objects: ObjectStore, key: str, content: bytes) -> bytes:
    """Return the object at ``key``, which is ``content`` unless another process created it first."""
    # Reading first lets a service start on a full disk.
    with suppress(FileNotFoundError):
        return objects.read_object(key)
    objects.create_if_absent(key, content)
    return objects.read_object(key)


def get_embedded_log_name(data_directory: ObjectStore) -> str:
    """Return a name that distinguishes the log in ``data_directory`` from that in any other."""
    log_id = _read_or_create(data_directory, _LOG_ID_KEY, generate_token().encode())
    return f"the embedded log {log_id.decode()}"


def bind_store_to_log(objects: ObjectStore, log_name: str, store_description: str) -> None:
    """Bind the store to ``log_name``, or raise ``StartupError`` if it is bound to another log.

    Two logs on one store would each treat the other's streams as lost, and discard their backlogs.
    """
    new_binding = json.dumps({"format": _FORMAT, "log": log_name}).encode()
    try:
        binding = json.loads(_read_or_create(objects, _LOG_BINDING_KEY, new_binding))
        validate_format(f"{_LOG_BINDING_KEY} in {store_description}", binding["format"], _FORMAT)
        bound_log_name = binding["log"]
    except (ValueError, KeyError, TypeError):
        bound_log_name = "an unknown log"
    if bound_log_name != log_name:
        raise StartupError(
            f"{store_description} is in use with {bound_log_name!s:.80}, and this process has {log_name}; "
            "give every process the same --redis, which several hosts need. To change logs, let every "
            f"backlog empty, stop all processes, and delete {_LOG_BINDING_KEY} from {store_description}"
        )
