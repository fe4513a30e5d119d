"""Responses that pair and n-gram models build in the same way."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eigenstream.kernels.jit import Float64Array, Int64Array
from eigenstream.kernels.ranking import select_top_k
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import spectrum
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.count_model.symbols import SymbolTable
from eigenstream.models.row_blocks import RowBlocks, build_response
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas import predictions, queries

_MIN_LIFT_DAMPING = 8


def _damp_frequencies(frequencies: Float64Array) -> Float64Array:
    """Add a pseudocount, so that a rare token does not have the highest lift by chance.

    The more tokens compete, the higher chance lifts some of them, so the pseudocount grows with their number.
    """
    token_count = max(int(np.count_nonzero(frequencies)), 1)
    damping = _MIN_LIFT_DAMPING + float(frequencies.sum()) / token_count * math.log10(token_count) / 2
    return frequencies + damping


def rank_tokens(
    model: CountModel,
    vocabulary: SymbolTable,
    distribution: Float64Array,
    query: predictions.NextQuery,
    normalize_token: Callable[[str], str],
    describe_tokens: Callable[[Int64Array], list[dict[str, Any]]] | None = None,
) -> RowBlocks:
    """Return the top-ranked candidates of ``distribution``, which may be overwritten.

    ``vocabulary`` can extend that of ``model``. The query's prefix and exclusions match both verbatim and
    after ``normalize_token``. ``describe_tokens`` returns other fields of the candidates with some ids.
    """
    ranks_by_lift, scores = query.rank_by == "lift", distribution
    if ranks_by_lift:
        frequencies = _damp_frequencies(
            np.pad(model.word_frequencies, (0, len(scores) - len(model.word_frequencies)))
        )
        scores = scores * (frequencies.sum() / frequencies)
    if query.prefix:
        scores[~vocabulary.match_prefixes({query.prefix, normalize_token(query.prefix)})] = -1
    if query.exclude:
        spellings = [token or "" for token in query.exclude]
        spellings += [normalize_token(token) for token in query.exclude if token]
        excluded_ids = vocabulary.find_ids(StringArray.from_texts(spellings))
        scores[excluded_ids[excluded_ids >= 0]] = -1
    if vocabulary.hides_unused:
        scores[~vocabulary.is_used[: len(scores)]] = -1
    top_ids = select_top_k(scores, query.limit, float(np.finfo(float).tiny))

    def build_rows(block: slice) -> list[dict[str, Any]]:
        ids = top_ids[block]
        tokens = [token or None for token in vocabulary.get_terms(ids)]
        descriptions = describe_tokens(ids) if describe_tokens else [{"text": token} for token in tokens]
        columns = tokens, descriptions, distribution[ids].tolist(), scores[ids].tolist()
        return [
            {"token": token, **fields, "probability": probability, "lift": score if ranks_by_lift else None}
            for token, fields, probability, score in zip(*columns, strict=True)
        ]

    return RowBlocks(len(top_ids), len(predictions.Candidate.model_fields), build_rows)


def build_components(
    model: CountModel,
    left: Vocabulary,
    right: Vocabulary,
    query: queries.ComponentsQuery,
    find_texts: spectrum.TextFinder | None = None,
) -> queries.PairComponents:
    factors = model.visible_factors
    sides = {"left": (factors.left, left), "right": (factors.right, right)}
    return build_response(
        queries.PairComponents, components=spectrum.list_components(sides, query, find_texts)
    )
