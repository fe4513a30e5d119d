"""A small model of each kind on a running service, and the queries that it supports."""

import numpy as np

from harness.api import ModelApi, assert_success

UNWEIGHTED = {"weighting": "none"}
VARIANTS = {
    "documents": {"kind": "documents"},
    "documents-indexed": {"kind": "documents", "random_indexing": 32},
    "documents-unstored": {"kind": "documents", "store": False},
    "documents-sequential": {"kind": "documents", "learner": {"type": "sequential"}, "tolerance": 0.3},
    "pairs": {"kind": "pairs"},
    "pairs-indexed": {"kind": "pairs", "random_indexing": 32, **UNWEIGHTED},
    "pairs-unstored": {"kind": "pairs", "store": False, **UNWEIGHTED},
    "ngrams": {"kind": "ngrams", "count_rank": 2},
}
RECORD_ROUTES = {"documents": "documents", "pairs": "pairs", "ngrams": "sentences"}


def generate_records(kind, count=60, seed=0):
    rows = [[f"w{term}" for term in row] for row in np.random.default_rng(seed).zipf(1.3, (count, 8)) % 40]
    if kind == "pairs":
        return [{"left": row[index], "right": f"r{row[index + 1]}"} for row in rows for index in range(7)]
    has_ids = kind == "documents"
    return [
        {"text": " ".join(row)} | ({"id": f"{seed}-{index}"} if has_ids else {})
        for index, row in enumerate(rows)
    ]


def create_handle(http, variant):
    return ModelApi(http, RECORD_ROUTES[VARIANTS[variant]["kind"]])


def write_and_settle(model, variant, seed):
    settings = VARIANTS[variant]
    records = generate_records(settings["kind"], seed=seed)
    if not settings.get("store", True):
        records = [{field: value for field, value in record.items() if field != "id"} for record in records]
    model.write(records)
    model.wait_until_settled()
    return model


def create_trained_model(http, variant):
    return write_and_settle(create_handle(http, variant).create(rank=4, **VARIANTS[variant]), variant, seed=0)


def get_snapshot_handle(model, snapshot):
    """Return the API of ``name@snapshot``."""
    return ModelApi(model.http, model.records_route, f"{model.name}@{snapshot}")


def take_snapshot(model, snapshot="jan"):
    assert_success(model.post("snapshots", name=snapshot))
    return get_snapshot_handle(model, snapshot)


def collect_responses(model, variant):
    """Return the responses of every route that the model supports, without their versions."""
    kind, stores_data = VARIANTS[variant]["kind"], VARIANTS[variant].get("store", True)
    responses = [
        model.get("components"),
        model.post_query("neighbors", term="w1"),
        model.get("convergence", wait=30),
    ]
    if kind != "ngrams":
        responses += [
            model.post_query("project", inputs=["w1", "w2"]),
            model.post_query("similarity", a=["w1", "w2"]),
        ]
    if kind == "ngrams":
        responses += [model.post_query("score", inputs=["w1 w2 w3"])]
    if kind == "documents":
        responses += [model.get("terms/w1")]
    if kind == "documents" and stores_data:
        responses += [model.post_query("search", query="w3 w5"), model.get("documents/0-7")]
    if kind != "documents" and stores_data:
        pair = {"left": "w1", "right": "rw2" if kind == "pairs" else "w2"}
        responses += [model.post_query("next", context="w1"), model.post_query("probability", pairs=[pair])]
    return [response | {"version": None} for response in responses]
