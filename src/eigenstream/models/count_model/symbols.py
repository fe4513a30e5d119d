"""The vocabulary of a count model, in which a symbol can go out of use and its id be reclaimed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.vocabulary import Vocabulary

_MIN_USED_TOTAL = 1e-100


@dataclass(frozen=True)
class SymbolTable(Vocabulary):
    """A vocabulary with one total for each symbol. A symbol whose total is 0 is unused."""

    hides_unused: bool = False
    """Whether ``find_ids`` treats unused symbols as unknown. Set only while there can be any."""

    @cached_property
    def is_used(self) -> BoolArray:
        """Whether each id is visible to queries."""
        return self.get_all_totals()[0] > 0 if self.hides_unused else np.ones(self.size, np.bool_)

    @property
    def used_count(self) -> int:
        return int(self.is_used.sum()) if self.hides_unused else self.size

    def find_ids(self, terms: StringArray) -> Int32Array:
        ids = super().find_ids(terms)
        if self.hides_unused:
            ids[self.get_totals(ids)[0] == 0] = -1
        return ids

    def assign_ids(self, terms: StringArray) -> tuple[Int32Array, StringArray]:
        if self.hides_unused:
            # An unused symbol that occurs again has its previous id.
            return replace(self, hides_unused=False).assign_ids(terms)
        return super().assign_ids(terms)

    def add_symbols(
        self, terms: StringArray, counts: NDArray[Any], elapsed: float = 0
    ) -> tuple[Self, Int32Array]:
        """Advance the clock by ``elapsed``, then add ``counts`` to ``terms``. Also return their ids."""
        added, ids = self.advance_clock(elapsed).add_counts(terms, counts)
        return replace(self, layers=added.layers, clock=added.clock), ids

    def subtract_totals(self, ids: Int32Array, amounts: Float64Array, is_used: BoolArray | None) -> Self:
        """Subtract ``amounts`` from the totals of the distinct ``ids``.

        ``is_used`` decides which totals are 0 despite rounding error. It is None if totals are signed.
        """
        totals = self.get_totals(ids) - amounts
        if is_used is not None:
            totals = totals.clip(_MIN_USED_TOTAL) * is_used
        layers = self.update_totals(StringArray.from_texts([]), ids, totals).layers
        return replace(self, layers=layers, hides_unused=True)

    def select_symbols(self, is_retained: BoolArray) -> Self:
        """Return the symbols that ``is_retained`` marks, renumbered in order, with no trace of the others."""
        ids, empty = np.flatnonzero(is_retained), replace(self, layers=(), hides_unused=False)
        if not len(ids):
            return empty
        terms = StringArray.concatenate([StringArray.from_arrays("terms", layer) for layer in self.layers])
        return empty.add_symbols(terms.take(ids), self.get_all_totals()[0, ids])[0]
