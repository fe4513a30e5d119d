"""Train a basis in one pass: on a sample during a bulk load, or on the pending rows without a store."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import (
    CsrMatrix,
    invert_indices,
    offsets_to_row_indices,
    remap_and_scale,
)
from eigenstream.kernels.gha import BlockGha, get_factor_width
from eigenstream.kernels.jit import BoolArray, Float64Array
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.kernels.svd import (
    CancellationCheck,
)
from eigenstream.models.basis import Basis
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis, TrainingInput, create_rng, create_successor
from eigenstream.models.documents.segment import stack_rows
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import TrainingSnapshot
from eigenstream.models.sequential import TrainingData, train_on_stream
from eigenstream.schemas.settings import DocumentSettings

MAX_BATCH_ROWS = 20_000
_MIN_SAMPLE_ROWS = 1024
_MIN_SQUARED_VECTOR_NORM = 0.5


def iter_row_batches(rows: CsrMatrix) -> Iterator[CsrMatrix]:
    """Yield equal batches for the Hebbian step. Larger ones lose less to truncation but need more memory."""
    batch_count = -(-rows.row_count // MAX_BATCH_ROWS)
    for index in range(batch_count):
        yield rows.slice_rows(
            rows.row_count * index // batch_count, rows.row_count * (index + 1) // batch_count
        )


def _create_learner(corpus: Corpus, initial_basis: Basis, space: FeatureSpace) -> BlockGha:
    """Return a learner in the coordinates of ``space`` that continues from ``initial_basis``."""
    # Unnormalized rows can make the spectrum too steep for float32.
    dtype = np.float32 if corpus.settings.normalize else np.float64
    rows = initial_basis.map_coordinates(space)
    factor = dense.allocate_zeros(len(rows), get_factor_width(corpus.settings.rank), dtype)
    weight_ratios = np.ones(len(rows))
    if space.codes is None:
        # Rescale what was learned under a term's previous weight to its current weight.
        previous_weights = np.append(initial_basis.weights, 0)[rows]
        np.divide(space.weights, previous_weights, weight_ratios, where=previous_weights > 0)
    if corpus.settings.normalize:
        # Normalization has already scaled up a row of low-weight terms, so it must not be scaled again.
        weight_ratios = np.minimum(weight_ratios, 1)
    norms = np.sqrt(initial_basis.eigenvalues[: factor.shape[1]])
    dense.copy_scaled(initial_basis.vectors.astype(dtype, copy=False), rows, weight_ratios, norms, factor)
    return BlockGha(factor, create_rng(corpus))


def _apply_weights(corpus: Corpus, space: FeatureSpace, rows: CsrMatrix) -> CsrMatrix:
    """Weight ``rows``, and map their columns from term ids to indices into ``space.terms``."""
    term_indices = invert_indices(space.terms, corpus.vocabulary.size)
    return remap_and_scale(rows, term_indices, space.weights, corpus.settings.normalize)[0]


def compute_energy(rows: CsrMatrix) -> float:
    return float(np.einsum("i,i", rows.values, rows.values, dtype=float))


def _run_block_gha(
    corpus: Corpus, initial_basis: Basis, space: FeatureSpace, rows: CsrMatrix, *, estimate_residuals: bool
) -> tuple[Basis, Float64Array | None]:
    """Return the basis after learning ``rows``, and any residuals estimated on their last batch."""
    rank = corpus.settings.rank
    learner = _create_learner(corpus, initial_basis, space)
    residuals = None
    batches = list(iter_row_batches(rows))
    for batch in batches:
        if estimate_residuals and batch is batches[-1]:
            residuals = learner.estimate_residuals(batch, rank)
        learner.partial_fit(batch)
    eigenvalues, vectors = learner.compute_eigenpairs()
    # Rows of lower rank than the factor can leave an eigenvalue of rounding error, whose vector is zero.
    is_unit = np.einsum("ij,ij->j", vectors, vectors)[: len(eigenvalues)] > _MIN_SQUARED_VECTOR_NORM
    return Basis.from_space(space, vectors, eigenvalues[np.logical_and.accumulate(is_unit)], rank), residuals


def get_sample_size(settings: DocumentSettings) -> int:
    return max(_MIN_SAMPLE_ROWS, 2 * settings.rank)


def _sample_rows(
    corpus: Corpus, eligible_masks: list[BoolArray], rng: np.random.Generator
) -> tuple[CsrMatrix, float]:
    """Sample the eligible rows of each segment. Also return the inverse of the sampling rate."""
    eligible_count = sum(map(np.count_nonzero, eligible_masks))
    fraction = min(1, get_sample_size(corpus.settings) / eligible_count)
    permutations = (rng.permutation(np.flatnonzero(mask)) for mask in eligible_masks)
    rows = stack_rows(
        corpus.segments, [np.sort(order[: math.ceil(fraction * len(order))]) for order in permutations]
    )
    return rows, eligible_count / rows.row_count


def train_on_sample(current: TrainingInput) -> FittedBasis:
    """Take one Hebbian step on a sample of the unlearned rows, to serve until the next refinement."""
    corpus, basis, fit, _ = current
    rng, space = create_rng(corpus), corpus.build_space()
    unlearned_masks = [
        segment.is_learned & (segment.documents.sequence >= fit.seen.sequence) for segment in corpus.segments
    ]
    rows, sample_weight = _sample_rows(corpus, unlearned_masks, rng)
    # A step costs O(terms · width²), and most of a sample's terms are in one row, so relate no two rows.
    is_shared = np.bincount(rows.columns, minlength=corpus.vocabulary.size)[space.terms] > 1
    subspace = space.take((basis.get_term_rows(space.terms) >= 0) | is_shared)
    rows = subspace.embed_rows(_apply_weights(corpus, subspace, rows))
    rows.values[:] *= np.sqrt(sample_weight)
    new_basis, _ = _run_block_gha(corpus, basis, subspace, rows, estimate_residuals=False)

    # A basis overfits its sample, so its spectrum is calibrated on a second sample.
    rows, sample_weight = _sample_rows(corpus, [segment.is_learned for segment in corpus.segments], rng)
    rows = _apply_weights(corpus, space, rows)
    if new_basis.effective_rank:
        term_rows, unit_weights = new_basis.get_term_rows(space.terms), np.ones(len(new_basis.terms))
        covered_rows = subspace.embed_rows(remap_and_scale(rows, term_rows, unit_weights, False)[0])
        projections = multiply_sparse_dense(covered_rows, new_basis.vectors)[:, : new_basis.effective_rank]
        captured_energy = np.square(projections, dtype=float).sum()
        scale = sample_weight * captured_energy / np.square(new_basis.singular_values).sum()
        new_basis = replace(new_basis, eigenvalues=new_basis.eigenvalues * (scale or 1))
    return create_successor(current, new_basis, None, sample_weight * compute_energy(rows), measured=False)


def _prepare_pending_rows(current: TrainingInput) -> tuple[FeatureSpace, CsrMatrix, Basis, float]:
    """Return the space, the weighted pending rows, the basis to continue from, and the total energy."""
    corpus, basis, fit, _ = current
    # No row is discarded while the basis is exact, so the pass then starts from an empty basis.
    initial_basis, energy = (Basis.create_empty(basis.rank), 0.0) if fit.measured else (basis, fit.energy)
    space = corpus.build_space()
    rows = stack_rows(corpus.segments, [np.arange(segment.size) for segment in corpus.segments])
    rows = space.embed_rows(_apply_weights(corpus, space, rows))
    if corpus.settings.half_life:
        weights = np.concatenate(
            [corpus.statistics.compute_weights(segment.documents) for segment in corpus.segments]
        )
        rows.values[:] *= np.sqrt(weights)[offsets_to_row_indices(rows.indptr)]
        decay = corpus.vocabulary.compute_decay(corpus.totals.clock - len(weights))
        initial_basis = replace(initial_basis, eigenvalues=initial_basis.eigenvalues * decay)
        energy *= float(decay)
    return space, rows, initial_basis, energy + compute_energy(rows)


def _create_one_pass_update(
    current: TrainingInput,
    basis: Basis,
    residuals: Float64Array | None,
    energy: float,
    training: TrainingSnapshot | None = None,
) -> FittedBasis:
    """Return the update to ``basis``. If ``residuals`` is None, any previous estimate is retained."""
    if residuals is None and not current.fit.measured:
        residuals = current.fit.part["residuals"]
    return create_successor(current, basis, residuals, energy, measured=False, training=training)


def train_block_on_pending(current: TrainingInput) -> FittedBasis:
    """Take block Hebbian steps on every row that a model with ``store`` false has not yet discarded."""
    space, rows, initial_basis, energy = _prepare_pending_rows(current)
    basis, residuals = _run_block_gha(current.corpus, initial_basis, space, rows, estimate_residuals=True)
    return _create_one_pass_update(current, basis, residuals, energy)


def train_sequential_on_pending(current: TrainingInput, check_cancelled: CancellationCheck) -> FittedBasis:
    """Run the sequential learner on every row that a model with ``store`` false has not yet discarded."""
    settings = current.corpus.settings
    space, rows, initial_basis, energy = _prepare_pending_rows(current)
    residuals = _create_learner(current.corpus, initial_basis, space).estimate_residuals(rows, settings.rank)
    data = TrainingData.from_rows(rows, space.coordinates)
    result = train_on_stream(data, settings, current.fit, check_cancelled)
    basis = Basis.from_space(space, result.sides[0], result.eigenvalues, settings.rank)
    return _create_one_pass_update(current, basis, residuals, energy, result.training)
