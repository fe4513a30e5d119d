"""Validate the packed arrays of a segment, and unpack them for the checks that apply to every layout."""

import numpy as np

from eigenstream.errors import CorruptionError
from eigenstream.kernels.jit import Int32Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.compressed_strings import CompressedStrings, count_blocks
from eigenstream.models.documents.packing import MAX_COMPRESSED_BODY_BYTES
from eigenstream.models.validation.part_validator import ANY_LENGTH, PartValidator


def validate_compressed_bodies(validator: PartValidator, role: str, row_count: int) -> StringArray:
    """Return the decompressed bodies. Their size is checked before any memory is allocated for them."""
    offsets = validator.validate_indices(
        "bodies_offsets", (row_count + 1,), np.int64, MAX_COMPRESSED_BODY_BYTES + 1
    )
    frames = validator.validate_array("bodies_blocks", ANY_LENGTH, np.uint8)
    frame_offsets = validator.validate_offsets(
        "bodies_blocks_offsets", count_blocks(offsets.item(-1)), len(frames)
    )
    try:
        bodies = CompressedStrings(offsets, StringArray(frame_offsets, frames)).decompress_all()
    except CorruptionError as error:
        raise ValueError(f"array 'bodies_blocks' in part {role!r} is invalid: {error}") from error
    return PartValidator(bodies.to_arrays("bodies"), role).validate_strings("bodies", row_count)


def validate_column_codes(validator: PartValidator, term_count: int) -> Int32Array:
    """Return the term id of each entry."""
    terms = validator.validate_ascending("column_terms", np.int32, term_count)
    return terms.take(validator.validate_indices("column_codes", ANY_LENGTH, np.uint16, len(terms)))
