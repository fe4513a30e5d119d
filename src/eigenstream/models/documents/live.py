"""The basis in use between refinements: its Hebbian steps, and the estimate of its residual."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import offsets_to_row_indices, remap_and_scale
from eigenstream.kernels.jit import Float64Array, Int32Array, Matrix
from eigenstream.kernels.simd_float import LANES
from eigenstream.kernels.term_statistics import PRESENCE
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models import live_basis
from eigenstream.models.basis import Basis
from eigenstream.models.documents import weighting
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.hebbian_training import MAX_BATCH_ROWS, compute_energy
from eigenstream.models.documents.learning import FittedBasis, create_rng
from eigenstream.models.documents.matrix import build_matrix
from eigenstream.models.documents.segment import Segment, stack_rows
from eigenstream.models.documents.statistics import find_used_terms
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.live_basis import LiveBasis, StepInput
from eigenstream.models.parts import ModelState, Part, list_numbered_parts

_MIN_STEP_LIMIT = 1024
_MAX_STEP_FRACTION = 0.1
"""A step on a larger fraction of the corpus would cost about as much as a refinement."""
_MIN_ESTIMATE_INTERVAL, _MAX_ESTIMATE_INTERVAL = 0.001, 0.015
"""The fraction of the corpus that changes between estimates. It is lower where a pass is cheap."""
_ESTIMATE_INTERVAL_PER_NONZERO = 1e-9
_NONZEROS_PER_TERM = 30
"""The cost of a term in an estimate, relative to that of a count."""


@dataclass(frozen=True)
class LiveState:
    """The basis that answers queries, and its fit. After a refinement they are those of the index basis."""

    basis: Basis
    fit: FitStatistics
    clock: int
    """The basis has learned the documents up to this insertion clock."""
    corrected_changes: int
    """The corpus's change count when the basis was last computed from all documents."""
    estimated_changes: int
    """The corpus's change count when the residual was last measured or estimated."""

    @classmethod
    def from_fitted(cls, fitted: FittedBasis, clock: int) -> "LiveState":
        changes = fitted.fit.seen.changes if fitted.fit.measured or fitted.fit.residual is not None else 0
        return cls(*fitted, clock, changes, changes)

    @classmethod
    def from_state(
        cls, index: FittedBasis, scalar_state: Mapping[str, Any], parts: Mapping[str, Part]
    ) -> "LiveState":
        basis, fit = index
        if scalar_state["fit"] is not None:
            fit = FitStatistics.from_state(scalar_state["fit"], parts["live_fit"])
            eigenvalues = fit.part["eigenvalues"]
            basis = Basis(parts.get("live_basis", basis.part), eigenvalues, fit.rank)
            if steps := list_numbered_parts(parts, "steps"):
                basis = LiveBasis.from_steps(basis, steps, eigenvalues)
        return cls(basis, fit, scalar_state["clock"], scalar_state["corrected"], scalar_state["estimated"])

    def to_state(self, index: FittedBasis) -> ModelState:
        """Return what differs from ``index``."""
        base, steps = live_basis.split_basis(self.basis)
        parts = {f"steps/{number}": step for number, step in enumerate(steps)}
        if base.part is not index.basis.part:
            parts["live_basis"] = base.part
        if has_own_fit := self.fit is not index.fit:
            parts["live_fit"] = self.fit.part
        scalar_state = {
            "fit": self.fit.to_state() if has_own_fit else None,
            "clock": self.clock,
            "corrected": self.corrected_changes,
            "estimated": self.estimated_changes,
        }
        return ModelState(scalar_state, parts)


def can_step(corpus: Corpus, live: LiveState) -> bool:
    """Return whether there is a block learner's basis, and the waiting documents fit in one step."""
    limit = min(max(_MAX_STEP_FRACTION * corpus.totals.learned_count, _MIN_STEP_LIMIT), MAX_BATCH_ROWS)
    has_basis = len(live.basis.eigenvalues) > 0 and not corpus.settings.is_sequential
    return has_basis and corpus.totals.clock - live.clock <= limit


def needs_step(corpus: Corpus, live: LiveState) -> bool:
    """Return whether there are documents to learn, or enough removals to estimate the residual again."""
    has_removals = corpus.settings.store and corpus.totals.change_count > live.fit.seen.changes
    has_work = corpus.totals.clock > live.clock or (has_removals and _is_estimate_due(corpus, live))
    return has_work and can_step(corpus, live)


def _is_estimate_due(corpus: Corpus, live: LiveState) -> bool:
    """Return whether the changes since the last estimate amortise a pass over the corpus."""
    interval = _ESTIMATE_INTERVAL_PER_NONZERO * (
        corpus.nonzero_count + _NONZEROS_PER_TERM * corpus.totals.term_count
    )
    interval = min(max(interval, _MIN_ESTIMATE_INTERVAL), _MAX_ESTIMATE_INTERVAL)
    return corpus.totals.change_count - live.estimated_changes > interval * corpus.totals.learned_count


def _draw_signs(rng: np.random.Generator, row_count: int) -> Matrix:
    return 2 * rng.integers(2, size=(row_count, LANES), dtype=np.int8) - 1


@limit_blas_threads()
def estimate_residuals(corpus: Corpus, basis: Basis) -> tuple[Float64Array, float]:
    """Estimate ``‖C u − λ u‖ / λ`` for each vector under the current weights. Also return the energy.

    For random Ω, ``Ωᵀ(C u − λ u) = (C Ω)ᵀu − λ Ωᵀu`` has the norm of the residual in expectation, so one
    pass over the documents serves every vector.
    """
    space, rng = corpus.build_space(), create_rng(corpus)
    matrix, rows = build_matrix(corpus, space), basis.map_coordinates(space)
    dtype = np.float32 if corpus.settings.normalize else np.float64
    probes = dense.pad_columns(_draw_signs(rng, len(rows)), dtype)
    # A coordinate that only the basis has contributes −λ u.
    stacked = dense.allocate_zeros(basis.coordinate_count, 2 * LANES, dtype)
    stacked[:, LANES:] = _draw_signs(rng, len(stacked))
    stacked[rows[rows >= 0]] = np.hstack([matrix.multiply_gram(probes), probes])[rows >= 0]
    products = basis.multiply_transposed(stacked)[: basis.effective_rank]
    errors = products[:, :LANES] / basis.eigenvalues[: basis.effective_rank, None] - products[:, LANES:]
    return np.sqrt(np.square(errors).mean(axis=1)), matrix.energy


def _list_segments_from(corpus: Corpus, sequence: int) -> list[Segment]:
    return [segment for segment in corpus.segments if segment.span.last_sequence >= sequence]


def _select_new_terms(corpus: Corpus, basis: Basis, term_ids: Int32Array) -> FeatureSpace:
    """Return those of ``term_ids`` that join ``basis``, as far as ``max_terms`` allows."""
    settings = corpus.settings
    new_ids = np.setdiff1d(term_ids[basis.get_term_rows(term_ids) < 0], corpus.stop_term_ids)
    totals = corpus.vocabulary.get_totals(new_ids)
    selected, weights = weighting.select_basis_terms(totals, corpus.totals.weight, settings)
    order = np.argsort(-totals[PRESENCE, selected], kind="stable")
    order = np.sort(order[: max(settings.max_terms - len(basis.terms), 0)])
    return corpus.vocabulary.build_space(
        new_ids[selected[order]].astype(np.int64), weights[order], settings.random_indexing, settings.seed
    )


def _build_step_input(corpus: Corpus, live: LiveState) -> StepInput | None:
    """Return the documents that ``live`` has not learned, weighted as its queries are, if there are any."""
    segments = _list_segments_from(corpus, live.fit.seen.sequence)
    # A metadata patch gives a document a new sequence number, but not a new insertion clock.
    selections = [
        np.flatnonzero(segment.is_learned & (segment.documents.insertion_clock > live.clock))
        for segment in segments
    ]
    if not any(map(len, selections)):
        return None
    rows = stack_rows(segments, selections)
    keys = np.concatenate(
        [segment.documents.insertion_clock[rows] for segment, rows in zip(segments, selections, strict=True)]
    )
    new_terms = _select_new_terms(corpus, live.basis, rows.columns)
    space = live.basis.space.concatenate(new_terms)
    rows = remap_and_scale(rows, space.to_arrays()["rows"], space.weights, corpus.settings.normalize)[0]
    rows.values[:] *= np.sqrt(corpus.vocabulary.compute_decay(keys))[offsets_to_row_indices(rows.indptr)]
    decay = float(corpus.vocabulary.compute_decay(live.clock))
    return StepInput(space.embed_rows(rows), keys, new_terms, decay)


def apply_step(corpus: Corpus, index: FittedBasis, live: LiveState) -> LiveState:
    """Return ``live`` after a step on the waiting documents."""
    basis, fit = live.basis, live.fit
    movement, residuals, energy = np.zeros(basis.effective_rank), fit.part["residuals"], fit.energy
    seen, estimated_changes = replace(corpus.seen, changes=fit.seen.changes), live.estimated_changes
    if batch := _build_step_input(corpus, live):
        basis, movement = live_basis.apply_step(basis, batch, create_rng(corpus))
        energy = batch.decay * energy + compute_energy(batch.rows)
        # Removals stay unlearned until the next refinement.
        seen = replace(seen, changes=seen.changes + len(batch.keys))
    has_all_rows = corpus.settings.store or index.fit.measured
    if has_all_rows and (_is_estimate_due(corpus, live) or len(residuals) < basis.effective_rank):
        residuals, energy = estimate_residuals(corpus, basis)
        estimated_changes = corpus.totals.change_count
    fit = fit.create_successor(
        basis, residuals, movement, seen, energy=energy, measured=False, tolerance=corpus.settings.tolerance
    )
    return replace(live, basis=basis, fit=fit, clock=corpus.totals.clock, estimated_changes=estimated_changes)


def erase_removed_rows(corpus: Corpus, index: FittedBasis, live: LiveState) -> LiveState:
    """Return ``live`` without the rows of removed documents, which its steps would reveal."""
    basis, fit = live.basis, live.fit
    if not (isinstance(basis, LiveBasis) and corpus.settings.store):
        return live
    live_keys = [
        segment.documents.insertion_clock[segment.is_learned]
        for segment in _list_segments_from(corpus, index.fit.seen.sequence)
    ]
    is_removed = ~np.isin(basis.keys, np.concatenate([np.zeros(0, np.int64), *live_keys]))
    if not is_removed.any():
        return live
    basis = basis.erase_rows(is_removed, find_used_terms(corpus.vocabulary.get_all_totals()))
    movement, residuals = np.zeros(basis.effective_rank), fit.part["residuals"]
    fit = fit.create_successor(
        basis, residuals, movement, fit.seen, energy=fit.energy, measured=False, tolerance=fit.tolerance
    )
    return replace(live, basis=basis, fit=fit)
