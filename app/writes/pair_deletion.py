"""Append deletions of users, items and pairs to a model's log."""

import json

from eigenstream.app.catalog import Catalog, names
from eigenstream.app.writes.ingestion import WriteRequest
from eigenstream.errors import InvalidInputError
from eigenstream.models import registry
from eigenstream.models.pairs.deletion import list_patterns
from eigenstream.schemas.records import PairDeletion


def submit_pair_deletion(
    catalog: Catalog, name: str, deletion: PairDeletion, idempotency_key: str | None
) -> WriteRequest:
    settings = catalog.get_manifest(names.validate_writable_name(name)).settings
    registry.validate_kind(name, settings["kind"], "recommend")
    if not settings["store"]:
        raise InvalidInputError(
            f"deleting pairs needs stored counts, and model {name} has store false; use one with store true",
            code="not_stored",
        )
    patterns = list_patterns(deletion)
    lines = [json.dumps({"delete": pattern}) for pattern in patterns]
    write_request = WriteRequest(catalog, name, "pairs", idempotency_key)
    write_request.submit_records(lines, patterns, validate=lambda: None)
    return write_request
