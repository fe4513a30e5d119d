"""Rewrite the parts of a corpus that still contain removed documents, or their terms and ids."""

from dataclasses import replace

from eigenstream.models.documents.corpus import MAX_SEGMENT_BYTES, Corpus
from eigenstream.models.documents.statistics import CorpusStatistics, find_used_terms
from eigenstream.models.parts import PersistPart


def _erase_unused_terms_and_ids(corpus: Corpus) -> Corpus:
    if not corpus.totals.removed_count:
        return corpus
    vocabulary = corpus.vocabulary.erase_terms(~find_used_terms(corpus.vocabulary.get_all_totals()))
    statistics = CorpusStatistics(vocabulary, replace(corpus.totals, removed_count=0))
    return replace(corpus, statistics=statistics, id_index=corpus.id_index.erase_removed(corpus.segments))


def erase_removed(corpus: Corpus, persist_part: PersistPart) -> Corpus:
    """Return ``corpus`` without the text, ids or metadata of any removed document."""
    segments = tuple(
        segment if segment.tombstones is None else segment.compact_rows(corpus.settings, persist_part)
        for segment in corpus.segments
    )
    return replace(_erase_unused_terms_and_ids(corpus), segments=segments)


def compact_step(corpus: Corpus, first_sequence: int, persist_part: PersistPart) -> tuple[Corpus, int | None]:
    """Compact about one full segment's worth of the documents from ``first_sequence`` on.

    Also return the sequence number at which to continue, or None if the last segment was reached.
    """
    erased = corpus if first_sequence else _erase_unused_terms_and_ids(corpus)
    segments, rewritten_bytes, next_sequence = list(corpus.segments), 0, None
    for index, segment in enumerate(corpus.segments):
        if segment.needs_compaction and segment.span.last_sequence >= first_sequence:
            if rewritten_bytes >= MAX_SEGMENT_BYTES // 2:
                next_sequence = segment.span.first_sequence
                break
            segments[index] = segment.compact_rows(corpus.settings, persist_part)
            rewritten_bytes += segment.rewrite_bytes
    return replace(erased, segments=tuple(segments)), next_sequence
