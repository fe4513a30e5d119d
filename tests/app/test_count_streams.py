"""Steps and half-lives of pair and n-gram models through HTTP."""

from harness.api import ModelApi
from tests.support import corpora


def test_new_user_has_vectors_and_personal_results_once_the_write_is_acknowledged(service):
    records = corpora.to_bigrams(corpora.generate_sentences(600, words=1200))
    api = ModelApi(service.http, "pairs").create(kind="pairs", rank=12)
    api.write(records)
    assert api.wait_until_settled()["state"] == "converged"
    history = sorted({record["right"] for record in records if record["left"] == "c3w0"})
    api.write([{"left": "new", "right": item} for item in history])
    assert api.post_query("neighbors", term="new", limit=1)["neighbors"][0]["term"] == "c3w0"
    personal, anonymous = (
        api.post_query("next", context=context, exclude=history)["candidates"] for context in ("new", "never")
    )
    assert [entry["token"] for entry in personal] != [entry["token"] for entry in anonymous]


def test_ngram_model_forgets_words_after_many_half_lives(service):
    api = ModelApi(service.http, "sentences").create(kind="ngrams", half_life=2)
    api.write([{"text": "old words"}] + [{"text": "new text"}] * 50)
    assert api.wait_until_settled()["state"] == "converged"
    assert api.post_query("score", inputs=["old text"])["oov"] == 1
