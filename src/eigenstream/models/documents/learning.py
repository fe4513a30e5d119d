"""Compute a basis from all the stored documents, and record its fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.csr import (
    compute_squared_norms,
    from_scipy,
)
from eigenstream.kernels.gha import get_factor_width
from eigenstream.kernels.jit import Float64Array
from eigenstream.kernels.lanczos import GUARD_MARGIN
from eigenstream.kernels.svd import (
    CancellationCheck,
    Decomposition,
    GramOperatorFactory,
    truncated_svd,
    verify_basis,
)
from eigenstream.models.basis import Basis
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.matrix import build_matrix, cache_blocks
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import FitStatistics, TrainingSnapshot
from eigenstream.models.sequential import TrainingData, train_on_stored

_MAX_CHANGED_FRACTION_TO_VERIFY = 0.01


class FittedBasis(NamedTuple):
    basis: Basis
    fit: FitStatistics


class TrainingInput(NamedTuple):
    """A corpus, the basis and fit to continue from, and those of its stored vectors."""

    corpus: Corpus
    basis: Basis
    fit: FitStatistics
    index_state: FittedBasis


def create_rng(corpus: Corpus) -> np.random.Generator:
    return np.random.default_rng([corpus.settings.seed, corpus.totals.change_count])


def create_successor(
    current: TrainingInput,
    basis: Basis,
    residuals: Float64Array | None,
    energy: float,
    *,
    measured: bool,
    training: TrainingSnapshot | None = None,
) -> FittedBasis:
    """Return ``basis`` with its fit. If its vectors are new, their signs are aligned in place."""
    corpus = current.corpus
    is_unchanged = basis.part is current.basis.part
    fit = current.fit.create_successor(
        basis,
        residuals,
        np.zeros(basis.rank) if is_unchanged else basis.align_signs(current.basis),
        corpus.seen,
        energy=energy,
        measured=measured,
        tolerance=corpus.settings.tolerance,
        training=training,
    )
    return FittedBasis(basis, fit)


def _can_skip_guard(current: TrainingInput, space: FeatureSpace) -> bool:
    """Return whether the corpus is too near that of the index basis to have a direction that it missed.

    By Weyl's inequality a singular value moves by at most the norm of the change in the weights, and an
    eigenvalue by at most 1 for each normalized document. ``space`` has the terms of ``current.basis``.
    """
    corpus, settings, index = current.corpus, current.corpus.settings, current.index_state
    if not (index.fit.measured and settings.normalize) or settings.half_life or settings.random_indexing:
        return False
    eigenvalue = index.basis.singular_values[-1] ** 2
    change_count = corpus.totals.change_count - index.fit.seen.changes
    if (margin := (GUARD_MARGIN - 1) * eigenvalue - change_count) <= 0:
        return False
    weights = np.zeros((2, corpus.vocabulary.size))
    weights[:, space.terms] = current.basis.weights, space.weights
    squared_distance = 0.0
    for segment in corpus.segments:
        rows = segment.rows
        old, new, product = (
            compute_squared_norms(*rows, scale) for scale in (*weights, np.sqrt(weights.prod(axis=0)))
        )
        cosines = np.divide(product, np.sqrt(old * new), 1.0 * (old == new), where=old * new > 0)
        squared_distance += 2 * np.abs(1 - cosines) @ segment.is_learned
    return bool(squared_distance + 2 * np.sqrt(squared_distance * eigenvalue) <= margin)


def is_worth_verifying(corpus: Corpus, index: FittedBasis) -> bool:
    """Return whether so few documents have changed since ``index`` that the basis may still be converged."""
    change_count = corpus.totals.change_count - index.fit.seen.changes
    return change_count <= _MAX_CHANGED_FRACTION_TO_VERIFY * corpus.totals.learned_count


def _verify_live_basis(
    current: TrainingInput,
    space: FeatureSpace,
    check_cancelled: CancellationCheck,
    create_operator: GramOperatorFactory,
) -> FittedBasis | None:
    """Measure the basis in use if few documents have changed, and return it if it is within tolerance."""
    corpus, basis, fit, index = current
    if not (
        is_worth_verifying(corpus, index)
        # Term ids are reclaimed only with a new basis.
        and not corpus.needs_renumbering
        and basis.rank == basis.effective_rank == index.basis.effective_rank == corpus.settings.rank
        and np.array_equal(space.terms, np.sort(basis.terms))
    ):
        return None
    space = space.take(space.terms.searchsorted(basis.terms))
    matrix = cache_blocks(build_matrix(corpus, space))
    solution = verify_basis(
        matrix,
        Decomposition(basis.eigenvalues, basis.vectors, fit.part["residuals"]),
        corpus.settings.tolerance,
        None if _can_skip_guard(current, space) else create_rng(corpus),
        check_cancelled,
        create_operator,
    )
    if solution is None:
        return None
    verified = replace(basis, eigenvalues=solution.eigenvalues)
    return create_successor(current, verified, solution.residuals, matrix.energy, measured=True)


def solve_svd(
    current: TrainingInput, check_cancelled: CancellationCheck, create_operator: GramOperatorFactory
) -> FittedBasis:
    """Compute the SVD of all rows under the current weights. Reuse the basis if it is within tolerance."""
    corpus, space = current.corpus, current.corpus.build_space()
    if verified := _verify_live_basis(current, space, check_cancelled, create_operator):
        return verified
    rank, tolerance = corpus.settings.rank, corpus.settings.tolerance
    matrix = cache_blocks(build_matrix(corpus, space))
    spare_count = get_factor_width(rank) - rank
    solution = truncated_svd(
        matrix,
        rank,
        tolerance,
        create_rng(corpus),
        check_cancelled,
        create_operator,
        spare_count,
        can_defer=True,
    )
    basis = Basis.from_space(space, solution.vectors, solution.eigenvalues, rank)
    return create_successor(current, basis, solution.residuals, matrix.energy, measured=True)


def train_sequential_on_stored(current: TrainingInput, check_cancelled: CancellationCheck) -> FittedBasis:
    """Continue the sequential learner with passes over all stored rows."""
    corpus = current.corpus
    settings, space = corpus.settings, corpus.build_space()
    matrix = build_matrix(corpus, space)
    data = TrainingData.from_rows(from_scipy(matrix.to_scipy()), space.coordinates)
    [vectors], eigenvalues, training, residuals, is_verified = train_on_stored(
        data, matrix, settings, current.fit, corpus.totals.change_count, check_cancelled
    )
    basis = Basis.from_space(space, vectors, eigenvalues, settings.rank)
    return create_successor(current, basis, residuals, matrix.energy, measured=is_verified, training=training)
