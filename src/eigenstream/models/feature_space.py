"""The coordinates that a basis is learned in: the terms themselves, or a Random Indexing of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import CsrMatrix, from_scipy, invert_indices, to_scipy
from eigenstream.kernels.jit import Float64Array, Int64Array
from eigenstream.kernels.random_indexing import build_index_vectors


class FeatureSpace(NamedTuple):
    terms: Int64Array
    """Distinct ids. They are sorted, except for those that Hebbian steps have appended."""
    weights: Float64Array
    codes: Int64Array | None = None
    """With Random Indexing, the hash of each term's text, which determines its index vector."""
    dimensions: int = 0

    @property
    def coordinates(self) -> Int64Array:
        """An id for each coordinate, which is stable from one basis to the next."""
        return self.terms if self.codes is None else np.arange(self.dimensions)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that a basis stores. ``rows`` is the index in ``terms`` of each id."""
        rows = invert_indices(self.terms, int(self.terms.max(initial=-1)) + 1)
        arrays: dict[str, NDArray[Any]] = {"terms": self.terms, "rows": rows, "weights": self.weights}
        return arrays if self.codes is None else arrays | {"codes": self.codes}

    def concatenate(self, *others: "FeatureSpace") -> "FeatureSpace":
        """Return this space, followed by the terms of ``others``."""
        terms, weights, codes, _ = zip(self, *others, strict=True)
        all_codes = None if self.codes is None else np.concatenate(codes)
        return FeatureSpace(np.concatenate(terms), np.concatenate(weights), all_codes, self.dimensions)

    def take(self, selection: Any) -> "FeatureSpace":
        codes = None if self.codes is None else self.codes[selection]
        return FeatureSpace(self.terms[selection], self.weights[selection], codes, self.dimensions)

    def embed_matrix(self, matrix: Any) -> Any:
        """Map the SciPy ``matrix`` from one column per term to one column per coordinate."""
        return matrix if self.codes is None else matrix @ build_index_vectors(self.codes, self.dimensions)

    def embed_rows(self, rows: CsrMatrix) -> CsrMatrix:
        """Map ``rows`` like ``embed_matrix``, at a cost that is independent of the number of terms."""
        if self.codes is None:
            return rows
        used_columns, columns = np.unique(rows.columns, return_inverse=True)
        matrix = to_scipy(rows._replace(columns=columns.astype(np.int32)), len(used_columns))
        return from_scipy(self.take(used_columns).embed_matrix(matrix))
