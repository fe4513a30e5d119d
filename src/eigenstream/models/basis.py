"""Singular vectors over a set of terms, with the weights that they were learned under."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenstream.kernels import dense
from eigenstream.kernels.csr import CsrMatrix, from_scipy, invert_indices, map_indices, remap_and_scale
from eigenstream.kernels.jit import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.random_indexing import build_index_vectors
from eigenstream.kernels.ranking import select_top_k
from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.kernels.sparse import multiply_sparse_dense
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.parts import Part

_MIN_PROJECTION_NORM = 1e-6
"""A projection shorter than this fraction of its row is rounding error, and has no direction."""
_MIN_COSINE_TO_ALIGN = 0.1
_ROW_BATCH_SIZE = 2048


def choose_signs(overlaps: Matrix) -> Matrix:
    """Return the sign that makes each new vector agree with the previous one that it overlaps most."""
    dominant = np.take_along_axis(overlaps, np.abs(overlaps).argmax(axis=0)[None], axis=0)[0]
    return np.where(dominant < 0, -1, 1).astype(overlaps.dtype)


@dataclass(frozen=True)
class Basis:
    part: Part
    eigenvalues: Float64Array
    """One for each stored vector: those within the effective rank, then any oversampled ones."""
    rank: int
    """The requested rank."""

    @classmethod
    def from_space(
        cls, space: FeatureSpace, vectors: Matrix, eigenvalues: Float64Array, rank: int
    ) -> "Basis":
        """Build a basis from ``vectors``, which has a row for each coordinate of ``space``."""
        return cls({**space.to_arrays(), "vectors": vectors}, eigenvalues, rank)

    @classmethod
    def create_empty(cls, rank: int) -> "Basis":
        return cls.from_space(
            FeatureSpace(np.zeros(0, np.int64), np.zeros(0)), np.zeros((0, 0), np.float32), np.zeros(0), rank
        )

    @cached_property
    def space(self) -> FeatureSpace:
        return FeatureSpace(self.terms, self.weights, self.part.get("codes"), self.coordinate_count)

    @property
    def coordinate_count(self) -> int:
        return len(self.vectors)

    @cached_property
    def term_vectors(self) -> Matrix:
        """A row for each term. With Random Indexing they are computed, and never stored."""
        if (codes := self.space.codes) is None:
            return self.vectors
        return multiply_sparse_dense(from_scipy(build_index_vectors(codes, len(self.vectors))), self.vectors)

    @property
    def terms(self) -> Int64Array:
        return self.part["terms"]

    @property
    def weights(self) -> Float64Array:
        return self.part["weights"]

    @property
    def vectors(self) -> Matrix:
        return self.part["vectors"]

    @property
    def effective_rank(self) -> int:
        return min(self.rank, len(self.eigenvalues))

    @property
    def singular_values(self) -> Float64Array:
        return np.sqrt(self.eigenvalues[: self.effective_rank])

    def get_term_rows(self, terms: Int64Array | Int32Array) -> Int32Array:
        """Return the row of each term id in ``terms``, or −1 if the basis does not cover it."""
        return map_indices(self.part["rows"], terms.astype(np.int32, copy=False))

    def select_terms(self, is_selected: BoolArray) -> "Basis":
        """Return the basis with only the terms that ``is_selected`` marks. It is no longer orthonormal."""
        vectors = self.vectors[is_selected] if self.space.codes is None else self.vectors
        return Basis.from_space(self.space.take(is_selected), vectors, self.eigenvalues, self.rank)

    def renumber_terms(self, id_map: Int32Array) -> "Basis":
        """Return the basis over the term ids ``id_map[terms]``, none of which may be negative."""
        space = self.space._replace(terms=id_map[self.terms].astype(np.int64))
        return Basis.from_space(space, self.vectors, self.eigenvalues, self.rank)

    def map_coordinates(self, space: FeatureSpace) -> Int32Array:
        """Return the row of ``vectors`` for each coordinate of the later ``space``, or −1."""
        if space.codes is None:
            return self.get_term_rows(space.terms)
        return invert_indices(np.arange(self.coordinate_count), space.dimensions)

    def project_rows(self, rows: CsrMatrix) -> tuple[Matrix, Float64Array]:
        """Return ``Uᵀd / ‖d‖`` and ``‖d‖``, where d is each of ``rows`` (over term ids) after weighting.

        Terms that the basis does not cover are ignored. Vectors are as wide as the effective rank.
        """
        vectors, _, norms = self._project_with_norms(rows)
        return vectors, norms

    def multiply_rows(self, rows: CsrMatrix, width: int) -> Matrix:
        """Return the first ``width`` columns of A U, for weighted ``rows`` A over the coordinates."""
        return multiply_sparse_dense(rows, self.vectors, width)

    def multiply_transposed(self, x: Matrix) -> Matrix:
        """Return Uᵀx in float64, for ``x`` with a row for each coordinate."""
        return dense.compute_inner_products(self.vectors, x)

    def _project_with_norms(self, rows: CsrMatrix) -> tuple[Matrix, Float64Array, Float64Array]:
        weighted_rows, norms = remap_and_scale(rows, self.part["rows"], self.weights, normalize=True)
        rank = self.effective_rank
        vectors = self.multiply_rows(self.space.embed_rows(weighted_rows), round_up_to_lanes(rank))
        return vectors[:, :rank], dense.compute_significant_norms(vectors, rank, _MIN_PROJECTION_NORM), norms

    def project_to_unit_vectors(self, rows: CsrMatrix) -> Matrix:
        """Return the float32 projections of ``rows`` (over term ids), each of unit length or zero."""
        out = np.empty((rows.row_count, self.effective_rank), np.float32)

        def project_batch(start: int) -> None:
            vectors, norms, _ = self._project_with_norms(rows.slice_rows(start, start + _ROW_BATCH_SIZE))
            divisors = np.maximum(norms, _MIN_PROJECTION_NORM).astype(vectors.dtype)
            np.divide(vectors, divisors[:, None], out[start : start + _ROW_BATCH_SIZE])

        parallel_map(project_batch, range(0, rows.row_count, _ROW_BATCH_SIZE))
        return out

    @cached_property
    def _term_norms(self) -> Float32Array:
        vectors, eigenvalues = (
            self.term_vectors[:, : self.effective_rank],
            self.eigenvalues[: self.effective_rank],
        )
        norms = np.sqrt(
            np.einsum("ij,ij,j->i", vectors, vectors, (eigenvalues / eigenvalues[0]).astype(vectors.dtype))
        )
        return np.where(norms > _MIN_PROJECTION_NORM**2, norms, np.inf)

    def find_neighbors(self, row: int, limit: int) -> tuple[Int64Array, Float32Array]:
        """Return the terms nearest to the one in ``row``, and their cosines between rows of UΣ."""
        if self.effective_rank == 0 or np.isinf(self._term_norms[row]):
            return np.zeros(0, np.int64), np.zeros(0, np.float32)
        vectors, eigenvalues = (
            self.term_vectors[:, : self.effective_rank],
            self.eigenvalues[: self.effective_rank],
        )
        query = vectors[row] * (eigenvalues / eigenvalues[0] / self._term_norms[row]).astype(vectors.dtype)
        cosines = np.clip(vectors @ query / self._term_norms, -1, 1)
        cosines[np.isinf(self._term_norms)] = cosines[row] = -np.inf
        top_rows = select_top_k(cosines, limit, -1)
        return self.terms[top_rows], cosines[top_rows]

    def get_top_loadings(self, component: int, limit: int) -> tuple[Int64Array, Float32Array]:
        """Return the terms with the largest absolute entries in vector ``component``, and those entries."""
        column = np.ascontiguousarray(self.term_vectors[:, component])
        top_rows = select_top_k(np.abs(column), limit, 0)
        return self.terms[top_rows], column[top_rows]

    def align_signs(self, previous: "Basis", *partners: "Basis") -> Float64Array:
        """Flip the vectors in place to agree with ``previous``, and return ``1 − |cosine|`` for each.

        A vector with no counterpart is oriented so that its dominant entries are positive.
        The vectors of ``partners`` get the same flips.
        """
        shared_rank = min(self.effective_rank, previous.effective_rank)
        previous_vectors = previous.vectors.astype(self.vectors.dtype, copy=False)
        previous_rows = previous.map_coordinates(self.space)

        def sum_batch(start: int) -> Matrix:
            rows, sums = slice(start, start + _ROW_BATCH_SIZE), np.zeros((2, self.vectors.shape[1]))
            batch = np.ascontiguousarray(self.vectors[rows])
            dense.add_column_products(batch, previous_vectors, previous_rows[rows], sums[0, :shared_rank])
            dense.add_column_cubes(batch, sums[1])
            return sums

        cosines, cubes = np.sum(parallel_map(sum_batch, range(0, len(self.vectors) or 1, _ROW_BATCH_SIZE)), 0)
        signs = np.where(np.where(np.abs(cosines) > _MIN_COSINE_TO_ALIGN, cosines, cubes) < 0, -1, 1)
        for vectors in (basis.vectors for basis in (self, *partners)):
            vectors *= signs.astype(vectors.dtype)
        return np.clip(1 - np.abs(cosines[: self.effective_rank]), 0, 1)
