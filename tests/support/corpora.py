"""Seeded text, and small collections with known expected results."""

from bisect import bisect_right
from itertools import pairwise

import numpy as np

PRINTER_DOCUMENTS = [
    {"id": "d1", "text": "ink ink jam"},
    {"id": "d2", "text": "ink tray"},
    {"id": "d3", "text": "ink fee"},
]
WALK_SENTENCES = ["The man walked the dog", "The man took the dog to the park", "The dog went to the park"]


def generate_texts(count, seed=0, vocabulary=3000, topics=30, length=40, prefix="w"):
    """Return ``count`` texts, each mixing common words with those of one topic, both by Zipf's law."""
    rng = np.random.default_rng(seed)
    topic_permutations = np.array(
        [np.random.default_rng(topic).permutation(vocabulary) for topic in range(topics)]
    )
    zipf = 1 / np.arange(1, vocabulary + 1)
    lengths = rng.integers(length // 2, 2 * length, count)
    ranks = rng.choice(vocabulary, lengths.sum(), p=zipf / zipf.sum())
    topic = np.repeat(rng.integers(topics, size=count), lengths)
    words = np.where(rng.random(len(ranks)) < 0.6, topic_permutations[topic, ranks], ranks)
    terms = np.array([f"{prefix}{word}" for word in range(vocabulary)], object)
    return [" ".join(text) for text in np.split(terms[words], np.cumsum(lengths)[:-1])]


def to_documents(texts, prefix=""):
    return [{"id": f"{prefix}{index}", "text": text} for index, text in enumerate(texts)]


def generate_sentences(count, seed=0, classes=12, words=600):
    """Return token lists of a low-rank language, in which a word's class depends on the previous two."""
    grammar, rng = np.random.default_rng(99), np.random.default_rng(seed)
    near_transitions, far_transitions = grammar.dirichlet(np.full(classes, 0.3), (2, classes))
    word_weights = 1 / np.arange(2, words // classes + 2)
    # For each pair of previous classes. ``rng.choice`` would take ten times as long for each word.
    class_cdfs = np.cumsum(near_transitions[None] * (far_transitions[:, None] + 0.02), axis=2)
    class_cdfs = (class_cdfs / class_cdfs[..., -1:]).tolist()
    sentences = []
    for length in rng.integers(3, 15, count):
        path = [0, 0]
        for uniform in rng.random(length).tolist():
            path.append(bisect_right(class_cdfs[path[-2]][path[-1]], uniform))
        members = rng.choice(len(word_weights), length, p=word_weights / word_weights.sum())
        sentences.append(
            [f"c{word_class}w{member}" for word_class, member in zip(path[2:], members, strict=True)]
        )
    return sentences


def to_token_records(sentences):
    return [{"tokens": sentence} for sentence in sentences]


def to_bigrams(sentences):
    return [{"left": left, "right": right} for sentence in sentences for left, right in pairwise(sentence)]
