"""Entries and row sums of a clipped product, against the dense product."""

import numpy as np
import pytest

from eigenstream.kernels import clipped


@pytest.mark.parametrize(("row_count", "column_count", "width"), [(1, 1, 16), (37, 1600, 48), (5, 6, 0)])
def test_entries_and_row_sums_match_dense_product(row_count, column_count, width):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((2, size, width), np.float32) for size in (row_count, column_count))
    product, rows = (left @ right.swapaxes(1, 2)).clip(0), rng.permutation(row_count)
    np.testing.assert_allclose(
        clipped.compute_row_sums(left[1], rows, right[1]), product[1, rows].sum(axis=1), rtol=1e-5
    )

    history = rng.integers(-1, row_count + 1, (2, 99), np.int32)
    words = rng.integers(-1, column_count + 2, 99, np.int32)
    columns = np.arange(-1, column_count, dtype=np.int32)
    product = np.pad(product, [(0, 0), (0, 1), (0, 1)])
    expected = np.where((words < 1) | (words > column_count), -1, product[[[0], [1]], history, words - 1])
    actual = clipped.compute_entries(np.vstack(left), history, np.vstack(right), columns, words)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_read_cached_sums_returns_stored_cached_or_missing():
    stored, cached = np.array([[0.5, np.nan, np.nan]]), np.array([[0, 1.25, 0]])
    for contexts, expected, expected_complete in [
        ([0, 1, -1, 3], [0.5, 0.25, 0, 0], True),
        ([2, 0], [-1, 0.5], False),
    ]:
        sums, is_complete = clipped.read_cached_sums(stored, cached, np.int32([contexts]))
        assert (sums[0].tolist(), is_complete) == (expected, expected_complete)
