"""Recall@10 of pairs that a scorer has not learned, beside that of the most popular items."""

from typing import NamedTuple

import numpy as np

from eigenstream.kernels.count_table import CountRows
from eigenstream.kernels.csr import invert_indices, sum_by_group
from eigenstream.kernels.jit import Int32Array
from eigenstream.kernels.ranking import select_top_k
from eigenstream.models.pairs.recommendation.scorer import ItemScorer, take_rows
from eigenstream.schemas.reports import Recalls

CUTOFF = 10
_WINDOW_PAIRS = 2000
"""The time constant of the running recall, in sampled pairs."""


class HitCounts(NamedTuple):
    """Of ``pair_count`` pairs, how many had their item among the first ten."""

    pair_count: float = 0
    recommended: float = 0
    popular: float = 0

    def add_with_decay(self, newer: "HitCounts") -> "HitCounts":
        decay = float(np.exp(-newer.pair_count / _WINDOW_PAIRS))
        return HitCounts(*(decay * old + new for old, new in zip(self, newer, strict=True)))

    def to_recalls(self) -> Recalls | None:
        if not self.pair_count:
            return None
        return Recalls(
            recommend=self.recommended / self.pair_count,
            popular=self.popular / self.pair_count,
            pairs=self.pair_count,
        )


def _count_popular_hits(scorer: ItemScorer, histories: CountRows, targets: Int32Array) -> int:
    # A target's position among the unseen items is its overall position, less the seen items before it.
    max_position = CUTOFF + int(np.diff(histories.indptr).max(initial=0))
    positions = invert_indices(select_top_k(scorer.degrees, max_position, 0), scorer.item_count)
    target_positions, seen_positions = positions[targets], positions[histories.columns]
    is_before = (seen_positions >= 0) & (seen_positions < target_positions[histories.row_indices])
    unseen_positions = target_positions - sum_by_group(histories.row_indices, is_before, len(targets))
    return int(((scorer.degrees[targets] > 0) & (target_positions >= 0) & (unseen_positions < CUTOFF)).sum())


def count_hits(scorer: ItemScorer, histories: CountRows, targets: Int32Array) -> HitCounts:
    """Count the ``histories`` for which the entry of ``targets`` is among the first ten unseen items."""
    hit_count = 0
    for rows in scorer.split_blocks(len(targets)):
        ranking = scorer.rank_items(take_rows(histories, rows), CUTOFF, scorer.degrees > 0)
        hit_count += int((ranking.items == targets[rows, None]).sum())
    return HitCounts(len(targets), hit_count, _count_popular_hits(scorer, histories, targets))
