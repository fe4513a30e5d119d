"""Figures 4.1 to 4.6: convergence to the first three vector pairs, over epochs of 20,000 bigrams."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import svds

from benchmarks.thesis.datasets import create_figure, extract_ngrams, read_posts
from eigenstream.models import registry

_BIGRAM_COUNT, _BATCH_SIZE, _EPOCH_COUNT = 20_000, 10_000, 25
_NEVER_FROZEN = {"type": "sequential", "staged": False, "threshold": 1e-12}
_LEARNERS = {
    "implicit rate": _NEVER_FROZEN | {"rate": "implicit"},
    "explicit rate 0.1": _NEVER_FROZEN | {"rate": 0.1},
    "hybrid rate": _NEVER_FROZEN,
    "block": {"type": "block"},
}
_THESIS_RESULTS = {"implicit rate": "Steady, but stalls", "explicit rate 0.1": "Converges, then oscillates"}


def _compute_exact_vectors(records):
    """Return the left and right singular vectors, with symbols in order of arrival, as in a model."""
    ids = {"left": {}, "right": {}}
    counts = Counter(
        tuple(ids[side].setdefault(pair[side], len(ids[side])) for side in ids) for pair in records
    )
    matrix = coo_array((list(counts.values()), np.transpose(list(counts))), dtype=float)
    left, _, right = svds(matrix, 3, random_state=0)
    return left[:, ::-1], right[::-1].T


def _iter_errors(learner, records, exact_vectors):
    """Yield, after each batch, each pair's 1 − |cos| on the side where it is larger."""
    settings = {"kind": "pairs", "rank": 3, "weighting": "none", "store": False, "learner": learner}
    model = registry.restore_model(settings, {}, {})
    for offset in range(0, _EPOCH_COUNT * _BIGRAM_COUNT, _BATCH_SIZE):
        model = model.learn(records[offset % _BIGRAM_COUNT :][:_BATCH_SIZE]).settled()
        cosines = [
            (basis.vectors[:, :3] * exact[basis.terms]).sum(axis=0)
            for basis, exact in zip(model.factors, exact_vectors, strict=True)
        ]
        yield 1 - np.abs(cosines).min(axis=0)


def run_experiments(data_directory, service):
    records = extract_ngrams((post["text"] for post in read_posts(data_directory)), 2, _BIGRAM_COUNT)
    exact_vectors = _compute_exact_vectors(records)
    x_values = np.arange(1, _EPOCH_COUNT * _BIGRAM_COUNT // _BATCH_SIZE + 1) * _BATCH_SIZE / 1000
    with create_figure("convergence", 3, sharey=True) as panels:
        for label, learner in _LEARNERS.items():
            errors = np.array(list(_iter_errors(learner, records, exact_vectors))).clip(1e-7)
            for index, panel in enumerate(panels):
                panel.semilogy(x_values, errors[:, index], label=label)
                panel.set(title=f"Pair {index + 1}", xlabel="thousands of bigrams shown")
            quantity = f"1 − cos of three pairs after {_EPOCH_COUNT} epochs: {label}"
            result = ", ".join(f"{error:.0e}" for error in errors[-1])
            yield "Figures 4.1-4.6", quantity, _THESIS_RESULTS.get(label, ""), result
        panels[0].set_ylabel("1 − cos to the exact pair")
        panels[-1].legend(fontsize="small")
