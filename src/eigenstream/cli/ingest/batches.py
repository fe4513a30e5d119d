"""The batches that ``ingest`` sends, and the fingerprints that identify their records."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json
from xxhash import xxh3_64_intdigest

UNNUMBERED = 0
"""The batch number of everything that format 1 recorded. No model reports it; it is every ancestry's root."""
UNTRACKED = 0
"""The placeholder fingerprint of a record that the state file does not track."""


def compute_fingerprint(line: bytes) -> int:
    """Hash ``line`` to a positive integer that fits in a SQLite INTEGER."""
    return xxh3_64_intdigest(line) >> 1 or 1


def encode_id_array(ids: Sequence[bytes | None]) -> str:
    """Return ``ids`` as a JSON array for SQLite's ``json_each``. Hexadecimal preserves NUL characters."""
    return to_json(ids, bytes_mode="hex").decode()


class FileSpan(NamedTuple):
    """Consecutive records of a batch that came from one file. It is stored as a JSON array in this order."""

    file: str
    record_count: int
    first_line: int
    last_line: int


class BatchPrefix(NamedTuple):
    """The first ``record_count`` records of a batch."""

    batch_number: int
    record_count: int


class UploadBatch(NamedTuple):
    """One write request, with everything needed to retry it."""

    idempotency_key: str
    sent_at: float
    body: bytes
    spans: list[FileSpan]
    fingerprints: Sequence[int]
    number: int
    model_identity: str | None
    """The identity of the target model. None in format 1."""

    @property
    def age_s(self) -> float:
        return abs(time.time() - self.sent_at)


class SentRecords(NamedTuple):
    """Consecutive records of one file in one confirmed batch."""

    batch_number: int
    start: int
    """The index of the first record within the batch."""
    fingerprints: Sequence[int]
    id_prefix: str | None
    """The prefix of the ids that the service generated for the batch, if the response was received."""
