"""Documents or pairs in the form that the sequential learner takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from eigenstream.kernels.csr import CsrMatrix, from_scipy, lengths_to_offsets, to_scipy
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array
from eigenstream.kernels.sequential import Observations

FLOAT64_TINY = np.finfo(float).tiny
_MAX_TOTAL_REPEATS = 1 << 22


def _orthonormalize_columns(vectors: Float64Matrix) -> Float64Matrix:
    """Return the Gram-Schmidt orthonormalization of ``vectors``."""
    q, r = np.linalg.qr(vectors)
    return q * np.where(np.diag(r) < 0, -1, 1)


@dataclass(frozen=True)
class TrainingData:
    """Observations with one side or two. A *stacked* vector has the left coordinates above the right."""

    observations: Observations
    repeats: Int64Array
    """The number of times that one pass presents each observation."""
    coordinates: list[Int64Array]
    """The ids of each side's coordinates."""

    @classmethod
    def from_rows(cls, rows: CsrMatrix, coordinates: Int64Array) -> "TrainingData":
        observations = Observations(rows, np.ones(rows.row_count), lengths_to_offsets([len(coordinates)]))
        return cls(observations, np.ones(rows.row_count, np.int64), [coordinates])

    @classmethod
    def from_pairs(
        cls, left: Any, right: Any, counts: Float64Array, coordinates: list[Int64Array]
    ) -> "TrainingData":
        """Build from the SciPy matrices ``left`` and ``right``, which have a row for each pair.

        A count of 3 is presented three times, unless the total would exceed ``_MAX_TOTAL_REPEATS``.
        """
        magnitudes = np.abs(counts)
        count_per_repeat = max(magnitudes.sum() / _MAX_TOTAL_REPEATS, 1)
        repeats = np.ceil(magnitudes / count_per_repeat).clip(1).astype(np.int64)
        interleaved = np.arange(2 * len(counts)).reshape(2, -1).T.ravel()
        rows = from_scipy(scipy.sparse.block_diag([left, right], "csr")[interleaved])
        observations = Observations(rows, counts / repeats, lengths_to_offsets(list(map(len, coordinates))))
        return cls(observations, repeats, coordinates)

    @classmethod
    def from_table(cls, table: Any, coordinates: list[Int64Array]) -> "TrainingData":
        """Build from a SciPy ``table``, treating each nonzero entry as a pair of symbols."""
        entries = table.tocoo()
        left, right = (scipy.sparse.eye_array(size, format="csr") for size in table.shape)
        return cls.from_pairs(left[entries.row], right[entries.col], entries.data, coordinates)

    @property
    def side_count(self) -> int:
        return len(self.coordinates)

    @cached_property
    def presentation_order(self) -> Int64Array:
        """The observation indices of one pass, in arrival order."""
        return np.arange(len(self.repeats)).repeat(self.repeats)

    def split_sides(self, stacked: Float64Matrix) -> list[Float64Matrix]:
        """Return a view of each side's rows of ``stacked``."""
        return np.split(stacked, self.observations.bounds[1:-1])

    def normalize_sides(self, stacked: Float64Matrix) -> Float64Matrix:
        """Return ``stacked`` with each nonzero side of each column scaled to unit norm."""
        return np.vstack(
            [side / np.linalg.norm(side, axis=0).clip(FLOAT64_TINY) for side in self.split_sides(stacked)]
        )

    def orthonormalize_sides(self, stacked: Float64Matrix) -> Float64Matrix:
        """Return ``stacked`` with each side's columns orthonormalized from first to last."""
        return np.vstack([_orthonormalize_columns(side) for side in self.split_sides(stacked)])

    @cached_property
    def _matrix(self) -> Any:
        return to_scipy(self.observations.rows, int(self.observations.bounds[-1])).astype(float)

    @cached_property
    def mean_step_norm(self) -> float:
        """The mean norm that one presentation adds to a vector that is parallel to the observation."""
        squared_norms = (self._matrix**2).sum(axis=1).reshape(len(self.repeats), self.side_count)
        step_norms = np.sqrt(squared_norms[:, 0] * squared_norms[:, -1])
        weights = np.abs(self.observations.weights * self.repeats)
        return float(weights @ step_norms / len(self.presentation_order))

    def apply_operator(self, vectors: Float64Matrix) -> Float64Matrix:
        """Return the total update of one pass for fixed unit ``vectors``: C u, or M v above Mᵀ u."""
        activations = (self._matrix @ vectors).reshape(len(self.repeats), -1, vectors.shape[1])[:, ::-1]
        weighted = activations * (self.observations.weights * self.repeats)[:, None, None]
        return self._matrix.T @ weighted.reshape(-1, vectors.shape[1])
