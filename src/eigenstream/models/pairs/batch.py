"""Pairs in columnar form, as they are written to the log."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse

from eigenstream.kernels.csr import (
    concatenate_offsets,
    lengths_to_offsets,
    offsets_to_row_indices,
    sum_by_group,
    take_ragged,
)
from eigenstream.kernels.jit import Float64Array, Int64Array
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.models.parts import Part

MAX_BATCH_NONZEROS = 1 << 21
"""An entry uses about 140 bytes while it is added to a table, and 12 bytes afterwards."""

PairSide = str | Mapping[str, float]
"""Features, or a symbol, which is one feature with the value 1."""


class SymbolRows(NamedTuple):
    """CSR rows whose columns are symbols instead of ids."""

    indptr: Int64Array
    symbols: StringArray
    values: Float64Array
    symbol_indices: Int64Array
    """The index in ``symbols`` of each entry, so that repeated rows share their text."""

    @classmethod
    def from_sides(cls, sides: Sequence[PairSide]) -> "SymbolRows":
        if set(map(type, sides)) == {str}:
            symbols = StringArray.from_texts(cast(Sequence[str], sides))
            return cls(np.arange(len(sides) + 1), symbols, np.ones(len(sides)), np.arange(len(sides)))
        features = [{side: 1.0} if isinstance(side, str) else side for side in sides]
        values = np.fromiter(chain.from_iterable(row.values() for row in features), float)
        symbols = StringArray.from_texts(chain.from_iterable(features))
        return cls(lengths_to_offsets(list(map(len, features))), symbols, values, np.arange(len(values)))

    @classmethod
    def from_parts(cls, side_name: str, parts: Sequence[Part]) -> "SymbolRows":
        """Concatenate the side ``side_name`` of the encoded batches ``parts``."""
        indptrs, symbols, values, indices = zip(
            *(cls._from_part(side_name, part) for part in parts), strict=True
        )
        first_indices = lengths_to_offsets([part_symbols.size for part_symbols in symbols])
        return cls(
            concatenate_offsets(indptrs),
            StringArray.concatenate(symbols),
            np.concatenate(values),
            np.concatenate(list(map(np.add, indices, first_indices))),
        )

    @classmethod
    def _from_part(cls, side_name: str, part: Part) -> "SymbolRows":
        symbols = StringArray.from_arrays(side_name, part)
        indices = part.get(f"{side_name}_indices", np.arange(symbols.size))
        indptr = part.get(f"{side_name}_indptr", np.arange(len(indices) + 1))
        return cls(indptr, symbols, part.get(f"{side_name}_values", np.ones(len(indices))), indices)

    def to_arrays(self, side_name: str) -> Part:
        """Return the arrays for the log, without those that ``_from_part`` can supply."""
        arrays = self.symbols.to_arrays(side_name)
        if (np.diff(self.indptr) != 1).any() or (self.values != 1).any():
            arrays |= {f"{side_name}_indptr": self.indptr, f"{side_name}_values": self.values}
        if len(self.symbol_indices) > self.symbols.size:
            arrays[f"{side_name}_indices"] = self.symbol_indices
        return arrays

    def take(self, rows: Int64Array) -> "SymbolRows":
        """Return the ascending ``rows``, with only their symbols. A row of one entry may be repeated."""
        indptr, values, indices = take_ragged(self.indptr, rows, self.values, self.symbol_indices)
        used_indices, symbol_indices = np.unique(indices, return_inverse=True)
        return SymbolRows(indptr, self.symbols.take(used_indices), values, symbol_indices)

    def sum_rows(self) -> Float64Array:
        return sum_by_group(offsets_to_row_indices(self.indptr), self.values, len(self.indptr) - 1)

    def to_scipy(self, unify_spellings: Callable[[StringArray], StringArray]) -> tuple[Any, StringArray]:
        """Return a matrix with a column for each symbol after ``unify_spellings``, and those symbols."""
        spellings, spelling_indices = deduplicate_strings(self.symbols)
        symbols, columns = deduplicate_strings(unify_spellings(spellings))
        arrays = self.values, columns[spelling_indices][self.symbol_indices], self.indptr
        return scipy.sparse.csr_array(arrays, (len(self.indptr) - 1, symbols.size)), symbols


class PairBatch(NamedTuple):
    """Records, each with a row in ``left``, a row in ``right`` and a count."""

    left: SymbolRows
    right: SymbolRows
    counts: Float64Array

    @classmethod
    def from_parts(cls, parts: Sequence[Part]) -> "PairBatch":
        counts = np.concatenate([part["counts"] for part in parts])
        return cls(SymbolRows.from_parts("left", parts), SymbolRows.from_parts("right", parts), counts)

    def to_part(self) -> Part:
        return {**self.left.to_arrays("left"), **self.right.to_arrays("right"), "counts": self.counts}

    def take(self, rows: Int64Array) -> "PairBatch":
        return PairBatch(self.left.take(rows), self.right.take(rows), self.counts[rows])

    def split_by_nonzeros(self) -> Iterator["PairBatch"]:
        """Yield consecutive batches whose outer products fit in memory.

        A record contributes (left features × right features) nonzero entries.
        """
        nonzero_offsets = lengths_to_offsets(np.diff(self.left.indptr) * np.diff(self.right.indptr))
        limit = max(MAX_BATCH_NONZEROS, len(self.counts))
        # Records over the same few features, such as dense vectors, accumulate in the same few entries.
        symbol_counts = (deduplicate_strings(side.symbols)[0].size for side in (self.left, self.right))
        if nonzero_offsets[-1] <= limit or math.prod(symbol_counts) <= limit:
            yield self
            return
        starts = np.flatnonzero(np.diff(nonzero_offsets[:-1] // limit, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(self.counts)]):
            yield self.take(np.arange(start, stop))
