"""Schemas of the settings with which a model is created."""

from typing import Annotated, Any, Literal, Self

import Stemmer
from pydantic import AfterValidator, Field, Strict, model_validator

from eigenstream.schemas.fields import MAX_RANK, RequestModel

Rank = Annotated[int, Strict(), Field(ge=1, le=MAX_RANK)]
Tolerance = Annotated[float, Field(ge=1e-6, le=1)]
RandomIndexing = Annotated[
    Annotated[int, Strict(), Field(ge=16, le=1 << 16)] | None,
    Field(description="Learn in this many random dimensions, however large the vocabulary grows."),
]
Weighting = Literal["log_entropy", "tfidf", "none"]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
HalfLife = Annotated[
    Annotated[float, Strict(), Field(ge=1, le=1e15)] | None,
    Field(description="An observation's weight halves after this many further observations."),
]


AUTO_LANGUAGE = "auto"


def _validate_language(name: str) -> str:
    languages = [AUTO_LANGUAGE, *Stemmer.algorithms()]
    if name.lower() not in languages:
        raise ValueError(f"Choose one of {', '.join(languages)}")
    return name.lower()


Language = Annotated[str, AfterValidator(_validate_language)] | None


class BlockLearner(RequestModel):
    """Hebbian updates a batch at a time, for all vectors at once, followed by refinement."""

    type: Literal["block"] = "block"


_DEFAULT_THRESHOLDS = {"length": 2000.0, "movement": 1e-3, "activation": 1e-3}


class SequentialLearner(RequestModel):
    """The thesis's learner: Hebbian updates an observation at a time."""

    type: Literal["sequential"] = "sequential"
    rate: Literal["hybrid", "implicit"] | Annotated[_Positive, Strict()] = "hybrid"
    """A number is an explicit rate. With `implicit`, the rate falls as the vector's length grows."""
    staged: bool = True
    """Train one vector, freeze it, and start the next. False trains all at once, densely."""
    criterion: Literal["residual", "length", "movement", "activation"] = "residual"
    """When to freeze a vector. With `store: false` the default is `movement`."""
    threshold: _Positive | None = None
    """By default 2000 for length, 0.001 for movement and activation, and follows `tolerance` for residual."""

    @model_validator(mode="after")
    def _validate_criterion(self) -> Self:
        if self.criterion == "length" and not isinstance(self.rate, str):
            raise ValueError("an explicit rate keeps vectors at length 1; choose another criterion")
        return self

    def get_threshold(self, tolerance: float) -> float:
        return self.threshold or _DEFAULT_THRESHOLDS.get(self.criterion, tolerance / 3)


class ModelSettings(RequestModel):
    """The settings common to all kinds of model."""

    kind: str
    rank: Rank = 48
    """How many singular vectors to keep."""
    seed: int = Field(0, ge=0, lt=2**63)
    tolerance: Tolerance = 0.03
    """The residual at which the model has converged."""
    learner: Annotated[BlockLearner | SequentialLearner, Field(discriminator="type")] = BlockLearner()

    @model_validator(mode="before")
    @classmethod
    def _set_default_criterion(cls, fields: Any) -> Any:
        """Default to ``movement`` with ``store: false``, where the residual cannot be measured."""
        learner = fields.get("learner") if isinstance(fields, dict) else None
        if isinstance(learner, SequentialLearner):
            learner = learner.model_dump(exclude_unset=True) | {"type": learner.type}
        if not isinstance(learner, dict) or learner.get("type") != "sequential" or fields.get("store", True):
            return fields
        return fields | {"learner": {"criterion": "movement"} | learner}

    @model_validator(mode="after")
    def _validate_learner_storage(self) -> Self:
        if self.learner.type != "sequential" or self.stores_data:
            return self
        if getattr(self, "half_life", None):
            raise ValueError("a sequential learner with store false cannot forget; remove half_life")
        if self.learner.criterion == "residual":
            raise ValueError(
                "the residual is measured on stored data; with store false choose another criterion"
            )
        return self

    @property
    def is_sequential(self) -> bool:
        return self.learner.type == "sequential"

    @property
    def stores_data(self) -> bool:
        return getattr(self, "store", True)


class DocumentSettings(ModelSettings):
    """A latent semantic model of documents."""

    kind: Literal["documents"] = "documents"
    rank: Rank = 200
    """How many singular vectors to keep."""
    weighting: Weighting = "log_entropy"
    """`none` takes counts or features as given, and is needed for negative features."""
    normalize: bool = True
    """Scale each weighted document to unit length."""
    max_terms: int = Field(500_000, ge=1, le=100_000_000)
    """The basis covers at most this many terms: those in the most documents."""
    store: bool = True
    """Store documents, for search and refinement. Without them the model makes one pass."""
    epoch_size: Annotated[int, Strict(), Field(ge=2, lt=2**63)] | None = None
    """A term rarer than once in this many documents is weighted as if it had that frequency."""
    language: Language = AUTO_LANGUAGE
    """The language of stems and stop words: `auto`, `english`, `german` and so on, or null for none.

    With `weighting: none` or `store: false` the default is null.
    """
    half_life: HalfLife = None
    random_indexing: RandomIndexing = None

    @model_validator(mode="before")
    @classmethod
    def _set_default_language(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (fields.get("weighting") == "none" or not fields.get("store", True)):
            return {"language": None} | fields
        return fields

    @model_validator(mode="after")
    def _validate_language_storage(self) -> Self:
        if self.language == AUTO_LANGUAGE and not self.store:
            raise ValueError("language auto reindexes stored text; with store false name a language, or null")
        return self

    @model_validator(mode="after")
    def _validate_epoch_size(self) -> Self:
        if self.epoch_size and self.weighting != "log_entropy":
            raise ValueError("epoch_size is a part of log_entropy weighting; choose that, or remove it")
        return self


class PairSettings(ModelSettings):
    """The SVD of a table of pairs, and the probability of a right side given a left."""

    kind: Literal["pairs"] = "pairs"
    weighting: Literal["association", "none"] = "association"
    """`none` decomposes the counts themselves, and is needed for negative features."""
    store: bool = True
    """Store the counts, for probabilities and refinement. Without them the model makes one pass."""
    half_life: HalfLife = None
    random_indexing: RandomIndexing = None

    @model_validator(mode="after")
    def _validate_weighting(self) -> Self:
        if (self.random_indexing or not self.store) and self.weighting != "none":
            raise ValueError(f"{'random_indexing' if self.store else 'store false'} needs weighting none")
        return self


class NgramSettings(ModelSettings):
    """A language model: modified Kneser-Ney with low-rank levels inside it."""

    kind: Literal["ngrams"] = "ngrams"
    order: Annotated[int, Strict(), Field(ge=2, le=5)] = 3
    """The length of the longest n-gram."""
    unit: Literal["word", "character"] = "word"
    """What text is split into."""
    count_rank: Annotated[int, Strict(), Field(ge=0, le=MAX_RANK)] = 0
    """The rank of the raw counts' SVD, which the thesis's methods need."""
    half_life: HalfLife = None


class SettingsChange(RequestModel):
    """The settings that can change after a model is created."""

    rank: Rank | None = None
    tolerance: Tolerance | None = None
    language: Language = None
    """For documents, which are then reindexed. Null turns stemming and stop words off."""

    def get_changed_fields(self) -> dict[str, Any]:
        """Return the settings to change. Null is a value only of ``language``."""
        return self.model_dump(exclude_none=True) | self.model_dump(include={"language"}, exclude_unset=True)
