"""Read a stored document for a response, with a bound on the length of its text."""

import json
from typing import Any

from eigenstream.models.documents.batch import VERBATIM
from eigenstream.models.documents.compressed_strings import get_byte_count, read_substring
from eigenstream.models.documents.segment import Segment

_MAX_CHARACTER_BYTES = 4


def read_excerpt(segment: Segment, row: int, max_text_length: int) -> tuple[dict[str, Any], int]:
    """Return the fields of a ``DocumentExcerpt`` for ``row``, and about how many bytes they hold."""
    batch = segment.documents.batch
    metadata = batch.metadata.get_bytes(row)
    text, byte_count = None, 0
    if is_text := not batch.flags.item(row) & VERBATIM:
        prefix = read_substring(batch.bodies, row, 0, _MAX_CHARACTER_BYTES * max_text_length)
        # The slice may split a character, but only one that lies past ``max_text_length``.
        text = prefix.decode(errors="ignore")[:max_text_length]
        byte_count = len(text.encode())
    fields = {
        "id": batch.ids.text(row),
        "metadata": json.loads(metadata.decode()) if metadata else {},
        "text": text,
        "text_truncated": is_text and byte_count < get_byte_count(batch.bodies, row),
    }
    return fields, byte_count + len(metadata)
