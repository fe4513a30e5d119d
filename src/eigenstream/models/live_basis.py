"""A basis that follows a stream: fixed vectors, and the block GHA steps taken since, in factored form.

A step on rows A gives ``U' = U R + Aᵀ P``. It stores A, a row of P for each row of A, and the square R, so
its size does not depend on the vocabulary. Consecutive steps merge into one of the same form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import (
    CsrMatrix,
    concatenate_offsets,
    invert_indices,
    remap_and_scale,
    take_ragged,
    transpose_blocks,
)
from eigenstream.kernels.gha import get_factor_width, solve_update
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.lanczos import count_above_rounding, count_significant
from eigenstream.kernels.sparse import ScaledMatrix, add_product, multiply_sparse_dense
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.basis import Basis, choose_signs
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.parts import ArrayCache, LazyPart, Part, push_level

_MAX_FLOAT32_CONDITION_NUMBER = 1e3
_FAN_IN = 8
_MAX_REPEATED_ROWS = 128
_ROW_ARRAYS = ("keys", "columns", "values", "terms", "weights", "codes")


class StepInput(NamedTuple):
    rows: CsrMatrix
    """Weighted rows over the coordinates of the basis, extended by ``new_terms``."""
    keys: Int64Array
    """An identifier for each row, by which it can be erased."""
    new_terms: FeatureSpace
    decay: float
    """The fraction that remains of what the basis has learned."""


def _get_rows(step: Part) -> CsrMatrix:
    return CsrMatrix(step["indptr"], step["columns"], step["values"])


def _get_new_terms(step: Part) -> FeatureSpace:
    return FeatureSpace(step["terms"], step["weights"], step.get("codes"))


def _concatenate_terms(parts: Sequence[Part]) -> Part:
    return FeatureSpace.concatenate(*map(_get_new_terms, parts)).to_arrays()


def _count_rows(step: Part) -> int:
    """Return the size of ``step`` in rows. Its R makes a small step as costly as a repeated one."""
    return max(len(step["keys"]), _MAX_REPEATED_ROWS)


def _transpose_rows(rows: CsrMatrix) -> tuple[Int64Array, CsrMatrix]:
    return transpose_blocks([rows], int(rows.columns.max(initial=-1)) + 1)


def _select_columns(rows: CsrMatrix, index_map: Int32Array) -> CsrMatrix:
    """Return ``rows`` with the columns in ``index_map``, without those that it does not cover."""
    return remap_and_scale(rows, index_map, np.ones(len(index_map)), False)[0]


def _merge_steps(steps: Sequence[Part]) -> Part:
    rotation, blocks = steps[-1]["rotation"], [steps[-1]["coefficients"]]
    for step in reversed(steps[:-1]):
        blocks.append(dense.multiply_dense(step["coefficients"], rotation))
        rotation = step["rotation"] @ rotation
    return {
        "rotation": rotation,
        "coefficients": np.concatenate(blocks[::-1], dtype=rotation.dtype),
        "previous_eigenvalues": steps[0]["previous_eigenvalues"],
        "indptr": concatenate_offsets([step["indptr"] for step in steps]),
        **{name: np.concatenate([step[name] for step in steps]) for name in _ROW_ARRAYS if name in steps[0]},
    }


def _compute_term_updates(step: Part) -> tuple[Int32Array, Matrix]:
    """Return the row of each coordinate in the nonzero rows of ``Aᵀ P``, or −1, and those rows."""
    coordinates, by_term = _transpose_rows(_get_rows(step))
    index_map = invert_indices(coordinates, int(coordinates.max(initial=-1)) + 1)
    return index_map, multiply_sparse_dense(by_term, step["coefficients"])


_term_updates: ArrayCache[tuple[Int32Array, Matrix]] = ArrayCache()
_dense_vectors: ArrayCache[Matrix] = ArrayCache()


@dataclass(frozen=True)
class LiveBasis(Basis):
    """``part`` has no vectors, but the terms of ``base`` followed by those that the ``steps`` added."""

    base: Basis
    steps: tuple[Part, ...]

    @classmethod
    def from_steps(cls, base: Basis, steps: Sequence[Part], eigenvalues: Float64Array) -> "LiveBasis":
        # Most versions are never queried.
        part = LazyPart(partial(_concatenate_terms, (base.part, *steps)))
        return cls(part, eigenvalues, base.rank, base, tuple(steps))

    @property
    def coordinate_count(self) -> int:
        return self.base.coordinate_count if "codes" in self.base.part else len(self.terms)

    @property
    def vectors(self) -> Matrix:
        """The dense U, which costs O(terms · width²) once for each step. Projections do not need it."""
        return _dense_vectors.get_value(self.steps[-1]["rotation"], self.compute_vectors)

    @limit_blas_threads()
    def compute_vectors(self) -> Matrix:
        """Return U as a new array."""
        step = _merge_steps(self.steps)
        rotation, base_vectors = step["rotation"], self.base.vectors
        vectors = dense.allocate_zeros(self.coordinate_count, rotation.shape[1], rotation.dtype)
        dense.multiply_dense(
            base_vectors.astype(rotation.dtype, copy=False), rotation, out=vectors[: len(base_vectors)]
        )
        coordinates, by_term = _transpose_rows(_get_rows(step))
        add_product(by_term, step["coefficients"], coordinates, vectors)
        return vectors

    @limit_blas_threads()
    def multiply_rows(self, rows: CsrMatrix, width: int) -> Matrix:
        base_rows = _select_columns(rows, np.arange(self.base.coordinate_count, dtype=np.int32))
        product = multiply_sparse_dense(base_rows, self.base.vectors)
        for step in self.steps:
            rotation = step["rotation"][:, : width if step is self.steps[-1] else None]
            product = dense.multiply_dense(product.astype(rotation.dtype, copy=False), rotation)
            index_map, updates = _term_updates.get_value(
                step["coefficients"], partial(_compute_term_updates, step)
            )
            add_product(_select_columns(rows, index_map), updates, np.arange(rows.row_count), product)
        return product

    def multiply_transposed(self, x: Matrix) -> Matrix:
        product = self.base.multiply_transposed(x[: self.base.coordinate_count])
        for step in self.steps:
            product = step["rotation"].T @ product
            product += step["coefficients"].T @ multiply_sparse_dense(_get_rows(step), x)
        return product

    def renumber_terms(self, id_map: Int32Array) -> "LiveBasis":
        steps = [{**step, "terms": id_map[step["terms"]].astype(np.int64)} for step in self.steps]
        return LiveBasis.from_steps(self.base.renumber_terms(id_map), steps, self.eigenvalues)

    @property
    def keys(self) -> Int64Array:
        """The keys of the rows that the steps contain."""
        return np.concatenate([step["keys"] for step in self.steps])

    @limit_blas_threads()
    def erase_rows(self, is_erased: BoolArray, is_term_used: BoolArray) -> "LiveBasis":
        """Return the basis without the contribution of the rows that ``is_erased`` marks in ``keys``.

        ``is_term_used`` is indexed by term id. The weight and the hash of any other new term are erased.
        """
        step = _merge_steps(self.steps)
        rows, retained = _get_rows(step), np.flatnonzero(~is_erased)
        erased_rows = CsrMatrix(*take_ragged(rows.indptr, np.flatnonzero(is_erased), *rows[1:]))
        width, count = step["rotation"].shape[1], len(self.eigenvalues)
        erased = step["coefficients"][is_erased].astype(np.float64)
        # The Gram matrix of U − AᵀP over the erased rows, whose eigenvectors make it orthonormal again.
        overlap = erased.T @ self.multiply_rows(erased_rows, width)
        difference = multiply_sparse_dense(_transpose_rows(erased_rows)[1], erased)
        gram = (np.eye(width) - overlap - overlap.T + difference.T @ difference)[:count, :count]
        norms = np.sqrt(self.eigenvalues)
        values, rotation = dense.compute_eigenpairs(gram * norms * norms[:, None])
        noise = width * np.finfo(np.float32).eps * (self.eigenvalues @ np.square(rotation))
        new_count = int(np.logical_and.accumulate(values > noise).sum())
        transform = np.zeros((width, width), step["rotation"].dtype)
        transform[:count, :new_count] = norms[:, None] * rotation[:, :new_count] / np.sqrt(values[:new_count])
        transform *= choose_signs(transform)
        indptr, columns, row_values = take_ragged(rows.indptr, retained, *rows[1:])
        step = {
            **step,
            "rotation": step["rotation"] @ transform,
            "coefficients": step["coefficients"][retained] @ transform,
            "keys": step["keys"][retained],
            "indptr": indptr,
            "columns": columns,
            "values": row_values,
            **{name: step[name] * is_term_used[step["terms"]] for name in step.keys() & {"weights", "codes"}},
        }
        return LiveBasis.from_steps(self.base, [step], values[:new_count])


def split_basis(basis: Basis) -> tuple[Basis, tuple[Part, ...]]:
    """Return the fixed vectors of any ``basis``, and the steps taken since."""
    return (basis.base, basis.steps) if isinstance(basis, LiveBasis) else (basis, ())


def _get_width(basis: Basis) -> int:
    base, steps = split_basis(basis)
    return int((steps[-1]["rotation"] if steps else base.vectors).shape[1])


def _project_known_terms(basis: Basis, rows: CsrMatrix) -> Matrix:
    """Return A U in float64, for ``rows`` A that may have coordinates beyond those of ``basis``."""
    known_rows = _select_columns(rows, np.arange(basis.coordinate_count, dtype=np.int32))
    return basis.multiply_rows(known_rows, _get_width(basis)).astype(np.float64)


def _solve_step(
    basis: Basis, batch: StepInput, projections: Matrix, rng: np.random.Generator
) -> tuple[Float64Array, Matrix, Matrix]:
    """Return the eigenvalues, R and P of a step on ``batch``, whose rows have these ``projections``."""
    width, rows, steps = get_factor_width(basis.rank), batch.rows, split_basis(basis)[1]
    eigenvalues = np.pad(basis.eigenvalues * batch.decay, (0, width - len(basis.eigenvalues)))
    scale = max(eigenvalues[0], float(np.square(rows.values, dtype=float).max(initial=0))) or 1
    # Small eigenvalues are lost in float32, and so are the missing ones of a basis of lower rank.
    is_steep = eigenvalues[basis.rank - 1] * _MAX_FLOAT32_CONDITION_NUMBER < scale
    dtype = np.float64 if is_steep or (steps and steps[-1]["rotation"].dtype == np.float64) else np.float32
    norms, root_scale = np.sqrt(eigenvalues / scale), np.sqrt(scale)
    transposed = ScaledMatrix.from_csr(_transpose_rows(rows)[1], rows.row_count)
    transposed = replace(transposed, column_scale=transposed.column_scale / root_scale)
    activations = dense.allocate_zeros(rows.row_count, width, dtype)
    activations[:, : projections.shape[1]] = projections * norms[: projections.shape[1]] / root_scale
    values, solution = solve_update(np.diag(np.square(norms)), transposed, activations, rng)

    values = values[:width].astype(np.float64)
    count = count_significant(values, max(len(basis.eigenvalues), count_above_rounding(values, np.float32)))
    inverse_norms = np.pad(values[:count] ** -0.5, (0, width - count))
    rotation = (norms[:, None] * solution[:width, :width] * inverse_norms)[: projections.shape[1]]
    coefficients = solution[width:, :width] * inverse_norms / root_scale
    return values[:count] * scale, rotation.astype(dtype, "C"), coefficients.astype(dtype, "C")


def _undo_last_step(basis: LiveBasis, batch: StepInput) -> tuple[Basis, StepInput]:
    """Return the basis before its last step, and ``batch`` preceded by the rows of that step."""
    *steps, last_step = basis.steps
    eigenvalues = last_step["previous_eigenvalues"]
    previous = (
        LiveBasis.from_steps(basis.base, steps, eigenvalues)
        if steps
        else replace(basis.base, eigenvalues=eigenvalues)
    )
    rows = CsrMatrix(
        concatenate_offsets([last_step["indptr"], batch.rows.indptr]),
        np.append(last_step["columns"], batch.rows.columns),
        np.append(last_step["values"] * np.float32(np.sqrt(batch.decay)), batch.rows.values),
    )
    new_terms = _get_new_terms(last_step).concatenate(batch.new_terms)
    return previous, StepInput(rows, np.append(last_step["keys"], batch.keys), new_terms, batch.decay)


@limit_blas_threads()
def apply_step(basis: Basis, batch: StepInput, rng: np.random.Generator) -> tuple[LiveBasis, Float64Array]:
    """Return ``basis`` after a block GHA step on ``batch``, and each vector's ``1 − |cosine|``.

    A step discards what is weaker than its last vector, so a topic that arrives a few rows at a time would
    never be learned. A small step is therefore taken again together with ``batch``.
    """
    start, last_step = basis, None
    if isinstance(basis, LiveBasis) and len(basis.steps[-1]["keys"]) + len(batch.keys) <= _MAX_REPEATED_ROWS:
        (start, batch), last_step = _undo_last_step(basis, batch), basis.steps[-1]
    projections = _project_known_terms(start, batch.rows)
    eigenvalues, rotation, coefficients = _solve_step(start, batch, projections, rng)

    # The inner products of the vectors of ``basis`` with the new ones.
    overlaps = rotation + projections.T @ coefficients
    if last_step:
        repeated_projections = projections[: len(last_step["keys"])] / np.sqrt(batch.decay or 1)
        start_overlaps = last_step["rotation"].T + last_step["coefficients"].T @ repeated_projections
        overlaps = start_overlaps @ rotation + _project_known_terms(basis, batch.rows).T @ coefficients
    signs = choose_signs(overlaps).astype(rotation.dtype)
    step = {
        "rotation": rotation * signs,
        "coefficients": coefficients * signs,
        "previous_eigenvalues": start.eigenvalues * batch.decay,
        "keys": batch.keys,
        **batch.rows._asdict(),
        **{name: array for name, array in batch.new_terms.to_arrays().items() if name != "rows"},
    }
    base, steps = split_basis(start)
    steps = push_level([*steps, step], _count_rows, _merge_steps, fan_in=_FAN_IN)
    movement = np.ones(min(len(eigenvalues), basis.rank))
    cosines = np.abs(np.diag(overlaps))[: len(movement)]
    movement[: len(cosines)] -= cosines.clip(0, 1)
    return LiveBasis.from_steps(base, steps, eigenvalues), movement
