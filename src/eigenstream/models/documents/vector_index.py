"""The latent vectors of a segment, in the form that ``kernels.vector_scan`` reads."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import BoolArray, CodeArray, Float32Array, Float32Matrix
from eigenstream.kernels.simd_block import BLOCK_SIZE
from eigenstream.kernels.thread_pool import limit_blas_threads, parallel_map
from eigenstream.kernels.vector_scan import GROUP_BITS, pack_signs, quantize_rows
from eigenstream.models.basis import Basis
from eigenstream.models.parts import ArrayCache, Part

_ROW_BATCH_SIZE = 32 * BLOCK_SIZE
_ROTATION_ROUNDS = 3


def count_sign_bits(width: int) -> int:
    """Return how many signs a vector of ``width`` has. Hadamard matrices need a power of two."""
    return max(GROUP_BITS, 1 << (width - 1).bit_length())


@cache
def _build_rotation(bit_count: int) -> Float32Matrix:
    """Return a pseudorandom orthogonal matrix, on which stored signs depend.

    NumPy never changes the stream of ``RandomState``, and the products are integers, so they are exact.
    """
    rotation, hadamard = np.eye(bit_count), scipy.linalg.hadamard(bit_count, float)
    for flips in np.random.RandomState(0).choice([-1, 1], (_ROTATION_ROUNDS, bit_count)):
        rotation = (rotation * flips) @ hadamard
    return np.asarray(rotation / bit_count ** (_ROTATION_ROUNDS / 2), np.float32)


def get_rotation(width: int) -> Float32Matrix:
    """Return the matrix (width, bits) with orthonormal rows by which vectors and queries are multiplied."""
    return _build_rotation(count_sign_bits(width))[:width]


def get_signs_shape(row_count: int, width: int) -> tuple[int, int, int]:
    return -(-row_count // BLOCK_SIZE), count_sign_bits(width) // 8, BLOCK_SIZE


class QuantizedVectors(NamedTuple):
    """The field names are those of the stored arrays."""

    signs: CodeArray
    """``signs[block, j]`` has the signs 8j to 8j + 7 of each of the block's rotated vectors."""
    components: NDArray[np.int8]
    scales: Float32Array
    """The factor that turns each row of ``components`` into a unit vector, or 0 for a zero vector."""

    @classmethod
    @limit_blas_threads()
    def from_vectors(cls, vectors: Float32Matrix) -> "QuantizedVectors":
        """Quantize ``vectors`` (n, width), each of unit length or zero, in O(n · width²)."""
        signs = np.empty(get_signs_shape(*vectors.shape), np.uint8)
        components, scales = np.empty(vectors.shape, np.int8), np.empty(len(vectors), np.float32)
        rotation = get_rotation(vectors.shape[1])

        def quantize_batch(start: int) -> None:
            rows = slice(start, start + _ROW_BATCH_SIZE)
            batch, blocks = vectors[rows], signs[rows.start // BLOCK_SIZE : rows.stop // BLOCK_SIZE]
            quantize_rows(batch, components[rows].view(np.uint8).ravel(), scales[rows])
            rotated_columns = np.zeros((rotation.shape[1], len(blocks) * BLOCK_SIZE), np.float32)
            np.matmul(rotation.T, batch.T, out=rotated_columns[:, : len(batch)])
            pack_signs(rotated_columns, blocks)

        parallel_map(quantize_batch, range(0, len(vectors), _ROW_BATCH_SIZE))
        return cls(signs, components, scales)

    @classmethod
    def from_projection(cls, projection: Part) -> "QuantizedVectors":
        """Return the stored arrays. Format 1 has float32 vectors instead, which are quantized once."""
        if (vectors := projection.get("vectors")) is not None:
            return _converted_vectors.get_value(vectors, partial(cls.from_vectors, vectors))
        return cls._make(projection[name] for name in cls._fields)


_converted_vectors: ArrayCache[QuantizedVectors] = ArrayCache()


def build_projection(rows: CsrMatrix, basis: Basis) -> Part:
    """Return the arrays that a segment stores for the unit vectors of ``rows`` on ``basis``."""
    return QuantizedVectors.from_vectors(basis.project_to_unit_vectors(rows))._asdict()


def compact_projection(projection: Part, is_live: BoolArray) -> Part:
    """Return ``projection`` in the current format, with only the rows that ``is_live`` marks."""
    if "vectors" not in projection and is_live.all():
        return projection
    _, components, scales = QuantizedVectors.from_projection(projection)
    return QuantizedVectors.from_vectors(components[is_live] * scales[is_live, None])._asdict()
