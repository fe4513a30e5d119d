"""Rearrangements of sparse rows and ragged arrays."""

import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.csr import remap_and_scale, take_ragged, transpose_blocks
from tests.support.matrices import generate_sparse, to_csr

SEEDS = st.integers(0, 2**32)


def to_dense(rows, column_count):
    return scipy.sparse.csr_array(
        (rows.values, rows.columns, rows.indptr), (rows.row_count, column_count)
    ).toarray()


@given(st.integers(0, 20), st.integers(1, 20), SEEDS)
def test_transpose_omits_empty_columns(row_count, column_count, seed):
    matrix = generate_sparse(row_count, column_count, 0.15, seed)
    used_columns, rows = transpose_blocks([to_csr(matrix)], column_count)
    assert used_columns.tolist() == np.flatnonzero(matrix.any(axis=0)).tolist()
    np.testing.assert_array_equal(to_dense(rows, row_count), matrix.T[used_columns])


def test_remap_and_scale_moves_scales_and_drops_columns():
    rows = to_csr(np.array([[3.0, 9, 2, 9], [0, 9, 0, 9]]))
    weighted, norms = remap_and_scale(
        rows, np.array([1, -1, 0], np.int32), np.array([2.0, 1]), normalize=True
    )
    np.testing.assert_allclose(to_dense(weighted, 2), [[0.8, 0.6], [0, 0]])
    assert norms.tolist() == [5, 0]


@given(st.lists(st.tuples(st.lists(st.integers(0, 9), max_size=3), st.booleans())))
def test_take_ragged_returns_selected_rows(rows):
    offsets = np.cumsum([0] + [len(row) for row, _ in rows])
    flat = np.array([value for row, _ in rows for value in row])
    new_offsets, values = take_ragged(offsets, np.flatnonzero([is_selected for _, is_selected in rows]), flat)
    assert [part.tolist() for part in np.split(values, new_offsets[1:])[:-1]] == [
        row for row, is_selected in rows if is_selected
    ]
