"""Validation of the untrusted state of a pair model's recommender."""

import numpy as np

from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.models.pairs import PairModel
from eigenstream.models.pairs.recommendation.scorer import MAX_WEIGHT
from eigenstream.models.pairs.recommendation.state import FACTORS_ROLE, GRAPH_ROLE
from eigenstream.models.validation.bases import MAX_UNIT_ENTRY
from eigenstream.models.validation.part_validator import (
    ANY_LENGTH,
    MAX_EXACT_INTEGER,
    PartValidator,
    is_at_most,
    require,
    require_at_most,
    validate_scalar_fields,
)


def validate_recommender(model: PairModel) -> None:
    """Raise unless ``model.recommender`` is safe to pass to the kernels."""
    recommender, item_count = model.recommender, model.right.size
    if recommender.is_empty:
        return
    require(model.supports_recommendations, f"part {FACTORS_ROLE!r} needs weighting 'association'")
    weights, hits = recommender.weights, recommender.hits
    validate_scalar_fields(recommender)
    validate_scalar_fields(weights, signed=weights._fields)
    validate_scalar_fields(hits)
    require_at_most("the largest scoring weight", max(map(abs, weights)), MAX_WEIGHT)
    require(is_at_most(max(hits), hits.pair_count), f"field 'hits' is {hits}, with more hits than pairs")
    for layer in recommender.graph.layers:
        with PartValidator(layer, GRAPH_ROLE) as arrays:
            items = arrays.validate_ascending("items", np.int32, item_count)
            arrays.validate_numbers("degrees", items.shape, max_value=MAX_EXACT_INTEGER)
            neighbors = arrays.validate_indices("neighbors", ANY_LENGTH, np.int32, item_count)
            arrays.validate_offsets("indptr", len(items), len(neighbors))
            arrays.validate_numbers("values", neighbors.shape, np.float32, max_value=MAX_EXACT_INTEGER)
    with PartValidator(recommender.factors_part, FACTORS_ROLE) as arrays:
        # Degree normalization bounds the eigenvalues by 1.
        eigenvalues = arrays.validate_numbers(
            "eigenvalues", ANY_LENGTH, min_value=0, max_value=MAX_UNIT_ENTRY
        )
        arrays.validate_numbers("mean_eigenvalue", (1,), min_value=0, max_value=MAX_UNIT_ENTRY)
        shape = (None, round_up_to_lanes(len(eigenvalues)))
        vectors = arrays.validate_numbers("vectors", shape, np.float32, max_value=MAX_UNIT_ENTRY)
        require_at_most("the row count of array 'vectors'", len(vectors), item_count)
