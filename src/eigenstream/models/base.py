"""The interface of every kind of model, and its progress report."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from eigenstream.kernels.svd import (
    CancellationCheck,
    GramOperatorFactory,
    create_local_operator,
    never_cancel,
)
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.basis import Basis
from eigenstream.models.fit_statistics import FitStatistics, StreamProgress
from eigenstream.models.parts import CorruptState, ModelState, Part, PersistPart, keep_in_memory
from eigenstream.models.record_encoder import RecordEncoder
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas import reports
from eigenstream.schemas.settings import ModelSettings

if TYPE_CHECKING:
    # With the default, a bare ``Model`` is a model of any kind. ``typing`` has defaults from Python 3.13.
    import typing_extensions

    RefinementT = typing_extensions.TypeVar("RefinementT", default=Any)
else:
    RefinementT = TypeVar("RefinementT")

CORRECTION_FACTOR = 2
"""Under a stream, a refinement is due when the estimated residual is this many times the tolerance."""


class Model(ABC, Generic[RefinementT]):
    """An immutable value. Every change returns a new model that shares the unchanged parts.

    ``RefinementT`` is the type that ``compute_refinement`` returns and ``apply_refinement`` takes.
    """

    encoder_class: ClassVar[type[RecordEncoder[Any]]]
    max_batch_bytes: ClassVar[int] = 32 << 20
    """How much of a backlog to apply in one step. A larger step is faster and needs more memory."""
    compaction_renumbers_ids: ClassVar[bool] = False
    """Whether ``compact_step`` makes a running refinement obsolete."""

    if TYPE_CHECKING:
        # A subclass may define these as dataclass fields, which a runtime property would conflict with.

        @property
        def settings(self) -> ModelSettings: ...

        @property
        def fit(self) -> FitStatistics: ...

        @property
        def seen(self) -> StreamProgress: ...

    @classmethod
    def create(cls, settings: Any) -> Self:
        return cls.from_state(settings, ModelState({}, {}))

    @classmethod
    @abstractmethod
    def from_state(cls, settings: Any, state: ModelState) -> Self:
        """Restore the result of ``to_state``. An empty ``state`` gives a new model.

        The rank and tolerance in ``settings`` may differ from those that it was saved with.
        """

    @abstractmethod
    def to_state(self) -> ModelState: ...

    @classmethod
    def describe_data_loss(cls, settings: Any, state: CorruptState) -> str | None:
        """Return what the corrupt parts of ``state`` have lost, or None if a rebuild restores everything."""
        return "with store false there is no data to rebuild it from"

    @classmethod
    @abstractmethod
    def rebuild_derived_state(
        cls,
        settings: Any,
        state: CorruptState,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck = never_cancel,
    ) -> Self:
        """Derive the model again from the primary data in ``state``."""

    @abstractmethod
    def get_term_basis(self, side: str | None) -> tuple[Basis, Vocabulary]:
        """Return the basis of ``side`` as users may see it, with the vocabulary of its terms."""

    def as_snapshot(self) -> Self:
        """Return the model as one that will never be reindexed."""
        return self

    @property
    def needs_reindex(self) -> bool:
        """Whether its analyzer is out of date. The next refinement is then a reindex."""
        return False

    @property
    def needs_compaction(self) -> bool:
        """Whether its parts contain removed data, or are in an older format."""
        return False

    @property
    def is_settled(self) -> bool:
        """Whether a worker has nothing to do for it until the next write."""
        return not (self.staleness or self.needs_compaction)

    def compact_step(
        self, cursor: int, persist_part: PersistPart = keep_in_memory
    ) -> tuple[Self, int | None]:
        """Take one bounded step of a compaction pass, which starts at ``cursor`` 0.

        Return the model and the next cursor, which is None at the end of the pass.
        """
        return self, None

    def erase_removed(self, persist_part: PersistPart = keep_in_memory) -> Self:
        """Return an equivalent model whose parts contain no removed text."""
        return self

    def supersede_batch(self, unapplied: Part, later_batches: Sequence[Part]) -> Part | None:
        """Return the batch ``unapplied`` as ``later_batches`` would have left it. None means unchanged."""
        return None

    def has_discarded_text(self, previous: "Model", record_count: int) -> bool:
        """Return whether the ``record_count`` records applied since ``previous`` leave text to erase."""
        return not self.settings.stores_data

    @property
    def observations(self) -> float:
        return self.seen.observations

    @property
    @abstractmethod
    def vocabulary_size(self) -> int: ...

    @abstractmethod
    def apply_batches(self, batches: Sequence[Part], persist_part: PersistPart = keep_in_memory) -> Self:
        """Return the model with the log's ``batches`` applied, at a cost proportional to their size."""

    @property
    def live_fit(self) -> FitStatistics:
        """The fit of the basis in use: ``fit``, that of the last refinement, or an estimate after steps."""
        return self.fit

    @property
    def needs_step(self) -> bool:
        """Whether applied writes wait for ``apply_step``. The worker calls that within a second."""
        return False

    def apply_step(self, persist_part: PersistPart = keep_in_memory) -> Self:
        """Return the model after a Hebbian step on the waiting writes, at a cost that follows their size."""
        return self

    @property
    def needs_correction(self) -> bool:
        """Whether the basis in use is inaccurate enough to refine it while writes keep arriving."""
        residual = self.live_fit.residual
        is_inaccurate = residual is None or residual > CORRECTION_FACTOR * self.settings.tolerance
        return self.staleness > 0 and is_inaccurate

    @abstractmethod
    def compute_refinement(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> RefinementT:
        """Compute a new basis for ``apply_refinement``. This is slow, and may run concurrently with writes.

        ``create_operator`` determines where the passes over the matrix run.
        """

    def compute_correction(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> RefinementT:
        """Compute a refinement while writes keep arriving. It need not converge, and so can cost less."""
        return self.compute_refinement(persist_part, check_cancelled, create_operator)

    def advance_refinement(
        self, refinement: RefinementT, persist_part: PersistPart = keep_in_memory
    ) -> RefinementT:
        """Add this version's later writes to ``refinement``, so that applying it does not stall writes."""
        return refinement

    @abstractmethod
    def apply_refinement(self, refinement: RefinementT, persist_part: PersistPart = keep_in_memory) -> Self:
        """Switch to the ``refinement`` of this or an earlier version, unless the basis is now better."""

    @limit_blas_threads()
    def learn(self, records: Iterable[Any]) -> Self:
        """Apply ``records`` as the service would, and return the result. See ``parse_records``."""
        encoder = self.encoder_class(self.settings)
        entries = encoder.parse_records(records)
        for index in encoder.find_missing_ids(entries):
            entries[index] = encoder.assign_id(entries[index], uuid.uuid4().hex)
        model = self.apply_batches([encoder.encode_batch(entries)]) if entries else self
        return model.apply_step() if model.needs_step else model

    @limit_blas_threads()
    def settled(self) -> Self:
        """Return the model refined until it is not stale, with removed data erased."""
        model = self
        while model.staleness:
            model = model.apply_refinement(model.compute_refinement())
        return model.erase_removed()

    @property
    def unlearned_count(self) -> int:
        return self.seen.changes - self.fit.seen.changes

    @property
    def staleness(self) -> float:
        """The fraction of the data that the basis does not reflect, or 0 if no refinement is needed."""
        fit, settings = self.fit, self.settings
        is_tolerance_tighter = settings.tolerance < min(fit.tolerance, fit.residual or 0)
        is_now_within_tolerance = fit.tolerance < (fit.residual or 0) <= settings.tolerance
        # A stopped sequential learner resumes only if a looser tolerance now admits its residual.
        is_unfinished = not fit.measured and (is_now_within_tolerance or not fit.training.get("stopped"))
        if (
            self.needs_reindex
            or fit.rank != settings.rank
            or (settings.stores_data and (is_tolerance_tighter or is_unfinished))
        ):
            return 1
        return min(self.unlearned_count / max(min(self.seen.changes, self.seen.observations), 1), 1)

    def get_progress(self) -> reports.Progress:
        fit = self.live_fit
        # A sequential learner measures its residual on the stored data, even before it has converged.
        is_estimated = not (fit.measured or (self.settings.stores_data and self.settings.is_sequential))
        state, cause = self._get_state_and_cause()
        return reports.Progress(
            state=state,
            cause=cause,
            residual=fit.residual,
            residual_estimated=is_estimated and fit.residual is not None,
            tolerance=self.settings.tolerance,
            effective_rank=len(fit.part["residuals"]),
            energy_share=fit.energy_share,
            observations=self.observations,
            unlearned=self.seen.changes - fit.seen.changes,
            components=fit.components,
            history=fit.list_history(),
            criterion=self._get_criterion(),
        )

    def _get_state_and_cause(self) -> tuple[reports.State, str | None]:
        """Return the state to report, and the cause if that state is ``failed``."""
        fit, tolerance = self.fit, self.settings.tolerance
        if self.observations == 0:
            return "empty", None
        if fit.training.get("diverged"):
            return "failed", "the vectors diverged; create a model with a lower explicit rate"
        if self.staleness or not (self.settings.stores_data and fit.measured):
            return "caught_up", None
        if (fit.residual or 0) > tolerance:
            return "failed", (
                f"rounding error keeps the residual at {fit.residual:.2g}, "
                f"above the tolerance {tolerance:g}; raise the tolerance or lower the rank"
            )
        return "converged", None

    def _get_criterion(self) -> reports.Criterion | None:
        learner, scalar_state = self.settings.learner, self.fit.training
        if learner.type != "sequential" or not scalar_state:
            return None
        values = {name: scalar_state[name] for name in ("value", "threshold", "presentations")}
        return reports.Criterion(name=learner.criterion, frozen=scalar_state["stage"], **values)
