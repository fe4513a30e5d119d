"""The thesis's language models, compared with their dense definitions."""

from collections import Counter
from typing import get_args

import numpy as np
import pytest

from eigenstream.errors import InvalidInputError
from eigenstream.models import ngrams, registry
from eigenstream.schemas.predictions import NextQuery, ProbabilityQuery, ThesisMethod
from tests.support import corpora

SENTENCES = corpora.generate_sentences(500, words=48)
OPTIONS = {"delta": 0.01, "weight": 1.5, "cutoff": 0.02, "dimensions": 4}
parametrize_methods = pytest.mark.parametrize("method", get_args(ThesisMethod))


def create_model(kind, **settings):
    return registry.restore_model({"kind": kind, **settings}, {}, {})


def compute_dense_probabilities(events, method):
    """Return each history's row of probabilities, and the words. The last word is the unknown class."""
    histories, words = (list(dict.fromkeys(side)) for side in zip(*events, strict=True))
    counts = np.zeros((len(histories), len(words) + 1))
    for (history, word), count in Counter(events).items():
        counts[histories.index(history), words.index(word)] = count
    u, s, vt = np.linalg.svd(counts, full_matrices=False)
    reconstruction = u[:, :4] * s[:4] @ vt[:4]
    reconstruction[reconstruction < 0.02] = 0
    rows_by_method = {
        "additive": counts,
        "svd": reconstruction,
        "svd_add": counts + 1.5 * reconstruction,
        "svd_max": np.maximum(counts, 1.5 * reconstruction),
    }
    rows = rows_by_method[method] + 0.01
    return dict(zip(histories, rows / rows.sum(axis=1, keepdims=True), strict=True)), [*words, "never"]


def compute_probabilities(model, left, words, method):
    query = ProbabilityQuery(
        pairs=[{"left": left, "right": word} for word in words], method=method, **OPTIONS
    )
    return registry.execute_query("model", model, "probability", query).probabilities


@parametrize_methods
def test_pair_probabilities_match_dense_definition(method):
    records = corpora.to_bigrams(SENTENCES)
    model = create_model("pairs", weighting="none", rank=6).learn(records).settled()
    expected, words = compute_dense_probabilities([tuple(record.values()) for record in records], method)
    for left in list(expected)[:10]:
        assert compute_probabilities(model, left, words, method) == pytest.approx(expected[left], abs=1e-6)
    uniform = [1 / len(words)] * len(words)
    assert compute_probabilities(model, "never", words, method) == pytest.approx(uniform)


@parametrize_methods
def test_trigram_probabilities_match_dense_definition_and_stay_normalized_after_writes(method):
    model = create_model("ngrams", count_rank=6).learn(corpora.to_token_records(SENTENCES)).settled()
    padded = [["start", *sentence, None] for sentence in SENTENCES]
    events = [
        (tuple(tokens[index - 2 : index]), tokens[index])
        for tokens in padded
        for index in range(2, len(tokens))
    ]
    expected, words = compute_dense_probabilities(events, method)
    for history in list(expected)[:10]:
        left = [word for word in history if word != "start"]
        assert compute_probabilities(model, left, words, method) == pytest.approx(expected[history], abs=1e-6)

    updated = model.learn(corpora.to_token_records([[f"new{index}", "c1w0"] for index in range(300)]))
    for left in ([], ["new1"], ["never", "c1w0"], SENTENCES[0][:2]):
        query = NextQuery(context=left, limit=1000, method=method, **OPTIONS)
        candidates = ngrams.next_tokens(updated, query).candidates
        tokens = [candidate.token for candidate in candidates]
        *known, unknown = compute_probabilities(updated, left, [*tokens, "never"], method)
        assert [candidate.probability for candidate in candidates] == pytest.approx(known)
        assert sum(known) + unknown == pytest.approx(1)


def test_svd_method_needs_no_stored_counts():
    model = create_model("pairs", weighting="none", store=False).learn(["a\tb\t3", "c\td"])
    assert compute_probabilities(model, "a", ["b"], "svd") == pytest.approx([3.01 / 3.03])


@parametrize_methods
@pytest.mark.parametrize(
    ("kind", "required_setting"), [("pairs", "weighting none"), ("ngrams", "count_rank")]
)
def test_method_without_raw_count_svd_names_required_setting(method, kind, required_setting):
    with pytest.raises(InvalidInputError, match=required_setting) as raised:
        compute_probabilities(create_model(kind), "a", ["b"], method)
    assert raised.value.param == "method"
