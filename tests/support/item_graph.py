"""A dense view of a pair model's item graph."""

import numpy as np

from eigenstream.kernels.csr import to_scipy
from eigenstream.models.pairs.recommendation.graph import get_neighbor_rows


def compute_dense_graph(model):
    """Return the sum of the graph's layers, indexed by item id."""
    graph = np.zeros((model.right.size, model.right.size))
    for layer in model.recommender.graph.layers:
        graph[layer["items"]] += to_scipy(get_neighbor_rows(layer), model.right.size).toarray()
    return graph
