"""The item-item graph: each item's degree and strongest co-occurrences.

With strengths ``R = min(count, 1)`` and user degrees ``d = R 1``, it approximates ``Rᵀ diag(d + 8)⁻¹ R``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.csr import (
    CsrMatrix,
    concatenate_rows,
    from_scipy,
    lengths_to_offsets,
    sum_by_group,
    transpose_blocks,
)
from eigenstream.kernels.item_graph import multiply_pruned
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int64Array
from eigenstream.models.parts import Part, push_level

DEGREE_DAMPING = 8
_MAX_NEIGHBORS = 128
_ROW_BUDGET = 1024
"""The multiply-adds for one item, beyond which its users' histories are sampled."""

RowsT = TypeVar("RowsT", CountRows, CsrMatrix)


def compute_strengths(counts: Float64Array) -> Float64Array:
    """Cap the magnitude of ``counts`` at 1. Repeats say little about which items go together."""
    return counts.clip(-1, 1)


def select_entries(rows: RowsT, is_selected: BoolArray) -> RowsT:
    """Return ``rows`` with only the entries that ``is_selected`` marks."""
    indptr, columns, values = rows
    return type(rows)(lengths_to_offsets(is_selected)[indptr], columns[is_selected], values[is_selected])


def get_neighbor_rows(layer: Part) -> CsrMatrix:
    """Return a row of co-occurrences for each of ``layer["items"]``."""
    return CsrMatrix(layer["indptr"], layer["neighbors"], layer["values"])


def _stack_rows(blocks: Sequence[CsrMatrix]) -> CsrMatrix:
    return CsrMatrix(*concatenate_rows(blocks))


def _divide_by_degrees(rows: CsrMatrix, degrees: Float64Array) -> CsrMatrix:
    divisors = (degrees + DEGREE_DAMPING).astype(np.float32)
    return rows._replace(values=rows.values / divisors.repeat(np.diff(rows.indptr)))


def _create_layer(items: Int32Array | Int64Array, degrees: Float64Array, rows: CsrMatrix) -> Part:
    return {
        "items": items.astype(np.int32),
        "degrees": degrees,
        "indptr": rows.indptr,
        "neighbors": rows.columns,
        "values": rows.values,
    }


def _multiply_transposed(sources: CsrMatrix, targets: CsrMatrix, degrees: Float64Array) -> Part:
    """Return the layer of ``sourcesᵀ · targets``. ``degrees`` has an entry for every item id."""
    items, transposed = transpose_blocks([sources], len(degrees))
    rows = multiply_pruned(
        transposed, targets, items.astype(np.int32), len(degrees), _ROW_BUDGET, _MAX_NEIGHBORS
    )
    return _create_layer(items, degrees[items], rows)


def build_base_layer(table: CountRows, item_count: int, needs_row: BoolArray | None = None) -> Part:
    """Return the graph of ``table``, which has a row for each user, in O(nnz + item_count).

    An item that is false in ``needs_row`` has its degree, but no co-occurrences of its own.
    """
    strengths = compute_strengths(table.counts)
    rows = CsrMatrix(table.indptr, table.columns, strengths.astype(np.float32))
    targets = _divide_by_degrees(rows, sum_by_group(table.row_indices, strengths, rows.row_count))
    degrees = sum_by_group(table.columns, strengths, item_count)
    if needs_row is None:
        return _multiply_transposed(rows, targets, degrees)
    sources = select_entries(rows, needs_row[table.columns])
    layer, lengths = _multiply_transposed(sources, targets, degrees), np.zeros(item_count, np.int64)
    lengths[layer["items"]] = np.diff(layer["indptr"])
    all_rows = get_neighbor_rows(layer)._replace(indptr=lengths_to_offsets(lengths))
    return _create_layer(np.arange(item_count), degrees, all_rows)


def build_change_layer(old_counts: Any, new_counts: Any) -> Part:
    """Return what changes when some users' rows, which are SciPy matrices, are replaced.

    That is ``Δᵀ W new + oldᵀ W Δ``: co-occurrences of unchanged entries retain their earlier weight.
    """
    old, new = old_counts.copy(), new_counts.copy()
    old.data, new.data = compute_strengths(old.data), compute_strengths(new.data)
    old_rows, new_rows, delta_rows = map(from_scipy, (old, new, delta := new - old))
    user_degrees = np.maximum(old.sum(axis=1), new.sum(axis=1))
    targets = _divide_by_degrees(_stack_rows([new_rows, delta_rows]), np.tile(user_degrees, 2))
    return _multiply_transposed(_stack_rows([delta_rows, old_rows]), targets, delta.sum(axis=0))


def build_degree_layer(items: Int32Array, old_counts: Float64Array, new_counts: Float64Array) -> Part:
    """Return a layer with no co-occurrences, for entries of ``items`` whose counts are replaced."""
    changes = compute_strengths(new_counts) - compute_strengths(old_counts)
    degrees = sum_by_group(items, changes, int(items.max(initial=-1)) + 1)
    changed_items = np.flatnonzero(degrees)
    indptr = np.zeros(len(changed_items) + 1, np.int64)
    rows = CsrMatrix(indptr, np.zeros(0, np.int32), np.zeros(0, np.float32))
    return _create_layer(changed_items, degrees[changed_items], rows)


def _sum_layers(layers: Sequence[Part], signs: Sequence[int] | None = None) -> Part:
    """Return the sum of ``layers``, each multiplied by its entry of ``signs``."""
    row_items = np.concatenate([layer["items"] for layer in layers])
    row_signs = np.repeat(signs or [1] * len(layers), [len(layer["items"]) for layer in layers])
    rows = _stack_rows(list(map(get_neighbor_rows, layers)))
    item_count = int(max(row_items.max(initial=-1), rows.columns.max(initial=-1))) + 1
    selector = CsrMatrix(np.arange(len(row_items) + 1), row_items, row_signs.astype(np.float32))
    degrees = row_signs * np.concatenate([layer["degrees"] for layer in layers])
    return _multiply_transposed(selector, rows, sum_by_group(row_items, degrees, item_count))


def _renumber_layer(layer: Part, new_ids: Int32Array) -> Part:
    items, neighbors = new_ids[layer["items"]], new_ids[layer["neighbors"]]
    has_row = items >= 0
    has_entry = (neighbors >= 0) & has_row.repeat(np.diff(layer["indptr"]))
    indptr = lengths_to_offsets(has_entry)[layer["indptr"]][np.append(has_row, True)]
    rows = CsrMatrix(indptr, neighbors[has_entry], layer["values"][has_entry])
    return _create_layer(items[has_row], layer["degrees"][has_row], rows)


def _count_entries(layer: Part) -> int:
    return len(layer["items"]) + len(layer["values"])


class ItemGraph(NamedTuple):
    """Layers that add up: the base from the last refinement, and then the changes of later writes."""

    layers: tuple[Part, ...] = ()

    def push_layer(self, layer: Part) -> "ItemGraph":
        """Return the graph with ``layer`` added. The base is not rewritten."""
        if not len(layer["items"]):
            return self
        base, *changes = self.layers
        return ItemGraph((base, *push_level([*changes, layer], _count_entries, _sum_layers)))

    def add_changes(self, earlier: "ItemGraph", later: "ItemGraph") -> "ItemGraph":
        """Return the graph with the changes that lead from ``earlier`` to ``later``, which share a base."""
        added, subtracted = later.layers[1:], earlier.layers[1:]
        if not added:
            return self
        return self.push_layer(_sum_layers([*added, *subtracted], [1] * len(added) + [-1] * len(subtracted)))

    def renumber_items(self, new_ids: Int32Array) -> "ItemGraph":
        """Apply ``new_ids``, which preserves the order of items and is −1 for those to drop."""
        return ItemGraph(tuple(_renumber_layer(layer, new_ids) for layer in self.layers))

    def compute_degrees(self, item_count: int) -> Float64Array:
        degrees = np.zeros(item_count)
        for layer in self.layers:
            degrees[layer["items"]] += layer["degrees"]
        return degrees.clip(min=0)
