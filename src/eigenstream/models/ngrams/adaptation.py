"""Adaptation to a document: a gated mixture of a method's probabilities and the document's experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.csr import sum_by_group
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int32Matrix
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.cancellation import map_cancellable
from eigenstream.models.count_model.gate import Gate, GateExamples, fit_gate
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.ngrams.document_experts import DocumentExperts, ExpertBlock, TokenStream
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID
from eigenstream.models.parts import Part

GATE_PREFIX = "adapt_"
"""The gate's arrays have this prefix in the part ``tuning``."""
_PRIOR_WEIGHTS = np.array([[0.01], [0.04], [0.1], [0.08], [0.03], [0.01]])
"""Of each expert with ample evidence, beside the method's 1. They serve until the gate is fitted."""
_MIN_TOTAL = 0.01
_BLOCK_SIZE = 256
_MAX_TRAINING_EVENTS = 16_384
_MIN_TRAINING_EVENTS = 2000
"""In less text, the gate would learn only the accidents of a few passages."""


def _collect_examples(
    mixture: Mixture, history: Int32Matrix, block: ExpertBlock, base_probabilities: Float64Array
) -> GateExamples:
    """Return the gate's inputs. The first expert is the method, which gave ``base_probabilities``."""
    ones = np.ones(history.shape[1])
    statistics = (
        Mixture(mixture.counts).evaluate_experts(history, np.full(len(ones), -1, np.int32)).row_statistics
    )
    logarithms = np.log(np.vstack([block.totals + _MIN_TOTAL, statistics[::3] + 1, statistics[2::3]]))
    features = np.vstack([logarithms, history[0] == BOUNDARY_ID])
    prior_weights = np.vstack([ones, _PRIOR_WEIGHTS * block.totals / (block.totals + 1)])
    return GateExamples(prior_weights, features, np.vstack([base_probabilities, block.probabilities]), ones)


@dataclass(frozen=True)
class Adapter:
    """An unknown word in the caches has its probability from them, and not from the class of unseen words."""

    mixture: Mixture
    gate: Gate | None = None

    @cached_property
    def _experts(self) -> DocumentExperts:
        return DocumentExperts(self.mixture)

    def evaluate_stream(
        self, stream: TokenStream, base_probabilities: Float64Array, start: int
    ) -> GateExamples:
        """Return the gate's inputs for the block of ``stream`` that begins at ``start``."""
        span = slice(start, min(start + _BLOCK_SIZE, len(stream.tokens)))
        block = self._experts.evaluate_block(stream, span.start, span.stop)
        is_cached_unknown = (stream.words[span] < 0) & block.probabilities.any(axis=0)
        history = np.ascontiguousarray(stream.history[:, span])
        return _collect_examples(self.mixture, history, block, base_probabilities[span] * ~is_cached_unknown)

    def _compute_weights(self, examples: GateExamples) -> Float64Matrix:
        if self.gate is None:
            return examples.prior_weights / examples.prior_weights.sum(axis=0)
        return self.gate.compute_weights(
            examples.prior_weights, examples.features, 0 * examples.event_weights
        )

    def score_stream(
        self, stream: TokenStream, base_probabilities: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the adapted probability of each token, and the fraction of it that came from the method."""
        probabilities, base_fractions = np.empty((2, len(stream.tokens)))

        def score_block(start: int) -> None:
            examples = self.evaluate_stream(stream, base_probabilities, start)
            terms = self._compute_weights(examples) * examples.expert_probabilities
            probabilities[start : start + _BLOCK_SIZE] = total = terms.sum(axis=0)
            base_fractions[start : start + _BLOCK_SIZE] = terms[0] / total

        map_cancellable(score_block, range(0, len(stream.tokens), _BLOCK_SIZE))
        return probabilities, base_fractions

    def predict_last(
        self, stream: TokenStream, base_distribution: Float64Array
    ) -> tuple[Float64Array, float]:
        """Return the distribution of the last token of one document, and the weight of the method in it.

        ``stream.tokens`` extend the model's ids, and so index the distribution.
        """
        size = len(stream.tokens)
        block = self._experts.evaluate_block(stream, size - 1, size)
        examples = _collect_examples(self.mixture, stream.history[:, -1:].copy(), block, np.zeros(1))
        base_weight, *weights = self._compute_weights(examples)[:, 0]
        *cache_scales, topic_scale = np.divide(
            weights, block.totals[:, 0], np.zeros(len(weights)), where=block.totals[:, 0] > 0
        )
        position_weights = cache_scales @ block.last_cache_weights
        cached_tokens = stream.tokens[size - 1 - len(position_weights) : -1]
        distribution = sum_by_group(cached_tokens, position_weights, len(base_distribution))
        distribution[: len(base_distribution)] += base_weight * base_distribution
        if self.mixture.low_rank:
            distribution[self.mixture.low_rank.covered_words] += topic_scale * block.last_topic
        return distribution, float(base_weight)


def fit_adaptation_gate(folds: Sequence[tuple[Mixture, Events]]) -> Part:
    """Return the gate's arrays, fitted to each fold as one document, or none if the text is too short."""
    blocks: list[GateExamples] = []
    for mixture, events in folds:
        history, tokens, _ = events.slice_events(
            0, min(len(events.words), _MAX_TRAINING_EVENTS // len(folds))
        )
        words = np.where(mixture.counts.read_continuation_counts(tokens) > 0, tokens, np.int32(-1))
        stream = TokenStream(tokens, words, history, np.zeros(len(tokens), np.int64))
        evaluate = partial(
            Adapter(mixture).evaluate_stream, stream, mixture.score_events(history, words).probabilities
        )
        blocks += parallel_map(evaluate, range(0, len(tokens), _BLOCK_SIZE))
    if sum(len(block.event_weights) for block in blocks) < _MIN_TRAINING_EVENTS:
        return {}
    gate, _ = fit_gate(GateExamples.concatenate(blocks))
    return {GATE_PREFIX + name: array for name, array in gate.part.items()}
