"""Array types for kernels, and the decorator that compiles a kernel from its annotations.

Signatures are explicit, so a kernel can be compiled before it is called, and is never compiled again for
other arguments. Arrays are C-contiguous, and read-only unless marked ``Out``, so memory-mapped arrays are
accepted.
"""

import ast
import zlib
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias, TypeVar, cast, get_args, get_type_hints

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import typeof_impl
from numpy.typing import NDArray

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class _ArrayLayout(NamedTuple):
    dtype: str
    dimensions: int = 1
    order: str = "C"


ByteArray: TypeAlias = Annotated[NDArray[np.uint8], _ArrayLayout("uint8")]
BoolArray: TypeAlias = Annotated[NDArray[np.bool_], _ArrayLayout("boolean")]
CodeArray: TypeAlias = Annotated[NDArray[np.uint8], _ArrayLayout("uint8", 3)]
Int32Array: TypeAlias = Annotated[NDArray[np.int32], _ArrayLayout("int32")]
Int64Array: TypeAlias = Annotated[NDArray[np.int64], _ArrayLayout("int64")]
Float32Array: TypeAlias = Annotated[NDArray[np.float32], _ArrayLayout("float32")]
Float64Array: TypeAlias = Annotated[NDArray[np.float64], _ArrayLayout("float64")]
Float64Matrix: TypeAlias = Annotated[NDArray[np.float64], _ArrayLayout("float64", 2)]
Float32Matrix: TypeAlias = Annotated[NDArray[np.float32], _ArrayLayout("float32", 2)]
Int32Matrix: TypeAlias = Annotated[NDArray[np.int32], _ArrayLayout("int32", 2)]
Int64Matrix: TypeAlias = Annotated[NDArray[np.int64], _ArrayLayout("int64", 2)]
Matrix: TypeAlias = Annotated[NDArray[Any], _ArrayLayout("real", 2)]
"""A kernel with such parameters is compiled twice: with all of them float32, and all of them float64."""
StridedMatrix: TypeAlias = Annotated[NDArray[Any], _ArrayLayout("real", 2, "A")]
"""A column slice of a ``Matrix``, which need not be contiguous."""
Out: TypeAlias = Annotated[T, "writable"]

_ARITHMETIC_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_SCALAR_TYPES = {int: numba.int64, float: numba.float64, bool: numba.boolean}


def _list_imported_siblings(path: Path) -> list[Path]:
    """Return the modules in the directory of ``path`` that it imports."""
    names = {
        name
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(str(__package__))
        for name in (node.module.rpartition(".")[2], *(alias.name for alias in node.names))
    }
    return [sibling for sibling in path.parent.glob("*.py") if sibling.stem in names]


@cache
def hash_sources(path: Path) -> str:
    """Return a hexadecimal checksum of the module at ``path`` and of the siblings that it depends on.

    It is the suffix of a kernel's name, by which numba keys its cache. numba detects a change to a
    kernel's own file, but not to a file that the kernel calls into.
    """
    dependency_hashes = sorted(map(hash_sources, _list_imported_siblings(path)))
    return f"{zlib.crc32(path.read_bytes() + ''.join(dependency_hashes).encode()):08x}"


def _to_numba_type(hint: Any, float_dtype: str) -> Any:
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    _, layout, *writable = get_args(hint)
    dtype = getattr(numba, float_dtype if layout.dtype == "real" else layout.dtype)
    return numba.types.Array(dtype, layout.dimensions, layout.order, readonly=not writable)


class Kernel:
    """A function that is compiled, or loaded from numba's cache, on its first call or by ``compile``."""

    instances: ClassVar[list["Kernel"]] = []
    """In order of definition."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source_path = Path(function.__code__.co_filename)
        self._function, self._dispatcher = function, None
        update_wrapper(self, function)
        function.__qualname__ += f"_{hash_sources(self.source_path)}"
        self.instances.append(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._dispatcher or self.compile())(*arguments, **keywords)

    def _list_signatures(self) -> list[tuple[Any, ...]]:
        hints = get_type_hints(self._function, include_extras=True)
        del hints["return"]
        signatures = (
            tuple(_to_numba_type(hint, float_dtype) for hint in hints.values())
            for float_dtype in ("float32", "float64")
        )
        return list(dict.fromkeys(signatures))

    def compile(self) -> Any:
        """Return numba's dispatcher."""
        with global_compiler_lock:
            if self._dispatcher is None:
                decorate = numba.njit(self._list_signatures(), nogil=True, cache=True, **_ARITHMETIC_OPTIONS)
                self._dispatcher = decorate(self._function)
        return self._dispatcher


@typeof_impl.register(Kernel)  # type: ignore[untyped-decorator]
def _get_kernel_type(callee: Kernel, context: Any) -> Any:
    """Let one kernel call another."""
    return typeof_impl(callee.compile(), context)


def kernel(function: Function) -> Function:
    """Make ``function`` a ``Kernel``, which releases the GIL and does not check bounds."""
    return cast(Function, Kernel(function))


def inline_kernel(function: Function) -> Function:
    """Mark ``function`` as inlined into kernels, its only callers. It must not allocate or return an array.

    It is compiled without numba's runtime, which would update its arrays' reference counts atomically on
    each call.
    """
    return cast(Function, numba.njit(forceinline=True, _nrt=False, **_ARITHMETIC_OPTIONS)(function))
