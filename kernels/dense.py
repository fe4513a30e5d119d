"""Products of tall dense matrices, split by rows across the kernel thread pool."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike, NDArray

from eigenstream.kernels.jit import (
    Float64Array,
    Int32Array,
    Matrix,
    Out,
    StridedMatrix,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_float import (
    LANES,
    accumulate_vector,
    axpy,
    dot_rows,
    load_vector,
    prefetch,
    round_up_to_lanes,
    store_vector,
    zero_vector,
)
from eigenstream.kernels.thread_pool import parallel_map, split_range

_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_SIZE = 2048
_CHUNK_ROWS = 2048
_MIN_GRAM_EIGENVALUE = 0.02
"""A block is well conditioned if the eigenvalues of its normalised Gram matrix all exceed this."""
_APPROXIMATION_FACTOR = 1000


def allocate_zeros(row_count: int, column_count: int, dtype: DTypeLike) -> Matrix:
    """Return a zero matrix of shape (``row_count``, ``column_count``).

    From ``_MIN_ALIGNED_SIZE`` entries on it is aligned to a cache line, so that no SIMD load spans two.
    """
    if row_count * column_count < _MIN_ALIGNED_SIZE:
        return np.zeros((row_count, column_count), dtype)
    byte_count = row_count * column_count * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(row_count, column_count)


def pad_columns(x: Matrix, dtype: DTypeLike) -> Matrix:
    """Return a copy of ``x`` with zero columns appended, up to a multiple of ``LANES``."""
    out = allocate_zeros(len(x), round_up_to_lanes(x.shape[1]), dtype)
    out[:, : x.shape[1]] = x
    return out


def copy_matrix(target: StridedMatrix, source: StridedMatrix) -> None:
    """Overwrite ``target`` with ``source``, in parallel because first writes to new pages are slow."""
    parallel_map(
        lambda rows: np.copyto(target[rows], source[rows]), split_range(len(source), LANES * source.size)
    )


def add_scaled_matrix(target: Matrix, source: Matrix, factor: float = 1) -> None:
    """Compute ``target += factor · source`` in place, for matrices of equal shape."""

    def add_rows(rows: slice) -> None:
        for chunk in _iter_chunks(rows, _CHUNK_ROWS // 16):
            target[chunk] += factor * source[chunk]

    parallel_map(add_rows, split_range(len(source), LANES * source.size))


def compute_inner_products(x: Matrix, y: Matrix) -> Matrix:
    """Return XᵀY (k, m) in float64, for ``x`` (n, k) and ``y`` (n, m), in O(n k m)."""
    partial_products = parallel_map(
        lambda rows: x[rows].T @ y[rows], split_range(len(x), x.size * y.shape[1])
    )
    return np.array(partial_products, np.float64).sum(axis=0)


def _iter_chunks(rows: slice, size: int = _CHUNK_ROWS) -> Iterator[slice]:
    for start in range(rows.start, rows.stop, size):
        yield slice(start, min(start + size, rows.stop))


def multiply_dense(x: Matrix, coefficients: Matrix, out: Matrix | None = None) -> Matrix:
    """Return X M (n, m) for ``x`` (n, k) and ``coefficients`` M (k, m), in O(n k m).

    Overwrites ``out`` if given, which may alias ``x`` row for row.
    """
    target = allocate_zeros(len(x), coefficients.shape[1], x.dtype) if out is None else out
    coefficients = np.ascontiguousarray(coefficients, x.dtype)

    def multiply_rows(rows: slice) -> None:
        for chunk in _iter_chunks(rows):
            np.matmul(x[chunk], coefficients, out=target[chunk])

    parallel_map(multiply_rows, split_range(len(x), x.size * coefficients.shape[1]))
    return target


@inline_kernel
def _prefetch_next_rows(q: StridedMatrix, i: int, j: int) -> None:
    """Prefetch column ``j`` of rows ``i + 4`` to ``i + 7``. The stride defeats the hardware prefetcher."""
    for row in range(i + 4, i + 8):
        prefetch(q, row * (q.strides[0] // q.itemsize) + j)


@kernel
def _add_inner_products(q: StridedMatrix, z: Matrix, out: Out[Matrix]) -> None:
    """Compute ``out += QᵀZ`` for ``q`` (n, k), ``z`` (n, m) and ``out`` (k, m), in O(n k m).

    m is a small multiple of ``LANES``. For such a narrow Z, BLAS spends half its time copying Q.
    """
    width, unrolled_rows = z.shape[1], len(z) - len(z) % 4
    for strip in range(0, width, LANES):
        for i in range(0, unrolled_rows, 4):
            offset = i * width + strip
            a = load_vector(z, offset)
            b = load_vector(z, offset + width)
            c = load_vector(z, offset + 2 * width)
            d = load_vector(z, offset + 3 * width)
            for j in range(q.shape[1]):
                if j % LANES == 0:
                    _prefetch_next_rows(q, i, j)
                total = axpy(q[i + 1, j], b, axpy(q[i, j], a, load_vector(out, j * width + strip)))
                store_vector(out, j * width + strip, axpy(q[i + 3, j], d, axpy(q[i + 2, j], c, total)))
        for i in range(unrolled_rows, len(z)):
            for j in range(q.shape[1]):
                accumulate_vector(out, j * width + strip, q[i, j], load_vector(z, i * width + strip))


@kernel
def _add_linear_combinations(q: StridedMatrix, coefficients: Matrix, z: Out[Matrix]) -> None:
    """Compute ``z += Q M`` for ``q`` (n, k), ``coefficients`` M (k, m) and ``z`` (n, m), in O(n k m).

    m is a small multiple of ``LANES``, where BLAS is slow as for ``_add_inner_products``.
    """
    width, unrolled_rows = z.shape[1], len(z) - len(z) % 4
    for strip in range(0, width, LANES):
        for i in range(0, unrolled_rows, 4):
            a, b, c, d = zero_vector(z), zero_vector(z), zero_vector(z), zero_vector(z)
            for j in range(q.shape[1]):
                if j % LANES == 0:
                    _prefetch_next_rows(q, i, j)
                row = load_vector(coefficients, j * width + strip)
                a, b = axpy(q[i, j], row, a), axpy(q[i + 1, j], row, b)
                c, d = axpy(q[i + 2, j], row, c), axpy(q[i + 3, j], row, d)
            for row_index, total in enumerate((a, b, c, d), i):
                accumulate_vector(z, row_index * width + strip, 1.0, total)
        for i in range(unrolled_rows, len(z)):
            for j in range(q.shape[1]):
                accumulate_vector(z, i * width + strip, q[i, j], load_vector(coefficients, j * width + strip))


def project_out(basis: StridedMatrix, block: Matrix) -> Matrix:
    """Overwrite ``block`` Z (n, m) with Z − Q QᵀZ and return QᵀZ (k, m), in O(n k m).

    ``basis`` is Q (n, k). m must be a multiple of ``LANES``.
    """
    row_ranges = split_range(len(block), basis.size * block.shape[1])

    def compute_overlap(rows: slice) -> Matrix:
        total = np.zeros((basis.shape[1], block.shape[1]))
        chunk_total = allocate_zeros(basis.shape[1], block.shape[1], block.dtype)
        for chunk in _iter_chunks(rows):
            chunk_total[:] = 0
            _add_inner_products(basis[chunk], block[chunk], chunk_total)
            total += chunk_total
        return total

    overlap = np.sum(parallel_map(compute_overlap, row_ranges), axis=0)
    coefficients = pad_columns(-overlap, block.dtype)
    parallel_map(lambda rows: _add_linear_combinations(basis[rows], coefficients, block[rows]), row_ranges)
    return overlap


def compute_eigenpairs(symmetric: Matrix) -> tuple[NDArray[Any], Matrix]:
    """Return the eigenvalues in descending order and their vectors, reading only the upper triangle."""
    values, vectors = scipy.linalg.eigh(symmetric, lower=False, driver="evd", check_finite=False)
    return values[::-1], vectors[:, ::-1]


def orthonormalise_columns(
    block: Matrix, rng: np.random.Generator, against: Matrix | None = None, approximate: bool = False
) -> Matrix:
    """Overwrite ``block`` (n, m) with an orthonormal basis of its span, orthogonal to ``against`` (n, k).

    A well-conditioned block takes one round of whitening, in O(n m (m + k)). Further rounds amplify weak
    directions, and those that remain deficient are filled at random, so any rank is accepted. n must be at
    least m + k. ``approximate`` accepts ``_APPROXIMATION_FACTOR`` times the rounding error, for an
    intermediate iterate. Returns ``block``.
    """
    noise = np.finfo(block.dtype).eps * block.shape[1]
    round_count = 0
    while True:
        removed_energy = 0 if against is None else np.square(project_out(against, block)).sum(axis=0)
        gram = compute_inner_products(block, block)
        norms = np.sqrt(np.diag(gram) + removed_energy)
        norms[norms == 0] = 1
        values, rotation = compute_eigenpairs(gram / norms / norms[:, None])
        multiply_dense(block, rotation / norms[:, None] / np.sqrt(np.maximum(values, noise)), out=block)
        if values[-1] > _MIN_GRAM_EIGENVALUE / (_APPROXIMATION_FACTOR if approximate else 1):
            return block
        round_count += 1
        if round_count > 2:
            is_deficient = values < noise
            block[:, is_deficient] = rng.standard_normal((len(block), int(is_deficient.sum())))


@kernel
def add_column_products(x: Matrix, y: Matrix, y_rows: Int32Array, out: Out[Float64Array]) -> None:
    """Compute ``out[j] += Σᵢ x[i, j] y[y_rows[i], j]`` over ``y_rows[i]`` ≥ 0, in O(len(x) len(out))."""
    for i in range(len(x)):
        if y_rows[i] >= 0:
            left, right = x[i], y[y_rows[i]]
            for j in range(len(out)):
                out[j] += left[j] * right[j]


@kernel
def add_column_cubes(x: Matrix, out: Out[Float64Array]) -> None:
    """Compute ``out[j] += Σᵢ x[i, j]³``, in O(len(x) len(out)).

    The sum has the sign of the column's dominant entries.
    """
    for i in range(len(x)):
        row = x[i]
        for j in range(len(out)):
            out[j] += row[j] * row[j] * row[j]


@kernel
def copy_scaled(
    x: Matrix, x_rows: Int32Array, row_scale: Float64Array, column_scale: Float64Array, out: Out[Matrix]
) -> None:
    """Set ``out[i, j] = row_scale[i] · x[x_rows[i], j] · column_scale[j]``, in O(out.size).

    Rows where ``x_rows[i]`` is negative, and columns beyond ``column_scale``, are unchanged.
    """
    for i in range(len(out)):
        if x_rows[i] >= 0:
            source, target = x[x_rows[i]], out[i]
            for j in range(len(column_scale)):
                target[j] = row_scale[i] * source[j] * column_scale[j]


@kernel
def compute_significant_norms(x: Out[Matrix], column_count: int, min_norm: float) -> Float64Array:
    """Return the norm of the first ``column_count`` entries of each row of ``x``, in O(x.size).

    Where that is below ``min_norm``, both the norm and the whole row of ``x`` are set to zero.
    """
    norms = np.empty(len(x))
    for i in range(len(x)):
        norms[i] = np.sqrt(np.float64(dot_rows(x, i, x, i, column_count)))
        if norms[i] < min_norm:
            x[i] = norms[i] = 0
    return norms
