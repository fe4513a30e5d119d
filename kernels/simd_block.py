"""SIMD vectors with one lane for each row of a block of ``BLOCK_SIZE`` rows.

Offsets count elements from the start of a C-contiguous array, and are not bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import types

from eigenstream.kernels.simd_float import SimdVectorType, define_intrinsic, emit_splat, emit_vector_pointer

BLOCK_SIZE = 32
TABLE_SIZE = 16
"""The entries of a lookup table, whose index is half a byte."""
_INT32 = ir.IntType(32)
_SUMS_TYPE = SimdVectorType(types.int8, BLOCK_SIZE)


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: range) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(indices)), [*indices]))


def _emit_lookup(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """Emit ``table[index]`` for each of ``indices``."""
    if "+avx2" in context.codegen().magic_tuple()[2]:
        function_type = ir.FunctionType(indices.type, [indices.type] * 2)
        shuffle_bytes = builder.module.declare_intrinsic("llvm.x86.avx2.pshuf.b", (), function_type)
        return builder.call(shuffle_bytes, [_emit_shuffle(builder, table, table, range(BLOCK_SIZE)), indices])
    # LLVM turns each half into one instruction where the processor has one, such as NEON's ``tbl``.
    halves = []
    for first_lane in (0, TABLE_SIZE):
        half = ir.Constant(table.type, ir.Undefined)
        for lane in range(TABLE_SIZE):
            index = builder.extract_element(indices, _INT32(first_lane + lane))
            half = builder.insert_element(half, builder.extract_element(table, index), _INT32(lane))
        halves.append(half)
    return _emit_shuffle(builder, halves[0], halves[1], range(BLOCK_SIZE))


@define_intrinsic
def load_block(_: Any, array: Any, offset: Any) -> Any:
    """Load the ``BLOCK_SIZE`` values at ``offset``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature.args[0], args[0], args[1], BLOCK_SIZE)
        return builder.load(pointer, align=1)

    return SimdVectorType(array.dtype, BLOCK_SIZE)(array, types.intp), emit_ir


@define_intrinsic
def store_block(_: Any, array: Any, values: Any) -> Any:
    """Overwrite the first ``BLOCK_SIZE`` values of ``array``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = emit_vector_pointer(context, builder, signature.args[0], args[0], _INT32(0), BLOCK_SIZE)
        builder.store(args[1], pointer, align=1)

    return types.void(array, values), emit_ir


@define_intrinsic
def create_sums(_: Any) -> Any:
    """Return int8 zeros."""
    return _SUMS_TYPE(), lambda context, *_: ir.Constant(context.get_value_type(_SUMS_TYPE), None)


@define_intrinsic
def add_lookups(_: Any, tables: Any, offset: Any, codes: Any, shift: Any, sums: Any) -> Any:
    """Return the int8 ``sums + tables[offset + (codes >> shift) % TABLE_SIZE]``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature.args[0], args[0], args[1], TABLE_SIZE)
        shifted = builder.lshr(args[2], emit_splat(builder, args[3], BLOCK_SIZE))
        indices = builder.and_(shifted, ir.Constant(shifted.type, [TABLE_SIZE - 1] * BLOCK_SIZE))
        return builder.add(args[4], _emit_lookup(context, builder, builder.load(pointer, align=1), indices))

    return _SUMS_TYPE(tables, types.intp, codes, types.uint8, sums), emit_ir


@define_intrinsic
def add_scaled(_: Any, scale: Any, sums: Any, totals: Any) -> Any:
    """Return the float32 ``totals + scale · sums``, for int8 or float32 ``sums``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = emit_splat(builder, args[0], BLOCK_SIZE)
        values = args[1] if sums == totals else builder.sitofp(args[1], args[2].type)
        return builder.fadd(builder.fmul(factors, values, flags=["contract"]), args[2], flags=["contract"])

    return totals(types.float32, sums, totals), emit_ir


@define_intrinsic
def mark_above(_: Any, values: Any, threshold: Any) -> Any:
    """Return a bit mask of the lanes of float or unsigned ``values`` that exceed ``threshold``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(values.dtype, types.Float) else builder.icmp_unsigned
        is_above = compare(">", args[0], emit_splat(builder, args[1], BLOCK_SIZE))
        return builder.zext(builder.bitcast(is_above, ir.IntType(BLOCK_SIZE)), ir.IntType(64))

    return types.int64(values, values.dtype), emit_ir


@define_intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of ``mask``, which must not be 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))
