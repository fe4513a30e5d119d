"""A model's serializable state: JSON, and parts, which are immutable named groups of arrays."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Level = TypeVar("Level")
Value = TypeVar("Value")

_DEFAULT_FAN_IN = 4

Part = Mapping[str, NDArray[Any]]
PersistPart = Callable[[Part], Part]
"""Returns an equal replacement for a finished part, so that the caller can move it out of memory."""


class ModelState(NamedTuple):
    scalar_state: Mapping[str, Any]
    parts: Mapping[str, Part]


class CorruptState(NamedTuple):
    """A stored state in which some parts have failed verification."""

    scalar_state: Mapping[str, Any]
    intact_parts: Mapping[str, Part]
    corrupt_parts: Mapping[str, Part]
    """By role, whatever arrays can still be located. Their types, shapes and values are unverified."""


def is_deferred(part: Part) -> bool:
    """Return whether ``part`` has an array that is computed as it is read, or is not contiguous.

    Kernels can read such a part only after it is persisted.
    """
    return not all(isinstance(array, np.ndarray) and array.flags.c_contiguous for array in part.values())


def keep_in_memory(part: Part) -> Part:
    """Return ``part``, with all of its arrays in memory. This is the ``PersistPart`` of the library."""
    return {name: np.asarray(array, order="C") for name, array in part.items()} if is_deferred(part) else part


class LazyPart(Mapping[str, NDArray[Any]]):
    """Arrays that are derived on first use, and never stored."""

    def __init__(self, compute_arrays: Callable[[], Part]) -> None:
        self._compute_arrays = compute_arrays

    @cached_property
    def _arrays(self) -> Part:
        return self._compute_arrays()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class ArrayCache(Generic[Value]):
    """Values derived from the arrays of parts, which versions share. An entry expires with its array."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[NDArray[Any]], Value]] = {}

    def get_value(
        self, array: NDArray[Any], compute_value: Callable[[], Value], dependency: NDArray[Any] | None = None
    ) -> Value:
        """Return the value for the identity of ``array``, computed again if ``dependency`` is another array.

        The value must not reference ``array``.
        """
        dependency = array if dependency is None else dependency
        if (entry := self._entries.get(id(array))) is None:
            weakref.finalize(array, self._entries.pop, id(array), None)
        if entry is None or entry[0]() is not dependency:
            entry = self._entries[id(array)] = weakref.ref(dependency), compute_value()
        return entry[1]


def list_numbered_parts(parts: Mapping[str, Part], role: str) -> list[Part]:
    """Return the parts named ``role/0``, ``role/1`` and so on."""
    numbered_parts: list[Part] = []
    while (part := parts.get(f"{role}/{len(numbered_parts)}")) is not None:
        numbered_parts.append(part)
    return numbered_parts


def push_level(
    levels: Sequence[Level],
    get_size: Callable[[Level], int],
    merge_levels: Callable[[Sequence[Level]], Level],
    max_size: float = float("inf"),
    fan_in: int = _DEFAULT_FAN_IN,
) -> tuple[Level, ...]:
    """Merge the newest levels of a log-structured tree once they total ``fan_in`` times the oldest's size.

    That keeps O(log n) levels below ``max_size``, and rewrites each item O(log n) times. A higher
    ``fan_in`` writes less, and leaves more levels to read.
    """
    start, newer_size = len(levels), 0
    for index in reversed(range(len(levels))):
        size = max(get_size(levels[index]), 1)
        if newer_size + size > max_size:
            break
        # Near ``max_size`` a high ``fan_in`` is out of reach.
        if newer_size >= ((fan_in if 2 * (newer_size + size) < max_size else _DEFAULT_FAN_IN) - 1) * size:
            start = index
        newer_size += size
    return (*levels[:start], merge_levels(levels[start:])) if start < len(levels) else tuple(levels)
