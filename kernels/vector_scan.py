"""Approximate top-k search by inner product, over unit vectors that are stored in two resolutions.

The *signs* of a vector's entries after a random rotation give an unbiased estimate of its product with any
query, with an error that does not depend on the data (Gao and Long, RaBitQ, 2024). The scan reads the
signs of every row. Only rows whose estimate is near the top k are then scored from their int8 *components*.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.array_table import find_segment, get_array
from eigenstream.kernels.jit import (
    ByteArray,
    CodeArray,
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_block import (
    BLOCK_SIZE,
    TABLE_SIZE,
    add_lookups,
    add_scaled,
    create_sums,
    find_first_lane,
    load_block,
    mark_above,
    store_block,
)
from eigenstream.kernels.simd_float import prefetch
from eigenstream.kernels.top_k import insert_into_heap, prune_scores, sort_heap

MAX_COMPONENT = 127
GROUP_BITS = 256
"""Signs are summed in groups of this many, so a vector has a multiple of it."""
_GROUP_BYTES = GROUP_BITS // 8
_MAX_GROUP_SUM = 127 - _GROUP_BYTES // 2
"""Rounding adds at most a half for each byte of a group, and the sum must fit in an int8."""
_MEAN_MAGNITUDE = np.sqrt(2 / np.pi)
"""The mean of |x| for a standard normal x, as the entries of a rotated vector nearly are."""
_ERROR_DEVIATION = np.sqrt(np.pi / 2 - 1)
"""The standard deviation of an estimate for a unit query, times the square root of the number of signs."""
_MARGIN_DEVIATIONS = 1.5
"""A row is scored if its estimate is within this many standard deviations of the k-th highest."""
_QUERY_SCALE = 1 << 14
_PREFETCH_ROWS, _PREFETCH_BYTES, _CACHE_LINE_BYTES = 8, 2048, 64
_SIGNS, _COMPONENTS, _SCALES = range(3)
"""The columns of the ``ArrayTable`` of segments."""


@kernel
def quantize_rows(vectors: Float32Matrix, components: Out[ByteArray], scales: Out[Float32Array]) -> None:
    """Overwrite the flat int8 ``components``, and the ``scales`` that give each row of them unit length."""
    width = vectors.shape[1]
    for row, vector in enumerate(vectors):
        # Magnitudes have the same order as their bit patterns, and the integer loop vectorises.
        bits, max_bits, squared_norm = vector.view(np.int32), np.int32(0), np.int32(0)
        for j in range(width):
            max_bits = max(max_bits, np.int32(bits[j] & 0x7FFFFFFF))
        factor = np.float32(MAX_COMPONENT / np.int32(max_bits).view(np.float32) if max_bits else 0)
        target = components[row * width :]
        for j in range(width):
            code = np.int32(np.rint(vector[j] * factor))
            target[j], squared_norm = code, np.int32(squared_norm + code * code)
        scales[row] = 1 / np.sqrt(squared_norm) if squared_norm else 0


@kernel
def pack_signs(rotated_columns: Float32Matrix, signs: Out[CodeArray]) -> None:
    """Set ``signs`` (blocks, bits / 8, ``BLOCK_SIZE``) from ``rotated_columns`` (bits, padded rows)."""
    row_bytes = np.empty(rotated_columns.shape[1], np.uint8)
    for byte in range(signs.shape[1]):
        row_bytes[:] = 0
        for bit in range(8):
            entries = rotated_columns[8 * byte + bit]
            for row in range(len(entries)):
                row_bytes[row] |= (entries[row] > 0) << bit
        for block in range(len(signs)):
            store_block(signs[block, byte], load_block(row_bytes, block * BLOCK_SIZE))


@kernel
def _build_tables(rotated_query: Float32Array) -> tuple[NDArray[np.int8], float]:
    """Return the query's product with every pattern of each four signs, and the score per unit of them."""
    tables, sums = np.zeros(len(rotated_query) // 4 * TABLE_SIZE, np.int8), np.empty(TABLE_SIZE)
    # The low and the high halves of a group's bytes have separate sums.
    half_sums = np.zeros(2 * len(rotated_query) // GROUP_BITS)
    for j, entry in enumerate(rotated_query):
        half_sums[j // GROUP_BITS * 2 + j // 4 % 2] += abs(entry)
    step = max(half_sums) / _MAX_GROUP_SUM
    for table in range(len(rotated_query) // 4 if step else 0):
        sums[:] = 0
        for bit in range(4):
            entry = rotated_query[4 * table + bit] / step
            for pattern in range(TABLE_SIZE):
                sums[pattern] += entry if pattern >> bit & 1 else -entry
        for pattern in range(TABLE_SIZE):
            tables[table * TABLE_SIZE + pattern] = np.rint(sums[pattern])
    return tables, step / (_MEAN_MAGNITUDE * np.sqrt(len(rotated_query)))


@inline_kernel
def _estimate_block(signs: ByteArray, block: int, tables: NDArray[np.int8], step: float, totals: Any) -> Any:
    """Return ``totals`` plus the estimate for each row of ``block``."""
    row_bytes = len(tables) // (2 * TABLE_SIZE)
    for first_byte in range(0, row_bytes, _GROUP_BYTES):
        low_sums, high_sums = create_sums(), create_sums()
        for index in range(_GROUP_BYTES):
            byte = first_byte + index
            offset = (block * row_bytes + byte) * BLOCK_SIZE
            if index % 2 == 0:
                prefetch(signs, offset + _PREFETCH_BYTES)
            codes = load_block(signs, offset)
            low_sums = add_lookups(tables, 2 * byte * TABLE_SIZE, codes, 0, low_sums)
            high_sums = add_lookups(tables, (2 * byte + 1) * TABLE_SIZE, codes, 4, high_sums)
        totals = add_scaled(step, high_sums, add_scaled(step, low_sums, totals))
    return totals


@kernel
def _select_shortlist(
    segments: Int64Matrix,
    offsets: Int64Array,
    allowed: ByteArray,
    rotated_query: Float32Array,
    bonuses: Float32Array,
    bonus_scale: float,
    limit: int,
) -> Int32Array:
    """Return in ascending order the allowed positions whose estimate is near the ``limit`` highest."""
    tables, step = _build_tables(rotated_query)
    mean_square = 0.0
    for entry in rotated_query:
        mean_square += entry * entry / len(rotated_query)
    margin = float(_MARGIN_DEVIATIONS * _ERROR_DEVIATION * np.sqrt(mean_square))
    threshold, max_count = -np.inf, 2 * limit
    positions, count = np.empty(offsets[-1] - offsets[0], np.int32), 0
    estimates, lanes = np.empty(len(positions), np.float32), np.empty(BLOCK_SIZE, np.float32)
    zeros = np.zeros(BLOCK_SIZE, np.float32)
    for segment in range(len(offsets) - 1):
        signs, stop = get_array(segments, segment, _SIGNS, np.uint8), offsets[segment + 1]
        for block, first in enumerate(range(offsets[segment], stop, BLOCK_SIZE)):
            mask = mark_above(load_block(allowed, first), 0) & (1 << min(stop - first, BLOCK_SIZE)) - 1
            if not mask:
                continue
            totals = load_block(zeros, 0)
            if len(bonuses):
                totals = add_scaled(bonus_scale, load_block(bonuses, first), totals)
            totals = _estimate_block(signs, block, tables, step, totals)
            store_block(lanes, totals)
            mask &= mark_above(totals, threshold)
            while mask:
                lane, mask = find_first_lane(mask), mask & (mask - 1)
                positions[count], estimates[count] = first + lane, lanes[lane]
                count += 1
            if count >= max_count:
                count, threshold = prune_scores(estimates[:count], positions, limit, margin)
                max_count = 2 * count
    return positions[: prune_scores(estimates[:count], positions, limit, margin)[0]]


@inline_kernel
def _multiply_row(components: NDArray[np.int8], row: int, query: NDArray[np.int16]) -> np.int32:
    total, offset = np.int32(0), np.uint64(row * len(query))
    for j in range(np.uint64(len(query))):
        total = np.int32(total + components[offset + j] * query[j])
    return total


@kernel
def _score_shortlist(
    segments: Int64Matrix,
    offsets: Int64Array,
    shortlist: Int32Array,
    query: Float32Array,
    bonuses: Float32Array,
    bonus_scale: float,
    scores: Out[Float32Array],
    positions: Out[Int64Array],
) -> None:
    """Insert the ascending positions of ``shortlist`` into a heap, with the scores of their components."""
    width, scaled_query, stop = len(query), np.empty(len(query), np.int16), 0
    for j in range(width):
        scaled_query[j] = np.rint(query[j] * _QUERY_SCALE)
    for segment in range(len(offsets) - 1):
        components = get_array(segments, segment, _COMPONENTS, np.int8)
        scales, start = get_array(segments, segment, _SCALES, np.float32), stop
        while stop < len(shortlist) and shortlist[stop] < offsets[segment + 1]:
            stop += 1
        for index in range(start - _PREFETCH_ROWS, stop):
            if index + _PREFETCH_ROWS < stop:
                row = shortlist[index + _PREFETCH_ROWS] - offsets[segment]
                prefetch(scales, row)
                for j in range(0, width + _CACHE_LINE_BYTES - 1, _CACHE_LINE_BYTES):
                    prefetch(components, row * width + min(j, width - 1))
            if index >= start:
                position = shortlist[index]
                row = position - offsets[segment]
                product = _multiply_row(components, row, scaled_query) * scales[row] / _QUERY_SCALE
                score = np.float32(product + (bonus_scale * bonuses[position] if len(bonuses) else 0))
                insert_into_heap(scores, positions, score, position)


@kernel
def find_nearest_rows(
    segments: Int64Matrix,
    offsets: Int64Array,
    allowed: ByteArray,
    rotation: Float32Matrix,
    queries: Float32Matrix,
    bonuses: Float32Matrix,
    bonus_scales: Float32Array,
    limit: int,
) -> tuple[Float32Matrix, Int64Matrix]:
    """Return the sorted ``TopKHeap`` of the ``allowed`` rows by ``query · vector + bonus scale · bonus``.

    The cost is O(queries · rows). Segment ``i`` has the positions from ``offsets[i]`` to ``offsets[i + 1]``.
    Each query has a norm of at most 1. ``allowed`` and the rows of ``bonuses``, which may be empty, extend
    ``BLOCK_SIZE`` past the last position.
    """
    scores, positions = (
        np.full((len(queries), limit), -np.inf, np.float32),
        np.full((len(queries), limit), -1),
    )
    for i in range(len(queries)):
        query, rotated_query = queries[i], np.zeros(rotation.shape[1], np.float32)
        for j, entry in enumerate(query):
            for bit in range(len(rotated_query)):
                rotated_query[bit] += entry * rotation[j, bit]
        bonus, scale = bonuses[i], bonus_scales[i]
        shortlist = _select_shortlist(segments, offsets, allowed, rotated_query, bonus, scale, limit)
        _score_shortlist(segments, offsets, shortlist, query, bonus, scale, scores[i], positions[i])
        sort_heap(scores[i], positions[i])
    return scores, positions


@kernel
def gather_vectors(
    segments: Int64Matrix, offsets: Int64Array, positions: Int64Array, width: int
) -> Float32Matrix:
    """Return the unit vector that the components at each of ``positions`` stand for, or zeros for −1."""
    vectors = np.empty((len(positions), width), np.float32)
    for index, position in enumerate(positions):
        if position < 0:
            vectors[index] = 0
            continue
        (segment, row), target = find_segment(offsets, position), vectors[index]
        source = get_array(segments, segment, _COMPONENTS, np.int8)[row * width :]
        scale = get_array(segments, segment, _SCALES, np.float32)[row]
        for j in range(width):
            target[j] = scale * source[j]
    return vectors
