"""Hash tables over string arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels import string_table
from eigenstream.kernels.string_table import StringArray


@given(st.lists(st.binary(max_size=20)), st.lists(st.binary(max_size=2)))
def test_lookup_returns_first_duplicate(stored, other_keys):
    slots, first_indices = string_table.build_hash_table(StringArray.from_bytes(stored))
    actual = np.full(len(stored + other_keys), -1, np.int32)
    string_table.find_strings(
        slots, *StringArray.from_bytes(stored), *StringArray.from_bytes(stored + other_keys), 0, actual
    )
    assert first_indices.tolist() == [stored.index(key) for key in stored]
    assert actual.tolist() == [stored.index(key) if key in stored else -1 for key in stored + other_keys]


def test_lookup_distinguishes_single_byte_and_length_differences_at_any_offset():
    stored = [bytes(size) for size in range(50)]
    stored += [bytes(index) + b"x" + bytes(size - index - 1) for size in range(50) for index in range(size)]
    table = string_table.build_hash_table(StringArray.from_bytes(stored))[0]
    assert len(set(table[table != 0] >> 32)) == len(stored)
    for expected_index, key in enumerate(stored):
        # The last bytes of an array are read one at a time, and the others in chunks of sixteen.
        for following in (b"", b"y" * 16):
            actual = np.full(1, -1, np.int32)
            string_table.find_strings(
                table, *StringArray.from_bytes(stored), *StringArray.from_bytes([key, following]), 0, actual
            )
            assert actual[0] == expected_index
