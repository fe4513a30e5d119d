"""The cells of the table at distance 1 that writes have changed, which are the input of a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows, hash_histories
from eigenstream.kernels.csr import offsets_to_row_indices
from eigenstream.kernels.jit import Float64Array, Int32Array
from eigenstream.models.count_model.table import ROUNDING_FRACTION, CountTable
from eigenstream.models.parts import Part

_MAX_STEP_CELLS = 1 << 16
_MIN_BULK_CELLS = 1 << 12


def is_bulk_change(cell_count: int, nonzero_count: int) -> bool:
    """Return whether a refinement learns ``cell_count`` changes of a table more cheaply than a step."""
    return cell_count > min(max(nonzero_count // 2, _MIN_BULK_CELLS), _MAX_STEP_CELLS)


class CellChanges(NamedTuple):
    """A cell can occur several times, each change starting from the count that the previous one left."""

    rows: Int32Array
    columns: Int32Array
    old_counts: Float64Array
    new_counts: Float64Array

    @classmethod
    def from_parts(cls, parts: Sequence[Part]) -> "CellChanges":
        return cls(*(np.concatenate([part[name] for part in parts]) for name in cls._fields))

    @classmethod
    def from_layer(cls, table: CountTable, layer: Part, contexts: Int32Array) -> "CellChanges":
        """Return the changes that ``layer`` makes to ``table``. ``contexts`` include those of its rows."""
        keys = hash_histories(contexts[None])
        order, row_indices = keys.argsort(), offsets_to_row_indices(layer["indptr"])
        rows = contexts[order[keys[order].searchsorted(layer["keys"])]]
        old_counts = np.zeros(len(row_indices))
        table.read_entries(layer["keys"][row_indices], layer["columns"], old_counts)
        return cls(rows[row_indices], layer["columns"], old_counts, layer["counts"])

    @classmethod
    def from_tables(cls, old: CountRows, new: CountRows, column_count: int) -> "CellChanges":
        """Return the cells in which ``old`` differs from ``new``, which has at least its rows, in O(nnz)."""
        old_matrix, new_matrix = old.to_scipy(column_count), new.to_scipy(column_count)
        old_matrix.resize(new_matrix.shape)
        rows, columns = (ids.astype(np.int32) for ids in (new_matrix - old_matrix).nonzero())
        if not len(rows):
            return cls(rows, columns, np.zeros(0), np.zeros(0))
        changes = cls(rows, columns, old_matrix[rows, columns], new_matrix[rows, columns])
        is_changed = ~np.isclose(changes.old_counts, changes.new_counts, rtol=ROUNDING_FRACTION, atol=0)
        return cls._make(array[is_changed] for array in changes)

    def to_part(self) -> Part:
        return self._asdict()
