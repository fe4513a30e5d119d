"""One symbol for the spellings that Unicode defines as equivalent, such as composed and decomposed ``é``."""

import unicodedata
from dataclasses import dataclass
from functools import partial

import numpy as np

from eigenstream.kernels.jit import Int32Array, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.count_model.symbols import SymbolTable

compose_text = partial(unicodedata.normalize, "NFC")
_decompose_text = partial(unicodedata.normalize, "NFD")


def _find_non_ascii(symbols: StringArray) -> Int64Array:
    """Return the indices of the ``symbols`` that can have another spelling."""
    lead_bytes = np.flatnonzero(symbols.data >= 0xC0)
    return np.unique(symbols.offsets.searchsorted(lead_bytes, side="right") - 1)


@dataclass(frozen=True)
class PairSymbolTable(SymbolTable):
    """Symbols are stored composed or decomposed, as they first arrived, and found by any spelling.

    An exact match takes precedence, because a model of format 1 can have several spellings of a symbol.
    """

    def find_ids(self, terms: StringArray) -> Int32Array:
        ids, indices = super().find_ids(terms), _find_non_ascii(terms)
        for normalize_text in (compose_text, _decompose_text):
            if len(indices := indices[ids[indices] < 0]):
                spellings = [normalize_text(terms.text(index)) for index in indices.tolist()]
                ids[indices] = super().find_ids(StringArray.from_texts(spellings))
        return ids

    def unify_spellings(self, symbols: StringArray) -> StringArray:
        """Return ``symbols`` in their stored spellings, with one spelling for each new symbol."""
        if not len(indices := _find_non_ascii(symbols)):
            return symbols
        spellings = [symbols.text(index) for index in indices.tolist()]
        ids, all_spellings = self.find_ids(symbols.take(indices)), set(spellings)
        stored_spellings = iter(self.get_terms(ids[ids >= 0].astype(np.int64)))

        def choose_spelling(spelling: str) -> str:
            composed, decomposed = compose_text(spelling), _decompose_text(spelling)
            return decomposed if decomposed in all_spellings and composed not in all_spellings else composed

        unified = [
            next(stored_spellings) if symbol_id >= 0 else choose_spelling(spelling)
            for spelling, symbol_id in zip(spellings, ids.tolist(), strict=True)
        ]
        sources = np.arange(symbols.size)
        sources[indices] = symbols.size + np.arange(len(indices))
        return StringArray.concatenate([symbols, StringArray.from_texts(unified)]).take(sources)
