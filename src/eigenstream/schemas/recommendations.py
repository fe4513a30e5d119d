"""Schemas of recommendation queries and their responses."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from eigenstream.schemas.fields import Limit, RequestModel, ResponseModel, Symbol, VersionedResponse
from eigenstream.schemas.predictions import MAX_PREDICTIONS

MAX_QUERIES = 100_000

Symbols = Annotated[list[Symbol], Field(max_length=MAX_PREDICTIONS, fail_fast=True)]


class HistoryQuery(RequestModel):
    user: Symbol | None = None
    """A left symbol, whose stored pairs are the history."""
    items: Symbols | None = None
    """Right symbols, such as a basket. They need not be any user's."""

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if (self.user is None) == (self.items is None):
            raise ValueError("A query has exactly one of user and items")
        return self


class RecommendQuery(HistoryQuery):
    queries: Annotated[list[HistoryQuery], Field(max_length=MAX_QUERIES, fail_fast=True)] | None = None
    """A batch, which the other options apply to."""
    limit: Limit = 10
    exclude_seen: bool = True
    """Omit the items of the history."""
    exclude: Symbols | None = None
    candidates: Symbols | None = None
    """An allow-list: recommend only these items."""

    @model_validator(mode="after")
    def _validate_one_form(self) -> Self:
        if [self.user, self.items, self.queries].count(None) != 2:
            raise ValueError("Send exactly one of user, items and queries")
        if (item_count := len(self.queries or ()) * self.limit) > MAX_PREDICTIONS:
            raise ValueError(
                f"{item_count} recommendations is above the limit of {MAX_PREDICTIONS}; "
                "send fewer queries or lower limit"
            )
        return self


# A batch has up to a million of these, and a dataclass is several times faster to create than a model.
@dataclass(slots=True)
class RecommendedItem:
    __pydantic_config__ = ResponseModel.model_config

    item: str
    score: float
    """Comparable only within one list."""


class ItemList(ResponseModel):
    items: list[RecommendedItem]
    personalized: bool
    """False if the history leads to no other item, so that these are the most popular ones."""
    unknown_terms: list[str]
    """The user, or the items of the history, that the model has not seen."""


class Recommendations(ItemList, VersionedResponse):
    pass


class RecommendationBatch(VersionedResponse):
    results: list[ItemList]
    """One for each of `queries`."""
