"""The topics that are stronger in some documents than in the rest."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from eigenstream.schemas.fields import RequestModel, ResponseModel
from eigenstream.schemas.filters import Filter
from eigenstream.schemas.queries import FilteredResponse, Loading

MAX_TOPIC_IDS = 100


class TrendsQuery(RequestModel):
    recent: Annotated[int, Field(ge=1)] | None = None
    """How many of the latest documents to compare with the rest. By default a tenth, from 20 to 5,000."""
    filter: Filter | None = None
    """Instead of `recent`: compare the documents whose metadata matches."""
    limit: int = Field(5, ge=1, le=20)

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if self.recent is not None and self.filter is not None:
            raise ValueError("recent and filter both select the documents to compare; send one of them")
        return self


class Topic(ResponseModel):
    terms: list[Loading]
    """Up to ten, strongest first."""
    ids: list[str]
    """Up to 100 of its recent documents, strongest first."""
    count: int
    """The number of recent documents that clearly belong to it."""
    growth: float
    """Its rate among the recent documents, divided by its rate among the rest."""


class Trends(FilteredResponse):
    topics: list[Topic]
    """The least likely to be chance first. Empty if nothing has changed."""
    recent: int
    """The number of recent, or matching, documents."""
    background: int
    """The number of other documents."""
