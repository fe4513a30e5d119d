"""The packed layout of a segment's ``data`` part, which is about a third of the size of the plain one.

Bodies are compressed, term ids become 16-bit codes, and local weights are looked up by count. Each of the
three applies independently, where the data allows it, so readers go by the names of the arrays.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import invert_indices
from eigenstream.kernels.jit import Float32Array, Int32Array
from eigenstream.kernels.packed_rows import MAX_TABLE_SIZE, CodedArray, PackedRows
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents import weighting
from eigenstream.models.documents.compressed_strings import CompressedStrings
from eigenstream.models.parts import Part
from eigenstream.schemas.settings import Weighting

MAX_COMPRESSED_BODY_BYTES = 256 << 20
"""Longer bodies are stored plain, which bounds what one segment of an archive can expand to."""
_NO_COLUMN_TABLE, _NO_VALUE_TABLE = np.zeros(0, np.int32), np.zeros(0, np.float32)


def _pack_columns(columns: Int32Array) -> dict[str, NDArray[Any]]:
    is_present = np.zeros(int(columns.max(initial=-1)) + 1, np.bool_)
    is_present[columns] = True
    terms = np.flatnonzero(is_present).astype(np.int32)
    if len(terms) > MAX_TABLE_SIZE:
        return {"columns": columns}
    codes = invert_indices(terms, len(is_present)).astype(np.uint16)
    return {"column_codes": codes.take(columns), "column_terms": terms}


def _downcast_counts(counts: NDArray[Any]) -> NDArray[Any]:
    """Return ``counts`` in the smallest dtype that represents them exactly."""
    if counts.min(initial=0) < 0:
        return counts
    integers = counts.astype(np.min_scalar_type(int(counts.max(initial=0))))
    return integers if np.array_equal(integers, counts) else counts


def _build_weight_table(counts: NDArray[Any], scheme: Weighting) -> Float32Array | None:
    """Return the local weight of each count up to the largest, or None if ``counts`` cannot index it."""
    if counts.dtype not in (np.uint8, np.uint16):
        return None
    return weighting.compute_local_weights(np.arange(counts.max(initial=0) + 1.0), scheme)


def encode_counts(counts: NDArray[Any], scheme: Weighting) -> dict[str, NDArray[Any]]:
    """Return the plain layout's arrays for ``counts`` and their local weights."""
    counts = _downcast_counts(counts)
    if (table := _build_weight_table(counts, scheme)) is None:
        return {"counts": counts, "cells": weighting.compute_local_weights(counts, scheme)}
    return {"counts": counts, "cells": CodedArray(counts, table).decode_slice(0, len(counts))}


def pack_rows(plain: Part, scheme: Weighting) -> dict[str, NDArray[Any]]:
    """Return the arrays of ``plain`` with its columns and local weights packed."""
    arrays = dict(plain)
    arrays |= _pack_columns(arrays.pop("columns"))
    if (table := _build_weight_table(arrays["counts"], scheme)) is not None:
        del arrays["cells"]
        arrays["count_weights"] = table
    return arrays


def pack_bodies(plain: Part) -> dict[str, NDArray[Any]]:
    """Return the arrays of ``plain`` with its bodies compressed."""
    arrays = dict(plain)
    if len(arrays["bodies"]) > MAX_COMPRESSED_BODY_BYTES:
        return arrays
    del arrays["bodies"]
    return arrays | CompressedStrings.from_strings(StringArray.from_arrays("bodies", plain)).to_arrays(
        "bodies"
    )


def open_rows(data: Part) -> PackedRows:
    """Return the local weights in ``data``, over term ids, whichever layout it has."""
    columns = (
        CodedArray(data["columns"], _NO_COLUMN_TABLE)
        if "columns" in data
        else CodedArray(data["column_codes"], data["column_terms"])
    )
    values = (
        CodedArray(data["cells"], _NO_VALUE_TABLE)
        if "cells" in data
        else CodedArray(data["counts"], data["count_weights"])
    )
    return PackedRows(data["indptr"], columns, values)
