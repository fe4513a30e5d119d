"""Write deduplication: a retry counts once, wherever its first attempt was interrupted.

For each idempotency key, the log stores how many records of the body have been processed, and their
digest. A retry is compared with that and skips those records, so it does not matter how either attempt
was split into log entries.
"""

import hashlib
import secrets
from collections.abc import Sequence
from typing import NamedTuple, Self

from xxhash import xxh3_128

from eigenstream.errors import InvalidInputError
from eigenstream.storage.log.base import IdempotencyRecord, IdempotencyUpdate

KEY_REUSED_CODE = "idempotency_key_reused"


class _BodyProgress(NamedTuple):
    """The value of an idempotency record. Its text form is part of the stored format."""

    record_count: int
    digest: str
    is_complete: bool
    id_prefix: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        record_count, digest, is_complete, id_prefix = text.split()
        return cls(int(record_count), digest, is_complete == "True", id_prefix)

    def to_text(self) -> str:
        return f"{self.record_count} {self.digest} {self.is_complete} {self.id_prefix}"


class WriteDeduplicator:
    """One request's progress through its body. Without ``idempotency_key`` it skips and records nothing."""

    def __init__(self, idempotency_key: str | None) -> None:
        self.hashed_key = hashlib.sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None
        self.id_prefix = secrets.token_hex(8)
        """The prefix of the ids generated for this body, which is the same on every attempt."""
        self._stored_progress: _BodyProgress | None = None
        self._record_count = 0
        self._digest = xxh3_128()
        """It only has to detect a caller's mistake, so it need not be cryptographic."""
        self._pending_digest = self._digest
        """The digest including the lines of the last ``prepare_update``."""

    def load_record(self, record: IdempotencyRecord | None) -> None:
        """Resume from the ``record`` that the log has under the key."""
        self._stored_progress = _BodyProgress.from_text(record.value) if record else None
        if self._stored_progress:
            self.id_prefix = self._stored_progress.id_prefix

    def count_duplicates(self, lines: Sequence[str], is_last: bool) -> int:
        """Return how many of the next ``lines`` an earlier attempt processed. Raise if its body differed."""
        stored = self._stored_progress
        if stored is None:
            return 0
        remaining_count = stored.record_count - self._record_count
        has_other_digest = (
            0 <= remaining_count <= len(lines)
            and self._extend_digest(lines[:remaining_count]).hexdigest() != stored.digest
        )
        is_shorter = is_last and remaining_count > len(lines)
        is_longer = stored.is_complete and remaining_count < len(lines)
        if has_other_digest or is_shorter or is_longer:
            raise InvalidInputError(
                "this Idempotency-Key was used in the last 24 hours for other content; send a new key",
                param="Idempotency-Key",
                code=KEY_REUSED_CODE,
            )
        return max(0, min(remaining_count, len(lines)))

    @property
    def has_incomplete_record(self) -> bool:
        """Whether the log has an idempotency record that does not yet mark the end of the body."""
        return self._stored_progress is not None and not self._stored_progress.is_complete

    def prepare_update(self, lines: Sequence[str], is_last: bool) -> IdempotencyUpdate | None:
        """Return the compare-and-set of the idempotency record to append ``lines`` with."""
        if self.hashed_key is None:
            return None
        self._pending_digest = self._extend_digest(lines)
        progress = _BodyProgress(
            self._record_count + len(lines), self._pending_digest.hexdigest(), is_last, self.id_prefix
        )
        expected_value = self._stored_progress.to_text() if self._stored_progress else None
        return IdempotencyUpdate(self.hashed_key, expected_value, progress.to_text())

    def advance_past(self, lines: Sequence[str], committed_update: IdempotencyUpdate | None) -> None:
        """Move past ``lines``. ``committed_update`` is the last one prepared, if it was committed."""
        self._record_count += len(lines)
        if committed_update:
            self._stored_progress = _BodyProgress.from_text(committed_update.value)
            self._digest = self._pending_digest
        elif self.hashed_key:
            self._digest = self._extend_digest(lines)

    def _extend_digest(self, lines: Sequence[str]) -> xxh3_128:
        digest = self._digest.copy()
        digest.update("\n".join([*lines, ""]).encode(errors="surrogatepass"))
        return digest
