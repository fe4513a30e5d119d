"""Match strings against a prefix, each segment of which can have several spellings."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import BoolArray, ByteArray, Int64Array, kernel
from eigenstream.kernels.string_table import StringArray


@kernel
def _match_segments(
    offsets: Int64Array,
    data: ByteArray,
    segment_offsets: Int64Array,
    spelling_offsets: Int64Array,
    spellings: ByteArray,
) -> BoolArray:
    """Return whether each string starts with a spelling of each segment, in order.

    Segment ``s`` has the spellings from ``segment_offsets[s]`` to ``segment_offsets[s + 1]``. The first
    that matches is consumed.
    """
    out = np.ones(len(offsets) - 1, np.bool_)
    for i in range(len(out)):
        position = offsets[i]
        for segment in range(len(segment_offsets) - 1):
            out[i] = False
            for spelling in range(segment_offsets[segment], segment_offsets[segment + 1]):
                p, q, stop = position, spelling_offsets[spelling], spelling_offsets[spelling + 1]
                while q < stop and p < offsets[i + 1] and data[p] == spellings[q]:
                    p, q = p + 1, q + 1
                if q == stop:
                    out[i], position = True, p
                    break
            if not out[i]:
                break
    return out


def match_prefix(strings: StringArray, segments: Sequence[Collection[str]]) -> BoolArray:
    """Return a mask of the ``strings`` that start with one spelling from each of ``segments``, in order."""
    segment_offsets = lengths_to_offsets([len(spellings) for spellings in segments])
    longest_first = (sorted(spellings, key=len, reverse=True) for spellings in segments)
    return _match_segments(*strings, segment_offsets, *StringArray.from_texts(chain(*longest_first)))
