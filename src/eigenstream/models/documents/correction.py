"""When a live basis needs correcting under a stream, and the Hebbian passes that correct it."""

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.correction import correct_vectors
from eigenstream.kernels.svd import CancellationCheck, GramOperatorFactory
from eigenstream.models.basis import Basis
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis, TrainingInput, create_successor
from eigenstream.models.documents.live import LiveState, can_step, estimate_residuals
from eigenstream.models.documents.matrix import build_matrix, cache_blocks
from eigenstream.models.fit_statistics import FitStatistics

_CORRECTION_RESIDUAL = 0.6
"""A correction is due when the root mean square of the residuals exceeds this multiple of the tolerance."""
_MAX_PASS_RESIDUAL = 2.0
"""Above this multiple of the tolerance, two passes are not enough, and the SVD is solved again."""
_MIN_CHANGED_FRACTION = 0.04
"""Corrections are at least this far apart, which bounds their cost for each document."""
_MIN_STORED_FRACTION = 0.005
"""The same bound against all stored documents, which under a half-life weigh much less than their count."""
_MAX_INDEX_DRIFT = 0.2
"""After this fraction of the corpus has changed, the stored vectors begin to miss candidates."""


def _get_relative_residual(corpus: Corpus, fit: FitStatistics) -> float:
    """Return the root mean square of the residuals in units of the tolerance, or infinity if unknown."""
    if fit.residual is None:
        return np.inf
    return float(np.sqrt(np.square(fit.part["residuals"]).mean())) / corpus.settings.tolerance


def _is_dominated_by_terms(corpus: Corpus, live: LiveState) -> bool:
    """Return whether the basis is larger than the documents' vectors.

    A correction then costs more for each document, and least as a solve on A Aᵀ.
    """
    return live.basis.coordinate_count > corpus.totals.learned_count


def compute_index_drift(corpus: Corpus, index: FittedBasis) -> float:
    """Return the fraction of the corpus that has changed since the stored vectors were projected."""
    return (corpus.totals.change_count - index.fit.seen.changes) / max(corpus.totals.weight, 1)


def has_index_drifted(corpus: Corpus, index: FittedBasis) -> bool:
    return compute_index_drift(corpus, index) >= _MAX_INDEX_DRIFT


def is_correction_due(corpus: Corpus, index: FittedBasis, live: LiveState) -> bool:
    """Return whether a stale model of a block learner should be refined while writes keep arriving."""
    settings, totals = corpus.settings, corpus.totals
    if live.fit.rank != settings.rank or not can_step(corpus, live):
        return True
    min_fraction = _MIN_CHANGED_FRACTION * (1.5 if _is_dominated_by_terms(corpus, live) else 1)
    min_changes = max(min_fraction * totals.weight, _MIN_STORED_FRACTION * totals.learned_count)
    if not settings.store or totals.change_count - live.corrected_changes < min_changes:
        return False
    return _get_relative_residual(corpus, live.fit) > _CORRECTION_RESIDUAL or has_index_drifted(corpus, index)


def can_correct_by_passes(corpus: Corpus, live: LiveState) -> bool:
    """Return whether ``live`` is near enough to the SVD for two float32 passes to correct it."""
    return (
        corpus.settings.store
        and corpus.settings.normalize
        and live.basis.effective_rank == live.basis.rank == corpus.settings.rank
        and can_step(corpus, live)
        and not _is_dominated_by_terms(corpus, live)
        and _get_relative_residual(corpus, live.fit) <= _MAX_PASS_RESIDUAL
        and not corpus.needs_renumbering
        and live.basis.vectors.dtype == np.float32
    )


def correct_by_passes(
    current: TrainingInput, check_cancelled: CancellationCheck, create_operator: GramOperatorFactory
) -> FittedBasis:
    """Apply the Hebbian update to the live basis twice, over all documents under the current weights."""
    corpus, basis = current.corpus, current.basis
    space = corpus.build_space()
    matrix, rows = cache_blocks(build_matrix(corpus, space)), basis.map_coordinates(space)
    start = dense.allocate_zeros(len(rows), basis.vectors.shape[1], np.float32)
    dense.copy_scaled(basis.vectors, rows, np.ones(len(rows)), np.ones(start.shape[1]), start)
    solution = correct_vectors(matrix, start, check_cancelled, create_operator)
    corrected = Basis.from_space(space, solution.vectors, solution.eigenvalues, basis.rank)
    return create_successor(current, corrected, *estimate_residuals(corpus, corrected), measured=False)
