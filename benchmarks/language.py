"""Compare a trigram model with KenLM's."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import kenlm
import numpy as np

from benchmarks.measurement import time_call
from benchmarks.results import Comparison, format_duration
from benchmarks.server import iter_chunks, load_model, open_stored_model, start_service
from eigenstream.models import ngrams
from eigenstream.models.ngrams.tokenizer import Tokenizer
from eigenstream.schemas.predictions import NextQuery, PredictionQuery
from harness.api import ModelApi, assert_success, encode_ndjson

_HOLDOUT_INTERVAL = 50
_CONTEXT_COUNT = 50


def tokenize_sentences(texts):
    """Split ``texts`` as Eigenstream does. KenLM gets the result, and its time excludes this step."""
    terms, _, _, term_ids = Tokenizer(by_character=False, has_written_rules=True).split_passages(texts)
    spellings = np.array([terms.text(term_id) or "\n" for term_id in range(terms.size)], object)
    return " ".join(spellings[term_ids]).removesuffix(" \n").split(" \n ")


def build_kenlm(directory):
    """Return KenLM's trigram model of ``train.txt`` in ``directory``."""
    if not shutil.which("lmplz"):
        raise SystemExit("this job needs KenLM's lmplz and build_binary on PATH")
    options = {"cwd": directory, "check": True, "capture_output": True}
    subprocess.run(["lmplz", "-o3", "-S4G", "-T.", "--text", "train.txt", "--arpa", "model.arpa"], **options)
    subprocess.run(["build_binary", "model.arpa", "model.bin"], **options)
    return kenlm.Model(str(directory / "model.bin"))


def score_vocabulary(peer_model, vocabulary, context):
    """Return KenLM's log probability of each word of ``vocabulary`` after ``context``."""
    state, next_state = kenlm.State(), kenlm.State()
    peer_model.BeginSentenceWrite(state)
    for word in context:
        peer_model.BaseScore(state, word, next_state)
        state, next_state = next_state, state
    return np.array([peer_model.BaseScore(state, word, next_state) for word in vocabulary])


def _predict_with_kenlm(peer_model, vocabulary, context):
    scores = score_vocabulary(peer_model, vocabulary, context)
    return [vocabulary[index] for index in np.argsort(-scores)[:10]]


def _compare_scoring(model, peer_model, sentences):
    token_count = sum(len(sentence.split()) + 1 for sentence in sentences)
    peer_perplexity = 10 ** (-sum(map(peer_model.score, sentences)) / token_count)
    for job, method in [
        ("Score sentences, `kneser_ney`", "kneser_ney"),
        ("Score sentences, default", "low_rank"),
    ]:
        score = partial(ngrams.score_texts, model, sentences, PredictionQuery(method=method))
        first_s, scores = time_call(score, 1)
        our_s, _ = time_call(lambda score=score: score().totals, 7)
        peer_s, _ = time_call(lambda: list(map(peer_model.score, sentences)), 7)
        quality = (
            f"perplexity {scores.perplexity:.2f}; {peer_perplexity:.2f}. {format_duration(first_s)} at first"
        )
        yield Comparison(job, "`kenlm` module", our_s, peer_s, quality)


def _compare_prediction(model, peer_model, sentences):
    contexts = [sentence.split()[:3] for sentence in sentences[:_CONTEXT_COUNT]]
    vocabulary = [term or "</s>" for term in model.vocabulary.get_terms(np.arange(model.vocabulary.size))]
    our_s, _ = time_call(lambda: [ngrams.next_tokens(model, NextQuery(context=words)) for words in contexts])
    peer_s, _ = time_call(lambda: [_predict_with_kenlm(peer_model, vocabulary, words) for words in contexts])
    peer = "`kenlm`, looping over the vocabulary"
    return Comparison("Ten next words", peer, our_s / len(contexts), peer_s / len(contexts))


def _load_counts(service, body):
    """Return the time until ``kneser_ney`` answers from all of ``body``. Then wait for the refinement."""
    api = ModelApi(service.http, "sentences").create(kind="ngrams")

    def send_and_query():
        assert_success(api.send(iter_chunks(body), wait=True))
        assert api.post_query("next", method="kneser_ney")["candidates"]

    duration_s, _ = time_call(send_and_query, 1)
    api.poll_until_converged()
    return duration_s


def compare_trigrams(corpus):
    training_texts = [text for index, text in enumerate(corpus.texts) if index % _HOLDOUT_INTERVAL]
    body = encode_ndjson({"text": text} for text in training_texts)
    test_sentences = tokenize_sentences(corpus.texts[::_HOLDOUT_INTERVAL])
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "train.txt").write_text("\n".join(tokenize_sentences(training_texts)) + "\n")
        peer_s, peer_model = time_call(partial(build_kenlm, Path(directory)))
    with start_service() as (service, _):
        our_s, (api, _) = time_call(partial(load_model, service, body, kind="ngrams"))
        model = open_stored_model(service, api)
        counts_s = _load_counts(service, body)
    peer = "KenLM `lmplz` + `build_binary`"
    yield Comparison("Trigram model over HTTP, ready to query", peer, our_s, peer_s)
    yield Comparison("The same, until `kneser_ney` is exact", peer, counts_s, peer_s)
    yield from _compare_scoring(model, peer_model, test_sentences)
    yield _compare_prediction(model, peer_model, test_sentences)


JOBS = {"language": compare_trigrams}
