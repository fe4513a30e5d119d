"""BM25 over postings whose rows and counts do not all fit the narrow types."""

import numpy as np

from eigenstream.kernels.array_table import ArrayTable
from eigenstream.kernels.bm25 import add_bm25, extract_narrow_postings


def test_split_postings_give_the_scores_of_the_formula():
    offsets = np.array([0, 4, 4, 7])
    rows = np.array([0, 1, 65_535, 65_536, 1, 2, 70_000], np.int32)
    counts = np.array([1, 256, 255, 2, 0.5, 3, 1e6], np.float32)
    lengths = np.random.default_rng(0).uniform(1, 50, 70_001).astype(np.float32)
    term_scores = counts / (counts + 1.2 * (0.25 + 0.75 * lengths[rows] / 20))
    expected = np.bincount(rows, np.repeat([1, 1, 0.5], np.diff(offsets)) * term_scores)

    narrow = extract_narrow_postings(offsets, rows, counts)
    table = ArrayTable([(np.array([3, 5, 9]), lengths, *narrow, offsets, rows, counts)])
    scores, query_terms = np.zeros(len(lengths), np.float32), np.array([9, 4, 3], np.int32)
    add_bm25(
        table.addresses,
        np.array([0, len(lengths)]),
        20.0,
        query_terms,
        np.array([0.5, 1, 1]),
        np.zeros(3, bool),
        scores,
    )
    assert narrow[1].tolist() == [0, 65_535, 2]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
