"""Measure the keystrokes that three suggestions save, and whether a misspelling can score higher."""

import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.language import build_kenlm, score_vocabulary, tokenize_sentences
from benchmarks.perplexity import split_book
from eigenstream.models import ngrams
from eigenstream.schemas.predictions import NextQuery, PredictionQuery
from eigenstream.schemas.settings import NgramSettings

_SUGGESTION_COUNT = 3
_SENTENCE_COUNT = 60
_MAX_HISTORY_SENTENCES = 400
_METHODS = ["kneser_ney", "low_rank", "low_rank_deep"]


def _iter_books(data_directory, training_fraction=1):
    """Yield each novel's name, its model, and its training and held-out sentences."""
    for path in sorted(data_directory.glob("books/*.txt")):
        train, test = ([record["text"] for record in records] for records in split_book(path))
        train = train[: int(training_fraction * len(train))]
        model = ngrams.NgramModel.create(NgramSettings()).learn(train).settled()
        yield path.stem, model, tokenize_sentences(train), [line.split() for line in tokenize_sentences(test)]


def _count_keystrokes(word, suggest_words):
    """Return the keys for ``word`` and its space. One key accepts a suggestion, with its space."""
    lengths = (length for length in range(len(word)) if word in suggest_words(word[:length]))
    return next(lengths, len(word)) + 1


def _create_suggester(model, uses_history, earlier_sentences, context):
    history = {"sentences": earlier_sentences} if uses_history else None
    query = NextQuery(context=context, history=history, exclude=[None], limit=_SUGGESTION_COUNT)

    def suggest_words(prefix):
        candidates = ngrams.next_tokens(model, query.model_copy(update={"prefix": prefix})).candidates
        return [candidate.token for candidate in candidates]

    return suggest_words


def _create_kenlm_suggester(peer_model, vocabulary, _, context):
    ranked = vocabulary[np.argsort(-score_vocabulary(peer_model, vocabulary.tolist(), context))]
    return lambda prefix: ranked[np.strings.startswith(ranked, prefix)][:_SUGGESTION_COUNT].tolist()


def _measure_savings(sentences, create_suggester):
    full_count = key_count = 0
    for index in np.linspace(0, len(sentences) - 1, _SENTENCE_COUNT, dtype=int):
        earlier_sentences = sentences[max(index - _MAX_HISTORY_SENTENCES, 0) : index]
        for position, word in enumerate(sentences[index]):
            full_count += len(word) + 1
            key_count += _count_keystrokes(
                word, create_suggester(earlier_sentences, sentences[index][:position])
            )
    return f"{1 - key_count / full_count:.1%}"


def measure_keystrokes(data_directory):
    """Type evenly spaced sentences of each novel's last tenth."""
    yield ["Keystrokes saved", "KenLM", "Eigenstream", "With `history`"]
    for name, model, train, test in _iter_books(data_directory):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "train.txt").write_text("\n".join(train) + "\n")
            peer_model = build_kenlm(Path(directory))
        vocabulary = np.array(model.vocabulary.get_terms(np.arange(1, model.vocabulary.size)))
        suggesters = [
            partial(_create_kenlm_suggester, peer_model, vocabulary),
            *(partial(_create_suggester, model, uses_history) for uses_history in (False, True)),
        ]
        yield [name, *(_measure_savings(test, suggester) for suggester in suggesters)]


def measure_misspellings(data_directory):
    """Count the held-out sentences that score higher with "xq" appended to their longest word."""
    yield ["Misspelling wins", "Tokens learned", "Sentences", *(f"`{method}`" for method in _METHODS)]
    for name, model, _, test in chain(_iter_books(data_directory), _iter_books(data_directory, 0.1)):
        copies = []
        for sentence in test:
            index = sentence.index(max(sentence, key=len))
            copies.append([*sentence[:index], f"{sentence[index]}xq", *sentence[index + 1 :]])
        row = [name, f"{model.event_count:,.0f}", f"{len(test):,}"]
        for method in _METHODS:
            original, misspelt = (
                ngrams.score_texts(model, inputs, PredictionQuery(method=method)).totals
                for inputs in (test, copies)
            )
            row.append(str((misspelt > original + 1e-6).sum()))
        yield row


JOBS = {"keystrokes": measure_keystrokes, "misspellings": measure_misspellings}
