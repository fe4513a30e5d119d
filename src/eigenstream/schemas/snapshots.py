"""Schemas of snapshot requests and responses."""

from eigenstream.schemas.fields import RequestModel, ResponseModel, Text
from eigenstream.schemas.reports import Description

LIVE = "live"
"""The reserved snapshot name: ``name@live`` is the model's current version."""


class NewSnapshot(RequestModel):
    name: Text
    """Up to 63 of a-z, 0-9, _ and -, starting with a letter or digit. `live` is reserved."""


class Snapshot(Description):
    """An immutable version of a model, under the snapshot's own `name`."""

    model: str
    """`name@snapshot`, which can replace a model's name in any query."""


class SnapshotList(ResponseModel):
    snapshots: list[Snapshot]
    """Oldest first."""
    unreadable: dict[str, str]
    """The reason for each snapshot that cannot be read. It can still be deleted."""
