"""Validate the records of a pair model, and encode them for the log."""

import math
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from pydantic import Field, TypeAdapter

from eigenstream.models.pairs.batch import PairBatch, PairSide, SymbolRows
from eigenstream.models.pairs.deletion import DeletionBatch, PairPattern
from eigenstream.models.parts import Part
from eigenstream.models.record_encoder import RecordEncoder, validate_nonnegative
from eigenstream.schemas.fields import MAX_FEATURE, MAX_TERM_CHARACTERS, MIN_FEATURE, Term
from eigenstream.schemas.records import Pair, PairCount
from eigenstream.schemas.settings import PairSettings

_MAX_RECORD_NONZEROS = 1 << 20

PairRecord = tuple[PairSide, PairSide | list[str], float]
_TermOrInteger = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_TERM_CHARACTERS)] | int


class _SymbolPair(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    left: _TermOrInteger
    right: _TermOrInteger | Annotated[list[_TermOrInteger], msgspec.Meta(min_length=1)]
    count: Annotated[float, msgspec.Meta(ge=0, le=MAX_FEATURE)] = 1.0


_LineCount = Annotated[PairCount, Field(default=1.0, strict=False)]
# These accept a subset of what ``Pair`` accepts, and are several times faster.
_JSON_DECODER = msgspec.json.Decoder(_SymbolPair)
_LINES_VALIDATOR = TypeAdapter(
    Annotated[list[tuple[Term, Term, _LineCount]], Field(fail_fast=True)]
).validator


class PairEncoder(RecordEncoder[PairRecord]):
    record_schema = Pair
    settings: PairSettings

    def parse_line(self, line: str) -> PairRecord:
        if records := self.parse_valid_batch([line], is_plain_text=True):
            return records[0]
        fields = line.rstrip("\t").split("\t")
        if len(fields) not in (2, 3):
            raise ValueError(
                f"line is {line!r:.80}: expected left, a tab and right, then optionally a tab and a count"
            )
        try:
            count = float(fields[2]) if len(fields) == 3 else 1.0
        except ValueError:
            raise ValueError(f"count is {fields[2]!r:.60}: it should be a number, such as 3 or 0.5") from None
        return self.parse_fields({"left": fields[0], "right": fields[1], "count": count})

    def parse_valid_batch(self, texts: Sequence[str], is_plain_text: bool) -> list[PairRecord] | None:
        try:
            if is_plain_text:
                records: list[PairRecord] = _LINES_VALIDATOR.validate_python(
                    [text.split("\t") for text in texts]
                )
                return records
            return [
                (
                    str(pair.left),
                    list(map(str, right)) if type(right := pair.right) is list else str(right),
                    pair.count,
                )
                for pair in map(_JSON_DECODER.decode, texts)
            ]
        except ValueError:
            return None

    def _convert_record(self, record: Pair) -> PairRecord:
        left, right = record.left, record.right
        if isinstance(left, str) and isinstance(right, str):
            return left, right, record.count
        if isinstance(right, list) and not isinstance(left, str):
            raise ValueError("right is a list, which needs one symbol as left; send right as features")
        nonzero_count = math.prod(len(side) for side in (left, right) if not isinstance(side, str))
        if nonzero_count > _MAX_RECORD_NONZEROS:
            raise ValueError(
                f"the outer product of left and right has {nonzero_count} cells, above the limit of "
                f"{_MAX_RECORD_NONZEROS}; send fewer features"
            )
        return (
            self._drop_zeros(left),
            right if isinstance(right, list) else self._drop_zeros(right),
            record.count,
        )

    def _drop_zeros(self, side: PairSide) -> PairSide:
        if isinstance(side, str) or min(side.values()) >= MIN_FEATURE:
            return side
        validate_nonnegative(side, self.settings.weighting)
        return {symbol: value for symbol, value in side.items() if abs(value) >= MIN_FEATURE}

    def encode_batch(self, entries: Sequence[Any]) -> Part:
        """Encode ``entries``, which are either the patterns of a deletion or records.

        A record that adds nothing is omitted, so that its symbols do not become known.
        """
        if entries and isinstance(entries[0], PairPattern):
            return DeletionBatch.from_patterns(entries).to_part()
        left_sides, right_sides, raw_counts = (list(map(itemgetter(field), entries)) for field in range(3))
        counts = np.fromiter(raw_counts, float, len(entries))
        if not (all(left_sides) and all(right_sides) and (counts >= MIN_FEATURE).all()):
            return self.encode_batch(
                [record for record in entries if record[0] and record[1] and record[2] >= MIN_FEATURE]
            )
        left = SymbolRows.from_sides(left_sides)
        if list in set(map(type, right_sides)):
            right_lists = [side if isinstance(side, list) else [side] for side in right_sides]
            rows = np.arange(len(entries)).repeat(list(map(len, right_lists)))
            left, right_sides, counts = left.take(rows), list(chain.from_iterable(right_lists)), counts[rows]
        return PairBatch(left, SymbolRows.from_sides(right_sides), counts).to_part()
