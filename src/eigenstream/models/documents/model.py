"""The documents model: a corpus, its basis, and the strategy that trains the basis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.svd import (
    CancellationCheck,
    GramOperatorFactory,
    create_local_operator,
    never_cancel,
)
from eigenstream.models.base import Model
from eigenstream.models.basis import Basis
from eigenstream.models.documents import compaction, correction, live, rebuild, reindex
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.edits import apply_records, supersede_documents
from eigenstream.models.documents.encoder import DocumentEncoder
from eigenstream.models.documents.learning import FittedBasis, is_worth_verifying
from eigenstream.models.documents.live import LiveState
from eigenstream.models.documents.rebuild import ReindexResult
from eigenstream.models.documents.refinement import (
    DocumentRefinement,
    advance_refinement,
    apply_refinement,
    build_refinement,
    is_obsolete,
    project_segments,
)
from eigenstream.models.documents.statistics import find_used_terms
from eigenstream.models.documents.strategies import TrainingStrategy, get_strategy
from eigenstream.models.documents.trained_corpus import TrainedCorpus
from eigenstream.models.fit_statistics import FitStatistics, StreamProgress
from eigenstream.models.parts import CorruptState, ModelState, Part, PersistPart, keep_in_memory
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas import reports
from eigenstream.schemas.settings import DocumentSettings

_MIN_STALENESS_WITHOUT_STEPS = 0.04
_Refinement = DocumentRefinement | ReindexResult


@dataclass(frozen=True)
class DocumentModel(Model[_Refinement]):
    """Latent semantic analysis of a stream."""

    corpus: Corpus
    index: FittedBasis
    """The basis onto which the stored vectors are projected. They only select candidates."""
    live: LiveState

    encoder_class = DocumentEncoder
    max_batch_bytes = 16 << 20

    @classmethod
    def from_state(cls, settings: DocumentSettings, state: ModelState) -> "DocumentModel":
        return cls(*TrainedCorpus.from_state(settings, state))

    def to_state(self) -> ModelState:
        return self._trained_corpus.to_state()

    @property
    def _trained_corpus(self) -> TrainedCorpus:
        return TrainedCorpus(self.corpus, self.index, self.live)

    @property
    def settings(self) -> DocumentSettings:
        return self.corpus.settings

    @property
    def seen(self) -> StreamProgress:
        return self.corpus.seen

    @property
    def observations(self) -> int:
        return self.corpus.totals.document_count

    @property
    def vocabulary_size(self) -> int:
        return self.corpus.totals.term_count

    @property
    def basis(self) -> Basis:
        """The live basis, which answers every query."""
        return self.live.basis

    @property
    def index_basis(self) -> Basis:
        """The basis of the stored vectors. It is ``basis`` itself if they are exact."""
        return self.basis if self.basis.part is self.index.basis.part else self.index.basis

    @property
    def index_drift(self) -> float:
        return correction.compute_index_drift(self.corpus, self.index)

    @property
    def fit(self) -> FitStatistics:
        return self.live.fit if self.live.fit.measured else self.index.fit

    @property
    def live_fit(self) -> FitStatistics:
        return self.live.fit

    @cached_property
    def visible_basis(self) -> Basis:
        """The basis without the terms that only removed documents had, for responses that list terms."""
        if not (self.settings.store and self.unlearned_count):
            return self.basis
        is_used = find_used_terms(self.corpus.vocabulary.get_all_totals())[self.basis.terms]
        return self.basis if is_used.all() else self.basis.select_terms(is_used)

    def get_term_basis(self, side: str | None) -> tuple[Basis, Vocabulary]:
        if side:
            raise InvalidInputError(
                f"side {side!r} is for pairs and n-grams, and this is a documents model; remove it",
                param="side",
            )
        return self.visible_basis, self.corpus.vocabulary

    def _get_state_and_cause(self) -> tuple[reports.State, str | None]:
        cause = self.corpus.analyzer.incompatibility
        return ("failed", cause) if cause else super()._get_state_and_cause()

    # Training

    @property
    def strategy(self) -> TrainingStrategy:
        return get_strategy(self.settings)

    @property
    def is_small(self) -> bool:
        """Whether an exact basis takes milliseconds, so that every write computes one."""
        return self.strategy.is_small(self._trained_corpus.training_input)

    def apply_batches(
        self, batches: Sequence[Part], persist_part: PersistPart = keep_in_memory
    ) -> "DocumentModel":
        """Apply ``batches`` and project them onto the current basis, unless the strategy updates it."""
        batch = DocumentBatch.concatenate([DocumentBatch.from_part(part) for part in batches])
        corpus = reindex.update_language(self.corpus, batch, persist_part)
        is_reindexed = corpus.totals.numbering != self.corpus.totals.numbering
        model = replace(
            DocumentModel(*TrainedCorpus.create_untrained(corpus)) if is_reindexed else self,
            corpus=apply_records(corpus, batch),
        )
        current = model._trained_corpus.training_input
        if model.unlearned_count and (update := self.strategy.train_on_write(current)):
            return model.apply_refinement(build_refinement(current, update, persist_part), persist_part)
        return model._project_new_segments(persist_part)

    @property
    def needs_step(self) -> bool:
        return live.needs_step(self.corpus, self.live)

    def apply_step(self, persist_part: PersistPart = keep_in_memory) -> "DocumentModel":
        return replace(self, live=live.apply_step(*self._trained_corpus))

    @property
    def needs_correction(self) -> bool:
        if self.settings.is_sequential:
            return self.staleness >= _MIN_STALENESS_WITHOUT_STEPS
        return self.staleness > 0 and (
            self.needs_reindex or correction.is_correction_due(*self._trained_corpus)
        )

    def compute_correction(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> _Refinement:
        if self.needs_reindex or not correction.can_correct_by_passes(self.corpus, self.live):
            return self.compute_refinement(persist_part, check_cancelled, create_operator)
        current = self._trained_corpus.training_input
        update = correction.correct_by_passes(current, check_cancelled, create_operator)
        replaces_index = correction.has_index_drifted(self.corpus, self.index)
        return build_refinement(current, update, persist_part, replaces_index)

    def compute_refinement(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> _Refinement:
        if self.needs_reindex:
            return rebuild.compute_reindex(self.corpus, persist_part, check_cancelled)
        must_step = self.settings.store and self.needs_step and is_worth_verifying(self.corpus, self.index)
        current = (self.apply_step() if must_step else self)._trained_corpus.training_input
        update = self.strategy.refine_basis(current, check_cancelled, create_operator)
        return build_refinement(current, update, persist_part)

    def advance_refinement(
        self, refinement: _Refinement, persist_part: PersistPart = keep_in_memory
    ) -> _Refinement:
        if isinstance(refinement, ReindexResult) or is_obsolete(refinement, self._trained_corpus):
            return refinement
        return advance_refinement(refinement, self._trained_corpus, persist_part)

    def apply_refinement(
        self, refinement: _Refinement, persist_part: PersistPart = keep_in_memory
    ) -> "DocumentModel":
        if isinstance(refinement, ReindexResult):
            return self._apply_reindex(refinement, persist_part)
        if is_obsolete(refinement, self._trained_corpus):
            return self
        return DocumentModel(*apply_refinement(refinement, self._trained_corpus, persist_part))

    def _project_new_segments(self, persist_part: PersistPart) -> "DocumentModel":
        return replace(self, corpus=project_segments(self.corpus, self.index.basis, persist_part))

    # Reindexing and recovery

    @property
    def needs_reindex(self) -> bool:
        return self.corpus.analyzer.needs_reindex

    def as_snapshot(self) -> "DocumentModel":
        analyzer = replace(self.corpus.analyzer, is_snapshot=True)
        return replace(self, corpus=replace(self.corpus, analyzer=analyzer))

    def _apply_reindex(self, result: ReindexResult, persist_part: PersistPart) -> "DocumentModel":
        if result.rebuilt is None:
            return replace(
                self, corpus=reindex.record_analyzer(self.corpus, result.analyzer, result.sequence)
            )
        corpus, index, live_state = result.rebuilt
        model = DocumentModel(reindex.apply_later_writes(corpus, self.corpus), index, live_state)
        return model._project_new_segments(persist_part).erase_removed(persist_part)

    @classmethod
    def describe_data_loss(cls, settings: DocumentSettings, state: CorruptState) -> str | None:
        if not settings.store:
            return super().describe_data_loss(settings, state)
        return reindex.describe_lost_documents(state)

    @classmethod
    def rebuild_derived_state(
        cls,
        settings: DocumentSettings,
        state: CorruptState,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck = never_cancel,
    ) -> "DocumentModel":
        return cls(*rebuild.rebuild_from_intact(settings, state, persist_part, check_cancelled))

    # Erasure

    @property
    def needs_compaction(self) -> bool:
        return self.corpus.needs_compaction

    def compact_step(
        self, cursor: int, persist_part: PersistPart = keep_in_memory
    ) -> tuple["DocumentModel", int | None]:
        corpus, next_cursor = compaction.compact_step(self.corpus, cursor, persist_part)
        model = replace(self, corpus=corpus)._project_new_segments(persist_part)
        return model if cursor else model._erase_removed_steps(), next_cursor

    def erase_removed(self, persist_part: PersistPart = keep_in_memory) -> "DocumentModel":
        model = replace(self, corpus=compaction.erase_removed(self.corpus, persist_part))
        return model._project_new_segments(persist_part)._erase_removed_steps()

    def _erase_removed_steps(self) -> "DocumentModel":
        return replace(self, live=live.erase_removed_rows(*self._trained_corpus))

    def supersede_batch(self, unapplied: Part, later_batches: Sequence[Part]) -> Part | None:
        if not self.settings.store:
            return None
        later_batch = DocumentBatch.concatenate(list(map(DocumentBatch.from_part, later_batches)))
        updated_batch = supersede_documents(DocumentBatch.from_part(unapplied), later_batch)
        return {**unapplied, **updated_batch.to_part()} if updated_batch else None

    def has_discarded_text(self, previous: Model, record_count: int) -> bool:
        # A record that does not add a document is a deletion, a replacement or a metadata patch.
        return not self.settings.store or self.observations - previous.observations < record_count
