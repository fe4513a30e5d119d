"""A hash of every sentence that was learned, by which a deletion finds whether and how much it counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eigenstream.kernels.csr import sum_by_group
from eigenstream.kernels.jit import Float64Array, Float64Matrix, Int64Array
from eigenstream.kernels.random_indexing import hash_terms
from eigenstream.kernels.sentences import hash_sentences
from eigenstream.models.count_model.decay import EXPIRY_HALF_LIVES, CountDecay
from eigenstream.models.ngrams.tokenizer import TokenizedText
from eigenstream.models.parts import Part, push_level

_MIN_WEIGHT = 2.0**-EXPIRY_HALF_LIVES


def compute_sentence_keys(text: TokenizedText) -> Int64Array:
    """Return a key for each sentence that depends on its terms, and not on their ids."""
    return hash_sentences(hash_terms(*text.terms, 0), text.tokens)


@dataclass(frozen=True)
class SentenceIndex:
    """Layers of sorted ``keys``, with the ``totals`` at their ``clock``. The newest layer takes precedence.

    A key has two totals: the number of copies of the sentence, and their weight after any decay.
    """

    layers: tuple[Part, ...]
    decay: CountDecay
    clock: float

    def _get_current_totals(self, layer: Part, indices: Int64Array | slice) -> Float64Matrix:
        return layer["totals"][:, indices] * [
            [1],
            [self.decay.compute_factor(self.clock - layer["clock"][0])],
        ]

    def get_totals(self, keys: Int64Array) -> Float64Matrix:
        """Return the totals (2, n) of ``keys``, which are 0 for a sentence that the model lacks."""
        totals = np.zeros((2, len(keys)))
        for layer in (layer for layer in self.layers if len(layer["keys"])):
            indices = layer["keys"].searchsorted(keys).clip(max=len(layer["keys"]) - 1)
            is_found = layer["keys"][indices] == keys
            totals[:, is_found] = self._get_current_totals(layer, indices[is_found])
        return totals * (totals[1] >= _MIN_WEIGHT)

    def add_sentences(self, keys: Int64Array, weights: Float64Array, elapsed: float = 0) -> "SentenceIndex":
        """Advance the clock, then add a copy of each of ``keys``, or remove one if its weight is negative."""
        index = replace(self, clock=self.clock + elapsed)
        if not len(keys):
            return index
        keys, groups = np.unique(keys, return_inverse=True)
        changes = [sum_by_group(groups, values, len(keys)) for values in (np.sign(weights), weights)]
        totals = (index.get_totals(keys) + changes).clip(min=0)
        layers = [*self.layers, index._create_layer(keys, totals * (totals[0] > 0))]
        return replace(
            index, layers=push_level(layers, lambda layer: len(layer["keys"]), index._merge_layers)
        )

    def _create_layer(self, keys: Int64Array, totals: Float64Matrix) -> Part:
        return {"keys": keys, "totals": np.ascontiguousarray(totals), "clock": np.array([self.clock], float)}

    def _merge_layers(self, layers: Sequence[Part]) -> Part:
        keys = np.concatenate([layer["keys"] for layer in layers])
        totals = np.hstack([self._get_current_totals(layer, slice(None)) for layer in layers])
        # A stable sort merges runs that are already sorted in linear time.
        order = np.argsort(keys, kind="stable")
        newest = order[np.diff(keys[order], append=-1) != 0]
        # A key with no copies hides those of older layers.
        newest = newest[(totals[1, newest] >= _MIN_WEIGHT) | (totals[0, newest] == 0)]
        return self._create_layer(keys[newest], totals[:, newest])

    def erase_unused(self) -> "SentenceIndex":
        """Return the index with no trace of the sentences that were deleted or have expired."""
        if not self.layers:
            return self
        merged = self._merge_layers(self.layers)
        is_used = merged["totals"][0] > 0
        layer = self._create_layer(merged["keys"][is_used], merged["totals"][:, is_used])
        return replace(self, layers=(layer,) if is_used.any() else ())
