"""Scoring of texts, with the results as arrays."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from eigenstream.kernels.csr import concatenate_offsets, lengths_to_offsets, map_indices
from eigenstream.kernels.jit import Float64Array, Int32Array, Int64Array
from eigenstream.kernels.sentences import build_histories
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.kernels.thread_pool import split_range
from eigenstream.models.cancellation import map_cancellable
from eigenstream.models.ngrams import text
from eigenstream.models.ngrams.document_experts import TokenStream
from eigenstream.models.ngrams.model import NgramModel
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID
from eigenstream.schemas.predictions import PredictionQuery, SentenceList

_WORK_PER_BYTE = 128

ScoredInput = text.Passage | SentenceList


def compute_perplexity(log10_probabilities: Float64Array) -> float | None:
    """Return the perplexity, or None if ``log10_probabilities`` is empty."""
    return float(10 ** -log10_probabilities.mean()) if len(log10_probabilities) else None


class TextScores(NamedTuple):
    """Scores whose last four fields have an entry for each token. Input ``i`` starts at ``indptr[i]``."""

    terms: StringArray
    indptr: Int64Array
    tokens: Int32Array
    """Indices into ``terms``. Term 0 is empty, and ends a sentence."""
    log10_probabilities: Float64Array
    orders: Int64Array
    """The length of the longest matching n-gram, or 0 for an unknown word."""
    low_rank_shares: Float64Array

    @property
    def totals(self) -> Float64Array:
        """The log10 probability of each input."""
        totals, is_nonempty = np.zeros(len(self.indptr) - 1), np.diff(self.indptr) > 0
        totals[is_nonempty] = np.add.reduceat(self.log10_probabilities, self.indptr[:-1][is_nonempty])
        return totals

    @property
    def perplexity(self) -> float | None:
        return compute_perplexity(self.log10_probabilities)

    @classmethod
    def concatenate(cls, blocks: Sequence["TextScores"]) -> "TextScores":
        if len(blocks) == 1:
            return blocks[0]
        terms, indptrs, tokens, *columns = zip(*blocks, strict=True)
        first_indices = lengths_to_offsets([block_terms.size for block_terms in terms]).astype(np.int32)
        shifted = [
            indices + first * (indices != BOUNDARY_ID)
            for indices, first in zip(tokens, first_indices, strict=False)
        ]
        return cls(
            StringArray.concatenate(terms),
            concatenate_offsets(indptrs),
            *map(np.concatenate, (shifted, *columns)),
        )


def _group_passages(inputs: Sequence[ScoredInput]) -> tuple[Sequence[text.Passage], Int64Array]:
    """Return the passages of ``inputs``, and the offset among them of each input."""
    if SentenceList not in set(map(type, inputs)):
        return cast(Sequence[text.Passage], inputs), np.arange(len(inputs) + 1)
    groups = [item.sentences if isinstance(item, SentenceList) else [item] for item in inputs]
    return list(chain.from_iterable(groups)), lengths_to_offsets(list(map(len, groups)))


def _score_block(
    model: NgramModel,
    passages: text.EncodedPassages,
    offsets: Int64Array,
    options: PredictionQuery,
    eos: bool,
    adapt: bool,
) -> TextScores:
    terms, _, indptr, tokens = model.tokenizer.split_encoded(passages)
    indptr, words = indptr[offsets], map_indices(model.vocabulary.find_ids(terms), tokens)
    history = build_histories(words, model.counts.depth, indptr[:0] if options.bos else indptr)
    values, orders, low_rank_shares = model.get_predictor(options).score_events(history, words)
    if adapt:
        starts = indptr[:-1].repeat(np.diff(indptr))
        stream = TokenStream(deduplicate_strings(terms)[1][tokens], words, history, starts)
        values, base_fractions = model.adapter.score_stream(stream, values)
        low_rank_shares *= base_fractions
    # np.log is twice as fast as np.log10.
    columns: list[Any] = [
        tokens,
        np.multiply(np.log(values, out=values), 1 / np.log(10), out=values),
        orders,
        low_rank_shares,
    ]
    if not eos:
        is_nonempty = np.diff(indptr) > 0
        columns = [np.delete(column, indptr[1:][is_nonempty] - 1) for column in columns]
        indptr = indptr - lengths_to_offsets(is_nonempty)
    return TextScores(terms, indptr, *columns)


def score_texts(
    model: NgramModel,
    inputs: Sequence[ScoredInput],
    options: PredictionQuery = PredictionQuery(),  # noqa: B008 (the query is immutable)
    eos: bool = True,
    adapt: bool = False,
    encode_passages: Callable[[Sequence[text.Passage]], text.EncodedPassages] = text.encode_passages,
) -> TextScores:
    """Score every token of ``inputs``. With ``adapt``, each input is a document that the model adapts to.

    ``options.bos`` and ``eos`` apply to the two ends of an input. Sentence boundaries within it are
    always marked. ``encode_passages`` may enforce a limit of size.
    """
    passages, offsets = _group_passages(inputs)
    bodies, is_verbatim = encode_passages(passages)
    byte_ranges = split_range(len(bodies.data), _WORK_PER_BYTE * len(bodies.data))
    starts = (
        bodies.offsets[offsets[:-1]].searchsorted([byte_range.start for byte_range in byte_ranges]).tolist()
    )

    def score_inputs(bounds: tuple[int, int]) -> TextScores:
        block_offsets = offsets[bounds[0] : bounds[1] + 1]
        span = slice(int(block_offsets[0]), int(block_offsets[-1]))
        block = text.EncodedPassages(bodies.slice_strings(span), is_verbatim[span])
        return _score_block(model, block, block_offsets - span.start, options, eos, adapt)

    return TextScores.concatenate(map_cancellable(score_inputs, pairwise([*starts, len(inputs)])))
