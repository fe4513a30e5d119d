"""A block AGHA step on changed cells, and the estimate of the error that it adds.

The matrix is ``D_left · count^power · D_right``. A write changes some cells, and the weights of their rows
and columns. The step scales those rows of U and V by the change of weight, so no weight is ever out of date.

The step sees ``U Σ Vᵀ`` and not the remainder E of the matrix, so the residual ``E v`` grows as v moves. The
columns of E are nearly orthogonal, which gives ``‖E x‖² ≈ Σ xⱼ² ‖E eⱼ‖²`` for a movement x.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from eigenstream.kernels import agha, dense
from eigenstream.kernels.csr import from_scipy, sum_by_group
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array, Matrix
from eigenstream.models.basis import choose_signs
from eigenstream.models.count_model.cell_changes import CellChanges
from eigenstream.models.count_model.factors import compute_marginal_weights
from eigenstream.models.count_model.step_layers import SideLayer
from eigenstream.models.count_model.table import ROUNDING_FRACTION


class TouchedSide(NamedTuple):
    """The symbols of one side that a step touches, as they are before it."""

    ids: Int64Array
    indices: Int64Array
    """The index in ``ids`` of each changed cell."""
    vectors: Matrix
    marginals: Float64Matrix


class Spectrum(NamedTuple):
    eigenvalues: Float64Array
    squared_errors: Float64Matrix
    """Estimates of ``‖M v − σ u‖²`` and, in the second row, of ``‖Mᵀ u − σ v‖²``."""
    energy: float
    movement: Float64Array

    def rotate(self, update: agha.TripletUpdate) -> "Spectrum":
        """Return the spectrum after ``update``, with the errors that the new vectors inherit."""
        left_errors, right_errors = self.squared_errors
        errors = [
            left_errors @ np.square(update.right.rotation) + np.square(update.errors),
            right_errors @ np.square(update.left.rotation),
        ]
        movement = np.ones(len(update.values))
        movement[: min(update.overlaps.shape)] -= np.abs(update.overlaps.diagonal())
        eigenvalues = np.square(update.values)
        return Spectrum(
            eigenvalues, np.array(errors), max(self.energy, float(eigenvalues.sum())), movement.clip(0)
        )


def align_signs(update: agha.TripletUpdate) -> agha.TripletUpdate:
    """Orient each new pair of vectors like the old pair that it overlaps most."""
    if not update.overlaps.size:
        return update
    signs = choose_signs(update.overlaps)
    left, right = (
        agha.SideUpdate(*(array * signs for array in side)) for side in (update.left, update.right)
    )
    return update._replace(left=left, right=right)


def _reweight_side(
    side: TouchedSide, total_changes: Float64Array, power: float | None
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the new total and weight of each symbol, and the factor by which its weight has changed."""
    old_totals = side.marginals[0]
    totals = old_totals + sum_by_group(side.indices, total_changes, len(side.ids))
    # Setting the row of a removed symbol to zero is exact, whereas subtracting its cells leaves a remainder.
    is_used = totals > ROUNDING_FRACTION * old_totals
    weights = compute_marginal_weights(totals * is_used, power) * is_used
    return totals * is_used, weights, weights / compute_marginal_weights(old_totals, power)


def compute_step(
    sides: Sequence[TouchedSide],
    changes: CellChanges,
    spectrum: Spectrum,
    power: float | None,
    width: int,
    rng: np.random.Generator,
) -> tuple[list[SideLayer], Spectrum]:
    """Return both sides of the step on ``changes``, and the new spectrum. The cost follows ``changes``."""
    (left, right), values = sides, np.sqrt(spectrum.eigenvalues)
    old, new = (np.sign(counts) * np.abs(counts) ** (power or 1) for counts in changes[2:])
    totals, weights, scales = zip(
        *(_reweight_side(side, abs(new) - abs(old), power) for side in sides), strict=True
    )
    cell_weights = weights[0][left.indices] * weights[1][right.indices]
    change = scipy.sparse.csr_array(
        (cell_weights * (new - old), (left.indices, right.indices)), (len(left.ids), len(right.ids))
    )
    unit = max(np.abs(change.data).max(initial=0), values.max(initial=0)) or 1
    vectors = [side.vectors[:, : len(values)].astype(float) for side in sides]
    noise = agha.get_gram_noise(left.vectors)
    reduced = [
        agha.ReducedBasis(
            np.eye(len(values)) - rows.T @ rows, rows * scale[:, None], from_scipy(matrix / unit), noise
        )
        for rows, scale, matrix in zip(vectors, scales, (change, change.T), strict=True)
    ]
    update = align_signs(agha.solve_update(reduced[0], values / unit, reduced[1], width, rng))
    update = update._replace(values=update.values * unit, errors=update.errors * unit)

    cell_energies = np.square(cell_weights) * (np.square(new) - np.square(old))
    energy, layers, added_errors = spectrum.energy + cell_energies.sum(), [], []
    for index, (side, side_update) in enumerate(zip(sides, (update.left, update.right), strict=True)):
        rows, scale, old_energies = vectors[index], scales[index], side.marginals[1]
        remainders = (old_energies - np.square(rows) @ spectrum.eigenvalues).clip(0)
        movements = side_update.touched_vectors * scale[:, None] - rows @ side_update.rotation
        added_errors.append(remainders @ np.square(movements))
        energy += old_energies @ (np.square(scale) - 1)
        energies = old_energies * np.square(scale) + sum_by_group(side.indices, cell_energies, len(side.ids))
        rotation = np.pad(side_update.rotation, [(0, side.vectors.shape[1] - len(values)), (0, 0)])
        new_rows, rotation = (
            dense.pad_columns(x, side.vectors.dtype) for x in (side_update.touched_vectors, rotation)
        )
        layers.append(SideLayer(side.ids, new_rows, np.array([totals[index], energies.clip(0)]), rotation))
    rotated = spectrum._replace(energy=float(energy)).rotate(update)
    return layers, rotated._replace(squared_errors=rotated.squared_errors + added_errors[::-1])
