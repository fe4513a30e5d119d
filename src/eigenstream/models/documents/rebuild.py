"""Derive a corpus and its basis again from stored documents, after a new analyzer or corruption."""

from collections.abc import Iterable
from typing import NamedTuple

from eigenstream.kernels.svd import (
    CancellationCheck,
)
from eigenstream.models.documents import reindex
from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.models.documents.checksums import StoredDocuments
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.refinement import (
    apply_refinement,
    build_refinement,
    project_segments,
)
from eigenstream.models.documents.statistics import CorpusTotals
from eigenstream.models.documents.strategies import get_strategy
from eigenstream.models.documents.trained_corpus import TrainedCorpus
from eigenstream.models.parts import CorruptState, PersistPart
from eigenstream.schemas.settings import DocumentSettings


class ReindexResult(NamedTuple):
    """The result of ``compute_refinement`` for a model whose analyzer is out of date."""

    rebuilt: TrainedCorpus | None
    """None if no stored term changes, so that only ``analyzer`` needs recording."""
    analyzer: Analyzer
    sequence: int
    """The sequence number at which the reindex began."""


def _train_on_documents(
    empty_corpus: Corpus,
    totals: CorpusTotals,
    batches: Iterable[StoredDocuments],
    persist_part: PersistPart,
    check_cancelled: CancellationCheck,
) -> TrainedCorpus:
    """Count and learn ``batches``, at the clock and sequence number of ``totals``."""
    corpus = empty_corpus.advance_counters(totals.clock, totals.sequence)
    corpus = reindex.reindex_corpus(corpus, batches, persist_part, check_cancelled)
    untrained = TrainedCorpus.create_untrained(corpus)
    if not corpus.totals.change_count:
        return untrained._replace(corpus=project_segments(corpus, untrained.live.basis, persist_part))
    update = get_strategy(corpus.settings).refine_basis(untrained.training_input, check_cancelled)
    refinement = build_refinement(untrained.training_input, update, persist_part)
    return apply_refinement(refinement, untrained, persist_part)


def compute_reindex(
    corpus: Corpus, persist_part: PersistPart, check_cancelled: CancellationCheck
) -> ReindexResult:
    """Rebuild ``corpus`` with the installed analyzer, unless that gives the same counts."""
    analyzer, rebuilt = reindex.select_analyzer(corpus), None
    if not reindex.has_current_counts(corpus, analyzer, check_cancelled):
        empty_corpus = Corpus.create_empty(corpus.settings, analyzer)
        batches = reindex.iter_live_documents(corpus)
        rebuilt = _train_on_documents(empty_corpus, corpus.totals, batches, persist_part, check_cancelled)
    return ReindexResult(rebuilt, analyzer, corpus.totals.sequence)


def rebuild_from_intact(
    settings: DocumentSettings,
    state: CorruptState,
    persist_part: PersistPart,
    check_cancelled: CancellationCheck,
) -> TrainedCorpus:
    """Rebuild from the documents in ``state``, omitting corrupt ones."""
    analyzer = Analyzer.from_state(
        settings.language, True, state.scalar_state, state.intact_parts.get("stop_words")
    )
    return _train_on_documents(
        Corpus.create_empty(settings, analyzer),
        CorpusTotals.from_state(state.scalar_state["corpus"]),
        reindex.iter_intact_documents(state),
        persist_part,
        check_cancelled,
    )
