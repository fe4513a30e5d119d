"""Training strategies, which decide when and how a documents model computes a new basis."""

from abc import ABC, abstractmethod

from eigenstream.kernels.gha import get_factor_width
from eigenstream.kernels.svd import (
    CancellationCheck,
    GramOperatorFactory,
    create_local_operator,
    never_cancel,
)
from eigenstream.models.documents import hebbian_training, learning
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis, TrainingInput
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.schemas.settings import DocumentSettings

_MAX_SMALL_DIMENSION = 256
_MAX_SMALL_NONZEROS = 200_000
_MAX_GROWTH_FACTOR = 4
"""A write updates the basis once the corpus weighs this many times what the basis was trained on."""
_BASIS_ENTRIES_PER_PENDING_NONZERO = 16


class TrainingStrategy(ABC):
    """A stateless policy. State between updates belongs in the ``FitStatistics`` of a ``FittedBasis``."""

    def is_small(self, current: TrainingInput) -> bool:
        """Return whether all learned rows are available and their exact SVD takes milliseconds."""
        return False

    @abstractmethod
    def train_on_write(self, current: TrainingInput) -> FittedBasis | None:
        """Return the update to publish with a write that left unlearned rows, or None to defer it."""

    @abstractmethod
    def refine_basis(
        self,
        current: TrainingInput,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> FittedBasis:
        """Return the best next basis. This may be slow, and may run concurrently with writes."""

    @abstractmethod
    def accepts_late_refinement(self, current_fit: FitStatistics) -> bool:
        """Return whether a refinement may replace ``current_fit``, which was made after it started."""

    @abstractmethod
    def release_learned_rows(self, corpus: Corpus, fit: FitStatistics) -> Corpus:
        """Return ``corpus`` without the rows that are not needed once ``fit`` is in use."""


class _StoredStrategy(TrainingStrategy):
    """A strategy that can read every document again."""

    def accepts_late_refinement(self, current_fit: FitStatistics) -> bool:
        # A refinement over all rows is more accurate than a later step on a sample.
        return not current_fit.measured

    def release_learned_rows(self, corpus: Corpus, fit: FitStatistics) -> Corpus:
        return corpus


class StoredBlockStrategy(_StoredStrategy):
    """A truncated SVD of all documents, with Hebbian steps on samples during a bulk load."""

    def is_small(self, current: TrainingInput) -> bool:
        corpus = current.corpus
        dimension = min(corpus.totals.learned_count, corpus.totals.term_count)
        return dimension <= _MAX_SMALL_DIMENSION and corpus.nonzero_count <= _MAX_SMALL_NONZEROS

    def train_on_write(self, current: TrainingInput) -> FittedBasis | None:
        if self.is_small(current):
            return self.refine_basis(current)
        # A sample is not weighted by age, so with decay it only provides the first basis.
        if current.corpus.settings.half_life and current.fit.seen.changes:
            return None
        has_outgrown_basis = current.corpus.totals.weight >= _MAX_GROWTH_FACTOR * max(
            current.fit.seen.observations, 1
        )
        if not has_outgrown_basis:
            return None
        # A step on a sample of every row would cost as much as the SVD that must follow it.
        if current.corpus.totals.learned_count <= hebbian_training.get_sample_size(current.corpus.settings):
            return self.refine_basis(current)
        return hebbian_training.train_on_sample(current)

    def refine_basis(
        self,
        current: TrainingInput,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> FittedBasis:
        return learning.solve_svd(current, check_cancelled, create_operator)


class StoredSequentialStrategy(_StoredStrategy):
    """Repeated passes of the sequential learner over all documents."""

    def train_on_write(self, current: TrainingInput) -> FittedBasis | None:
        if current.fit.seen.changes or current.corpus.nonzero_count > _MAX_SMALL_NONZEROS:
            return None
        return self.refine_basis(current)

    def refine_basis(
        self,
        current: TrainingInput,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> FittedBasis:
        return learning.train_sequential_on_stored(current, check_cancelled)


class _OnePassStrategy(TrainingStrategy):
    """A strategy that learns each row once and then discards it."""

    def train_on_write(self, current: TrainingInput) -> FittedBasis | None:
        corpus, settings = current.corpus, current.corpus.settings
        # Publishing rewrites the basis, so pending rows wait until learning them costs about as much.
        entry_count = min(corpus.totals.term_count, settings.max_terms) * get_factor_width(settings.rank)
        has_enough_rows = corpus.nonzero_count * _BASIS_ENTRIES_PER_PENDING_NONZERO >= entry_count
        # Under a half-life the corpus stops growing, but its new terms and pending rows would not.
        pending_count = corpus.totals.change_count - current.fit.seen.changes
        has_outgrown_basis = pending_count >= (_MAX_GROWTH_FACTOR - 1) * max(current.fit.seen.observations, 1)
        if has_enough_rows or has_outgrown_basis or self.is_small(current):
            return self.refine_basis(current)
        return None

    def accepts_late_refinement(self, current_fit: FitStatistics) -> bool:
        # It would lose the rows that the later update has learned and discarded.
        return False

    def release_learned_rows(self, corpus: Corpus, fit: FitStatistics) -> Corpus:
        # An exact SVD is recomputed from all rows on the next write.
        return corpus if fit.measured else corpus.drop_rows_before(fit.seen.sequence)


class OnePassBlockStrategy(_OnePassStrategy):
    """Block Hebbian steps on the pending rows, after exact SVDs while the corpus is small."""

    def is_small(self, current: TrainingInput) -> bool:
        corpus, totals = current.corpus, current.corpus.totals
        return (
            current.fit.measured
            and max(totals.learned_count, corpus.nonzero_count) <= _MAX_SMALL_NONZEROS
            and min(totals.learned_count, totals.term_count)
            <= max(_MAX_SMALL_DIMENSION, corpus.settings.rank)
        )

    def refine_basis(
        self,
        current: TrainingInput,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> FittedBasis:
        if self.is_small(current):
            return learning.solve_svd(current, check_cancelled, create_operator)
        return hebbian_training.train_block_on_pending(current)


class OnePassSequentialStrategy(_OnePassStrategy):
    """One pass of the sequential learner over the pending rows."""

    def refine_basis(
        self,
        current: TrainingInput,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> FittedBasis:
        return hebbian_training.train_sequential_on_pending(current, check_cancelled)


_STRATEGIES: dict[tuple[bool, str], TrainingStrategy] = {
    (True, "block"): StoredBlockStrategy(),
    (True, "sequential"): StoredSequentialStrategy(),
    (False, "block"): OnePassBlockStrategy(),
    (False, "sequential"): OnePassSequentialStrategy(),
}


def get_strategy(settings: DocumentSettings) -> TrainingStrategy:
    """Return the strategy for ``settings.store`` and ``settings.learner``, which never change."""
    return _STRATEGIES[settings.store, settings.learner.type]
