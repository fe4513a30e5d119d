"""Deletion of sentences: which of them a model has, and their exact subtraction."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.csr import map_indices
from eigenstream.kernels.jit import Float64Array, Int32Array
from eigenstream.kernels.sentences import build_histories
from eigenstream.models.ngrams.sample import hash_events, number_occurrences, remove_sentences
from eigenstream.models.ngrams.sentence_index import compute_sentence_keys
from eigenstream.models.ngrams.text import DELETED_BODIES, EncodedPassages
from eigenstream.models.ngrams.tokenizer import TokenizedText
from eigenstream.models.parts import Part

if TYPE_CHECKING:
    from eigenstream.models.ngrams.model import NgramModel


class _Removal(NamedTuple):
    text: TokenizedText
    term_ids: Int32Array
    events: Events
    """One for each token, with the weight 1."""
    weights: Float64Array
    """What each sentence counts now, or 0 if the model has no copy of it beyond those listed earlier."""


def is_deletion(batch: Part) -> bool:
    return DELETED_BODIES in batch


def _plan_removal(model: "NgramModel", passages: EncodedPassages) -> _Removal:
    text = model.tokenizer.split_encoded(passages)
    term_ids = model.vocabulary.find_ids(text.terms)
    words = map_indices(term_ids, text.tokens)
    history = build_histories(words, model.counts.depth, text.indptr[:0])
    events = Events(history, words, np.ones(len(words)))
    if model.sentence_index:
        copy_counts, totals = model.sentence_index.get_totals(keys := compute_sentence_keys(text))
        weights = (number_occurrences(keys) <= copy_counts) * totals / copy_counts.clip(1)
        return _Removal(text, term_ids, events, weights)
    # Without an index, a sentence counts as present if each of its n-grams is.
    counts = model.counts.read_raw_counts(history, words) * model.table_decay_factor
    event_weights = counts / number_occurrences(hash_events(history, words))
    weights = np.minimum.reduceat(event_weights, text.sentence_offsets[:-1]).clip(max=1)
    return _Removal(text, term_ids, events, weights if model.decay.is_enabled else np.floor(weights))


def validate_deletion(model: "NgramModel", passages: EncodedPassages) -> None:
    """Raise unless ``model`` has each sentence as often as ``passages`` do."""
    text, _, _, weights = _plan_removal(model, passages)
    if weights.all():
        return
    start, stop = text.sentence_offsets[weights.argmin() :][:2]
    separator = "" if model.tokenizer.by_character else " "
    sentence = separator.join(map(text.spellings.text, text.tokens[start : stop - 1][:100].tolist()))
    raise InvalidInputError(
        f"record {text.indptr.searchsorted(start, 'right')} has the sentence {sentence!r:.200}, which was "
        "never sent or is already deleted; nothing was deleted",
        code="sentence_not_found",
    )


def delete_sentences(model: "NgramModel", passages: EncodedPassages) -> "NgramModel":
    """Return ``model`` without those sentences of ``passages`` that it has."""
    text, term_ids, events, weights = _plan_removal(model, passages)
    index, is_present = model.sentence_index, weights > 0
    event_weights = (weights / model.table_decay_factor).repeat(np.diff(text.sentence_offsets))
    events = events._replace(weights=event_weights).take(event_weights > 0)
    sentence_count = int(is_present.sum())
    model = replace(
        model,
        sample=remove_sentences(model.sample, events),
        deletion_count=model.deletion_count + 1,
        spellings=model.spellings.add_text(text, term_ids, -weights),
        sentence_index=index
        and index.add_sentences(compute_sentence_keys(text)[is_present], -weights[is_present]),
    ).subtract_events(events, sentence_count, sentence_count)
    # Without counts, the distribution is uniform over all ids, so none of them may be unused.
    return model if model.counts.nonzero_count else model.erase_removed()
