"""Experts that predict from the document so far: the caches of ``kernels.text_cache``, and its topic."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.jit import Float32Matrix, Float64Matrix, Int32Array, Int32Matrix, Int64Array, Matrix
from eigenstream.kernels.sentences import build_histories
from eigenstream.kernels.text_cache import CACHE_COUNT, DECAYS, WINDOW_SIZE, read_caches
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.spectrum import normalize_rows

EXPERT_COUNT = CACHE_COUNT + 1
_LIFT_WINDOW_SIZE = 1024
"""The lift cache and the topic see this many positions."""
_MIN_LIFT, _NEUTRAL_LIFT = 0.05, 0.5
_TOPIC_INTERVAL = 16
"""The topic is renewed after this many tokens, because normalizing it takes a pass over the vocabulary."""
_TOPIC_HALF_LIFE = 100
_COMMON_PROBABILITY = 1 / 2000
"""A word of this probability counts half towards the topic."""


class TokenStream(NamedTuple):
    """Documents end to end, with an entry for each token."""

    tokens: Int32Array
    """Equal for equal terms, known or not, and 0 at the end of a sentence."""
    words: Int32Array
    """The model's id, or −1."""
    history: Int32Matrix
    starts: Int64Array
    """The index at which the token's document starts."""


class ExpertBlock(NamedTuple):
    """The experts' values for consecutive tokens, with a row for each expert."""

    probabilities: Float64Matrix
    totals: Float64Matrix
    """The weight of the evidence, which is 0 if the expert has none."""
    last_cache_weights: Float32Matrix
    """For the last token: a column for each position that it sees, oldest first."""
    last_topic: Matrix
    """For the last token: the topic's weight for each covered word."""


@dataclass(frozen=True)
class DocumentExperts:
    mixture: Mixture

    def _compute_cosines(self, history: Int32Matrix, distance_index: int, target_count: int) -> Float32Matrix:
        """Return the cosines of the context words at a distance, of the last positions with all of them."""
        low_rank = self.mixture.low_rank
        if low_rank is None or distance_index >= len(history):
            return np.zeros((target_count, history.shape[1]), np.float32)
        contexts, columns = np.unique(history[distance_index], return_inverse=True)
        directions = normalize_rows(low_rank.get_left_rows(distance_index, contexts))
        targets, rows = np.unique(columns[-target_count:], return_inverse=True)
        return (directions[targets] @ directions.T).take(columns, axis=1).take(rows, axis=0)

    def _compute_lifts(self, contexts: Int32Array, words: Int32Array) -> Float32Matrix:
        """Return P(word | context) / P(word) from both the counts and the factors, with a row a context."""
        counts, low_rank = self.mixture.counts, self.mixture.low_rank
        contexts, rows = np.unique(contexts, return_inverse=True)
        words, columns = np.unique(words, return_inverse=True)
        bigram_counts = counts.levels[1].read_submatrix(hash_histories(contexts[None]), words)
        probabilities = bigram_counts / counts.read_context_totals(contexts).clip(1)[:, None]
        is_predicted = np.zeros(probabilities.shape, np.bool_)
        if low_rank:
            word_columns = low_rank.find_columns(words)
            entries = low_rank.get_left_rows(0, contexts) @ low_rank.part["right"][0][word_columns].T
            is_predicted = (contexts >= 0)[:, None] & (word_columns >= 0)
            probabilities += entries.clip(0) * is_predicted
        unigram = counts.compute_unigram(words).clip(np.finfo(np.float32).tiny)
        lifts = probabilities / unigram + np.where(is_predicted, _MIN_LIFT, _NEUTRAL_LIFT)
        return lifts.astype(np.float32).take(columns, axis=1).take(rows, axis=0)

    @cached_property
    def _topic_vectors(self) -> Float32Matrix:
        """A centered unit vector for each covered word, from the distance at which syntax matters least."""
        assert self.mixture.low_rank is not None
        unigram = self.mixture.covered_unigram.astype(np.float32)
        vectors = normalize_rows(self.mixture.low_rank.part["right"][-1])
        return normalize_rows(vectors - unigram @ vectors / unigram.sum())

    def _compute_topics(self, stream: TokenStream, targets: Int64Array) -> tuple[Matrix, Int64Array]:
        """Return rows of weights over the covered words, and the row of each of ``targets``."""
        assert self.mixture.low_rank is not None
        starts, unigram = stream.starts[targets], self.mixture.covered_unigram.astype(np.float32)
        stops = targets - (targets - starts) % _TOPIC_INTERVAL
        # Every target at the start of a document shares one row of zeros.
        stops, firsts, rows = np.unique(stops * (stops > starts), return_index=True, return_inverse=True)
        positions = np.arange(max(starts[0], targets[0] - _TOPIC_INTERVAL - _LIFT_WINDOW_SIZE), targets[-1])
        columns = self.mixture.low_rank.find_columns(stream.words[positions])
        ages = stops[:, None] - positions
        is_seen = (
            (ages > 0) & (ages <= _LIFT_WINDOW_SIZE) & (positions >= starts[firsts, None]) & (columns >= 0)
        )
        weights = (
            is_seen * np.exp2(-ages.clip(0) / _TOPIC_HALF_LIFE) / (1 + unigram[columns] / _COMMON_PROBABILITY)
        )
        topics = weights.astype(np.float32) @ self._topic_vectors[columns] @ self._topic_vectors.T
        np.square(np.maximum(topics, 0, out=topics), out=topics)
        return np.multiply(topics, unigram, out=topics), rows

    def evaluate_block(self, stream: TokenStream, start: int, stop: int) -> ExpertBlock:
        """Evaluate the tokens from ``start`` to ``stop``, in O(window · rank) each."""
        # Two more tokens give the oldest position its context.
        first = max(int(stream.starts[start]), start - WINDOW_SIZE - 2)
        tokens, history = stream.tokens[first:stop], stream.history[:, first:stop]
        near_cosines, far_cosines = (
            self._compute_cosines(history, index, stop - start) for index in range(2)
        )
        lifted_words = stream.words[max(first, start - _LIFT_WINDOW_SIZE) : stop]
        cache_weights = np.empty((CACHE_COUNT, len(tokens)), np.float32)
        matches, totals = np.zeros((2, EXPERT_COUNT, stop - start), np.float32)
        read_caches(
            tokens,
            build_histories(tokens, 2, stream.starts[:0]),
            stream.starts[start:stop] - first,
            near_cosines,
            far_cosines,
            self._compute_lifts(stream.history[0, start:stop], lifted_words),
            _LIFT_WINDOW_SIZE,
            DECAYS,
            cache_weights,
            matches,
            totals,
        )
        last_topic = np.zeros(0)
        if self.mixture.low_rank:
            topics, rows = self._compute_topics(stream, np.arange(start, stop))
            columns = self.mixture.low_rank.find_columns(stream.words[start:stop])
            matches[-1], totals[-1] = topics[rows, columns] * (columns >= 0), topics.sum(axis=1)[rows]
            last_topic = topics[rows[-1]]
        seen_count = min(stop - 1 - int(stream.starts[stop - 1]), WINDOW_SIZE)
        probabilities = np.divide(matches, totals, np.zeros(totals.shape), where=totals > 0)
        return ExpertBlock(probabilities, totals.astype(float), cache_weights[:, :seen_count], last_topic)
