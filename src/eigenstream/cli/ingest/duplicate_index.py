"""Detect duplicate ids and records in temporary SQLite tables, so that memory use stays constant."""

import sqlite3
from collections.abc import Iterable, Sequence

from eigenstream.cli.ingest.batches import encode_id_array


class DuplicateIndex:
    """The ids seen in this run, and the fingerprints that earlier runs sent from the current file."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.executescript("""
            PRAGMA cache_size = -32000;
            PRAGMA journal_mode = OFF;
            CREATE TABLE ids (id TEXT PRIMARY KEY, first_index INTEGER) WITHOUT ROWID;
            CREATE TABLE sent (fingerprint INTEGER PRIMARY KEY, sent_count INTEGER, match_count INTEGER);
        """)
        self._record_count = 0

    def close(self) -> None:
        self._connection.close()

    def add_ids(self, ids: Sequence[bytes | None]) -> list[bool] | None:
        """Add ``ids``, and return whether each is new to this run, or None if all are."""
        # One JSON array is much faster than one statement per id.
        parameters = [self._record_count, encode_id_array(ids)]
        self._record_count += len(ids)
        # OR IGNORE skips null ids as well as duplicates.
        cursor = self._connection.execute(
            "INSERT OR IGNORE INTO ids SELECT value, ? + key FROM json_each(?)", parameters
        )
        if cursor.rowcount == len(ids) - ids.count(None):
            return None
        query = (
            "SELECT value IS NULL OR (SELECT first_index FROM ids WHERE ids.id = value) = ? + key "
            "FROM json_each(?)"
        )
        return [bool(is_new) for [is_new] in self._connection.execute(query, parameters)]

    def find_absent_ids(self, ids: Sequence[bytes]) -> list[bool]:
        """Return whether each of ``ids`` has not been added."""
        query = "SELECT value NOT IN (SELECT id FROM ids) FROM json_each(?)"
        return [bool(is_absent) for [is_absent] in self._connection.execute(query, [encode_id_array(ids)])]

    def load_fingerprints(self, fingerprints: Iterable[int]) -> int:
        """Start a file from which ``fingerprints`` were sent, and return their count."""
        self._connection.execute("DELETE FROM sent")
        return self._connection.executemany(
            "INSERT INTO sent VALUES (?, 1, 0) "
            "ON CONFLICT (fingerprint) DO UPDATE SET sent_count = sent_count + 1",
            zip(fingerprints),
        ).rowcount

    def match_fingerprints(self, fingerprints: Iterable[int]) -> list[bool]:
        """Return whether each fingerprint was sent. One that was sent n times matches only n times."""
        update = (
            "UPDATE sent SET match_count = match_count + 1 WHERE fingerprint = ? AND match_count < sent_count"
        )
        return [self._connection.execute(update, [fingerprint]).rowcount > 0 for fingerprint in fingerprints]

    def reset_matches(self) -> None:
        """Prepare for another pass over the same file."""
        self._connection.execute("UPDATE sent SET match_count = 0")
