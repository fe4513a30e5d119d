"""Export of the Kneser-Ney part of an n-gram model as an ARPA file."""

import re
from collections.abc import Iterator
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.jit import Int32Matrix
from eigenstream.kernels.kneser_ney import compute_backoff
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.ngrams.model import NgramModel
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID

_HEADER_COMMENT = (
    "# The interpolated modified Kneser-Ney part of an Eigenstream model, without its low-rank part.\n"
    "# Percent-decoding gives each token as it was learned.\n"
)
_ESCAPE_PATTERN = re.compile(r"\A<(?:/?s|unk|UNK)>\Z|[\s\x00-\x1f\x7f]|%(?=[0-9A-Fa-f]{2})")
_CONTEXT_BATCH_SIZE = 1 << 10
_START_LOG_PROBABILITY = -99
"""The format's conventional log probability for the start marker, which is never predicted."""


def escape(token: str) -> str:
    """Percent-encode reserved spellings, white space, control characters and literal escape sequences."""
    return _ESCAPE_PATTERN.sub(lambda match: quote(match[0], safe=""), token)


def _format_backoff_weights(counts: KneserNeyCounts, ngrams: Int32Matrix) -> list[str]:
    """Format the back-off weight of each column of ``ngrams``, which has the last word first."""
    if len(ngrams) > counts.depth:
        return [""] * ngrams.shape[1]
    table, statistics = counts.levels[len(ngrams)], np.empty((3, ngrams.shape[1]))
    compute_backoff(table.read_summaries(hash_histories(ngrams)), table.discounts, statistics)
    return [f"\t{weight:.8g}" for weight in np.log10(statistics[2]).tolist()]


def _format_lines(counts: KneserNeyCounts, ngrams: Int32Matrix, spellings: NDArray[np.object_]) -> str:
    history = np.full((counts.depth, ngrams.shape[1]), -1, np.int32)
    history[: len(ngrams) - 1] = ngrams[1:]
    probabilities = Mixture(counts).score_events(history, ngrams[0]).probabilities
    log_probabilities = np.log10(probabilities).clip(max=0).tolist()
    words, ends_sentence = spellings[ngrams], ngrams[0] == BOUNDARY_ID
    words[0, ends_sentence] = "</s>"
    # Nothing follows the end marker, although it has the same id as the start marker.
    weights = _format_backoff_weights(counts, np.where(ends_sentence, np.int32(-1), ngrams))
    texts = map(" ".join, zip(*words[::-1].tolist(), strict=True))
    lines = zip(log_probabilities, texts, weights, strict=True)
    return "".join([f"{log_probability:.8g}\t{text}{weight}\n" for log_probability, text, weight in lines])


def _generate_sections(model: NgramModel) -> Iterator[str]:
    counts, vocabulary = model.counts, model.vocabulary
    spellings = np.array(["<s>", *map(escape, vocabulary.get_terms(np.arange(1, vocabulary.size)))], object)
    sizes = [level.nonzero_count for level in counts.levels]
    sizes[0] += len(["<s>", "<unk>"])
    size_lines = "".join(f"ngram {order}={size}\n" for order, size in enumerate(sizes, 1))
    yield f"{_HEADER_COMMENT}\\data\\\n{size_lines}"

    contexts = np.arange(vocabulary.size, dtype=np.int32)[None]
    yield f"\n\\1-grams:\n{np.log10(counts.unknown_probability):.8g}\t<unk>\t0\n"
    yield f"{_START_LOG_PROBABILITY}\t<s>{_format_backoff_weights(counts, contexts[:, :1].copy())[0]}\n"
    yield _format_lines(counts, contexts, spellings)
    # A table stores only the hashes of its contexts, so they are enumerated from the order below.
    for depth, level in enumerate(counts.levels[1:], 1):
        yield f"\n\\{depth + 1}-grams:\n"
        next_contexts = [np.zeros((depth + 1, 0), np.int32)]
        for start in range(0, contexts.shape[1], _CONTEXT_BATCH_SIZE):
            batch = contexts[:, start : start + _CONTEXT_BATCH_SIZE].copy()
            rows = level.read_rows(hash_histories(batch))
            ngrams = np.vstack([rows.columns, batch.take(rows.row_indices, axis=1)])
            yield _format_lines(counts, ngrams, spellings)
            if depth < counts.depth:
                next_contexts.append(ngrams.compress(ngrams[0] != BOUNDARY_ID, axis=1))
        contexts = np.hstack(next_contexts)
    yield "\n\\end\\\n"


def export_arpa(model: NgramModel) -> Iterator[str]:
    """Return the file in chunks. Memory is proportional to the n-grams of the second-highest order.

    A model with deletions that await compaction is first compacted in memory.
    """
    if not model.counts.nonzero_count:
        raise InvalidInputError("the model has no n-grams to export; send it sentences", code="model_empty")
    return _generate_sections(model.erase_removed())
