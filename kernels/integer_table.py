"""Open-addressing hash tables of integers. A slot has an index into an array of keys, or −1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.jit import Int64Array, inline_kernel, kernel

_SLOTS_PER_KEY = 4
"""With most slots empty, the branch that ends a probe is predictable."""


@kernel
def create_slots(key_count: int) -> Int64Array:
    """Return an empty table with capacity for ``key_count`` keys."""
    slot_count = 1
    while slot_count < _SLOTS_PER_KEY * key_count:
        slot_count *= 2
    return np.full(slot_count, -1)


@inline_kernel
def find_slot(slots: Int64Array, keys: NDArray[Any], key: int) -> int:
    """Return the slot that has the index of ``key`` in ``keys``, or the empty slot at which to insert it."""
    mask = len(slots) - 1
    slot = int(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)) & mask
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def deduplicate_integers(values: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the distinct ``values`` in order of first occurrence, and each one's index among them."""
    slots, count = create_slots(len(values)), 0
    distinct, indices = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    for index, value in enumerate(values):
        slot = find_slot(slots, distinct, value)
        if slots[slot] < 0:
            slots[slot], distinct[count] = count, value
            count += 1
        indices[index] = slots[slot]
    return distinct[:count], indices
