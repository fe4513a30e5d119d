"""A bounded sample of the stream, from which events are held out to fit the mixing weights.

The sample consists of long runs of text. Isolated tokens would share their topics with text that
remains in the counts, which would bias the weights towards the longest n-grams.

Recovery discards a corrupt sample, so a model's sample can be absent or short until writes refill it.
"""

from collections.abc import Iterator

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import extend_keys, hash_histories
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int32Matrix, Int64Array
from eigenstream.kernels.sentences import hash_sentences
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.tuning import MAX_HELD_OUT_EVENTS, plan_folds
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID
from eigenstream.models.parts import Part

_RUN_LENGTH = 2048
_MAX_RUNS = MAX_HELD_OUT_EVENTS // _RUN_LENGTH
_MAX_AGE_HALF_LIVES = 2


def update_sample(
    sample: Part | None, events: Events, start: int, seed: int, times: Float64Array | None = None
) -> Part | None:
    """Return ``sample`` updated with ``events``, which begin at the stream position ``start``.

    The runs whose indices have the lowest hashes are retained. With a half-life, each event has its
    time of arrival in ``times``.
    """
    stop = start + len(events.words)
    old_runs = sample["runs"] if sample else np.zeros(0, np.int32)
    new_runs = np.arange(start // _RUN_LENGTH, -(-stop // _RUN_LENGTH), dtype=np.int32)
    runs = np.union1d(old_runs, new_runs)
    runs = runs[np.argsort(extend_keys(np.full(len(runs), seed), runs))[:_MAX_RUNS]]
    run_starts = np.intersect1d(runs, new_runs)[:, None] * np.int64(_RUN_LENGTH)
    positions = (run_starts + np.arange(_RUN_LENGTH)).ravel()
    positions = positions[(positions >= start) & (positions < stop)]
    if not len(positions):
        return sample
    history, words, _ = events.take(positions - start)
    added = {"history": history, "words": words, "runs": (positions // _RUN_LENGTH).astype(np.int32)}
    if times is not None:
        added["times"] = times[positions - start]
    if sample is None:
        return added
    # A deletion moves the stream position back, so a run can receive more than ``_RUN_LENGTH`` events.
    retained = np.flatnonzero(np.isin(old_runs, runs))
    retained = retained[max(len(retained) + len(words) - MAX_HELD_OUT_EVENTS, 0) :]
    return {
        name: np.concatenate([sample[name].take(retained, axis=-1), added[name]], axis=-1) for name in added
    }


def _select_events(sample: Part, is_selected: BoolArray) -> Part | None:
    if is_selected.all():
        return sample
    if not is_selected.any():
        return None
    return {name: array.compress(is_selected, axis=-1) for name, array in sample.items()}


def update_recent_sample(
    sample: Part | None,
    events: Events,
    start: int,
    seed: int,
    times: Float64Array,
    reference_time: float,
    half_life: float,
) -> Part | None:
    """Run ``update_sample`` without the events that are too old at ``reference_time`` to tune on."""
    min_time = reference_time - _MAX_AGE_HALF_LIVES * half_life
    sample = sample and _select_events(sample, sample["times"] >= min_time)
    first = int(times.searchsorted(min_time))
    return update_sample(sample, events.slice_events(first, len(times)), start + first, seed, times[first:])


def number_occurrences(keys: Int64Array) -> Float64Array:
    """Return 1 for the first occurrence of each of ``keys``, 2 for the second, and so on."""
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty(len(keys))
    occurrences[order] = np.arange(1, len(keys) + 1) - keys[order].searchsorted(keys[order])
    return occurrences


def hash_events(history: Int32Matrix, words: Int32Array) -> Int64Array:
    # Adding 1 makes the padding of a short history an ordinary symbol.
    return extend_keys(hash_histories(history + 1), words)


def _match_sentences(words: Int32Array, deleted_words: Int32Array) -> BoolArray:
    """Mark the first k copies in ``words`` of each sentence that ``deleted_words`` has k times."""
    term_keys = np.arange(max(words.max(initial=0), deleted_words.max()) + 1, dtype=np.int64)
    keys, deleted_keys = hash_sentences(term_keys, words), np.sort(hash_sentences(term_keys, deleted_words))
    deleted_counts = deleted_keys.searchsorted(keys, "right") - deleted_keys.searchsorted(keys)
    return np.asarray(number_occurrences(keys) <= deleted_counts)


def remove_sentences(sample: Part | None, deleted: Events) -> Part | None:
    """Return ``sample`` without the sentences that make up ``deleted``.

    A sentence must go whole: its n-grams that other sentences share would still spell most of it.
    A fragment at either end of a run is removed if each of its events is in ``deleted``.
    """
    if sample is None or not len(deleted.words):
        return sample
    history, words = sample["history"], sample["words"]
    follows_gap = (history[0, 1:] != words[:-1]) | ~np.isin(np.diff(sample["runs"]), (0, 1))
    starts = np.flatnonzero(np.append(True, follows_gap) | (history[0] == BOUNDARY_ID))
    lengths = np.diff(starts, append=len(words))
    is_complete = (history[0, starts] == BOUNDARY_ID) & (words[starts + lengths - 1] == BOUNDARY_ID)
    is_deleted_event = np.isin(hash_events(history, words), hash_events(deleted.history, deleted.words))
    is_removed = np.logical_and.reduceat(is_deleted_event, starts)
    is_removed[is_complete] = _match_sentences(words[is_complete.repeat(lengths)], deleted.words)
    return _select_events(sample, ~is_removed.repeat(lengths))


def restrict_sample(sample: Part | None, counts: KneserNeyCounts) -> Part | None:
    """Return ``sample`` with no more occurrences of each event than ``counts`` has."""
    if sample is None:
        return None
    history, words = sample["history"], sample["words"]
    occurrences = number_occurrences(hash_events(history, words))
    min_weight = 2.0**-_MAX_AGE_HALF_LIVES if "times" in sample else 1
    return _select_events(sample, occurrences * min_weight <= counts.read_raw_counts(history, words))


def renumber_sample(sample: Part | None, renumbering: Renumbering) -> Part | None:
    """Return the events of ``sample`` that ``renumbering`` retains, with their new ids."""
    if sample is None or renumbering.is_identity:
        return sample
    # The weights carry each event's index through the mapping.
    events = renumbering.map_events(
        Events(sample["history"], sample["words"], np.arange(len(sample["words"]), dtype=float))
    )
    selected = _select_events(sample, np.isin(np.arange(len(sample["words"])), events.weights))
    return selected and {**selected, "history": events.history, "words": events.words}


def count_folds(sample: Part | None, event_count: float) -> int:
    """Return the number of folds that ``sample`` can supply to a model of ``event_count`` events.

    A short sample supplies fewer than planned, and none if it is at most half a fold: weights fitted to
    so few events would be worse than those that the model already has.
    """
    if sample is None:
        return 0
    fold_count, fold_size = plan_folds(event_count)
    return min(fold_count, round(len(sample["words"]) / fold_size))


def generate_folds(sample: Part, weights: Float64Array, event_count: float) -> Iterator[Events]:
    """Yield evenly spaced ranges of ``sample`` and its ``weights``, for ``event_count`` events in all."""
    events = Events(sample["history"], sample["words"], weights)
    fold_count, (_, fold_size) = count_folds(sample, event_count), plan_folds(event_count)
    for fold_index in range(fold_count):
        start = len(events.words) * fold_index // fold_count
        yield events.take(slice(start, start + int(fold_size)))
