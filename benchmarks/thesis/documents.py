"""§2.4 and chapter 5: latent semantic analysis."""

from functools import partial

import numpy as np
from scipy.sparse.linalg import svds
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks.corpus import apply_log_entropy
from benchmarks.measurement import time_call
from benchmarks.server import load_model
from benchmarks.thesis.datasets import read_posts
from harness.api import ModelApi, assert_success, encode_ndjson

_EXAMPLE_TEXTS = ["The man walked the dog", "The man took the dog to the park", "The dog went to the park"]


def _format_values(values):
    return ", ".join(f"{value:.4f}" for value in values)


def _run_worked_example(service):
    body = encode_ndjson({"text": text} for text in _EXAMPLE_TEXTS)
    unweighted, _ = load_model(service, body, weighting="none", normalize=False)
    yield (
        "§2.4",
        "Singular values",
        "5.0325, 1.5745, 1.0930",
        _format_values(unweighted.get_singular_values()),
    )
    [vector] = unweighted.post_query("project", inputs=["the dog walked"], dimensions=2)["vectors"]
    yield "§2.4", '"the dog walked", up to signs', "1.2465, 0.6482", _format_values(np.abs(vector))
    weighted, _ = load_model(service, body)
    weights = [weighted.get(f"terms/{term}")["global_weight"] for term in ("the", "dog", "man", "went")]
    yield "§2.4", "Weights of the, dog, man, went", "0.0179, 0, 0.3691, 1", _format_values(weights)


def _train_until_settled(service, body, **settings):
    """Unlike ``load_model``, accept a learner that stops without converging."""
    api = ModelApi(service.http).create(**settings)
    assert_success(api.send(body, wait=False))
    return api, api.get("convergence", wait=580)


def _describe_separation(vectors, labels):
    cosines = cosine_similarity(vectors)
    same_group, off_diagonal = labels[:, None] == labels, ~np.eye(len(labels), dtype=bool)
    within, between = cosines[same_group & off_diagonal].mean(), cosines[~same_group].mean()
    return f"{within:.2f} within a group, {between:.2f} between"


def run_experiments(data_directory, service):
    yield from _run_worked_example(service)
    posts = [
        post for post in read_posts(data_directory) if post["label"] in ("alt.atheism", "rec.sport.hockey")
    ]
    vectorizer = CountVectorizer(token_pattern=r"[^\W_]+")
    counts = vectorizer.fit_transform(post["text"] for post in posts)
    terms = vectorizer.get_feature_names_out().tolist()
    exact_vectors = svds(apply_log_entropy(counts), 10, random_state=0)[2][::-1].T
    tokenize = vectorizer.build_analyzer()
    records = [{"tokens": tokenize(post["text"])} for post in posts]
    thesis_learner = {"type": "sequential", "rate": "implicit", "criterion": "movement", "threshold": 1e-4}
    for label, thesis_result, settings in [
        ("sequential, implicit rate, movement under 1e-4", "1e-5 to 3e-4", {"learner": thesis_learner}),
        ("sequential, defaults", "", {"learner": {"type": "sequential"}}),
        ("sequential, tolerance 0.003", "", {"learner": {"type": "sequential"}, "tolerance": 0.003}),
        ("block, tolerance 1e-4", "", {"tolerance": 1e-4}),
    ]:
        train = partial(
            _train_until_settled, service, encode_ndjson(records), rank=10, normalize=False, **settings
        )
        duration_s, (api, report) = time_call(train, 1)
        errors = 1 - np.abs((api.get_basis(terms) * exact_vectors).sum(axis=0))
        result = (
            f"{max(errors.min(), 0):.0e} to {errors.max():.0e}; `{report['state']}` in {duration_s:.2g} s"
        )
        yield "Table 5.1", f"1 − cos of ten vectors: {label}", thesis_result, result

    labels = np.array([post["label"] for post in posts])
    raw = _describe_separation(counts, labels)
    latent = _describe_separation(api.post_query("project", inputs=records)["vectors"], labels)
    yield "Tables 5.5-5.7", "Mean cosine of raw counts", "Groups hardly differ", raw
    yield "Tables 5.2-5.4", "Mean cosine at rank 10", "Groups separate", latent
