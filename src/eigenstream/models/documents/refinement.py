"""Prepare a new basis for publication, catch it up with later writes, and switch a model to it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from eigenstream.kernels.thread_pool import run_in_parallel
from eigenstream.models.basis import Basis
from eigenstream.models.documents import compaction, live
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis, TrainingInput
from eigenstream.models.documents.live import LiveState
from eigenstream.models.documents.renumbering import reclaim_term_ids
from eigenstream.models.documents.segment import Segment, SegmentSpan
from eigenstream.models.documents.strategies import get_strategy
from eigenstream.models.documents.trained_corpus import TrainedCorpus
from eigenstream.models.fit_statistics import StreamProgress
from eigenstream.models.live_basis import LiveBasis
from eigenstream.models.parts import Part, PersistPart, is_deferred


class DocumentRefinement(NamedTuple):
    """A new basis, with the data that a model needs to switch to it."""

    live: LiveState
    index_state: FittedBasis | None
    """None if the stored vectors stay on the present index basis."""
    projections: Mapping[SegmentSpan, Part]
    """The projection onto a new index basis of each segment that has been seen."""
    previous_progress: StreamProgress
    """The ``fit.seen`` of the index basis when the refinement started."""
    numbering: int
    """The ``CorpusTotals.numbering`` of its term ids."""


def _list_segments_to_project(corpus: Corpus, basis: Basis, index_basis: Basis) -> list[Segment]:
    """Return the segments that must store a new projection if ``basis`` succeeds ``index_basis``."""
    if not corpus.settings.store or basis.part is index_basis.part:
        return []
    return [segment for segment in corpus.segments if not segment.is_transient]


def _add_projections(
    refinement: DocumentRefinement, corpus: Corpus, index_basis: Basis, persist_part: PersistPart
) -> DocumentRefinement:
    """Return ``refinement`` with a projection for each segment, unless it retains ``index_basis``."""
    basis = refinement.index_state.basis if refinement.index_state else index_basis
    projections = {
        segment.span: refinement.projections.get(segment.span)
        or segment.persist_projection(basis, persist_part)
        for segment in _list_segments_to_project(corpus, basis, index_basis)
    }
    return refinement._replace(projections=projections)


def build_refinement(
    current: TrainingInput, update: FittedBasis, persist_part: PersistPart, replaces_index: bool = True
) -> DocumentRefinement:
    """Persist ``update.basis``, and the projections of the stored segments if it is a new index basis."""
    corpus, basis, index = current.corpus, update.basis, current.index_state
    projections: dict[SegmentSpan, Part] = {}
    if isinstance(basis, LiveBasis):
        # It was only measured, and its steps are stored with the next version.
        replaces_index = False
    else:
        segments = _list_segments_to_project(corpus, basis, index.basis) if replaces_index else []
        if is_deferred(basis.part):
            basis = replace(basis, part=persist_part(basis.part))
        # In parallel, so that one task computes while another waits for the disk.
        tasks = [partial(segment.persist_projection, basis, persist_part) for segment in segments]
        basis_part, *parts = run_in_parallel(partial(persist_part, basis.part), *tasks)
        update = update._replace(basis=replace(basis, part=basis_part))
        projections = {segment.span: part for segment, part in zip(segments, parts, strict=True)}
    return DocumentRefinement(
        LiveState.from_fitted(update, corpus.totals.clock),
        update if replaces_index else None,
        projections,
        index.fit.seen,
        corpus.totals.numbering,
    )


def project_segments(corpus: Corpus, basis: Basis, persist_part: PersistPart) -> Corpus:
    """Return ``corpus`` with a projection onto ``basis`` for every stored segment that lacks one."""
    if not corpus.settings.store:
        return corpus
    segments = tuple(
        segment.add_projection(basis, persist_part) if segment.projection is None else segment
        for segment in corpus.segments
    )
    return replace(corpus, segments=segments)


def is_obsolete(refinement: DocumentRefinement, current: TrainedCorpus) -> bool:
    """Return whether a write has replaced the term ids or the basis, with a better one, since it started."""
    corpus, index, _ = current
    if refinement.numbering != corpus.totals.numbering:
        return True
    if refinement.previous_progress == index.fit.seen:
        return False
    return not (refinement.index_state and get_strategy(corpus.settings).accepts_late_refinement(index.fit))


def advance_refinement(
    refinement: DocumentRefinement, current: TrainedCorpus, persist_part: PersistPart
) -> DocumentRefinement:
    """Return ``refinement`` after a step on the later documents of ``current``, and with their vectors."""
    corpus, index, _ = current
    if live.needs_step(corpus, refinement.live):
        stepped = live.apply_step(corpus, refinement.index_state or index, refinement.live)
        refinement = refinement._replace(live=stepped)
    return _add_projections(refinement, corpus, index.basis, persist_part)


def apply_refinement(
    refinement: DocumentRefinement, current: TrainedCorpus, persist_part: PersistPart
) -> TrainedCorpus:
    """Return ``current`` switched to ``refinement``, with removed documents erased."""
    refinement = advance_refinement(refinement, current, persist_part)
    corpus, index, live_state = current.corpus, refinement.index_state or current.index_state, refinement.live
    if current.live.fit is not current.index_state.fit:
        # Steps have extended the history since the refinement started.
        fit = live_state.fit.continue_history(current.live.fit)
        index = index._replace(fit=fit) if index.fit is live_state.fit else index
        live_state = replace(live_state, fit=fit)
    if has_new_index := index.basis.part is not current.index_state.basis.part:
        segments = tuple(
            replace(segment, projection=refinement.projections.get(segment.span))
            for segment in corpus.segments
        )
        corpus = replace(corpus, segments=segments)
    corpus = get_strategy(corpus.settings).release_learned_rows(corpus, index.fit)
    corpus = compaction.erase_removed(corpus, persist_part)
    refined = TrainedCorpus(corpus, index, live.erase_removed_rows(corpus, index, live_state))
    if has_new_index:
        refined = reclaim_term_ids(refined) or refined
    if has_new_index and index.fit.measured:
        refined = refined._replace(corpus=refined.corpus.merge_vocabulary_layers())
    return refined._replace(corpus=project_segments(refined.corpus, refined.index_state.basis, persist_part))
