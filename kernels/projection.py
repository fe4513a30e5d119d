"""Project SciPy's sparse rows in their own precision, where ``sparse`` would round entries to float32."""

from typing import Any

import numpy as np

from eigenstream.kernels.jit import Float32Matrix, Int32Array, Int64Array, Matrix, Out, inline_kernel, kernel
from eigenstream.kernels.thread_pool import parallel_map, split_range


@inline_kernel
def _add_projections(
    indptr: Int64Array, columns: Int32Array, values: Matrix, vectors: Matrix, out: Out[Matrix]
) -> None:
    """Compute ``out += A U`` in O(nnz k), for ``vectors`` U (d, k) and A's entries ``values`` (1, nnz)."""
    for i in range(len(out)):
        target, p, stop = out[i], indptr[i], indptr[i + 1]
        # Four rows at a time, so that their cache misses overlap.
        while p + 4 <= stop:
            a, b = vectors[columns[p]], vectors[columns[p + 1]]
            c, d = vectors[columns[p + 2]], vectors[columns[p + 3]]
            s, t, u, v = values[0, p], values[0, p + 1], values[0, p + 2], values[0, p + 3]
            for j in range(len(target)):
                target[j] += s * a[j] + t * b[j] + u * c[j] + v * d[j]
            p += 4
        for q in range(p, stop):
            a, s = vectors[columns[q]], values[0, q]
            for j in range(len(target)):
                target[j] += s * a[j]


@kernel
def _project_on_float32(
    indptr: Int64Array, columns: Int32Array, values: Matrix, vectors: Float32Matrix, out: Out[Matrix]
) -> None:
    _add_projections(indptr, columns, values, vectors, out)


@kernel
def _project_on_same_type(
    indptr: Int64Array, columns: Int32Array, values: Matrix, vectors: Matrix, out: Out[Matrix]
) -> None:
    _add_projections(indptr, columns, values, vectors, out)


def project_sparse_rows(matrix: Any, vectors: Matrix) -> Matrix:
    """Return A U (n, k) for a SciPy CSR ``matrix`` A (n, d) and ``vectors`` U (d, k), in O(nnz k).

    Sums have the wider of the two types. Reading U is the main cost, so a float32 U is not widened.
    """
    dtype = np.result_type(matrix.dtype, vectors.dtype)
    indptr, columns = matrix.indptr.astype(np.int64), np.ascontiguousarray(matrix.indices, np.int32)
    values, vectors = np.ascontiguousarray(matrix.data, dtype)[None], np.ascontiguousarray(vectors)
    project = _project_on_float32 if vectors.dtype == np.float32 else _project_on_same_type
    out = np.zeros((matrix.shape[0], vectors.shape[1]), dtype)
    parallel_map(
        lambda rows: project(indptr[rows.start :], columns, values, vectors, out[rows]),
        split_range(len(out), len(columns) * out.shape[1]),
    )
    return out
