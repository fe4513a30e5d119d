"""Learning without stored counts: block AGHA, and random sketches of the table M that estimate its error.

The sketches ``M Ω`` and ``Mᵀ Ω'`` are updated exactly as pairs arrive. Since ``‖Ω'ᵀ r‖² / 16`` estimates
``‖r‖²``, they give the residual ``r = M v − σ u`` over all pairs ever learned.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels import agha, dense
from eigenstream.kernels.csr import from_scipy
from eigenstream.kernels.gha import get_factor_width
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.models.count_model.cell_changes import CellChanges
from eigenstream.models.count_model.decay import find_expired
from eigenstream.models.count_model.factors import SIDES, Factors
from eigenstream.models.count_model.live_factors import LiveFactors
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.step_layers import read_vectors
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.parts import Part

PROBE_COUNT = 16
_EXTRA_VECTOR_COUNT = 32
"""Added to a document model's factor width, because data outside either side's vectors is unrecoverable."""


class OnePassSummary(NamedTuple):
    """All that is retained of the pairs that have been learned."""

    factors: Factors
    fit: FitStatistics
    sketches: Part

    def scale_counts(self, factor: float) -> "OnePassSummary":
        """Return the summary of the same table with each count multiplied by ``factor``."""
        eigenvalues = self.fit.part["eigenvalues"] * factor**2
        return OnePassSummary(
            Factors(*(replace(basis, eigenvalues=eigenvalues) for basis in self.factors)),
            replace(
                self.fit,
                part={**self.fit.part, "eigenvalues": eigenvalues},
                energy=self.fit.energy * factor**2,
            ),
            {**self.sketches, **{side: self.sketches[side] * factor for side in SIDES}},
        )

    def to_live_factors(self) -> LiveFactors:
        """Return factors from which steps follow the pairs that are not yet summarized."""
        if self.factors.left.space.codes is not None or self.fit.training:
            return LiveFactors(self.factors, self.fit)
        energies = [np.square(self.sketches[side]).mean(axis=1) for side in SIDES]
        # The totals are unknown. Without weights an upper bound serves, since only their sign is used.
        marginals = {
            side: np.array([np.sqrt(energy * len(other_energy)), energy])
            for side, energy, other_energy in zip(SIDES, energies, energies[::-1], strict=True)
        }
        return LiveFactors(self.factors, self.fit, marginals)

    def add_learned_counts(self, changes: CellChanges) -> CellChanges:
        """Return ``changes`` of the pending counts as changes of the whole table, by its estimate U Σ Vᵀ."""
        values = np.sqrt(self.fit.part["eigenvalues"])
        left, right = (
            read_vectors(basis, (), ids.astype(np.int64))[:, : len(values)]
            for basis, ids in zip(self.factors, changes[:2], strict=True)
        )
        learned = (left * right) @ values
        return changes._replace(
            old_counts=changes.old_counts + learned, new_counts=changes.new_counts + learned
        )

    def clear_expired_rows(self, delta: Any) -> "OnePassSummary":
        """Return the summary with zero rows for the expired symbols that are absent from ``delta``."""
        sketches, bases = dict(self.sketches), []
        for side, basis, matrix in zip(SIDES, self.factors, (delta, delta.T), strict=True):
            norms = np.sqrt(np.square(sketches[side]).mean(axis=1))
            pending_totals = abs(matrix).sum(axis=1)
            is_live = ~find_expired(np.pad(norms, (0, len(pending_totals) - len(norms))) + pending_totals)
            sketches[side] = sketches[side] * is_live[: len(norms), None]
            bases.append(
                replace(basis, part={**basis.part, "vectors": basis.vectors * is_live[: len(norms), None]})
            )
        return OnePassSummary(Factors(*bases), self.fit, sketches)


def _pad_rows(matrix: Matrix, row_count: int) -> Matrix:
    return np.pad(matrix, [(0, row_count - len(matrix)), (0, 0)])


def _to_triplets(factors: Factors, shape: tuple[int, int]) -> agha.SingularTriplets:
    values = np.sqrt(factors.left.eigenvalues)
    left, right = (
        _pad_rows(basis.vectors[:, : len(values)].astype(float), row_count)
        for basis, row_count in zip(factors, shape, strict=True)
    )
    return agha.SingularTriplets(left, values, right)


def update_factors(factors: Factors, delta: Any, seed: int) -> tuple[list[Matrix], Float64Array]:
    """Return both sides' vectors and the eigenvalues after a Hebbian step on the SciPy matrix ``delta``."""
    triplets = _to_triplets(factors, delta.shape)
    vector_count = get_factor_width(factors.left.rank) + _EXTRA_VECTOR_COUNT
    if scale := np.abs(delta.data).max(initial=0):
        rng = np.random.default_rng([seed, delta.nnz])
        triplets = agha.update_triplets(triplets, from_scipy(delta / scale), scale, vector_count, rng)
    sides = [dense.pad_columns(triplets.left, float), dense.pad_columns(triplets.right, float)]
    return sides, np.square(triplets.values)


def _build_probes(sketches: Part | None, shape: Sequence[int], seed: int, id_generation: int) -> list[Matrix]:
    """Return Ω' and Ω, with a row for each coordinate of the left and of the right side."""
    # A generator yields the same leading rows for any row count, so only renumbered rows are stored.
    probes = []
    for index, (side, row_count) in enumerate(zip(SIDES, shape, strict=True)):
        rows = np.random.default_rng([seed, index, id_generation]).standard_normal((row_count, PROBE_COUNT))
        stored_rows = (sketches or {}).get(f"{side}_probes", rows[:0])
        rows[: len(stored_rows)] = stored_rows
        probes.append(rows)
    return probes


def renumber_sketches(sketches: Part, renumbering: Renumbering, seed: int, id_generation: int) -> Part:
    """Return the retained rows of ``sketches``, which are of ``id_generation``, and of their probes."""
    probes = _build_probes(sketches, [len(sketches[side]) for side in SIDES], seed, id_generation)
    return {
        name: matrix[is_retained[: len(matrix)]]
        for side, side_probes, is_retained in zip(SIDES, probes, renumbering, strict=True)
        for name, matrix in ((side, sketches[side]), (f"{side}_probes", side_probes))
    }


def update_sketches(
    factors: Factors, sketches: Part | None, delta: Any, seed: int, id_generation: int
) -> tuple[Part, Float64Array, float]:
    """Return ``sketches`` plus ``delta``, and their estimates of each side's residuals and of ‖M‖²."""
    probes = _build_probes(sketches, delta.shape, seed, id_generation)
    increments = {"left": delta @ probes[1], "right": delta.T @ probes[0]}
    sketches = dict(sketches or {}) | {
        side: increment + (_pad_rows(sketches[side], len(increment)) if sketches else 0)
        for side, increment in increments.items()
    }
    left, values, right = _to_triplets(factors, delta.shape)
    errors = [
        sketches["right"].T @ right - probes[0].T @ left * values,
        sketches["left"].T @ left - probes[1].T @ right * values,
    ]
    # The energy within the factors is exact. Only the remainder is estimated.
    remainder = sketches["left"] - left * values @ (right.T @ probes[1])
    energy = float(np.square(values).sum() + np.square(remainder).sum() / PROBE_COUNT)
    return sketches, np.sqrt(np.square(errors / values).mean(axis=1)), energy
