"""The scaling of a pair model's vectors, and the damping of lift."""

import numpy as np
import pytest

from eigenstream.models import pairs
from eigenstream.schemas.predictions import NextQuery
from eigenstream.schemas.queries import NeighborsQuery, SimilarityQuery
from eigenstream.schemas.settings import PairSettings


def create_model(lines, **settings):
    return pairs.PairModel.create(PairSettings(**settings)).learn(lines).settled()


@pytest.mark.parametrize("exponent", [1, 0, -0.5])
def test_exponent_scales_components(exponent):
    table = np.random.default_rng(0).integers(1, 50, (12, 9))
    lines = [f"{row}\t{column}\t{count}" for (row, column), count in np.ndenumerate(table)]
    model = create_model(lines, rank=4, weighting="none", tolerance=1e-4)
    left, singular_values, _ = np.linalg.svd(table)
    vectors = left[:, :4] * singular_values[:4] ** exponent
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = vectors @ vectors[0]
    query = SimilarityQuery(a=["0"], b=list(map(str, range(12))), singular_value_exponent=exponent)
    assert pairs.compute_similarity(model, query).similarities[0] == pytest.approx(expected, abs=1e-3)
    neighbors = pairs.find_neighbors(
        model, NeighborsQuery(term="0", singular_value_exponent=exponent)
    ).neighbors
    assert [neighbor.score for neighbor in neighbors] == pytest.approx(np.sort(expected)[-2:0:-1], abs=1e-3)


def test_default_scaling_finds_groups_at_full_rank():
    rng = np.random.default_rng(0)
    lines = [f"{user}\t{user % 4}-{item}" for user in range(200) for item in rng.permutation(5)[:3]]
    model = create_model(lines)
    for group in range(4):
        query = NeighborsQuery(term=f"{group}-0", side="right", limit=4)
        neighbors = pairs.find_neighbors(model, query).neighbors
        assert all(neighbor.term.startswith(f"{group}-") and neighbor.score > 0.3 for neighbor in neighbors)


def test_lift_ranks_frequent_companion_above_rare_coincidences():
    lines = [f"other{item}\tcommon{item}\t3000" for item in range(50)]
    lines += [f"tent\trare{item}\t2" for item in range(20)]
    model = create_model(
        [*lines, "tent\tstove\t200", "other0\tstove\t3000", "tent\tbread\t300", "other1\tbread\t50000"]
    )
    for rank_by, expected in [("probability", "bread"), ("lift", "stove")]:
        assert (
            pairs.next_tokens(model, NextQuery(context="tent", rank_by=rank_by)).candidates[0].token
            == expected
        )
