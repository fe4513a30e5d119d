"""Pairs and n-grams through HTTP."""

import os
from urllib.parse import unquote

import numpy as np
import pytest

from eigenstream.models.ngrams.arpa import escape
from harness.api import ModelApi, assert_problem, assert_success, encode_ndjson
from tests.support import corpora
from tests.support.markers import sqlite_only

pytestmark = sqlite_only

TEXT_HEADERS = {"Content-Type": "text/plain"}
METHODS = ["low_rank", "low_rank_deep", "kneser_ney"]


@pytest.fixture
def ngram_model(service):
    return ModelApi(service.http, "sentences")


@pytest.fixture
def pair_model(service):
    return ModelApi(service.http, "pairs")


def get_probabilities(model, left, right_symbols, **options):
    pairs = [{"left": left, "right": right} for right in right_symbols]
    return model.post_query("probability", pairs=pairs, **options)["probabilities"]


def predict_next_tokens(model, context, **options):
    candidates = model.post_query("next", context=context, **options)["candidates"]
    return [candidate["token"] for candidate in candidates]


def test_inestimable_discounts_fall_back_to_defaults(ngram_model, pair_model):
    ngram_model.write(["reset the router"] * 5)
    unigram_probability = 0.5 / 4 + 0.5 / 5
    assert get_probabilities(ngram_model, [], ["reset"], method="kneser_ney") == pytest.approx(
        [0.7 + 0.3 * unigram_probability]
    )
    pair_model.write(
        {"left": "a", "right": right, "count": count} for right, count in enumerate([1, 2, 3, 3, 3, 4])
    )
    unigram_probability = 0.5 / 6 + 0.5 / 7
    assert get_probabilities(pair_model, "a", [0], method="kneser_ney") == pytest.approx(
        [(0.5 + 7.5 * unigram_probability) / 16]
    )


def test_writing_sentence_lowers_perplexity_and_scoring_does_not_train(ngram_model):
    ngram_model.create(kind="ngrams")
    for _ in range(2):
        baseline = ngram_model.post_query("score", inputs=["reset router"])
        assert ngram_model.post_query("score", inputs=["reset router"]) == baseline
        ngram_model.write(["reset router"] * 5)
        assert ngram_model.post_query("score", inputs=["reset router"])["perplexity"] < baseline["perplexity"]


@pytest.mark.parametrize("method", METHODS)
def test_next_ranks_by_probabilities_that_sum_to_one(ngram_model, method):
    assert_success(ngram_model.send(b"red fox\nred fox\nRed fox.\nred hen\n", TEXT_HEADERS))
    first, second, *_ = ngram_model.post_query("next", context="red", method=method)["candidates"]
    distribution = get_probabilities(ngram_model, ["red"], ["fox", "hen", "red", None, "owl"], method=method)
    assert [first["token"], second["token"]] == ["fox", "hen"]
    assert [first["probability"], second["probability"]] == pytest.approx(distribution[:2])
    assert sum(distribution) == pytest.approx(1, abs=1e-5)
    assert min(distribution + get_probabilities(ngram_model, ["blue"], ["fox"], method=method)) > 0
    assert predict_next_tokens(ngram_model, "red fox", limit=1, method=method) == [None]
    assert predict_next_tokens(ngram_model, "red", prefix="H", method=method) == ["hen"]
    assert predict_next_tokens(ngram_model, "red", exclude=["Fox", None], method=method) == ["hen", "red"]


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("body", [b"a\tb\t3\nc\td\n", b"a\tb\r\na\tb\t\r\nc\td\t1.0\r\n\t\r\na\tb"])
def test_pair_count_equals_repeated_pairs(pair_model, store, body):
    assert_success(pair_model.create(kind="pairs", weighting="none", store=store).send(body, TEXT_HEADERS))
    assert pair_model.get_singular_values() == pytest.approx([3, 1])
    assert (pair_model.get()["observations"], pair_model.get()["vocabulary_size"]) == (4, 4)
    component = pair_model.get("components", terms=1)["components"][0]
    assert (component["left"], component["right"]) == (
        [{"term": "a", "text": "a", "weight": 1}],
        [{"term": "b", "text": "b", "weight": 1}],
    )


def test_negative_reconstruction_gives_positive_probabilities(pair_model):
    counts = [[2, 1, 0], [1, 2, 1], [0, 1, 2]]
    pair_model.create(kind="pairs", weighting="none", rank=2)
    pair_model.write({"left": i, "right": j, "count": counts[i][j]} for i in range(3) for j in range(3))
    left, right = (
        np.array(pair_model.post_query("project", inputs=["0", "1", "2"], side=side)["vectors"])
        for side in ("left", "right")
    )
    assert (left * pair_model.get_singular_values() @ right.T)[0, 2] == pytest.approx(-0.1464, abs=1e-4)
    for method in METHODS:
        distribution = get_probabilities(pair_model, "0", ["0", "1", "2", "unseen"], method=method)
        assert min(distribution) > 0
        assert sum(distribution) == pytest.approx(1, abs=1e-5)


def test_lift_ranks_specific_item_above_popular_item(pair_model):
    pair_model.write({"left": f"item{index}", "right": "milk", "count": 30} for index in range(20))
    pair_model.write(
        [{"left": "item0", "right": "Tea Bags", "count": 12}, {"left": "item1", "right": "jam", "count": 9}]
    )
    assert predict_next_tokens(pair_model, "item0", limit=1) == ["milk"]
    assert predict_next_tokens(pair_model, "item0", limit=1, rank_by="lift") == ["Tea Bags"]
    result = pair_model.post_query("next", context=["item0", "item1", "unseen"], exclude=["milk"])
    assert [candidate["token"] for candidate in result["candidates"]] == ["Tea Bags", "jam"]
    assert result["unknown_terms"] == ["unseen"]


@pytest.mark.parametrize(
    ("record", "code", "expected_text"),
    [
        (b'{"left": "a", "right": "b", "count": NaN}', "invalid_record", "finite"),
        (b'{"left": "a", "right": "b", "count": 1e999}', "invalid_record", "finite"),
        (b'{"left": "a", "right": "b", "count": -1}', "invalid_record", "count is -1"),
        (b'{"left": {"a": -1}, "right": "b"}', "invalid_record", "weighting none"),
        (b'{"left": "\\ud800", "right": "b"}', "invalid_encoding", "surrogate"),
        (b'{"left": "", "right": "b"}', "invalid_record", "not empty"),
        (b'{"left": "a", "right": "b", "weight": 2}', "invalid_record", "weight is not a known field"),
    ],
)
def test_invalid_pair_is_rejected_with_cause(pair_model, record, code, expected_text):
    assert expected_text in assert_problem(pair_model.send(record), 422, code)["detail"]


@pytest.mark.parametrize(("line", "invalid_value"), [(b"a,b", "'a,b'"), (b"left\tright\tcount", "'count'")])
def test_invalid_pair_line_is_rejected_with_its_value(pair_model, line, invalid_value):
    problem = assert_problem(pair_model.send(line, TEXT_HEADERS), 422, "invalid_record")
    assert invalid_value in problem["detail"]


def test_token_repeated_million_times_keeps_probabilities_finite(ngram_model):
    ngram_model.write(["spam " * 1_000_000, "ham"])
    assert ngram_model.wait_until_settled()["state"] == "converged"
    for method in METHODS:
        distribution = get_probabilities(
            ngram_model, ["spam", "spam"], ["spam", "ham", None, "unseen"], method=method
        )
        assert min(distribution) > 0
        assert sum(distribution) == pytest.approx(1, abs=1e-5)


def test_wrong_kind_and_invalid_settings_are_rejected_with_remedy(ngram_model):
    ngram_model.write(["red fox"])
    assert "/sentences" in assert_problem(ngram_model.post("pairs"), 409, "wrong_kind")["detail"]
    for response in (
        ngram_model.post("documents/delete", ids=["a"]),
        ngram_model.post("search", query="red"),
    ):
        problem = assert_problem(response, 422, "wrong_kind")
        assert problem["param"] == "name"
        assert "documents" in problem["detail"]
    for settings, expected_text in [
        ({"kind": "pairs", "store": False}, "weighting none"),
        ({"kind": "x"}, "ngrams"),
    ]:
        response = ngram_model.http.put(f"{ngram_model.path}2", json=settings)
        assert expected_text in assert_problem(response, 422)["detail"]
    response = ngram_model.http.put(f"{ngram_model.path}2", json={"kind": "pairs", "order": 3})
    assert assert_problem(response, 422)["param"] == "order"


def test_stream_converges_in_background_and_reports_perplexity(ngram_model):
    assert_success(
        ngram_model.send(
            encode_ndjson(corpora.to_token_records(corpora.generate_sentences(3000))), wait=False
        )
    )
    report = ngram_model.poll_until_converged()
    assert report["observations"] == 3000
    assert max(report["left_residual"], report["right_residual"]) <= 0.03
    for metric in ("running_perplexity", "held_out_perplexity"):
        assert 1 < report[metric]["low_rank"] < report[metric]["kneser_ney"]


@pytest.mark.parametrize(("order", "sentence_count"), [(2, 300), (3, 300), (5, 300), (5, 0)])
def test_kenlm_scores_of_arpa_export_match_service(ngram_model, tmp_path, order, sentence_count):
    kenlm = __import__("kenlm") if os.environ.get("CI") else pytest.importorskip("kenlm")
    special_tokens = [
        "<s>",
        "</s>",
        "<unk>",
        "<UNK>",
        "new york",
        "a\tb\n",
        "100%",
        "%20",
        "\0",
        "\\end\\",
        "é\xa0",
    ]
    training_sentences = (
        corpora.generate_sentences(sentence_count)
        + [[token] for token in special_tokens]
        + [special_tokens] * bool(sentence_count)
    )
    ngram_model.create(kind="ngrams", order=order).write(corpora.to_token_records(training_sentences))
    response = ngram_model.http.get(f"{ngram_model.path}/export", params={"format": "arpa"})
    assert "Kneser-Ney part" in response.text.splitlines()[0]
    (tmp_path / "model.arpa").write_bytes(response.content)
    reference_model = kenlm.Model(str(tmp_path / "model.arpa"))
    test_sentences = [
        *training_sentences[-20:],
        *corpora.generate_sentences(30, seed=1),
        special_tokens[::-1],
    ]
    score_result = ngram_model.post_query("score", inputs=test_sentences, method="kneser_ney")
    service_scores = [result["log10_probability"] for result in score_result["results"]]
    reference_scores = [reference_model.score(" ".join(map(escape, tokens))) for tokens in test_sentences]
    assert reference_scores == pytest.approx(service_scores, abs=1e-4)
    assert [unquote(escape(token)) for token in special_tokens] == special_tokens


@pytest.mark.parametrize("store", [True, False])
def test_sequential_learner_serves_same_routes(pair_model, store):
    pair_model.create(kind="pairs", weighting="none", rank=2, store=store, learner={"type": "sequential"})
    pair_model.write(corpora.to_bigrams(corpora.generate_sentences(1000, words=60)))
    report = pair_model.wait_until_settled()
    assert (report["state"], report["criterion"]["name"]) == (
        ("converged", "residual") if store else ("caught_up", "movement")
    )
    assert report["residual"] > 0
    assert predict_next_tokens(pair_model, "c1w0", method="svd", dimensions=1, delta=0.1)


def test_sentences_are_deleted_after_earlier_writes_and_only_once(ngram_model):
    def delete_records(body, **headers):
        return ngram_model.http.post(f"{ngram_model.path}/sentences/delete", content=body, headers=headers)

    ngram_model.write(["Reset the router.", "My code is Xylophone."], wait=False)
    body, headers = b"My code is Xylophone.", {"Content-Type": "text/plain", "Idempotency-Key": "a"}
    assert_problem(
        delete_records(b'[{"text": "Reset the router."}, {"text": "Other."}]'), 422, "sentence_not_found"
    )
    assert_problem(delete_records(b'[{"text": "Reset the router."}, {}]'), 422)
    assert assert_success(delete_records(body, **headers)) == assert_success(delete_records(body, **headers))
    assert_problem(delete_records(b'{"text": "My code is Xylophone."}'), 422, "sentence_not_found")
    tokens = {candidate["token"] for candidate in ngram_model.post_query("next")["candidates"]}
    assert tokens == {"reset", "the", "router", None}


def test_negative_count_is_rejected_with_the_route_that_deletes(ngram_model):
    problem = assert_problem(ngram_model.send(b'{"text": "Reset the router.", "count": -1}'), 422)
    assert "/sentences/delete" in problem["detail"]


def test_pairs_reject_the_options_of_ngrams(pair_model):
    pair_model.write([{"left": "a", "right": "b"}])
    for field in ("history", "typed"):
        assert assert_problem(pair_model.post("next", **{field: "a"}), 422)["param"] == field
