"""Batched lookups in a layer of counts.

A lookup is a chain of dependent random memory accesses. Each stage therefore runs on a whole block of
lookups before the next, branch-free and with prefetching, so that the memory latencies overlap.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function

from eigenstream.kernels.array_table import get_array
from eigenstream.kernels.count_table import SUMMARY_SIZE, get_bucket_shift, summarise_row
from eigenstream.kernels.jit import (
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_float import define_intrinsic, emit_splat, emit_vector_pointer, prefetch

_BLOCK_SIZE = 128
_SCAN_WIDTH = 8
"""Number of columns that one SIMD comparison covers."""
_BUCKET_PROBE_COUNT = 3
"""Keys of a directory bucket that are probed linearly. More than this seldom precede the query key."""


@define_intrinsic
def _count_at_most(_: Any, array: Any, start: Any, size: Any, limit: Any) -> Any:
    """Count the values ≤ ``limit`` among ``min(size, _SCAN_WIDTH)`` from ``start``, reading no others."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature.args[0], args[0], args[1], _SCAN_WIDTH)
        int32 = ir.IntType(32)
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), _SCAN_WIDTH)
        size, limit = (
            emit_splat(builder, builder.trunc(operand, int32), _SCAN_WIDTH) for operand in args[2:]
        )
        mask = builder.icmp_signed("<", ir.Constant(vector, list(range(_SCAN_WIDTH))), size)
        function_type = ir.FunctionType(vector, [pointer.type, int32, mask.type, vector])
        masked_load = get_or_insert_function(
            builder.module, function_type, f"llvm.masked.load.v{_SCAN_WIDTH}{vector.element}.p0"
        )
        entries = builder.call(masked_load, [pointer, int32(4), mask, ir.Constant(vector, None)])
        is_at_most = builder.and_(mask, builder.icmp_signed("<=", entries, limit))
        return builder.ctpop(builder.zext(builder.bitcast(is_at_most, ir.IntType(_SCAN_WIDTH)), args[1].type))

    return types.intp(array, types.intp, types.intp, types.intp), emit_ir


@inline_kernel
def _bisect_batch(
    sorted_values: Int32Array,
    targets: Int64Array,
    count: int,
    low: Int64Array,
    size: Int64Array,
    active: Int64Array,
) -> None:
    """Advance each ``low[i]`` to the last of its ``size[i]`` values that is at most ``targets[i]``.

    Runs ``count`` binary searches in lockstep. Overwrites ``size`` and the scratch array ``active``.
    """
    active_count = 0
    for i in range(count):
        prefetch(sorted_values, low[i] + (size[i] >> 1))
        active[np.uint64(active_count)] = i
        active_count += size[i] > _SCAN_WIDTH
    while active_count:
        pending_count, active_count = active_count, 0
        for j in range(pending_count):
            search = np.uint64(active[j])
            half, start = size[search] >> 1, low[search]
            start += half & ((sorted_values[np.uint64(start + half)] - 1 - targets[search]) >> 63)
            remaining = size[search] - half
            prefetch(sorted_values, start + (remaining >> 1))
            low[search], size[search], active[np.uint64(active_count)] = start, remaining, search
            active_count += remaining > _SCAN_WIDTH
    for i in range(count):
        prefetch(sorted_values, low[i])
        prefetch(sorted_values, low[i] + _SCAN_WIDTH - 1)
    for i in range(count):
        low[i] += max(_count_at_most(sorted_values, low[i], size[i], targets[i]) - 1, 0)


@inline_kernel
def find_last_at_most(sorted_values: Int64Array | Int32Array, low: int, size: int, limit: int) -> int:
    """Return the index of the last value ≤ ``limit`` among ``size`` from ``low``, or ``low`` if none is."""
    while size > 1:
        half = size >> 1
        low, size = low + half * (sorted_values[np.uint64(low + half)] <= limit), size - half
    return low


@kernel
def find_rows(keys: Int64Array, directory: Int32Array, query_keys: Int64Array) -> Int64Array:
    """Return the index in ``keys`` of each of ``query_keys``, or −1, in expected O(1) each."""
    rows = np.empty(len(query_keys), np.int64)
    shift = get_bucket_shift(len(directory) - 1)
    last = len(keys) - 1
    unresolved = np.empty(_BLOCK_SIZE, np.int64)
    for first in range(0, len(query_keys), _BLOCK_SIZE):
        block, out, unresolved_count = query_keys[first : first + _BLOCK_SIZE], rows[first:], 0
        for i in range(len(block)):
            prefetch(directory, block[i] >> shift)
        for i in range(len(block)):
            out[i] = directory[np.uint64(max(block[i], 0) >> shift)]
            prefetch(keys, out[i])
            prefetch(keys, out[i] + _BUCKET_PROBE_COUNT)
        for i in range(len(block)):
            row = out[i]
            for step in range(_BUCKET_PROBE_COUNT):
                row += keys[np.uint64(min(out[i] + step, last))] < block[i]
            key, unresolved[np.uint64(unresolved_count)] = keys[np.uint64(min(row, last))], i
            out[i], unresolved_count = (row + 1) * (key == block[i]) - 1, unresolved_count + (key < block[i])
        for i in unresolved[:unresolved_count]:
            bucket = block[i] >> shift
            row = find_last_at_most(
                keys, directory[bucket], directory[bucket + 1] - directory[bucket], block[i]
            )
            out[i] = row if keys[min(row, last)] == block[i] else -1
    return rows


@kernel
def read_summaries(
    indptr: Int64Array,
    counts: Float64Array,
    summary_indices: Int32Array,
    summaries: Float64Matrix,
    rows: Int64Array,
    out: Out[Float64Matrix],
) -> None:
    """Overwrite ``out[i]`` (``SUMMARY_SIZE``) with the summary of ``rows[i]``, unless that is −1."""
    scratch = np.empty((2, _BLOCK_SIZE), np.int64)
    stored, short = scratch[0], scratch[1]
    for first in range(0, len(rows), _BLOCK_SIZE):
        block, out_block, stored_count, short_count = rows[first : first + _BLOCK_SIZE], out[first:], 0, 0
        for i in range(len(block)):
            prefetch(indptr, block[i])
            prefetch(summary_indices, block[i])
        for i in range(len(block)):
            summary_index = summary_indices[np.uint64(max(block[i], 0))]
            stored[np.uint64(stored_count)] = short[np.uint64(short_count)] = i
            stored_count += (block[i] >= 0) & (summary_index >= 0)
            short_count += (block[i] >= 0) & (summary_index < 0)
            prefetch(summaries, SUMMARY_SIZE * max(summary_index, 0))
        for j in range(short_count):
            prefetch(counts, indptr[np.uint64(block[np.uint64(short[j])])])
        for j in range(stored_count):
            k = np.uint64(stored[j])
            summary_index = np.uint32(summary_indices[np.uint64(block[k])])
            out_block[k, 0], out_block[k, 1] = summaries[summary_index, 0], summaries[summary_index, 1]
            out_block[k, 2], out_block[k, 3] = summaries[summary_index, 2], summaries[summary_index, 3]
        for j in range(short_count):
            k = np.uint64(short[j])
            start, stop = indptr[np.uint64(block[k])], indptr[np.uint64(block[k] + 1)]
            out_block[k, 0], out_block[k, 1], out_block[k, 2], out_block[k, 3] = summarise_row(
                counts, start, stop
            )


@kernel
def read_counts(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    rows: Int64Array,
    words: Int32Array,
    out: Out[Float64Array],
) -> None:
    """Overwrite ``out[i]`` with the count of ``words[i]`` in ``rows[i]``, where that entry exists.

    A row or a word may be −1. Each lookup costs O(log row length).
    """
    scratch = np.empty((5, _BLOCK_SIZE), np.int64)
    out_indices, targets, low, size, active = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for first in range(0, len(rows), _BLOCK_SIZE):
        count = hit_count = 0
        for i in range(np.uint64(first), np.uint64(min(first + _BLOCK_SIZE, len(rows)))):
            prefetch(indptr, rows[i])
            out_indices[np.uint64(count)] = i
            count += (rows[i] | words[i]) >= 0
        for j in range(count):
            row, targets[j] = rows[np.uint64(out_indices[j])], words[np.uint64(out_indices[j])]
            low[j] = indptr[np.uint64(row)]
            # Columns are distinct and sorted, so a word's offset in its row is at most its id.
            size[j] = min(indptr[np.uint64(row + 1)] - low[j], targets[j] + 1)
        _bisect_batch(columns, targets, count, low, size, active)
        for j in range(count):
            prefetch(counts, low[j])
            active[np.uint64(hit_count)] = j
            hit_count += columns[np.uint64(low[j])] == targets[j]
        for j in range(hit_count):
            hit = np.uint64(active[j])
            out[np.uint64(out_indices[hit])] = counts[np.uint64(low[hit])]


@kernel
def read_table(
    layers: Int64Matrix,
    keys: Int64Array,
    words: Int32Array,
    out_summaries: Out[Float64Matrix],
    out: Out[Float64Array],
) -> None:
    """Overwrite ``out_summaries`` for the rows of ``keys``, and ``out`` as ``read_counts`` does.

    ``layers`` is an ``ArrayTable`` with a row for each ``CountLayer``, oldest first.
    """
    out_summaries.reshape(-1)[:] = 0
    for layer in range(len(layers)):
        rows = find_rows(get_array(layers, layer, 0, np.int64), get_array(layers, layer, 1, np.int32), keys)
        indptr, counts = get_array(layers, layer, 2, np.int64), get_array(layers, layer, 4, np.float64)
        read_counts(indptr, get_array(layers, layer, 3, np.int32), counts, rows, words, out)
        summaries = get_array(layers, layer, 6, np.float64).reshape(-1, SUMMARY_SIZE)
        read_summaries(indptr, counts, get_array(layers, layer, 5, np.int32), summaries, rows, out_summaries)


@kernel
def read_single_row(
    columns: Int32Array, counts: Float64Array, words: Int32Array, out: Out[Float64Array]
) -> None:
    """Run ``read_counts`` on a layer that has a single row.

    A word's index differs from its id by at most the number of missing columns, which bounds the search.
    """
    missing_count = max(columns[-1] + 1 - len(columns), 0)
    if not missing_count:
        for i in range(len(words)):
            count, previous = counts[np.uint64(min(max(words[i], 0), len(columns) - 1))], out[i]
            out[i] = count if np.uint32(words[i]) < len(columns) else previous
        return
    for i, word in enumerate(words):
        low = max(word - missing_count, 0)
        size = min(len(columns), word + 1) - low
        low = find_last_at_most(columns, low, size, word)
        if size > 0 and columns[np.uint64(low)] == word:
            out[i] = counts[np.uint64(low)]


@kernel
def read_sorted_counts(
    indptr: Int64Array,
    columns: Int32Array,
    counts: Float64Array,
    rows: Int64Array,
    word_offsets: Int64Array,
    words: Int32Array,
    out: Out[Float64Array],
) -> None:
    """Run ``read_counts`` where row ``i`` has the sorted ``words[word_offsets[i] : word_offsets[i + 1]]``.

    Each galloping search starts at the previous result, so it costs the logarithm of the distance from it.
    """
    for i in range(len(rows)):
        if rows[i] < 0:
            continue
        cursor, stop = indptr[np.uint64(rows[i])], indptr[np.uint64(rows[i] + 1)]
        for p in range(np.uint64(word_offsets[i]), np.uint64(word_offsets[i + 1])):
            step = _SCAN_WIDTH
            while cursor + step < stop and columns[np.uint64(cursor + step)] <= words[p]:
                cursor, step = cursor + step, 2 * step
            while step > _SCAN_WIDTH:
                step >>= 1
                cursor += step * (
                    (cursor + step < stop) & (columns[np.uint64(min(cursor + step, stop - 1))] <= words[p])
                )
            cursor += max(_count_at_most(columns, cursor, min(stop - cursor, _SCAN_WIDTH), words[p]) - 1, 0)
            count, previous = counts[np.uint64(cursor)], out[p]
            out[p] = count if columns[np.uint64(cursor)] == words[p] else previous
