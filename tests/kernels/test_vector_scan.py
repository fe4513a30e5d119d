"""The scan of quantized vectors against a full scan."""

import os
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from eigenstream.kernels.array_table import ArrayTable
from eigenstream.kernels.top_k import find_top_positive, prune_scores
from eigenstream.kernels.vector_scan import find_nearest_rows, gather_vectors
from eigenstream.models.documents.search_index import concatenate_masks
from eigenstream.models.documents.vector_index import QuantizedVectors, get_rotation

NO_BONUSES = np.zeros(0, np.float32)
BONUS_SCALES = np.array([0.25], np.float32)
SIZE = 3000
OFFSETS = np.array([0, 1, 1100, 1164, SIZE])


def generate_unit_vectors(rng, count, width, decay):
    vectors = rng.standard_normal((count, width)) * np.arange(1.0, width + 1) ** -decay
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def build_table(vectors):
    return ArrayTable(
        [QuantizedVectors.from_vectors(vectors[start:stop]) for start, stop in pairwise(OFFSETS)]
    )


def search_top_k(table, query, limit, allowed, bonuses=NO_BONUSES):
    arguments = table.addresses, OFFSETS, concatenate_masks([allowed]), get_rotation(len(query))
    [scores], [positions] = find_nearest_rows(*arguments, query[None], 4 * bonuses[None], BONUS_SCALES, limit)
    return scores, positions


@pytest.mark.parametrize("has_bonuses", [False, True])
@pytest.mark.parametrize(("width", "decay"), [(1, 0), (2, 0), (7, 4), (48, 0.5), (201, 0), (300, 1)])
def test_candidates_contain_the_top_10_of_a_full_scan(width, decay, has_bonuses):
    rng = np.random.default_rng(width)
    vectors = generate_unit_vectors(rng, SIZE, width, decay)
    table, recalls = build_table(vectors), []
    for query in np.vstack([vectors[:5], generate_unit_vectors(rng, 15, width, decay)]):
        allowed = rng.random(SIZE) < rng.choice([0.05, 0.9])
        bonuses = rng.random(len(concatenate_masks([allowed])) * has_bonuses, np.float32) / 4
        expected_scores = np.where(allowed, vectors @ query + (bonuses[:SIZE] if has_bonuses else 0), -np.inf)
        scores, positions = search_top_k(table, query, 100, allowed, bonuses)
        np.testing.assert_allclose(scores, expected_scores[positions], atol=0.01)
        assert len(set(positions)) == 100
        assert (np.diff(scores) <= 0).all()
        recalls.append(min((expected_scores[positions] >= np.sort(expected_scores)[-10]).sum() / 10, 1))
    assert np.mean(recalls) >= 0.99


@pytest.mark.parametrize(
    ("query", "expected"), [([1, 0], [*range(1, SIZE, 3), 0, 3]), ([0, 0], [0, 1, 2, 3])]
)
def test_ties_are_ordered_by_position(query, expected):
    table = build_table(np.tile(np.array([[0.6, 0.8], [1, 0], [-1, 0]], np.float32), (SIZE // 3, 1)))
    _, positions = search_top_k(table, np.array(query, np.float32), len(expected), np.ones(SIZE, bool))
    assert positions.tolist() == expected


def test_every_allowed_row_is_returned_if_there_are_fewer_than_the_limit():
    vectors = generate_unit_vectors(np.random.default_rng(0), SIZE, 16, 0)
    allowed_positions = [0, 1099, 1100, SIZE - 1]
    _, positions = search_top_k(build_table(vectors), vectors[7], 5, np.isin(range(SIZE), allowed_positions))
    assert sorted(positions) == [-1, *allowed_positions]


def test_pickled_table_reads_its_own_vectors():
    vectors = generate_unit_vectors(np.random.default_rng(0), SIZE, 40, 1)
    vectors[5] = 0
    table = build_table(vectors)
    copy = pickle.loads(pickle.dumps(table))
    assert not np.isin(copy.addresses[:, ::2], table.addresses[:, ::2]).any()
    np.testing.assert_allclose(
        gather_vectors(copy.addresses, OFFSETS, np.arange(SIZE), 40), vectors, atol=0.01
    )


@pytest.mark.parametrize("limit", [1, 30, 500])
def test_top_positive_scores_are_sorted_with_ties_by_index(limit):
    rng = np.random.default_rng(limit)
    mask = concatenate_masks([rng.random(333) < 0.8])
    scores = rng.integers(-2, 6, len(mask)).astype(np.float32)
    expected = sorted(np.flatnonzero((scores > 0) & mask), key=lambda index: -scores[index])
    _, [positions] = find_top_positive(scores[None], mask, limit)
    assert positions.tolist() == (expected + [-1] * limit)[:limit]


@pytest.mark.parametrize("shift", [-1e30, -3, 0, 3])
@pytest.mark.parametrize(("limit", "margin"), [(1, 0), (20, 0), (20, 0.5), (200, 0)])
def test_pruning_retains_the_scores_near_the_top_k(limit, margin, shift):
    scores = (np.random.default_rng(limit).normal(size=99).round(1) + shift).astype(np.float32)
    bound = np.sort(scores)[-limit] - np.float32(margin) if limit < len(scores) else -np.inf
    expected, positions = np.flatnonzero(scores >= bound), np.arange(99, dtype=np.int32)
    assert prune_scores(scores, positions, limit, margin) == (len(expected), bound)
    assert positions[: len(expected)].tolist() == expected.tolist()


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="already running with NUMBA_CPU_NAME set")
def test_module_passes_without_avx2():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-m", "pytest", "--quiet", __file__], env=environment, check=True)
