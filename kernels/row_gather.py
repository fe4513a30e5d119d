"""Copy the packed rows of several segments into one matrix."""

import numpy as np

from eigenstream.kernels.array_table import find_segment, get_array
from eigenstream.kernels.jit import Float32Array, Int32Array, Int64Array, Int64Matrix, kernel
from eigenstream.kernels.packed_rows import decode_ranges

_INDPTR, _COLUMNS, _VALUES = 0, 1, 3
"""The columns of the ``ArrayTable`` of segments. Each ``CodedArray`` has its items and then its table."""


@kernel
def gather_rows(
    segments: Int64Matrix, offsets: Int64Array, positions: Int64Array
) -> tuple[Int64Array, Int32Array, Float32Array]:
    """Return the CSR arrays of ``positions``, in O(nonzeros). Position −1 is an empty row.

    Segment ``i`` starts at ``offsets[i]``.
    """
    indptr = np.zeros(len(positions) + 1, np.int64)
    for index, position in enumerate(positions):
        indptr[index + 1] = indptr[index]
        if position >= 0:
            segment, row = find_segment(offsets, position)
            source_indptr = get_array(segments, segment, _INDPTR, np.int64)
            indptr[index + 1] += source_indptr[row + 1] - source_indptr[row]
    columns, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int32)
    for index, position in enumerate(positions):
        if indptr[index] == indptr[index + 1]:
            continue
        segment, row = find_segment(offsets, position)
        source_indptr = get_array(segments, segment, _INDPTR, np.int64)
        for column, out in ((_COLUMNS, columns), (_VALUES, values)):
            items = get_array(segments, segment, column, np.uint8)
            table, item_bytes = (
                get_array(segments, segment, column + 1, np.int32),
                len(items) // source_indptr[-1],
            )
            decode_ranges(
                items, item_bytes, table, source_indptr[row : row + 1], indptr[index : index + 2], out
            )
    return indptr, columns, values.view(np.float32)
