"""The hash function of byte strings, which is part of the stored format."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from eigenstream.kernels.jit import ByteArray, Int64Array, inline_kernel, kernel
from eigenstream.kernels.simd_float import LANES, define_intrinsic, emit_splat, emit_vector_pointer


@define_intrinsic
def _load_masked_words(_: Any, data: Any, offset: Any, count: Any) -> Any:
    """Load ``LANES`` bytes at ``offset`` as two uint64 values, zeroing all but the first ``count`` bytes."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chunk = builder.load(emit_vector_pointer(context, builder, signature.args[0], *args[:2]), align=1)
        count = emit_splat(builder, builder.trunc(args[2], chunk.type.element))
        mask = builder.icmp_signed("<", ir.Constant(chunk.type, list(range(LANES))), count)
        masked = builder.select(mask, chunk, ir.Constant(chunk.type, None))
        words = builder.bitcast(masked, ir.VectorType(ir.IntType(64), 2))
        halves = [builder.extract_element(words, ir.IntType(32)(half)) for half in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(data, types.intp, types.intp), emit_ir


@inline_kernel
def load_chunk(data: ByteArray, offset: int, stop: int) -> tuple[np.uint64, np.uint64]:
    """Load up to ``LANES`` bytes from ``offset`` to ``stop``, as two zero-padded uint64 values.

    Most terms fit in one chunk, so no branch depends on their length.
    """
    count = min(stop - offset, LANES)
    if offset + LANES <= len(data):
        first, second = _load_masked_words(data, offset, count)
        return first, second
    first = second = np.uint64(0)
    for byte in range(count):
        shifted = np.uint64(data[offset + byte]) << np.uint64(8 * (byte % 8))
        first, second = (first | shifted, second) if byte < 8 else (first, second | shifted)
    return first, second


@inline_kernel
def _mix_bits(state: np.uint64) -> np.uint64:
    state *= np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inline_kernel
def hash_bytes(data: ByteArray, start: int, stop: int) -> int:
    """Return a 31-bit hash of ``data[start:stop]``, each bit of which depends on every byte."""
    state = _mix_bits(np.uint64(stop - start))
    while start < stop:
        first, second = load_chunk(data, start, stop)
        state = _mix_bits(_mix_bits(state ^ first) ^ second)
        start += LANES
    return int(_mix_bits(state) >> np.uint64(33))


@kernel
def hash_strings(offsets: Int64Array, data: ByteArray) -> Int64Array:
    """Return the 31-bit hash of each string, in O(len(data)). ``offsets`` must ascend within ``data``."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(hashes)):
        hashes[i] = hash_bytes(data, offsets[i], offsets[i + 1])
    return hashes
