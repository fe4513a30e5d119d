"""Renumbering of the ids in the derived state of a count model, when unused symbols are dropped."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.csr import invert_indices, map_indices
from eigenstream.kernels.jit import BoolArray, Int32Array
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.factors import Factors
from eigenstream.models.count_model.low_rank import LowRankPredictor
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.parts import Part


def _build_id_map(is_retained: BoolArray) -> Int32Array:
    return invert_indices(np.flatnonzero(is_retained), len(is_retained))


def select_covered_words(low_rank: LowRankPredictor, word_map: Int32Array) -> LowRankPredictor | None:
    """Return ``low_rank`` with the word ids in ``word_map``, without the words that it maps to −1."""
    part, words = low_rank.part, map_indices(word_map, low_rank.covered_words)
    if not (is_retained := words >= 0).any():
        return None
    selected = {"words": words[is_retained]}
    selected["columns"] = invert_indices(selected["words"], int(words.max()) + 1)
    if not is_retained.all():
        selected |= {
            "right": part["right"].compress(is_retained, axis=1),
            "weights": part["weights"][is_retained],
            "sums": np.where(part["sums"] == 0, 0, np.nan),
        }
    return LowRankPredictor({**part, **selected})


class Renumbering(NamedTuple):
    """Whether each context id and each word id is retained. Retained ids keep their order."""

    contexts: BoolArray
    words: BoolArray

    @property
    def is_identity(self) -> bool:
        return bool(self.contexts.all() and self.words.all())

    def map_events(self, events: Events) -> Events:
        """Return the ``events`` whose symbols are all retained, with their new ids."""
        history = map_indices(_build_id_map(self.contexts), events.history.ravel())
        history = history.reshape(events.history.shape)
        words = map_indices(_build_id_map(self.words), events.words)
        is_retained = (words >= 0) & ((history >= 0) == (events.history >= 0)).all(axis=0)
        return Events(history, words, events.weights).take(is_retained)

    def map_factors(self, factors: Factors) -> Factors:
        """Return the retained rows of ``factors``, with their new ids."""

        def map_basis(basis: Basis, is_retained: BoolArray) -> Basis:
            selected = basis.select_terms(is_retained[basis.terms])
            space = selected.space._replace(terms=_build_id_map(is_retained)[selected.terms].astype(np.int64))
            return Basis.from_space(space, selected.vectors, basis.eigenvalues, basis.rank)

        return Factors(*map(map_basis, factors, self))

    def map_training_arrays(self, fit: FitStatistics) -> Part:
        """Return the arrays of ``fit``, with those of a sequential learner over symbol ids renumbered."""
        part = dict(fit.part)
        for side, is_retained in enumerate(self if fit.training else ()):
            ids = _build_id_map(is_retained)[part[f"coordinates{side}"]].astype(np.int64)
            part[f"coordinates{side}"] = ids
            for name in (f"coordinates{side}", f"training{side}", f"anchor{side}"):
                part[name] = part[name][ids >= 0]
        return part

    def map_low_rank(self, low_rank: LowRankPredictor | None) -> LowRankPredictor | None:
        """Return the retained rows and columns of ``low_rank``, or None if there are none."""
        if low_rank is None or not (is_retained := self.contexts[: low_rank.part["left"].shape[1]]).any():
            return None
        rows = {name: low_rank.part[name].compress(is_retained, axis=1) for name in ("left", "sums")}
        return select_covered_words(LowRankPredictor({**low_rank.part, **rows}), _build_id_map(self.words))
