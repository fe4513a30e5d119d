"""Read the rows of data frames, through narwhals, and of NumPy and SciPy matrices."""

import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from eigenstream.conversion.values import is_missing
from eigenstream.errors import InvalidInputError


def _drop_missing(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the ``items`` that have a value. A struct column has a null for each field that a row lacks."""
    return {
        name: _drop_missing(value.items()) if isinstance(value, dict) else value
        for name, value in items
        if not is_missing(value)
    }


class Table(NamedTuple):
    """A data frame of any library, read once."""

    columns: list[str]
    rows: Iterator[tuple[Any, ...]]

    def iter_records(self) -> Iterator[dict[str, Any]]:
        """Yield each row by column name, without its missing values."""
        return (_drop_missing(zip(self.columns, row, strict=True)) for row in self.rows)


def read_frame(value: Any, param: str) -> Table | None:
    """Return the rows of ``value`` if it is a data frame. A named pandas index counts as a column."""
    # Importing narwhals is slow, and reading ``columns`` from a lazy frame's instance resolves its schema.
    if not hasattr(type(value), "columns"):
        return None
    import narwhals

    try:
        frame = narwhals.from_native(value, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InvalidInputError(f"{param} has repeated column names; rename them", param=param) from error
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return None
    if (index := narwhals.maybe_get_index(frame)) is not None:
        levels = [name for name in index.names if name is not None and name not in frame.columns]
        frame = narwhals.from_native(value.reset_index(levels), eager_only=True) if levels else frame
    return Table(list(map(str, frame.columns)), frame.iter_rows())


def is_sparse(value: Any) -> bool:
    sparse_module = sys.modules.get("scipy.sparse")
    return sparse_module is not None and bool(sparse_module.issparse(value))


def is_numeric_vector(value: Any) -> bool:
    """Return whether ``value`` is one row of numbers: a NumPy vector, or a SciPy matrix with one row."""
    if is_sparse(value):
        return value.ndim == 1 or value.shape[0] == 1
    return getattr(getattr(value, "dtype", None), "kind", "O") in "biuf" and value.ndim == 1


def is_text_array(value: Any) -> bool:
    """Return whether ``value`` is a NumPy array of rows that can contain strings, as ``frame.values`` is."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind == "V" or (kind in ("O", "T", "U") and value.ndim == 2)


def _to_canonical_csr(matrix: Any) -> Any:
    rows = matrix.reshape(-1, matrix.shape[-1]).tocsr().astype(float)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def iter_sparse_features(matrix: Any) -> Iterator[dict[str, float]]:
    """Yield the nonzero entries of each row of a SciPy ``matrix``, named by their column index."""
    rows = _to_canonical_csr(matrix)
    for start, stop in pairwise(rows.indptr.tolist()):
        columns, values = rows.indices[start:stop].tolist(), rows.data[start:stop].tolist()
        yield dict(zip(map(str, columns), values, strict=True))


def iter_sparse_entries(matrix: Any) -> Iterator[tuple[int, str, float]]:
    """Yield the row, column and value of each nonzero entry of a SciPy ``matrix``."""
    for row, features in enumerate(iter_sparse_features(matrix)):
        for column, value in features.items():
            yield row, column, value


def vector_to_features(vector: Any) -> dict[str, float]:
    """Return the nonzero entries of an ``is_numeric_vector``, named by their column index."""
    if is_sparse(vector):
        return next(iter_sparse_features(vector))
    return {str(column): float(value) for column, value in enumerate(vector.tolist()) if value}
