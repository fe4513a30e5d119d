"""Reindex: derive a corpus again from its stored documents.

This one procedure serves a changed analyzer or language, and the recovery or export of a corrupt model.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from eigenstream.kernels.jit import BoolArray
from eigenstream.kernels.svd import CancellationCheck, never_cancel
from eigenstream.models.documents.analyzer import Analyzer, Detection, count_text_bytes
from eigenstream.models.documents.batch import VERBATIM, DocumentBatch
from eigenstream.models.documents.checksums import StoredDocuments, read_unverified
from eigenstream.models.documents.compressed_strings import StoredStrings
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.language import detect_language, sample_text
from eigenstream.models.documents.segment import Segment
from eigenstream.models.documents.statistics import CorpusTotals
from eigenstream.models.parts import CorruptState, PersistPart
from eigenstream.schemas.settings import AUTO_LANGUAGE

_DETECTION_INTERVAL = 0.25
"""The language is detected again when this fraction of the stored bytes has been written."""
_MAX_INLINE_REINDEX_BYTES = 1 << 20


def reindex_corpus(
    empty_corpus: Corpus,
    batches: Iterable[StoredDocuments],
    persist_part: PersistPart,
    check_cancelled: CancellationCheck,
) -> Corpus:
    """Count ``batches`` into ``empty_corpus``, whose clock and sequence must already cover them."""
    corpus = empty_corpus
    for documents in batches:
        check_cancelled()
        corpus = corpus.insert_documents(documents)
        segments = tuple(replace(segment, data=persist_part(segment.data)) for segment in corpus.segments)
        corpus = replace(corpus, segments=segments)
    return corpus


def iter_live_documents(corpus: Corpus, first_sequence: int = 0) -> Iterator[StoredDocuments]:
    """Yield each segment's live documents whose sequence number is at least ``first_sequence``."""
    for segment in corpus.segments:
        documents = segment.documents
        yield documents.read_primary_data(
            np.flatnonzero(segment.is_live & (documents.sequence >= first_sequence))
        )


def iter_intact_documents(state: CorruptState) -> Iterator[StoredDocuments]:
    """Yield each segment's live documents that are not corrupt."""
    for index in count():
        data_role, tombstones_role = f"data/{index}", f"tombstones/{index}"
        if data_role in state.intact_parts:
            segment = Segment(state.intact_parts[data_role])
            documents = segment.documents.read_primary_data(np.arange(segment.size))
            is_usable = np.ones(documents.batch.size, np.bool_)
        elif data_role not in state.corrupt_parts:
            return
        elif unverified := read_unverified(state.corrupt_parts[data_role]):
            documents, is_usable = unverified
        else:
            continue
        # Without its tombstones, a segment would restore deleted documents.
        if tombstones_role not in state.corrupt_parts:
            if tombstones := state.intact_parts.get(tombstones_role):
                is_usable &= ~np.isin(np.arange(len(is_usable)), tombstones["rows"])
            yield documents.take(np.flatnonzero(is_usable))


def describe_lost_documents(state: CorruptState) -> str | None:
    """Return a message with the number of unreadable documents in ``state``, or None if there are none."""
    document_count = CorpusTotals.from_state(state.scalar_state["corpus"]).document_count
    intact_count = sum(documents.batch.size for documents in iter_intact_documents(state))
    if intact_count == document_count:
        return None
    return f"{document_count - intact_count} of its {document_count} documents cannot be read"


def has_current_counts(
    corpus: Corpus, analyzer: Analyzer, check_cancelled: CancellationCheck, first_sequence: int = 0
) -> bool:
    """Return whether ``analyzer`` reproduces the counts of the live documents from ``first_sequence``."""
    if analyzer.language != corpus.analyzer.language:
        return False
    # With store false there is no text to count, and only an unrecorded stemmer version is ever updated.
    for segment in corpus.segments if corpus.settings.store else ():
        check_cancelled()
        rows = np.flatnonzero(segment.is_live & (segment.documents.sequence >= first_sequence))
        stored = segment.documents.take(rows)
        terms, indptr, columns, counts = analyzer.count_terms(stored.batch.bodies, stored.batch.flags)
        if not np.array_equal(indptr, stored.indptr):
            return False
        term_ids = corpus.vocabulary.find_ids(terms).take(columns)
        row_keys = np.repeat(np.arange(stored.batch.size) << 32, np.diff(indptr))
        order, stored_order = (
            np.argsort(row_keys + ids, kind="stable") for ids in (term_ids, stored.columns)
        )
        has_same_terms = np.array_equal(term_ids[order], stored.columns[stored_order])
        if not (has_same_terms and np.array_equal(counts[order], stored.counts[stored_order])):
            return False
    return True


def _adopt_analyzer(reindexed: Analyzer, current: Analyzer) -> Analyzer:
    """Return ``reindexed`` with what has changed in ``current`` since the reindex began."""
    is_auto = current.language_setting == AUTO_LANGUAGE
    return replace(
        reindexed,
        language_setting=current.language_setting,
        detection=(current.detection or reindexed.detection) if is_auto else None,
    )


def record_analyzer(current: Corpus, analyzer: Analyzer, first_sequence: int) -> Corpus:
    """Return ``current`` with ``analyzer``, which gives its documents before ``first_sequence`` their counts.

    If a later document's counts differ, ``current`` is unchanged, and so still needs a reindex.
    """
    if not has_current_counts(current, analyzer, never_cancel, first_sequence):
        return current
    analyzer = replace(analyzer, verbatim_stop_words=current.analyzer.verbatim_stop_words)
    return replace(current, analyzer=_adopt_analyzer(analyzer, current.analyzer))


def apply_later_writes(reindexed: Corpus, current: Corpus) -> Corpus:
    """Return ``reindexed`` with the writes that ``current`` has applied since the reindex began."""
    is_live = np.zeros(current.totals.sequence, np.bool_)
    for segment in current.segments:
        is_live[segment.documents.sequence[segment.is_live]] = True
    removed_rows = [np.flatnonzero(~is_live[segment.documents.sequence]) for segment in reindexed.segments]
    analyzer = _adopt_analyzer(reindexed.analyzer, current.analyzer)
    corpus = replace(reindexed, settings=current.settings, analyzer=analyzer).remove_rows(removed_rows)
    corpus = corpus.advance_counters(current.totals.clock, current.totals.sequence)
    for documents in iter_live_documents(current, reindexed.totals.sequence):
        corpus = corpus.insert_documents(documents)
    return corpus


def _count_body_bytes(corpus: Corpus) -> int:
    return sum(segment.documents.batch.bodies.offsets.item(-1) for segment in corpus.segments)


def _detect_corpus_language(corpus: Corpus, batch: DocumentBatch) -> Detection:
    """Detect the language of the text that ``corpus`` will have once ``batch`` is applied."""
    sources: list[tuple[StoredStrings, BoolArray]] = [(batch.bodies, batch.flags & VERBATIM == 0)]
    replaced_rows = corpus.group_rows_by_segment(corpus.find_locations(batch.ids))
    for segment, rows in zip(corpus.segments, replaced_rows, strict=True):
        is_text = segment.is_live & (segment.documents.batch.flags & VERBATIM == 0)
        is_text[rows] = False
        sources.append((segment.documents.batch.bodies, is_text))
    return Detection(detect_language(sample_text(sources), corpus.analyzer.target_language))


def select_analyzer(corpus: Corpus) -> Analyzer:
    """Return the analyzer with which to reindex ``corpus``."""
    analyzer = corpus.analyzer
    if analyzer.needs_detection:
        analyzer = replace(
            analyzer, detection=_detect_corpus_language(corpus, DocumentBatch.from_records([]))
        )
    return analyzer.to_installed()


def update_language(corpus: Corpus, batch: DocumentBatch, persist_part: PersistPart) -> Corpus:
    """Return ``corpus`` prepared for ``batch``, whose text may change the detected language.

    A small corpus is reindexed at once, so that ``batch`` is counted only in the new language. That
    changes the ``numbering`` of its terms. A larger one is left to the reindex in the background.
    """
    analyzer = corpus.analyzer
    if analyzer.language_setting != AUTO_LANGUAGE or not analyzer.stores_text:
        return replace(corpus, analyzer=replace(analyzer, detection=None)) if analyzer.detection else corpus
    if not (analyzer.detection and (text_bytes := count_text_bytes(batch))):
        return corpus
    stored_bytes = _count_body_bytes(corpus)
    if analyzer.detection.unsampled_bytes + text_bytes < _DETECTION_INTERVAL * stored_bytes:
        return corpus
    # The sample covers ``batch``, whose bytes are added again when it is inserted.
    analyzer = replace(analyzer, detection=_detect_corpus_language(corpus, batch).add_bytes(-text_bytes))
    if analyzer.target_language == analyzer.language or stored_bytes > _MAX_INLINE_REINDEX_BYTES:
        return replace(corpus, analyzer=analyzer)
    empty_corpus = Corpus.create_empty(corpus.settings, analyzer)
    totals = CorpusTotals(numbering=corpus.totals.numbering + 1)
    empty_corpus = replace(empty_corpus, statistics=replace(empty_corpus.statistics, totals=totals))
    empty_corpus = empty_corpus.advance_counters(corpus.totals.clock, corpus.totals.sequence)
    return reindex_corpus(empty_corpus, iter_live_documents(corpus), persist_part, never_cancel)
