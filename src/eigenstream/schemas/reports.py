"""Schemas of the responses that describe models, writes and errors."""

from typing import Literal

from pydantic import Field

from eigenstream.schemas.fields import Amount, ResponseModel
from eigenstream.schemas.kinds import AnySettings

State = Literal["empty", "learning", "refining", "caught_up", "converged", "failed"]


class AnalyzerDescription(ResponseModel):
    """The rules by which a documents model turned its texts into terms."""

    language: str | None
    version: str | None
    """Null for a model stored by 0.1.0, until a worker has checked its stems."""


class Description(ResponseModel):
    name: str
    kind: str
    settings: AnySettings
    observations: Amount
    """Documents stored (or with `store: false`, learned), sentences, or the sum of pair counts."""
    vocabulary_size: int
    identity: str
    """Distinguishes this model from earlier ones of the same name."""
    lineage: str
    """As `identity`, but a model that is imported from an archive has that of the original."""
    analyzer: AnalyzerDescription | None
    """Null for pairs and n-grams."""
    version: int


class Descriptions(ResponseModel):
    models: list[Description]
    unreadable: dict[str, str]
    """The reason for each model that has lost data or is too new to read. It can still be deleted."""


class ComponentProgress(ResponseModel):
    singular_value: float
    residual: float | None
    movement: float
    """1 − |cos| of the angle to the same component of the previous basis."""


class Milestone(ResponseModel):
    """A summary of a past or the current basis."""

    observations: Amount
    residual: float | None
    effective_rank: int
    energy_share: float


class Perplexities(ResponseModel):
    """The perplexity of the same tokens, with and without the low-rank part."""

    low_rank: float
    kneser_ney: float
    tokens: float
    """The number of tokens that were scored."""


class Recalls(ResponseModel):
    """The fraction of the same new pairs whose item was among the first ten that its user had not seen."""

    recommend: float
    popular: float
    """With the most popular items for every user."""
    pairs: float
    """The number of sampled pairs, in which older ones count for less."""


class Criterion(ResponseModel):
    """A sequential learner's stopping criterion, which implies no bound on the residual."""

    name: str
    value: float | None
    """The value at the last evaluation."""
    threshold: float
    frozen: int
    """How many vectors are frozen."""
    presentations: int


class Progress(ResponseModel):
    """The quality of the current basis, as the model has measured it."""

    state: State
    cause: str | None = None
    """Why the state is `failed`."""
    residual: float | None
    """The largest ‖Cu − λu‖ / λ when this basis was last measured. Null if it never was."""
    residual_estimated: bool
    """True if the residual comes from a new batch, not from all stored data."""
    tolerance: float
    effective_rank: int
    energy_share: float
    """The fraction of the matrix's squared entries that the basis captures."""
    observations: Amount
    unlearned: int
    """Documents, pair records or sentences added or removed since the basis was computed or measured."""
    components: list[ComponentProgress]
    history: list[Milestone]
    criterion: Criterion | None = None
    left_residual: float | None = None
    right_residual: float | None = None
    """For pairs and n-grams: `residual` is the larger of these."""
    running_perplexity: Perplexities | None = None
    """Of recent writes, each scored before it was learned."""
    held_out_perplexity: Perplexities | None = None
    """Of the known words that were held out when the mixing weights were last fitted."""
    running_recall: Recalls | None = None
    """For pairs: recall@10 on a sample of recent writes, each pair ranked before it was learned."""


class SetAsideBatch(ResponseModel):
    """A dead letter: accepted records that crashed the learner. They are stored, but not applied."""

    offset: int
    """Where the batch ends in the model's log."""
    records: int
    cause: str


class SetAsideBatches(ResponseModel):
    batches: list[SetAsideBatch]


class Convergence(Progress):
    backlog: int
    """Records accepted that queries do not see yet."""
    set_aside: list[SetAsideBatch]
    version: int


class LineError(ResponseModel):
    line: int
    """Counted from 1. In a JSON array, the position of the record."""
    code: str
    detail: str


class RejectedRange(ResponseModel):
    """Consecutive lines that were rejected for the same cause."""

    first_line: int
    last_line: int
    code: str
    detail: str


class Written(ResponseModel):
    accepted: int
    rejected: int
    errors: list[LineError]
    """The first 100."""
    rejected_ranges: list[RejectedRange] = Field(default_factory=list, exclude_if=lambda ranges: not ranges)
    """Every rejected line, in up to 100,000 ranges. Omitted if there is none."""
    offset: int
    """Where the write ends in the model's log."""
    ids: list[str]
    """The ids generated for accepted records that had none, in order. The first million."""


class BatchPosition(ResponseModel):
    batch: int
    """The number that the source gave its request."""
    records: int
    """How many records of that request were accepted or rejected."""


class SourceProgress(ResponseModel):
    """The progress of a source of writes. A position is null if the model has nothing from it."""

    applied: BatchPosition | None
    """In the version that queries see."""
    accepted: BatchPosition | None
    """With the backlog."""
    offset: int
    """Where the model's log ends."""


class Health(ResponseModel):
    status: Literal["ok"] = "ok"


class Problem(ResponseModel):
    """An RFC 9457 problem. One that ends a write also has the fields of the write's response."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    param: str | None = None
