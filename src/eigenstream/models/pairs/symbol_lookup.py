"""The ``symbols`` query, which completes a prefix to the symbols of one side."""

import unicodedata

import numpy as np

from eigenstream.kernels.ranking import select_top_k
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.pairs.model import PairModel
from eigenstream.models.pairs.spellings import compose_text
from eigenstream.schemas.symbols import SymbolCount, SymbolList, SymbolsQuery


def _list_spellings(character: str) -> set[str]:
    """Return ``character`` in each case, composed and decomposed."""
    cases = character, character.lower(), character.upper(), character.title()
    return {unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")}


def list_symbols(model: PairModel, query: SymbolsQuery) -> SymbolList:
    """Return the most frequent symbols that start with ``query.prefix``, in O(vocabulary size)."""
    table = model.symbol_tables[query.side == "right"]
    counts = table.get_all_totals()[0]
    is_match = table.match_prefixes(*map(_list_spellings, compose_text(query.prefix)))
    # The totals of a model with signed features can be negative.
    scores = np.where(is_match & table.is_used, np.abs(counts), -1)
    exact_ids = table.find_ids(StringArray.from_texts([query.prefix]))
    scores[exact_ids[exact_ids >= 0]] = np.inf
    ids = select_top_k(scores, query.limit, 0)
    rows = zip(table.get_terms(ids), counts[ids].tolist(), strict=True)
    return SymbolList(symbols=[SymbolCount(symbol=symbol, count=count) for symbol, count in rows])
