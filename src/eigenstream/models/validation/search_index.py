"""Validate the postings and the vector index of a segment."""

import numpy as np

from eigenstream.kernels.vector_scan import MAX_COMPONENT
from eigenstream.models.documents.postings import NARROW_NAMES, build_postings
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.vector_index import get_signs_shape
from eigenstream.models.validation.bases import MAX_UNIT_ENTRY
from eigenstream.models.validation.part_validator import ANY_LENGTH, PartValidator

_MAX_SQUARED_NORM = 1.001


def validate_postings(validator: PartValidator, segment: Segment) -> None:
    """Compare the postings of ``segment`` with those of its documents, which must be valid."""
    for name, expected in build_postings(segment.documents, NARROW_NAMES[0] in segment.data).items():
        validator.validate_equal(name, expected)


def validate_projection(segment: Segment, role: str, rank: int) -> None:
    shape = segment.size, rank
    with PartValidator(segment.projection, role) as validator:
        if "vectors" in (segment.projection or {}):
            # Format 1, whose codes and errors are never read.
            name, scales = "vectors", np.ones(segment.size)
            rows = validator.validate_numbers(name, shape, np.float32, max_value=MAX_UNIT_ENTRY)
            validator.validate_array("codes", 3 * ANY_LENGTH, np.uint8)
            validator.validate_array("errors", ANY_LENGTH, np.float32)
        else:
            name = "components"
            rows = validator.validate_numbers(name, shape, np.int8, max_value=MAX_COMPONENT)
            scales = validator.validate_numbers("scales", shape[:1], np.float32, min_value=0, max_value=1)
            validator.validate_array("signs", get_signs_shape(*shape), np.uint8)
        squared_norms = np.einsum("ij,ij->i", rows, rows, dtype=np.float32) * scales**2
        validator.require_array((squared_norms < _MAX_SQUARED_NORM).all(), name, "has a row of norm above 1")
