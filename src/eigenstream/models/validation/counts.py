"""Validation of the untrusted state of pair and n-gram models."""

from dataclasses import replace

import numpy as np

from eigenstream.kernels import count_table
from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.csr import invert_indices, sum_by_group
from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.models.count_model.counts import KneserNeyCounts
from eigenstream.models.count_model.factors import SIDES
from eigenstream.models.count_model.mixture import Mixture, Smoothing
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.count_model.table import CountTable
from eigenstream.models.count_model.tuning import LogLosses
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.ngrams.adaptation import GATE_PREFIX
from eigenstream.models.ngrams.document_experts import EXPERT_COUNT
from eigenstream.models.pairs import PairModel
from eigenstream.models.pairs.one_pass import PROBE_COUNT
from eigenstream.models.parts import Part
from eigenstream.models.validation.bases import (
    MAX_UNIT_ENTRY,
    validate_fit,
    validate_vocabulary,
)
from eigenstream.models.validation.live_factors import validate_live_factors
from eigenstream.models.validation.ngram_text import validate_text_parts
from eigenstream.models.validation.part_validator import (
    ANY_LENGTH,
    MAX_EXACT_INTEGER,
    MAX_MAGNITUDE,
    PartValidator,
    is_at_most,
    is_close,
    require,
    require_at_most,
    require_equal,
    validate_scalar_fields,
)
from eigenstream.models.validation.recommender import validate_recommender

_MAX_COUNT = MAX_MAGNITUDE**0.5
_MAX_EVENT_LOSS = 700
"""In nats. A larger mean loss would overflow the perplexity."""
_MAX_LEFT_ENTRY, _MAX_RIGHT_ENTRY = 1e26, 1e8
"""Bounds on the low-rank vectors, whose products are summed in float32."""
_MAX_COEFFICIENT = 1e6
_MAX_PROBE = 100


def _validate_layer(layer: Part, word_count: int, previous_sequence_number: int) -> None:
    with PartValidator(layer, "a table") as arrays:
        keys = arrays.validate_ascending("keys", np.int64, 2**63)
        arrays.require_array(len(keys), "keys", "is empty")
        arrays.validate_equal("directory", count_table.build_key_directory(keys))
        columns = arrays.validate_indices("columns", ANY_LENGTH, np.int32, word_count)
        indptr = arrays.validate_offsets("indptr", len(keys), len(columns))
        # The row search reads the first entry of a row without a bounds check.
        arrays.require_array((indptr[1:] > indptr[:-1]).all(), "indptr", "has an empty row")
        is_ascending = columns[1:] > columns[:-1]
        is_ascending[indptr[1:-1] - 1] = True
        arrays.require_array(is_ascending.all(), "columns", "is not ascending within each row")
        arrays.validate_numbers("counts", columns.shape, max_value=_MAX_COUNT)
        summaries = arrays.validate_numbers("summaries", (None, count_table.SUMMARY_SIZE))
        arrays.validate_indices("summary_at", keys.shape, np.int32, len(summaries), first=-1)
        arrays.validate_numbers("census", (count_table.COUNTS_OF_COUNTS_SIZE,))
        arrays.validate_indices(
            "stamp", (1,), np.int64, MAX_EXACT_INTEGER, first=previous_sequence_number + 1
        )


def _validate_table(table: CountTable, word_count: int, is_signed: bool) -> None:
    sequence_number = 0
    for layer in table.layers:
        _validate_layer(layer, word_count, sequence_number)
        sequence_number = int(layer["stamp"][0])
    keys = table.list_keys()
    rows = table.read_rows(keys)
    summaries, histogram = (
        np.zeros((len(keys), count_table.SUMMARY_SIZE)),
        np.zeros(count_table.COUNTS_OF_COUNTS_SIZE),
    )
    count_table.update_summaries(
        rows.row_indices, np.zeros(len(rows.counts)), rows.counts, summaries, histogram
    )
    require_equal("the nonzero count in array 'census'", table.count_histogram[0], histogram[0])
    # Signed counts can cancel to rounding error, and no probability is computed from them.
    if not is_signed:
        require((rows.counts > 0).all(), "array 'counts' has a negative value")
        require(is_close(table.count_histogram, histogram), "array 'census' does not match the counts")
        require(
            is_close(table.read_summaries(keys), summaries), "array 'summaries' does not match the counts"
        )


def _validate_tables(counts: KneserNeyCounts, is_signed: bool) -> None:
    for table in counts.tables:
        _validate_table(table, counts.word_count, is_signed)
    require(not counts.levels[0].list_keys().any(), "the unigram table has a key other than 0")
    for distance, table in enumerate((counts.levels[1], *counts.skips), 1):
        nonzero_count = np.count_nonzero(counts.read_distance_rows(distance).counts)
        require_equal(f"the nonzero count at distance {distance}", table.nonzero_count, nonzero_count)
    if not is_signed:
        bigrams = counts.read_distance_rows(1)
        expected = sum_by_group(bigrams.columns, bigrams.counts.clip(max=1), counts.word_count)
        actual = counts.read_continuation_counts(counts.word_ids)
        require(is_close(actual, expected), "the continuation counts do not match the bigram counts")


def _validate_low_rank(part: Part, counts: KneserNeyCounts, weighting: str | None) -> None:
    # An unweighted row is divided by its total, so the noise in a row with a tiny total is unbounded.
    max_left_entry = float(np.finfo(np.float32).max) if weighting == "none" else _MAX_LEFT_ENTRY
    with PartValidator(part, "low_rank") as arrays:
        left = arrays.validate_numbers(
            "left", (counts.depth, None, None), np.float32, max_value=max_left_entry
        )
        depth, context_count, padded_rank = left.shape
        require_equal("the padded rank of array 'left'", padded_rank, round_up_to_lanes(padded_rank))
        arrays.require_array(context_count, "left", "has no rows")
        require_at_most("the row count of array 'left'", context_count, counts.context_count)
        word_count = len(arrays.validate_array("columns", ANY_LENGTH, np.int32))
        require_at_most("the length of array 'columns'", word_count, counts.word_count)
        covered_words = arrays.validate_ascending("words", np.int32, word_count)
        arrays.require_array(len(covered_words), "words", "is empty")
        arrays.validate_equal("columns", invert_indices(covered_words, word_count))
        arrays.validate_numbers(
            "right", (depth, len(covered_words), padded_rank), np.float32, max_value=_MAX_RIGHT_ENTRY
        )
        arrays.validate_numbers("weights", covered_words.shape, min_value=0, max_value=1)
        arrays.validate_numbers("sums", (depth, context_count), min_value=0, allow_nan=True)


def _list_gate_shapes(expert_count: int, feature_count: int, prefix: str = "") -> dict[str, tuple[int, ...]]:
    shapes = {"slopes": (expert_count, feature_count), "intercepts": (expert_count, 1)}
    shapes |= dict.fromkeys(("least", "most"), (feature_count, 1))
    return {prefix + name: shape for name, shape in shapes.items()}


def _validate_tuning(model: CountModel) -> None:
    depth, part = model.counts.depth, model.tuning.part
    shapes: dict[str, tuple[int, ...]] = {}
    if model.tuning.gate:
        require(model.low_rank, "part 'tuning' has a gate without part 'low_rank'")
        # Evaluating any one event gives the gate's numbers of experts and features.
        unknown_word = np.full(1, -1, np.int32)
        mixture = Mixture(model.counts, model.low_rank)
        outputs = mixture.evaluate_experts(np.tile(unknown_word, (depth, 1)), unknown_word)
        shapes |= _list_gate_shapes(len(outputs.prior_weights), len(outputs.gate_features))
        if model.tuning.exponents is not None:
            shapes["exponents"] = (2 + depth + (depth >= 2), 2 + min(depth, 2))
    if isinstance(model, NgramModel) and f"{GATE_PREFIX}slopes" in part:
        shapes |= _list_gate_shapes(1 + EXPERT_COUNT, EXPERT_COUNT + 2 * depth + 1, GATE_PREFIX)
    with PartValidator(part, "tuning") as arrays:
        for name, shape in shapes.items():
            arrays.validate_numbers(name, shape, max_value=_MAX_COEFFICIENT)
        if "smoothing" in part:
            arrays.validate_numbers("smoothing", (len(Smoothing._fields),), min_value=0, max_value=1)
            _, unknown_share, singleton_discount = model.tuning.smoothing
            arrays.require_array(unknown_share > 0, "smoothing", "gives unseen words no probability")
            arrays.require_array(singleton_discount < 1, "smoothing", "discounts all of a count of 1")


def _validate_losses(losses: LogLosses) -> None:
    validate_scalar_fields(losses, signed=("low_rank", "kneser_ney"))
    max_loss = max(abs(losses.low_rank), abs(losses.kneser_ney))
    require_at_most("the total log loss", max_loss, _MAX_EVENT_LOSS * losses.event_count)


def _validate_count_model(model: CountModel, context_count: int, word_count: int, is_signed: bool) -> None:
    """Validate the fields of ``CountModel`` against the sizes of the two sides' vocabularies."""
    counts = model.counts
    validate_scalar_fields(counts)
    validate_scalar_fields(model.tuning, signed=("event_count",) if is_signed else ())
    for losses in (model.running_losses, model.tuning.held_out_losses):
        _validate_losses(losses)
    shape = (counts.context_count, counts.word_count)
    require_at_most("the row count of the count tables", shape[0], context_count)
    require_at_most("the column count of the count tables", shape[1], word_count)
    if model.event_count and not is_signed:
        require_equal("the shape of the count tables", shape, (context_count, word_count))
    _validate_tables(counts, is_signed)
    require(
        is_at_most(model.reference_time, model.observations),
        f"field 'reference' is {model.reference_time}, expected at most {model.observations}",
    )
    validate_live_factors(model, (context_count, word_count), _MAX_COUNT)
    if model.supports_probabilities:
        nonzero_count = counts.levels[1].nonzero_count
        require(
            bool(model.event_count) == bool(nonzero_count),
            f"field 'events' is {model.event_count}, but the bigram table has {nonzero_count} entries",
        )
    if model.low_rank:
        _validate_low_rank(model.low_rank.part, counts, getattr(model.settings, "weighting", None))
    if model.tuning.part:
        _validate_tuning(model)


def validate_pair_model(model: PairModel) -> None:
    """Raise unless ``model`` is consistent and safe to pass to the kernels."""
    validate_scalar_fields(model, signed=("event_count",) if model.is_signed else ())
    validate_fit(model, 2)
    require(
        model.settings.weighting == "none" or not model.is_signed, "field 'signed' needs weighting 'none'"
    )
    for vocabulary in (model.left, model.right):
        # Without a half-life the clock is unused, and removals can set it back.
        clock = vocabulary.clock if model.decay.is_enabled else MAX_MAGNITUDE
        validate_vocabulary(replace(vocabulary, clock=clock), -MAX_MAGNITUDE if model.is_signed else 0)
    _validate_count_model(model, model.left.size, model.right.size, model.is_signed)
    validate_recommender(model)
    if model.strategy.stores_counts or model.fit.measured:
        require(model.sketches is None, "part 'sketches' is unexpected")
        return
    with PartValidator(model.sketches, "sketches") as arrays:
        for side, basis in zip(SIDES, model.live.base, strict=True):
            arrays.validate_numbers(side, (len(basis.vectors), PROBE_COUNT), max_value=_MAX_COUNT)
            if model.id_generation and f"{side}_probes" in (model.sketches or {}):
                probes = arrays.validate_numbers(f"{side}_probes", (None, PROBE_COUNT), max_value=_MAX_PROBE)
                require_at_most(f"the row count of array '{side}_probes'", len(probes), len(basis.vectors))


def _validate_sample(sample: Part, model: NgramModel) -> None:
    counts = model.counts
    with PartValidator(sample, "sample") as arrays:
        words = arrays.validate_indices("words", ANY_LENGTH, np.int32, counts.word_count)
        history = arrays.validate_indices(
            "history", (counts.depth, len(words)), np.int32, counts.word_count, first=-1
        )
        arrays.validate_indices("runs", words.shape, np.int32, 2**31)
        is_known = history >= 0
        arrays.require_array(len(words), "words", "is empty")
        is_contiguous = is_known[0].all() and (is_known[1:] <= is_known[:-1]).all()
        arrays.require_array(is_contiguous, "history", "has a gap at or after distance 1")
        if model.decay.is_enabled:
            arrays.validate_numbers("times", words.shape, min_value=0, max_value=model.observations)
            return
    # Tuning subtracts these events from the tables, which must therefore contain them.
    for table in counts.add_events(Events(history, words, -np.ones(len(words)))).tables:
        require(
            not table.layers or table.layers[-1]["counts"].min() >= 0,
            "part 'sample' has an event that the count tables lack",
        )


def validate_ngram_model(model: NgramModel) -> None:
    """Raise unless ``model`` is consistent and safe to pass to the kernels."""
    vocabulary = model.vocabulary
    validate_scalar_fields(model)
    validate_fit(model, 2)
    validate_vocabulary(vocabulary, 0)
    has_boundary_term = vocabulary.size and vocabulary.get_terms(np.zeros(1, np.int64)) == [""]
    require(has_boundary_term, "the first term is not the sentence boundary")
    if not model.decay.is_enabled:
        require_equal("field 'events'", model.event_count, model.word_frequencies.sum())
    require_at_most("field 'events'", model.event_count, 2**40 - 1)
    require_equal("the column count of the count tables", model.counts.word_count, vocabulary.size)
    _validate_count_model(model, vocabulary.size, vocabulary.size, is_signed=False)
    validate_text_parts(model)
    # The sample is optional, because recovery discards a corrupt one.
    if model.sample is not None:
        _validate_sample(model.sample, model)
    if model.count_vectors is not None:
        with PartValidator(model.count_vectors, "count_vectors") as arrays:
            row_count = len(arrays.validate_numbers("vectors", (None, None), max_value=MAX_UNIT_ENTRY))
            require_at_most("the row count of array 'vectors'", row_count, vocabulary.size)
