"""The SVD of a stream of pairs, and predictions from it."""

from eigenstream.models.pairs.model import PairModel
from eigenstream.models.pairs.queries import (
    compute_probability,
    compute_similarity,
    find_neighbors,
    list_components,
    next_tokens,
    project_inputs,
)
from eigenstream.models.pairs.recommendation.queries import recommend_items
from eigenstream.models.pairs.symbol_lookup import list_symbols

__all__ = [
    "PairModel",
    "compute_probability",
    "compute_similarity",
    "find_neighbors",
    "list_components",
    "list_symbols",
    "next_tokens",
    "project_inputs",
    "recommend_items",
]
