"""Arrays of concatenated byte strings, and open-addressing hash tables over them.

A table is an int64 array of slots whose length is a power of two. An occupied slot holds
``hash << 32 | (index + 1)`` for a string.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import concatenate_offsets, lengths_to_offsets, take_ragged
from eigenstream.kernels.jit import ByteArray, Int32Array, Int64Array, Out, inline_kernel, kernel
from eigenstream.kernels.simd_float import LANES, prefetch
from eigenstream.kernels.string_hash import hash_bytes, load_chunk
from eigenstream.kernels.thread_pool import split_range

_WORK_PER_BYTE = 8
_PREFETCH_BLOCK_SIZE = 128
"""Number of slots that are prefetched together, so that their memory latencies overlap."""
MAX_TERM_BYTES = 32 << 10
"""A longer word in a text is truncated. A token that is sent verbatim always fits."""


def _accumulate_lengths(items: Sequence[Sized]) -> Int64Array:
    return np.fromiter(accumulate(map(len, items), initial=0), np.int64, len(items) + 1)


class StringArray(NamedTuple):
    """An array of byte strings. String ``i`` is ``data[offsets[i] : offsets[i + 1]]``."""

    offsets: Int64Array
    data: ByteArray

    @classmethod
    def from_bytes(cls, items: Sequence[bytes]) -> "StringArray":
        return cls(_accumulate_lengths(items), np.frombuffer(b"".join(items), np.uint8))

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "StringArray":
        items = texts if isinstance(texts, list) else list(texts)
        if not all(map(str.isascii, items)):
            return cls.from_bytes(list(map(str.encode, items)))
        return cls(_accumulate_lengths(items), np.frombuffer("".join(items).encode(), np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence["StringArray"]) -> "StringArray":
        if len(parts) == 1:
            return parts[0]
        offsets, data = zip(*parts, strict=True)
        return cls(concatenate_offsets(offsets), np.concatenate(data))

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, NDArray[Any]]) -> "StringArray":
        """Read the arrays that ``to_arrays`` stored under ``name``."""
        return cls(arrays[f"{name}_offsets"], arrays[name])

    def to_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return {f"{name}_offsets": self.offsets, name: self.data}

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def get_bytes(self, index: int) -> bytes:
        return self.data[self.offsets.item(index) : self.offsets.item(index + 1)].tobytes()

    def text(self, index: int) -> str:
        """Return the string at ``index``, decoded as UTF-8."""
        return self.get_bytes(index).decode()

    def take(self, indices: Int64Array) -> "StringArray":
        """Return a copy of the strings at ``indices``."""
        return StringArray(*take_ragged(self.offsets, indices, self.data))

    def slice_strings(self, index_range: slice) -> "StringArray":
        if index_range.stop - index_range.start == self.size:
            return self
        offsets = self.offsets[index_range.start : index_range.stop + 1]
        return StringArray(offsets - offsets[0], self.data[offsets[0] : offsets[-1]])

    def split_for_threads(self) -> list[slice]:
        """Return index ranges of about equal byte count, one for each thread that a scan justifies."""
        if not (byte_ranges := split_range(len(self.data), _WORK_PER_BYTE * len(self.data))[1:]):
            return [slice(0, self.size)]
        starts = (int(self.offsets.searchsorted(byte_range.start)) for byte_range in byte_ranges)
        return [slice(*bounds) for bounds in pairwise([0, *starts, self.size])]


@inline_kernel
def _equals_key(
    offsets: Int64Array, data: ByteArray, index: int, key: ByteArray, start: int, stop: int
) -> bool:
    """Return whether the string at ``index`` equals ``key[start:stop]``."""
    offset, end = offsets[np.uint64(index)], offsets[np.uint64(index + 1)]
    is_equal: bool = end - offset == stop - start
    while is_equal and offset < end:
        is_equal = load_chunk(data, offset, end) == load_chunk(key, start, stop)
        offset, start = offset + LANES, start + LANES
    return is_equal


@inline_kernel
def probe_slot(
    slots: Int64Array,
    offsets: Int64Array,
    data: ByteArray,
    key: ByteArray,
    start: int,
    stop: int,
    key_hash: int,
) -> int:
    """Return the slot that holds ``key[start:stop]``, or the empty slot at which to insert it."""
    mask = len(slots) - 1
    slot = key_hash & mask
    while True:
        entry = slots[np.uint64(slot)]
        if entry == 0 or (
            entry >> 32 == key_hash and _equals_key(offsets, data, unpack_index(entry), key, start, stop)
        ):
            break
        slot = (slot + 1) & mask
    return slot


@inline_kernel
def pack_entry(key_hash: int, index: int) -> int:
    return (key_hash << 32) | (index + 1)


@inline_kernel
def unpack_index(entry: int) -> int:
    """Return the string index in a slot's ``entry``, or −1 for an empty slot."""
    return (entry & 0xFFFFFFFF) - 1


@kernel
def _insert_strings(
    offsets: Int64Array, data: ByteArray, slots: Out[Int64Array], first_indices: Out[Int32Array]
) -> None:
    """Insert each string into the zeroed ``slots``, and overwrite ``first_indices``, in O(len(data))."""
    for i in range(len(first_indices)):
        key_hash = hash_bytes(data, offsets[i], offsets[i + 1])
        slot = probe_slot(slots, offsets, data, data, offsets[i], offsets[i + 1], key_hash)
        if slots[slot] == 0:
            slots[slot] = pack_entry(key_hash, i)
        first_indices[i] = unpack_index(slots[slot])


def build_hash_table(strings: StringArray) -> tuple[Int64Array, Int32Array]:
    """Return a hash table of ``strings`` and the index of each one's first occurrence, in O(bytes)."""
    slots = np.zeros(1 << (3 * strings.size // 2).bit_length(), np.int64)
    first_indices = np.empty(strings.size, np.int32)
    _insert_strings(*strings, slots, first_indices)
    return slots, first_indices


@kernel
def find_strings(
    slots: Int64Array,
    offsets: Int64Array,
    data: ByteArray,
    key_offsets: Int64Array,
    keys: ByteArray,
    base_index: int,
    out: Out[Int32Array],
) -> None:
    """Set ``out[i]`` to ``base_index`` plus the index of key ``i``, in O(key bytes).

    ``out[i]`` is unchanged if it is not negative, or if the table lacks the key.
    """
    key_hashes = np.empty(len(out), np.int64)
    for first in range(0, len(out), _PREFETCH_BLOCK_SIZE):
        block = range(first, min(first + _PREFETCH_BLOCK_SIZE, len(out)))
        for i in block:
            key_hashes[i] = hash_bytes(keys, key_offsets[i], key_offsets[i + 1])
            prefetch(slots, key_hashes[i] & (len(slots) - 1))
        for i in block:
            if out[i] < 0:
                entry = slots[
                    probe_slot(slots, offsets, data, keys, key_offsets[i], key_offsets[i + 1], key_hashes[i])
                ]
                if entry:
                    out[i] = base_index + unpack_index(entry)


@kernel
def intern_spans(
    text: ByteArray,
    spans: Out[Int64Array],
    slots: Out[Int64Array],
    offsets: Out[Int64Array],
    data: Out[ByteArray],
    size: int,
    out: Out[Int32Array],
) -> int:
    """Overwrite ``out[i]`` with the table index of ``text[spans[2 i] : spans[2 i + 1]]``, in O(bytes).

    New strings are appended to the table (``slots``, ``offsets`` and ``data``), which has ``size`` strings
    and must have capacity for them. A span over ``MAX_TERM_BYTES`` is truncated in ``spans``, at a
    character boundary. Returns the new size.
    """
    for i in range(len(out)):
        start, stop = spans[2 * i], spans[2 * i + 1]
        if stop - start > MAX_TERM_BYTES:
            stop = start + MAX_TERM_BYTES
            while text[stop] >> 6 == 0b10:
                stop -= 1
            spans[2 * i + 1] = stop
        out[i] = hash_bytes(text, start, stop)
        prefetch(slots, out[i] & (len(slots) - 1))
    for i in range(len(out)):
        start, stop, key_hash = spans[2 * i], spans[2 * i + 1], int(out[i])
        slot = np.uint64(probe_slot(slots, offsets, data, text, start, stop, key_hash))
        if slots[slot] == 0:
            slots[slot] = pack_entry(key_hash, size)
            for p in range(stop - start):
                data[offsets[size] + p] = text[start + p]
            offsets[size + 1] = offsets[size] + stop - start
            size += 1
        out[i] = unpack_index(slots[slot])
    return size


@kernel
def grow_hash_table(slots: Int64Array) -> Int64Array:
    """Return a copy of the hash table with twice as many slots."""
    new_slots = np.zeros(2 * len(slots), np.int64)
    for entry in slots:
        if entry:
            slot = (entry >> 32) & (len(new_slots) - 1)
            while new_slots[slot]:
                slot = (slot + 1) & (len(new_slots) - 1)
            new_slots[slot] = entry
    return new_slots


@kernel
def _take_first_occurrences(
    offsets: Int64Array, data: ByteArray, first_indices: Out[Int32Array]
) -> tuple[Int64Array, ByteArray]:
    """Return the strings that are their own first occurrence, and make ``first_indices`` refer to them."""
    count = byte_count = 0
    for i, first_index in enumerate(first_indices):
        count += first_index == i
        byte_count += (first_index == i) * (offsets[i + 1] - offsets[i])
    new_offsets, new_data, count = np.zeros(count + 1, np.int64), np.empty(byte_count, np.uint8), 0
    for i, first_index in enumerate(first_indices):
        if first_index < i:
            first_indices[i] = first_indices[first_index]
            continue
        source, target = np.uint64(offsets[i]), np.uint64(new_offsets[count])
        for p in range(np.uint64(offsets[i + 1] - offsets[i])):
            new_data[target + p] = data[source + p]
        first_indices[i], new_offsets[count + 1] = count, new_offsets[count] + offsets[i + 1] - offsets[i]
        count += 1
    return new_offsets, new_data


def deduplicate_strings(strings: StringArray) -> tuple[StringArray, Int32Array]:
    """Return the distinct strings in order of first occurrence, and each string's index among them."""
    indices = build_hash_table(strings)[1]
    return StringArray(*_take_first_occurrences(*strings, indices)), indices


def merge_string_tables(
    tables: Sequence[StringArray], indices: Sequence[Int32Array]
) -> tuple[StringArray, Int32Array]:
    """Merge ``tables`` into one array of distinct strings.

    ``indices[t]`` refers to ``tables[t]``. Returns the merged strings, and the concatenated indices
    remapped to them.
    """
    if len(tables) == 1:
        return tables[0], indices[0]
    merged, index_map = deduplicate_strings(StringArray.concatenate(tables))
    starts = lengths_to_offsets([table.size for table in tables])
    return merged, np.concatenate(
        [index_map[start:].take(table_indices) for start, table_indices in zip(starts, indices, strict=False)]
    )
