"""A SIMD vector of ``LANES`` floats for numba kernels.

LLVM splits the vector to fit the processor (AVX-512, AVX2, NEON). Offsets count elements from the start of
a C-contiguous array, and are not bounds-checked.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from eigenstream.kernels.jit import inline_kernel

LANES = 16


def round_up_to_lanes(width: int) -> int:
    """Return the smallest multiple of ``LANES`` that is at least ``width``."""
    return -(-width // LANES) * LANES


class SimdVectorType(types.Type):  # type: ignore[misc]
    """The numba type of an LLVM vector of ``count`` values of ``dtype``."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"SimdVector({dtype}, {count})")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Create a numba intrinsic from a ``definition`` that returns its signature and its code generator."""
    return cast(Callable[..., Any], intrinsic(definition))


def emit_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int = LANES
) -> Any:
    """Emit a pointer to the vector of ``count`` values at ``offset`` in ``array``."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(SimdVectorType(array_type.dtype, count))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def emit_splat(builder: Any, value: Any, count: int = LANES) -> Any:
    """Emit a vector of ``count`` copies of ``value``."""
    int32 = ir.IntType(32)
    first = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, count), ir.Undefined), value, int32(0)
    )
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(int32, count), None))


@define_intrinsic
def zero_vector(_: Any, like: Any) -> Any:
    """Return a zero vector with the dtype of the array ``like``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return SimdVectorType(like.dtype)(like), emit_ir


@define_intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Load the ``LANES`` values at ``offset``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_vector_pointer(context, builder, signature.args[0], *args), align=4)

    return SimdVectorType(array.dtype)(array, types.intp), emit_ir


@define_intrinsic
def store_vector(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Overwrite the ``LANES`` values at ``offset``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_vector_pointer(context, builder, signature.args[0], *args[:2]), align=4)

    return types.void(array, types.intp, value), emit_ir


@define_intrinsic
def axpy(_: Any, a: Any, x: Any, y: Any) -> Any:
    """Return ``a x + y`` for a scalar ``a``, as a fused multiply-add where the processor has one."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(emit_splat(builder, args[0]), args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return x(x.dtype, x, y), emit_ir


@define_intrinsic
def _add_products(_: Any, x: Any, y: Any, sums: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(*args[:2], flags=["contract"]), args[2], flags=["contract"])

    return sums(x, y, sums), emit_ir


@define_intrinsic
def _sum_lanes(_: Any, x: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32, terms = ir.IntType(32), args[0]
        for step in (8, 4, 2, 1):
            partners = ir.Constant(ir.VectorType(int32, LANES), [lane ^ step for lane in range(LANES)])
            terms = builder.fadd(terms, builder.shuffle_vector(terms, terms, partners))
        return builder.extract_element(terms, int32(0))

    return x.dtype(x), emit_ir


@inline_kernel
def dot_rows(x: Any, x_row: int, y: Any, y_row: int, length: int) -> Any:
    """Return the dot product of ``x[x_row, :length]`` and ``y[y_row, :length]``."""
    sums, vectorised_length = zero_vector(x), length - length % LANES
    for j in range(0, vectorised_length, LANES):
        sums = _add_products(
            load_vector(x, x_row * x.shape[1] + j), load_vector(y, y_row * y.shape[1] + j), sums
        )
    total = _sum_lanes(sums)
    for j in range(vectorised_length, length):
        total += x[x_row, j] * y[y_row, j]
    return total


@define_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at ``offset``, which may be out of bounds."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        int32, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        line = builder.bitcast(emit_vector_pointer(context, builder, signature.args[0], *args), pointer)
        builder.call(function, [line, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), emit_ir


@inline_kernel
def accumulate_vector(out: Any, offset: int, scale: float, value: Any) -> None:
    """Add ``scale · value`` to the ``LANES`` values of ``out`` at ``offset``."""
    store_vector(out, offset, axpy(scale, value, load_vector(out, offset)))
