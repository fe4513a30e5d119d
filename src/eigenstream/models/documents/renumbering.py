"""Reclaim the ids of terms that are no longer used, by renumbering the others in order."""

from dataclasses import replace

import numpy as np

from eigenstream.kernels.csr import invert_indices
from eigenstream.kernels.jit import Int32Array
from eigenstream.models.basis import Basis
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis
from eigenstream.models.documents.statistics import CorpusStatistics, find_expired_terms, find_used_terms
from eigenstream.models.documents.trained_corpus import TrainedCorpus
from eigenstream.models.live_basis import split_basis


def _build_id_map(corpus: Corpus, basis: Basis) -> Int32Array | None:
    """Return the new id of each term, or −1 if it is dropped. None if too few would be dropped."""
    # Stored documents stay searchable however old they are, so their terms never expire.
    can_expire = corpus.settings.half_life and not corpus.settings.store
    if not (can_expire or corpus.needs_renumbering):
        return None
    totals = corpus.vocabulary.get_all_totals()
    is_retained = find_used_terms(totals) & ~(find_expired_terms(totals) & bool(can_expire))
    is_retained[basis.terms] = True
    for segment in corpus.segments:
        is_retained[segment.documents.columns] = True
    if not corpus.is_worth_renumbering(int(is_retained.sum())):
        return None
    return invert_indices(np.flatnonzero(is_retained), len(is_retained))


def _renumber_corpus(corpus: Corpus, id_map: Int32Array) -> Corpus:
    """Return ``corpus`` over the term ids in ``id_map``. Projections are unchanged."""
    vocabulary = corpus.vocabulary.select_terms(id_map >= 0)
    totals = replace(
        corpus.totals,
        term_count=int(find_used_terms(vocabulary.get_all_totals()).sum()),
        numbering=corpus.totals.numbering + 1,
    )
    segments = tuple(segment.renumber_terms(id_map) for segment in corpus.segments)
    return replace(corpus, statistics=CorpusStatistics(vocabulary, totals), segments=segments)


def reclaim_term_ids(current: TrainedCorpus) -> TrainedCorpus | None:
    """Return ``current`` renumbered, or None if too few ids are unused. Its index basis must be new."""
    corpus, (index_basis, index_fit), live = current
    if (id_map := _build_id_map(corpus, live.basis)) is None:
        return None
    live = replace(live, basis=live.basis.renumber_terms(id_map))
    if index_fit.training and not corpus.settings.random_indexing:
        coordinates = id_map[index_fit.part["coordinates0"]].astype(np.int64)
        index_fit = replace(index_fit, part={**index_fit.part, "coordinates0": coordinates})
        live = replace(live, fit=index_fit)
    index = FittedBasis(replace(index_basis, part=split_basis(live.basis)[0].part), index_fit)
    return TrainedCorpus(_renumber_corpus(corpus, id_map), index, live)
