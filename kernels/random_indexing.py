"""Random Indexing: each term maps to a fixed sparse vector of ±1, derived from its bytes.

The vectors have unit norm and are nearly orthogonal, so their sums preserve angles in a space whose
dimension is independent of the vocabulary size. The derivation is part of the stored format.
"""

from typing import Any

import numpy as np
import scipy.sparse

from eigenstream.kernels.count_table import extend_keys
from eigenstream.kernels.jit import ByteArray, Int64Array, kernel

_NONZEROS_PER_VECTOR = 8


@kernel
def hash_terms(offsets: Int64Array, data: ByteArray, seed: int) -> Int64Array:
    """Return a seeded 63-bit FNV-1a hash of each string, in O(len(data))."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325) ^ np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15)
        for p in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[p])) * np.uint64(0x100000001B3)
        hashes[i] = state >> np.uint64(1)
    return hashes


def build_index_vectors(hashes: Int64Array, dimensions: int) -> Any:
    """Return a sparse matrix (len(hashes), ``dimensions``) with one nonzero per row in each of 8 bands."""
    bands = np.tile(np.arange(_NONZEROS_PER_VECTOR, dtype=np.int32), len(hashes))
    random_bits = extend_keys(hashes.repeat(_NONZEROS_PER_VECTOR), bands)
    band_edges = np.arange(_NONZEROS_PER_VECTOR + 1) * dimensions // _NONZEROS_PER_VECTOR
    columns = band_edges[bands] + (random_bits >> 1) % np.diff(band_edges)[bands]
    signs = 2 * (random_bits & 1) - 1
    indptr = np.arange(0, len(random_bits) + 1, _NONZEROS_PER_VECTOR)
    return scipy.sparse.csr_array(
        (signs / np.sqrt(_NONZEROS_PER_VECTOR), columns, indptr), (len(hashes), dimensions)
    )
