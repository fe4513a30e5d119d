"""Context keys."""

import numpy as np

from eigenstream.kernels.count_table import (
    extend_keys,
    hash_histories,
)


def test_key_extends_by_symbol_and_unknown_symbol_gives_no_key():
    history = np.array([[0, 1, 2, -1, 1], [1, 0, -1, 2, 0]], np.int32)
    keys = hash_histories(history)
    assert keys.tolist() == extend_keys(extend_keys(np.zeros(5, np.int64), history[0]), history[1]).tolist()
    assert keys[0] != keys[1] == keys[4] >= 0
    assert keys[2] == keys[3] == -1
