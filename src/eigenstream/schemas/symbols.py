"""Schemas for looking up the symbols of a pairs model by prefix."""

from pydantic import Field

from eigenstream.schemas.fields import Amount, Limit, RequestModel, ResponseModel, VersionedResponse
from eigenstream.schemas.queries import Side


class SymbolsQuery(RequestModel):
    prefix: str = Field("", max_length=10_000)
    """Case is ignored."""
    side: Side = None
    limit: Limit = 10


class SymbolCount(ResponseModel):
    symbol: str
    count: Amount
    """The sum of the counts of its pairs, after any decay."""


class SymbolList(VersionedResponse):
    symbols: list[SymbolCount]
    """The symbol that equals `prefix`, if there is one, then the others by descending count."""
