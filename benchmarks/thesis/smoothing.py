"""§6.2 and §6.3: language models smoothed by the SVD of their counts."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import svds

from benchmarks.measurement import time_call
from benchmarks.server import load_model
from benchmarks.thesis.datasets import create_figure, extract_ngrams, read_posts
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import compute_left_vectors, truncated_svd
from harness.api import encode_ndjson

_DATASETS = [
    ("20,000 bigrams", 2, 20_000, {"additive": "465", "svd_add": "370 (−20%)", "svd_max": "377"}),
    ("230,000 trigrams", 3, 230_000, {"additive": "406", "svd_add": "284 (−30%)"}),
    ("1.15 M trigrams", 3, 1_150_000, {"additive": "373", "svd_add": "210 (−44%)"}),
]
"""A label, the order, the number of training n-grams, and the thesis's perplexities."""
_PARAMETER_GRID = {
    "delta": [0.05, 0.015, 5e-3, 1.5e-3, 5e-4, 1.5e-4, 5e-5, 1.5e-5, 5e-6],
    "dimensions": [1, 2, 5, 10, 15, 25, 50],
    "weight": [0.25, 0.5, 1, 2, 4],
}
_INITIAL_PARAMETERS = {"delta": 5e-4, "dimensions": 10, "weight": 1}
_METHOD_PARAMETERS = {
    "additive": ["delta"],
    "svd": ["delta", "dimensions"],
    "svd_add": list(_PARAMETER_GRID),
    "svd_max": list(_PARAMETER_GRID),
}
_VALIDATION_SIZE = 3000
_QUERY_BATCH_SIZE = 30_000


def _hold_out_every_tenth(records):
    return [record for index, record in enumerate(records) if index % 10 != 9], records[9::10]


def _train_model(service, records, **settings):
    counts = Counter(tuple(record.values()) for record in records)
    body = encode_ndjson(
        {"left": left, "right": right, "count": count} for (left, right), count in counts.items()
    )
    return load_model(service, body, kind="pairs", **settings)[0]


def _compute_perplexity(api, pairs, **options):
    probabilities = []
    for offset in range(0, len(pairs), _QUERY_BATCH_SIZE):
        batch = pairs[offset : offset + _QUERY_BATCH_SIZE]
        probabilities += api.post_query("probability", pairs=batch, **options)["probabilities"]
    return np.exp(-np.log(probabilities).mean())


def _tune_parameters(api, pairs, method):
    """Return the parameters found by coordinate descent, and the perplexity at each number of dimensions."""
    names = _METHOD_PARAMETERS[method]
    parameters, curves = {name: _INITIAL_PARAMETERS[name] for name in names}, {}
    for name in names if len(names) == 1 else names * 2:
        curves[name] = [
            _compute_perplexity(api, pairs, method=method, **parameters | {name: value})
            for value in _PARAMETER_GRID[name]
        ]
        parameters[name] = _PARAMETER_GRID[name][np.argmin(curves[name])]
    return parameters, curves.get("dimensions", [min(curves["delta"])] * len(_PARAMETER_GRID["dimensions"]))


def _time_large_svd(records):
    indices = [
        np.unique([pair[side] for pair in records], return_inverse=True)[1] for side in ("left", "right")
    ]
    counts = coo_array((np.ones(len(records), np.float32), indices)).tocsr()

    def solve_both_sides():
        matrix = ScaledMatrix.from_scipy(counts)
        return compute_left_vectors(matrix, truncated_svd(matrix, 180, 0.01, np.random.default_rng(0)))

    our_s, solution = time_call(solve_both_sides)
    peer_s, (_, exact_values, _) = time_call(lambda: svds(counts, 180, random_state=0))
    error = np.abs(np.sqrt(solution.eigenvalues) / exact_values[::-1] - 1).max()
    result = f"{our_s:.2g} s, within {error:.0e} of SciPy's `svds`, which took {peer_s:.2g} s"
    return "§6.2", f"180 triplets of {counts.shape[0]:,} × {counts.shape[1]:,}", "46 hours", result


def _format_perplexity(perplexity, baseline):
    change = "" if baseline is None else f" ({perplexity / baseline - 1:+.0%})".replace("-", "−")
    return f"{perplexity:.0f}{change}"


def run_experiments(data_directory, service):
    texts = [post["text"] for post in read_posts(data_directory)]
    with create_figure("dimensions", 3) as panels:
        for panel, (label, order, ngram_count, thesis_results) in zip(panels, _DATASETS, strict=True):
            train, test = _hold_out_every_tenth(extract_ngrams(texts, order, ngram_count * 10 // 9))
            tuning_train, validation = _hold_out_every_tenth(train)
            validation = validation[:: max(len(validation) // _VALIDATION_SIZE, 1)]
            tuning_api = _train_model(service, tuning_train, weighting="none", rank=50)
            final_api = _train_model(service, train, weighting="none", rank=50)
            additive_perplexity = None
            for method in _METHOD_PARAMETERS:
                parameters, curve = _tune_parameters(tuning_api, validation, method)
                panel.loglog(_PARAMETER_GRID["dimensions"], curve, label=method)
                perplexity = _compute_perplexity(final_api, test, method=method, **parameters)
                parameter_list = ", ".join(f"{name} {value:g}" for name, value in parameters.items())
                result = f"{_format_perplexity(perplexity, additive_perplexity)}; {parameter_list}"
                section, default_result = ("§6.2", "Worse") if method == "svd" else ("§6.3", "")
                yield section, f"{label}: `{method}`", thesis_results.get(method, default_result), result
                if method == "additive":
                    additive_perplexity = perplexity
            result = _format_perplexity(
                _compute_perplexity(_train_model(service, train), test), additive_perplexity
            )
            yield "", f"{label}: a `pairs` model at its defaults", "", result
            panel.set(title=label, xlabel="dimensions")
        panels[0].set_ylabel("perplexity of validation text")
        panels[-1].legend(fontsize="small")
    yield _time_large_svd(train)
