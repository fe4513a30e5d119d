"""A growing set of terms, numbered in order of arrival, with running totals for each."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels import string_table
from eigenstream.kernels.csr import lengths_to_offsets
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int64Array, Matrix
from eigenstream.kernels.prefix_match import match_prefix
from eigenstream.kernels.random_indexing import hash_terms
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import overwrite_totals
from eigenstream.models.feature_space import FeatureSpace
from eigenstream.models.parts import Part, list_numbered_parts, push_level

_MISSING_ID = np.array([-1], np.int32)
_MAX_MERGED_TERMS = 1 << 18
_FAN_IN = 8


@dataclass(frozen=True)
class Vocabulary:
    """Layers, each with the terms that one or more writes added and the totals that they changed.

    The cost of a write therefore depends on its terms, and not on the size of the vocabulary.
    """

    statistic_count: int
    """How many totals each term has."""
    layers: tuple[Part, ...] = ()
    half_life: float | None = None
    decaying_statistic_count: int = 0
    """How many of the leading totals halve with each ``half_life`` of ``clock``."""
    clock: float = 0

    @classmethod
    def from_parts(cls, statistic_count: int, parts: Mapping[str, Part], role: str) -> "Vocabulary":
        return cls(statistic_count, tuple(list_numbered_parts(parts, role)))

    def advance_clock(self, elapsed: float) -> "Vocabulary":
        return replace(self, clock=self.clock + elapsed)

    def compute_decay(self, timestamps: Any) -> Any:
        """Return the fraction that remains of a value added at each of the clock values ``timestamps``."""
        return np.exp2((timestamps - self.clock) / (self.half_life or np.inf))

    def _compute_decay_factors(self, layer: Part) -> Float64Array:
        """Return the decay factor of each statistic in ``layer``."""
        return np.where(
            np.arange(self.statistic_count) < self.decaying_statistic_count,
            self.compute_decay(layer["clock"]),
            1.0,
        )

    @cached_property
    def _layer_totals(self) -> list[tuple[Int64Array, Matrix, Float64Array]]:
        return [(layer["ids"], layer["totals"], self._compute_decay_factors(layer)) for layer in self.layers]

    @cached_property
    def _hash_tables(self) -> list[tuple[Int64Array, StringArray, int]]:
        """Each layer's hash table and terms, and the id of its first term."""
        terms = [StringArray.from_arrays("terms", layer) for layer in self.layers]
        first_ids = lengths_to_offsets([layer_terms.size for layer_terms in terms]).tolist()
        return list(zip((layer["slots"] for layer in self.layers), terms, first_ids, strict=False))

    def _build_layer(self, new_terms: StringArray, ids: Int64Array, totals: Matrix) -> Part:
        arrays = {
            "slots": string_table.build_hash_table(new_terms)[0],
            "ids": ids,
            "totals": totals,
            "clock": np.array([self.clock], float),
        }
        return new_terms.to_arrays("terms") | arrays

    def _merge_into_layer(self, layers: Sequence[Part]) -> Part:
        # A stable sort merges runs that are already sorted in linear time.
        ids = np.sort(np.concatenate([layer["ids"] for layer in layers]), kind="stable")
        ids = ids[np.diff(ids, prepend=-1) > 0]
        totals = np.zeros((self.statistic_count, len(ids)))
        for layer in layers:
            totals[:, np.searchsorted(ids, layer["ids"])] = (
                layer["totals"] * self._compute_decay_factors(layer)[:, None]
            )
        return self._build_layer(
            StringArray.concatenate([StringArray.from_arrays("terms", layer) for layer in layers]),
            ids,
            totals,
        )

    def merge_layers(self) -> "Vocabulary":
        """Merge the layers into one, which is faster to search, unless the vocabulary is large."""
        if len(self.layers) < 2 or self.size > _MAX_MERGED_TERMS:
            return self
        return replace(self, layers=(self._merge_into_layer(self.layers),))

    def erase_terms(self, is_erased: BoolArray) -> "Vocabulary":
        """Erase the text of the terms that ``is_erased`` marks, whose totals are 0. Ids are not reused."""
        terms = StringArray.concatenate([layer_terms for _, layer_terms, _ in self._hash_tables])
        lengths = np.diff(terms.offsets)
        if not lengths[is_erased].any():
            return self
        retained_terms = StringArray(
            lengths_to_offsets(lengths * ~is_erased), terms.data[np.repeat(~is_erased, lengths)]
        )
        ids = np.flatnonzero(~is_erased)
        return replace(
            self, layers=(self._build_layer(retained_terms, ids, self.get_all_totals().take(ids, axis=1)),)
        )

    def select_terms(self, is_retained: BoolArray, totals: Matrix | None = None) -> Self:
        """Return the terms that ``is_retained`` marks, renumbered in order, with no trace of the others.

        ``totals`` replaces those of all terms.
        """
        if not len(ids := np.flatnonzero(is_retained)):
            return replace(self, layers=())
        terms = StringArray.concatenate([layer_terms for _, layer_terms, _ in self._hash_tables])
        totals = self.get_all_totals() if totals is None else totals
        layer = self._build_layer(terms.take(ids), np.arange(len(ids)), totals.take(ids, axis=1))
        return replace(self, layers=(layer,))

    def to_parts(self, role: str) -> dict[str, Part]:
        return {f"{role}/{index}": layer for index, layer in enumerate(self.layers)}

    @property
    def size(self) -> int:
        return sum(layer_terms.size for _, layer_terms, _ in self._hash_tables)

    def find_ids(self, terms: StringArray) -> Int32Array:
        """Return the id of each of ``terms``, or −1."""
        ids = _MISSING_ID.repeat(terms.size)
        for slots, layer_terms, first_id in self._hash_tables:
            string_table.find_strings(slots, *layer_terms, *terms, first_id, ids)
        return ids

    def assign_ids(self, terms: StringArray) -> tuple[Int32Array, StringArray]:
        """Return ids for the distinct ``terms``, and the new terms, which must go to ``update_totals``."""
        ids = self.find_ids(terms)
        new_indices = np.flatnonzero(ids < 0)
        ids[new_indices] = self.size + np.arange(len(new_indices))
        return ids, terms.take(new_indices)

    def update_totals(self, new_terms: StringArray, ids: Int32Array, totals: Matrix) -> "Vocabulary":
        """Add ``new_terms``, and set the ``totals`` (statistics × terms) of the distinct ``ids``."""
        order = np.argsort(ids, kind="stable")
        layer = self._build_layer(new_terms, ids[order].astype(np.int64), totals.take(order, axis=1))
        return replace(
            self,
            layers=push_level(
                [*self.layers, layer], lambda level: len(level["ids"]), self._merge_into_layer, fan_in=_FAN_IN
            ),
        )

    def append_terms(self, new_terms: StringArray) -> Self:
        """Add ``new_terms`` with totals of 0, in O(their size), for the duration of a query."""
        layer = self._build_layer(new_terms, np.zeros(0, np.int64), np.zeros((self.statistic_count, 0)))
        return replace(self, layers=(*self.layers, layer))

    def add_counts(self, terms: StringArray, counts: NDArray[Any]) -> tuple["Vocabulary", Int32Array]:
        """Add ``counts`` to the single total of the distinct ``terms``. Also return their ids."""
        ids, new_terms = self.assign_ids(terms)
        return self.update_totals(new_terms, ids, self.get_totals(ids) + counts), ids

    def build_space(
        self, terms: Int64Array, weights: Float64Array, random_indexing: int | None, seed: int
    ) -> FeatureSpace:
        """Return the space of ``terms``. ``random_indexing`` is its dimension count, if it is set."""
        if not random_indexing:
            return FeatureSpace(terms, weights)
        codes = np.zeros(len(terms), np.int64)
        for _, layer_terms, first_id in self._hash_tables:
            is_in_layer = (first_id <= terms) & (terms < first_id + layer_terms.size)
            codes[is_in_layer] = hash_terms(*layer_terms.take(terms[is_in_layer] - first_id), seed)
        return FeatureSpace(terms, weights, codes, random_indexing)

    def match_prefixes(self, *segments: Collection[str]) -> BoolArray:
        """Return a mask of the terms that start with one string from each of ``segments``, in order."""
        is_match = np.zeros(self.size, np.bool_)
        for _, layer_terms, first_id in self._hash_tables:
            is_match[first_id : first_id + layer_terms.size] = match_prefix(layer_terms, segments)
        return is_match

    def get_terms(self, ids: Int64Array) -> list[str]:
        first_ids = [first_id for _, _, first_id in self._hash_tables]
        tables_and_ids = (
            (self._hash_tables[bisect_right(first_ids, term_id) - 1], term_id) for term_id in ids.tolist()
        )
        return [
            layer_terms.text(term_id - first_id) for (_, layer_terms, first_id), term_id in tables_and_ids
        ]

    def get_totals(self, ids: Int32Array) -> Matrix:
        """Return the totals (statistics × terms) of ``ids``. An id of −1 has zeros."""
        totals = np.zeros((self.statistic_count, len(ids)))
        for layer in self._layer_totals:
            overwrite_totals(*layer, ids.astype(np.int32, copy=False), totals)
        return totals

    def get_all_totals(self) -> Matrix:
        totals = np.zeros((self.statistic_count, self.size))
        for ids, layer_totals, decay_factors in self._layer_totals:
            for total, values, decay_factor in zip(totals, layer_totals, decay_factors, strict=True):
                total[ids] = decay_factor * values
        return totals
