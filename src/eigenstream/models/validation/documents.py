"""Validate the state of a documents model."""

from dataclasses import replace

import numpy as np
from pydantic_core import from_json

from eigenstream.kernels.jit import Matrix
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.kernels.term_statistics import (
    DOCUMENTS,
    INDEXED,
    STATISTIC_COUNT,
    compute_row_lengths,
    compute_term_statistics,
)
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.batch import INDEX, LEARN, VERBATIM, DocumentBatch, decode_content
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.packing import pack_rows
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.segment_documents import CountedDocuments
from eigenstream.models.documents.statistics import find_used_terms
from eigenstream.models.live_basis import LiveBasis, split_basis
from eigenstream.models.record_encoder import validate_nonnegative
from eigenstream.models.validation.analyzer import validate_analyzer
from eigenstream.models.validation.bases import (
    validate_basis,
    validate_fit,
    validate_steps,
    validate_vocabulary,
)
from eigenstream.models.validation.packing import validate_column_codes, validate_compressed_bodies
from eigenstream.models.validation.part_validator import (
    ANY_LENGTH,
    MAX_MAGNITUDE,
    PartValidator,
    is_at_most,
    require,
    require_at_most,
    require_equal,
    validate_scalar_fields,
)
from eigenstream.models.validation.search_index import validate_postings, validate_projection
from eigenstream.schemas.documents import Content, encode_metadata
from eigenstream.schemas.fields import MAX_FEATURE, MIN_FEATURE

_COUNT_DTYPES = (np.uint8, np.uint16, np.uint32, np.uint64, np.float64)
_MAX_NORMALIZED_EIGENVALUE = 1e15
"""Normalized rows are learned in float32, and no eigenvalue is much above the number of rows."""


def _validate_json(batch: DocumentBatch, role: str, weighting: str) -> None:
    """Validate metadata and verbatim bodies, which queries parse and tokenise without further checks."""
    texts = deduplicate_strings(batch.metadata)[0]
    for index in range(texts.size):
        metadata = from_json(texts.get_bytes(index) or b"{}")
        require(isinstance(metadata, dict), f"part {role!r} has metadata that is not a JSON object")
        encode_metadata(metadata)  # Raises for NaN and infinite numbers.
    for row in np.flatnonzero(batch.flags & VERBATIM).tolist():
        content = Content(**decode_content(batch.bodies.get_bytes(row), VERBATIM))
        require(content.form_count, f"row {row} of part {role!r} has neither tokens nor features")
        validate_nonnegative(content.features, weighting)


def _validate_data(segment: Segment, role: str, corpus: Corpus) -> DocumentBatch:
    """Validate the ``data`` part of ``segment``, and return its documents."""
    settings, totals = corpus.settings, corpus.totals
    with PartValidator(segment.data, role) as validator:
        flags = validator.validate_indices("flags", ANY_LENGTH, np.uint8, (LEARN | INDEX | VERBATIM) + 1)
        row_count = len(flags)
        validator.require_array(row_count, "flags", "is empty, expected at least one document")
        validator.require_array(
            settings.store or (flags & (LEARN | INDEX) == LEARN).all(),
            "flags",
            "marks a document as indexed or not learned, but store is false",
        )
        is_sealed = settings.store and not segment.is_transient
        ids, metadata = (validator.validate_strings(name, row_count) for name in ("ids", "metadata"))
        is_compressed = is_sealed and "bodies" not in segment.data
        bodies = (
            validate_compressed_bodies(validator, role, row_count)
            if is_compressed
            else validator.validate_strings("bodies", row_count)
        )
        sequence = validator.validate_ascending("sequence", np.int64, totals.sequence, (row_count,))
        insertion_clock = validator.validate_indices("born", (row_count,), np.int64, totals.clock + 1)
        columns = (
            validate_column_codes(validator, corpus.vocabulary.size)
            if is_sealed and "columns" not in segment.data
            else validator.validate_indices("columns", ANY_LENGTH, np.int32, corpus.vocabulary.size)
        )
        indptr = validator.validate_offsets("indptr", row_count, len(columns))
        min_count = -MAX_FEATURE if settings.weighting == "none" else 0
        counts = validator.validate_numbers(
            "counts", columns.shape, *_COUNT_DTYPES, min_value=min_count, max_value=MAX_FEATURE
        )
        counts = counts.astype(np.float64)
        validator.require_array(
            (np.abs(counts) >= MIN_FEATURE).all(), "counts", f"has a magnitude below {MIN_FEATURE}"
        )
        validator.validate_array("lengths", (row_count,), np.float32)
        batch, lengths = DocumentBatch(ids, bodies, metadata, flags), compute_row_lengths(indptr, counts)
        documents = CountedDocuments(batch, sequence, insertion_clock, lengths, indptr, columns, counts)
        rebuilt = Segment.from_documents(documents, settings)
        expected_arrays = dict(rebuilt.data)
        if is_sealed and not {"columns", "cells"} <= segment.data.keys():
            expected_arrays = pack_rows(expected_arrays, settings.weighting)
        if is_compressed:
            # Frames are not compared, because they vary with the version of the compressor.
            del expected_arrays["bodies"]
        for name, expected in expected_arrays.items():
            # Format 1 has no checksums.
            if name != "checksums" or name in segment.data:
                validator.validate_equal(name, expected)
        if is_sealed:
            validate_postings(validator, segment)
    return batch


def _validate_segment(segment: Segment, index: int, corpus: Corpus, rank: int) -> None:
    batch = _validate_data(segment, f"data/{index}", corpus)
    if not corpus.settings.store:
        require(
            segment.tombstones is None and segment.projection is None,
            f"segment {index} has tombstones or a projection, but store is false",
        )
        return
    _validate_json(batch, f"data/{index}", corpus.settings.weighting)
    if not segment.is_transient:
        validate_projection(segment, f"projection/{index}", rank)
    if segment.tombstones is not None:
        with PartValidator(segment.tombstones, f"tombstones/{index}") as validator:
            rows = validator.validate_ascending("rows", np.int64, segment.size)
            validator.require_array(len(rows) < segment.size, "rows", "lists every row of its segment")


def _recount_term_totals(corpus: Corpus) -> Matrix:
    """Return the totals of every term over the live rows of ``corpus``, without decay."""
    term_count = corpus.vocabulary.size
    totals = np.zeros((STATISTIC_COUNT, term_count))
    for segment in corpus.segments:
        documents = segment.documents
        csr_arrays = documents.indptr, documents.columns, documents.counts.astype(np.float64)
        totals += compute_term_statistics(
            *csr_arrays, segment.is_learned, np.ones(segment.size), segment.is_searchable, term_count
        )
    return totals


def _validate_totals(model: DocumentModel) -> None:
    """Compare the totals with the segments. Removals subtract from them, and training divides by them."""
    corpus, totals, fit = model.corpus, model.corpus.totals, model.index.fit
    stored, recounted = corpus.vocabulary.get_all_totals(), _recount_term_totals(corpus)
    live_count = learned_count = indexed_count = fitted_count = 0
    for segment in corpus.segments:
        live_count += segment.is_live.sum()
        indexed_count += segment.is_searchable.sum()
        learned_count += segment.is_learned.sum()
        fitted_count += (segment.is_learned & (segment.documents.sequence < fit.seen.sequence)).sum()
    require_equal("corpus.terms", totals.term_count, find_used_terms(stored).sum())
    require_equal("corpus.indexed", totals.indexed_count, indexed_count)
    max_learned_count = min(totals.change_count, totals.clock, totals.document_count)
    require_at_most("corpus.learned", totals.learned_count, max_learned_count)
    has_decay = bool(corpus.settings.half_life)
    if has_decay:
        require(
            is_at_most(totals.weight, totals.learned_count),
            f"corpus.weight is {totals.weight}, expected at most {totals.learned_count}",
        )
    else:
        require_equal("corpus.weight", totals.weight, totals.learned_count)
    require(
        np.array_equal(stored[INDEXED], recounted[INDEXED]),
        "a term's count of indexed documents differs from that in the segments",
    )
    fitted_name = "the number of rows before fit.seen.sequence"
    if corpus.settings.store or fit.measured:
        require_equal("corpus.held", totals.document_count, live_count)
        require_equal("corpus.learned", totals.learned_count, learned_count)
        require(
            np.array_equal(stored[DOCUMENTS], recounted[DOCUMENTS]),
            "a term's count of learned documents differs from that in the segments",
        )
        require_at_most(fitted_name, fitted_count, fit.seen.changes if has_decay else fit.seen.observations)
    else:
        require_equal("the number of pending rows", live_count, totals.change_count - fit.seen.changes)
        require_equal(fitted_name, fitted_count, 0)
        require(
            (stored[DOCUMENTS] >= recounted[DOCUMENTS]).all(),
            "a term's count of learned documents is below that in the pending rows",
        )
    if not corpus.settings.store:
        require_equal("corpus.changes", totals.change_count, totals.sequence)
        require_equal("corpus.learned", totals.learned_count, totals.sequence)
        require_equal("corpus.held", totals.document_count, totals.sequence)
        require_equal("corpus.removed", totals.removed_count, 0)
        require_equal("fit.seen.changes", fit.seen.changes, fit.seen.sequence)


def _validate_id_index(corpus: Corpus) -> None:
    for index, level in enumerate(corpus.id_index.levels):
        with PartValidator(level, f"id_index/{index}") as validator:
            hashes = validator.validate_array("hashes", ANY_LENGTH, np.int32)
            validator.require_array((hashes[1:] >= hashes[:-1]).all(), "hashes", "is not sorted")
            [stop] = validator.validate_indices("stop", (1,), np.int64, corpus.totals.sequence + 1)
            validator.validate_indices("sequences", hashes.shape, np.int64, stop)


def _validate_bases(model: DocumentModel) -> None:
    settings, totals, live, term_count = (
        model.settings,
        model.corpus.totals,
        model.live,
        model.corpus.vocabulary.size,
    )
    for fit in (model.index.fit, live.fit):
        validate_fit(model, 1, _MAX_NORMALIZED_EIGENVALUE if settings.normalize else MAX_MAGNITUDE, fit)
    require_equal("live.fit.rank", live.fit.rank, model.index.fit.rank)
    for name, value, upper_bound in [
        ("clock", live.clock, totals.clock),
        ("corrected", live.corrected_changes, totals.change_count),
        ("estimated", live.estimated_changes, totals.change_count),
    ]:
        require(
            type(value) is int and 0 <= value <= upper_bound,
            f"live.{name} is {value!r:.100}, expected an integer from 0 to {upper_bound}",
        )
    validate_basis(model.index.basis, term_count, settings.random_indexing)
    base, steps = split_basis(live.basis)
    # The eigenvalues are those after the steps, which can outnumber the vectors before them.
    validate_basis(
        replace(base, eigenvalues=np.zeros(0)) if steps else base, term_count, settings.random_indexing
    )
    if isinstance(live.basis, LiveBasis):
        validate_steps(live.basis, term_count, live.clock)


def validate_document_model(model: DocumentModel) -> None:
    corpus, settings = model.corpus, model.settings
    validate_scalar_fields(corpus.totals)
    validate_analyzer(corpus.analyzer)
    validate_vocabulary(corpus.vocabulary)
    _validate_bases(model)
    last_sequence = -1
    for index, segment in enumerate(corpus.segments):
        _validate_segment(segment, index, corpus, model.index.basis.effective_rank)
        first_sequence = segment.span.first_sequence
        require(
            first_sequence > last_sequence,
            f"segment {index} starts at sequence number {first_sequence}, expected above {last_sequence}",
        )
        last_sequence = segment.span.last_sequence
    _validate_id_index(corpus)
    if settings.store and corpus.segments:
        ids = StringArray.concatenate(
            [segment.documents.batch.ids.take(np.flatnonzero(segment.is_live)) for segment in corpus.segments]
        )
        require_equal("the number of distinct document ids", deduplicate_strings(ids)[0].size, ids.size)
        require((corpus.find_locations(ids) >= 0).all(), "the parts 'id_index' lack a document")
    _validate_totals(model)
