"""Looking up the symbols of a pairs model by prefix."""

import pytest

from eigenstream.models import pairs
from eigenstream.models.pairs.deletion import DeletionBatch, PairPattern
from eigenstream.schemas.settings import PairSettings
from eigenstream.schemas.symbols import SymbolsQuery

ITEM_COUNTS = {"tea": 1, "teapot": 5, "TEA TOWEL": 3, "Tea Cosy": 2, "jam": 9, "e\u0301clair": 4}


def create_model():
    records = [{"left": "ted", "right": item, "count": count} for item, count in ITEM_COUNTS.items()]
    return pairs.PairModel.create(PairSettings()).learn(records)


def get_symbol_counts(model, **fields):
    return [(row.symbol, row.count) for row in pairs.list_symbols(model, SymbolsQuery(**fields)).symbols]


@pytest.mark.parametrize(
    ("prefix", "expected_symbols"),
    [
        ("", ["jam", "teapot", "e\u0301clair"]),
        ("te", ["teapot", "TEA TOWEL", "Tea Cosy"]),
        ("tea", ["tea", "teapot", "TEA TOWEL"]),
        ("tea c", ["Tea Cosy"]),
        ("\u00c9c", ["e\u0301clair"]),
        ("ted", []),
    ],
)
def test_exact_match_precedes_most_frequent_matches(prefix, expected_symbols):
    expected = [(symbol, ITEM_COUNTS[symbol]) for symbol in expected_symbols]
    assert get_symbol_counts(create_model(), prefix=prefix, side="right", limit=3) == expected


@pytest.mark.parametrize(
    ("prefix", "symbol"),
    [
        ("iph", "iPhone"),
        ("MCD", "McDonald"),
        ("мегаф", "МегаФон"),
        ("e\u0301c", "\u00c9Clair"),
        ("maß", "MASSE"),
    ],
)
def test_prefix_matches_any_mixture_of_cases(prefix, symbol):
    records = [{"left": left, "right": "ink"} for left in (symbol, symbol[:1], f"x{symbol}")]
    model = pairs.PairModel.create(PairSettings()).learn(records)
    assert get_symbol_counts(model, prefix=prefix) == [(symbol, 1)]


def test_side_defaults_to_left():
    assert get_symbol_counts(create_model(), prefix="te") == [("ted", 24)]


def test_empty_model_has_no_symbols():
    assert get_symbol_counts(pairs.PairModel.create(PairSettings()), prefix="te") == []


@pytest.mark.parametrize("prefix", ["teap", "teapot"])
def test_deleted_symbol_is_not_listed(prefix):
    deletion = DeletionBatch.from_patterns([PairPattern(right="teapot")]).to_part()
    assert get_symbol_counts(create_model().apply_batches([deletion]), prefix=prefix, side="right") == []
