"""The factors that follow a stream: those of the last refinement, and the block AGHA steps taken since."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from eigenstream.kernels import agha, dense
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array
from eigenstream.kernels.simd_float import LANES, round_up_to_lanes
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.basis import Basis
from eigenstream.models.count_model import step_layers, stepping
from eigenstream.models.count_model.cell_changes import CellChanges, is_bulk_change
from eigenstream.models.count_model.factors import SIDES, Factors, compute_marginal_weights
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.step_layers import LayeredBasis, list_side_layers
from eigenstream.models.count_model.stepping import Spectrum, TouchedSide
from eigenstream.models.fit_statistics import FitStatistics, StreamProgress
from eigenstream.models.parts import ModelState, Part, list_numbered_parts, push_level

ROLES = {"left", "right", "marginals", "live_fit", "steps", "pending"}
"""The roles of its parts, without the numbers of those that are stacked."""


def _count_cells(changes: Part) -> int:
    return len(changes["rows"])


@dataclass(frozen=True)
class LiveFactors:
    base: Factors
    """The factors that the steps start from."""
    fit: FitStatistics
    """The fit of ``factors``: that of the last refinement, or an estimate with the array ``errors``."""
    marginals: Part | None = None
    """By side, the total and the energy of each symbol of ``base``. Without them no steps are taken."""
    steps: tuple[Part, ...] = ()
    pending: tuple[Part, ...] = ()
    """The ``CellChanges`` that wait for the next step."""

    @classmethod
    def from_state(
        cls, refined_fit: FitStatistics, scalar_state: Mapping[str, Any], parts: Mapping[str, Part]
    ) -> "LiveFactors":
        fit = refined_fit
        if "live_fit" in parts:
            fit = FitStatistics.from_state(scalar_state["live_fit"], parts["live_fit"])
        steps, pending = (tuple(list_numbered_parts(parts, role)) for role in ("steps", "pending"))
        eigenvalues = (refined_fit if steps else fit).part["eigenvalues"]
        base = Factors(*(Basis(parts[side], eigenvalues, fit.rank) for side in SIDES))
        return cls(base, fit, parts.get("marginals"), steps, pending)

    def to_state(self) -> ModelState:
        parts = {side: basis.part for side, basis in zip(SIDES, self.base, strict=True)}
        for role, stack in (("steps", self.steps), ("pending", self.pending)):
            parts |= {f"{role}/{index}": part for index, part in enumerate(stack)}
        if self.marginals:
            parts["marginals"] = self.marginals
        if not self.is_estimated:
            return ModelState({}, parts)
        return ModelState({"live_fit": self.fit.to_state()}, parts | {"live_fit": self.fit.part})

    @property
    def is_estimated(self) -> bool:
        return "errors" in self.fit.part

    @property
    def is_tracking(self) -> bool:
        """Whether steps follow the writes. Otherwise the factors wait for the next refinement."""
        return self.marginals is not None

    @cached_property
    def factors(self) -> Factors:
        """The factors after the steps."""
        if not self.steps:
            return self.base
        eigenvalues = self.fit.part["eigenvalues"]
        return Factors(
            *(
                LayeredBasis.from_layers(basis, list_side_layers(self.steps, side), eigenvalues)
                for side, basis in zip(SIDES, self.base, strict=True)
            )
        )

    def read_marginals(self, side: str, ids: Int64Array) -> Float64Matrix:
        """Return the total and the energy of each of ``ids``, as of the last step."""
        assert self.marginals is not None
        return step_layers.read_marginals(self.marginals[side], list_side_layers(self.steps, side), ids)

    def can_track(self, cell_count: int, nonzero_count: int) -> bool:
        """Return whether the next step can add ``cell_count`` cells, in a table of ``nonzero_count``."""
        pending_count = cell_count + sum(map(_count_cells, self.pending))
        return self.is_tracking and not is_bulk_change(pending_count, nonzero_count)

    def stop_tracking(self) -> "LiveFactors":
        return replace(self, marginals=None, pending=()) if self.is_tracking else self

    def add_changes(self, changes: CellChanges) -> "LiveFactors":
        if not len(changes.rows):
            return self
        pending = push_level(
            [*self.pending, changes.to_part()],
            _count_cells,
            lambda parts: CellChanges.from_parts(parts).to_part(),
        )
        return replace(self, pending=pending)

    @property
    def _spectrum(self) -> Spectrum:
        part = self.fit.part
        eigenvalues, errors = part["eigenvalues"], part.get("errors")
        if errors is None:
            # A refinement derives U from V, which leaves all of the error in ``Mᵀ u − σ v``.
            residuals = np.pad(
                np.nan_to_num(part["residuals"]), (0, len(eigenvalues) - len(part["residuals"]))
            )
            errors = np.outer([not self.fit.measured, 1], np.square(residuals) * eigenvalues)
        return Spectrum(eigenvalues, errors, self.fit.energy, np.zeros(len(eigenvalues)))

    def _estimate_fit(self, spectrum: Spectrum, seen: StreamProgress) -> FitStatistics:
        rank = self.fit.rank
        fit = self.fit.create_successor(
            replace(Basis.create_empty(rank), eigenvalues=spectrum.eigenvalues),
            np.sqrt(spectrum.squared_errors / spectrum.eigenvalues),
            spectrum.movement[:rank],
            seen,
            energy=spectrum.energy,
            measured=False,
            tolerance=self.fit.tolerance,
        )
        return replace(fit, part={**fit.part, "errors": spectrum.squared_errors})

    def _read_touched_side(self, side: str, cell_ids: Int64Array) -> TouchedSide:
        ids, indices = np.unique(cell_ids, return_inverse=True)
        vectors = step_layers.read_vectors(self.base.get_side(side), list_side_layers(self.steps, side), ids)
        return TouchedSide(ids, indices, vectors, self.read_marginals(side, ids))

    @limit_blas_threads()
    def apply_step(self, power: float | None, seen: StreamProgress, seed: int) -> "LiveFactors":
        """Return the factors after a step on the pending cells, which brings them up to ``seen``."""
        if not self.pending:
            return replace(self, fit=self._estimate_fit(self._spectrum, seen))
        changes = CellChanges.from_parts(self.pending)
        sides = [
            self._read_touched_side(side, ids.astype(np.int64))
            for side, ids in zip(SIDES, changes[:2], strict=True)
        ]
        # The spare vectors accumulate a new topic until it is strong enough to enter the rank.
        width = max(round_up_to_lanes(self.fit.rank) + LANES, len(self.fit.part["eigenvalues"]))
        rng = np.random.default_rng([seed, seen.changes])
        layers, spectrum = stepping.compute_step(sides, changes, self._spectrum, power, width, rng)
        steps = step_layers.push_step(self.steps, layers)
        return replace(self, fit=self._estimate_fit(spectrum, seen), steps=steps, pending=())

    def rescale_counts(self, marginals: Part, power: float | None) -> "LiveFactors":
        """Return the factors of the table after decay, which has left it with these ``marginals``."""
        row_scales = []
        for side, basis in zip(SIDES, self.factors, strict=True):
            old, new = self.read_marginals(side, basis.terms)[0], marginals[side][0, basis.terms]
            # The decay of a cell is split evenly between its row and its column.
            decay = np.sqrt(np.divide(new, old, out=np.zeros(len(old)), where=old > 0))
            row_scales.append(
                decay * compute_marginal_weights(new, power) / compute_marginal_weights(old, power)
            )
        return replace(self._scale_rows(row_scales, float(marginals["left"][1].sum())), marginals=marginals)

    def renumber_symbols(self, renumbering: Renumbering) -> "LiveFactors":
        """Return the factors with the ids of ``renumbering``, and no rows for the symbols that it drops."""
        live, marginals = self, None
        if self.is_tracking:
            marginals = {
                side: self.read_marginals(side, np.flatnonzero(is_retained))
                for side, is_retained in zip(SIDES, renumbering, strict=True)
            }
        sides = [(basis, mask[basis.terms]) for basis, mask in zip(self.factors, renumbering, strict=True)]
        # With Random Indexing no row of the vectors belongs to one symbol.
        if self.base.left.space.codes is None and (
            self.steps or any(basis.vectors[~is_retained].any() for basis, is_retained in sides)
        ):
            live = self._scale_rows([is_retained.astype(float) for _, is_retained in sides], self.fit.energy)
        return LiveFactors(renumbering.map_factors(live.base), live.fit, marginals)

    @limit_blas_threads()
    def _scale_rows(self, row_scales: Sequence[Float64Array], energy: float) -> "LiveFactors":
        """Return ``factors`` with each row scaled, as orthonormal base factors with no steps or marginals.

        The scaled matrix has the squared norm ``energy``. The cost is O(symbols · width²).
        """
        spectrum, rank = self._spectrum, self.fit.rank
        units = [float(scales.max(initial=0)) or 1 for scales in row_scales]
        sides = [
            basis.vectors[:, : len(spectrum.eigenvalues)]
            * (scales / unit).astype(basis.vectors.dtype)[:, None]
            for basis, scales, unit in zip(self.factors, row_scales, units, strict=True)
        ]
        values = np.sqrt(spectrum.eigenvalues) * units[0] * units[1]
        update = stepping.align_signs(agha.restore_orthonormality(sides[0], values, sides[1]))
        rotated = spectrum._replace(energy=energy).rotate(update)
        # Scaling shrinks the errors as it does the singular values.
        shrinkage = rotated.eigenvalues.sum() / (spectrum.eigenvalues.sum() or 1)
        errors = spectrum.squared_errors @ np.square(
            update.overlaps / np.linalg.norm(update.overlaps, axis=0)
        )
        fit = self._estimate_fit(rotated._replace(squared_errors=errors * shrinkage), self.fit.seen)
        bases = (
            step_layers.build_basis(
                basis.terms,
                vectors @ dense.pad_columns(side.rotation, vectors.dtype),
                rotated.eigenvalues,
                rank,
            )
            for basis, vectors, side in zip(self.factors, sides, (update.left, update.right), strict=True)
        )
        return LiveFactors(Factors(*bases), fit)
