"""The stored form of block AGHA steps, and the bases that a stack of them defines.

For each side, a step has the new rows of the symbols that it touched, and one rotation for all other rows.
Its size therefore does not depend on the vocabulary. Consecutive steps merge into one of the same form.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array, Matrix
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.factors import SIDES
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.parts import LazyPart, Part, push_level

_FIXED_COST_ROWS = 64
"""A step's rotations weigh about as much as this many of its rows."""


class SideLayer(NamedTuple):
    """One side of a step."""

    ids: Int64Array
    """In ascending order."""
    vectors: Matrix
    marginals: Float64Matrix
    """The total and the energy of each of ``ids``."""
    rotation: Matrix

    @classmethod
    def from_part(cls, part: Part, side: str) -> "SideLayer":
        return cls(*(part[f"{side}_{name}"] for name in cls._fields))


def list_side_layers(steps: Sequence[Part], side: str) -> list[SideLayer]:
    return [SideLayer.from_part(step, side) for step in steps]


def _build_step(layers: Sequence[SideLayer]) -> Part:
    return {
        f"{side}_{name}": array
        for side, layer in zip(SIDES, layers, strict=True)
        for name, array in layer._asdict().items()
    }


def _find_sorted(sorted_ids: Int64Array, ids: Int64Array) -> Int64Array:
    """Return the index of each of ``ids`` in the non-empty ``sorted_ids``, or −1."""
    indices = sorted_ids.searchsorted(ids).clip(max=len(sorted_ids) - 1)
    return np.where(sorted_ids[indices] == ids, indices, -1)


def read_marginals(base: Float64Matrix, layers: Sequence[SideLayer], ids: Int64Array) -> Float64Matrix:
    """Return the current total and energy of each of ``ids``. ``base`` has a column for each older id."""
    marginals = np.zeros((len(base), len(ids)))
    marginals[:, ids < base.shape[1]] = base[:, ids[ids < base.shape[1]]]
    for layer in layers:
        indices = _find_sorted(layer.ids, ids)
        marginals[:, indices >= 0] = layer.marginals[:, indices[indices >= 0]]
    return marginals


def _read_layer_rows(layers: Sequence[SideLayer], ids: Int64Array) -> tuple[Matrix, Int64Array, Matrix]:
    """Return the rows of ``ids``, the indices of those in no layer, and the product of all rotations."""
    newest = layers[-1].vectors
    rows = dense.allocate_zeros(len(ids), newest.shape[1], newest.dtype)
    missing, rotation = np.arange(len(ids)), np.eye(newest.shape[1], dtype=newest.dtype)
    for layer in reversed(layers):
        indices = _find_sorted(layer.ids, ids[missing])
        rows[missing[indices >= 0]] = layer.vectors[indices[indices >= 0]] @ rotation
        missing, rotation = missing[indices < 0], layer.rotation @ rotation
    return rows, missing, rotation


@limit_blas_threads()
def read_vectors(base: Basis, layers: Sequence[SideLayer], ids: Int64Array) -> Matrix:
    """Return the current row of each of ``ids``, in O(len(ids) · width²). An unknown id has zeros."""
    if layers:
        rows, missing, rotation = _read_layer_rows(layers, ids)
    else:
        rows, missing = np.zeros((len(ids), base.vectors.shape[1]), base.vectors.dtype), np.arange(len(ids))
    base_rows = base.get_term_rows(ids[missing])
    vectors = base.vectors[base_rows[base_rows >= 0]]
    rows[missing[base_rows >= 0]] = vectors @ rotation if layers else vectors
    return rows


def _merge_side(layers: Sequence[SideLayer]) -> SideLayer:
    ids = np.unique(np.concatenate([layer.ids for layer in layers]))
    vectors, _, rotation = _read_layer_rows(layers, ids)
    return SideLayer(ids, vectors, read_marginals(layers[0].marginals[:, :0], layers, ids), rotation)


def push_step(steps: Sequence[Part], layers: Sequence[SideLayer]) -> tuple[Part, ...]:
    """Return ``steps`` followed by the step with the two sides ``layers``, in O(log n) parts."""
    return push_level(
        [*steps, _build_step(layers)],
        lambda step: _FIXED_COST_ROWS + sum(len(step[f"{side}_ids"]) for side in SIDES),
        lambda merged: _build_step([_merge_side(list_side_layers(merged, side)) for side in SIDES]),
    )


def build_basis(ids: Int64Array, vectors: Matrix, eigenvalues: Float64Array, rank: int) -> Basis:
    """Return the basis that has a row of ``vectors`` for each of ``ids``."""
    return Basis.from_space(FeatureSpace(ids, np.ones(len(ids))), vectors, eigenvalues, rank)


def _compute_layered_arrays(base: Basis, layers: Sequence[SideLayer]) -> Part:
    is_covered = np.zeros(max(len(base.part["rows"]), *(layer.ids[-1] + 1 for layer in layers)), np.bool_)
    is_covered[base.terms] = True
    for layer in layers:
        is_covered[layer.ids] = True
    ids = np.flatnonzero(is_covered)
    return build_basis(ids, read_vectors(base, layers, ids), np.zeros(0), 0).part


@dataclass(frozen=True)
class LayeredBasis(Basis):
    """A basis after steps. Its dense vectors cost O(symbols · width²), but projections do not need them."""

    base: Basis
    layers: Sequence[SideLayer]

    @classmethod
    def from_layers(
        cls, base: Basis, layers: Sequence[SideLayer], eigenvalues: Float64Array
    ) -> "LayeredBasis":
        # Most versions are never queried.
        part = LazyPart(partial(_compute_layered_arrays, base, layers))
        return cls(part, eigenvalues, base.rank, base, layers)

    def project_rows(self, rows: CsrMatrix) -> tuple[Matrix, Float64Array]:
        ids, columns = np.unique(rows.columns, return_inverse=True)
        vectors = read_vectors(self.base, self.layers, ids.astype(np.int64))
        selected = build_basis(np.arange(len(ids)), vectors, self.eigenvalues, self.rank)
        return selected.project_rows(rows._replace(columns=columns.astype(np.int32)))
