"""The responses of an n-gram model to ``score``, ``neighbors`` and ``components``."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.characters import fold_text
from eigenstream.models import spectrum
from eigenstream.models.count_model import responses
from eigenstream.models.count_model.similarity import scale_basis
from eigenstream.models.ngrams import text
from eigenstream.models.ngrams.model import NgramModel
from eigenstream.models.ngrams.scoring import TextScores, compute_perplexity, score_texts
from eigenstream.models.row_blocks import RowBlocks, build_response
from eigenstream.schemas import predictions, queries
from eigenstream.schemas.predictions import MAX_PREDICTIONS

MAX_ADAPTED_CHARACTERS = 2_000_000


def _list_token_scores(scores: TextScores, spellings: list[str | None], span: slice) -> list[dict[str, Any]]:
    arrays = scores.tokens, scores.log10_probabilities, scores.orders, scores.low_rank_shares
    columns = [array[span].tolist() for array in arrays]
    return [
        {
            "token": spellings[token],
            "log10_probability": log10_probability,
            "order": order,
            "oov": not order,
            "low_rank_share": low_rank_share,
        }
        for token, log10_probability, order, low_rank_share in zip(*columns, strict=True)
    ]


def _list_input_scores(scores: TextScores, per_token: bool) -> RowBlocks:
    """Return the fields of an ``InputScore`` for each input."""
    if per_token and (token_count := len(scores.tokens)) > MAX_PREDICTIONS:
        raise InvalidInputError(
            f"inputs have {token_count} tokens, above the per_token limit of {MAX_PREDICTIONS}; send fewer",
            param="inputs",
        )
    spellings = [scores.terms.text(index) or None for index in range(scores.terms.size if per_token else 0)]
    indptr, totals, token_counts = scores.indptr, scores.totals, np.diff(scores.indptr)
    oov_counts = np.diff(np.flatnonzero(scores.orders == 0).searchsorted(indptr))
    arrays = totals, token_counts, oov_counts, 10 ** -(totals / token_counts.clip(1))

    def build_rows(block: slice) -> list[dict[str, Any]]:
        span = slice(indptr[block.start], indptr[block.stop])
        token_scores = iter(_list_token_scores(scores, spellings, span) if per_token else ())
        return [
            {
                "log10_probability": total,
                "tokens": count,
                "oov": oov_count,
                "perplexity": perplexity if count else None,
                "per_token": list(islice(token_scores, count)) if per_token else None,
            }
            for total, count, oov_count, perplexity in zip(
                *(array[block].tolist() for array in arrays), strict=True
            )
        ]

    tokens_per_input = len(scores.tokens) // max(len(totals), 1) if per_token else 0
    return RowBlocks(len(totals), len(arrays) * (1 + tokens_per_input), build_rows)


def _validate_adapted_size(inputs: Sequence[predictions.DocumentInput]) -> None:
    passages = (passage for item in inputs for passage in text.list_passages(item, "inputs"))
    size = sum(len(passage if isinstance(passage, str) else " ".join(passage)) + 1 for passage in passages)
    if size > MAX_ADAPTED_CHARACTERS:
        raise InvalidInputError(
            f"inputs have {size} characters, above adapt's limit of {MAX_ADAPTED_CHARACTERS}; send fewer",
            param="inputs",
        )


def score_inputs(model: NgramModel, query: predictions.ScoreQuery) -> predictions.Scored:
    inputs = [
        item if isinstance(item, predictions.SentenceList) else text.get_passage(item, "inputs")
        for item in query.inputs
    ]
    if query.adapt:
        _validate_adapted_size(query.inputs)
    scores = score_texts(model, inputs, query, query.eos, query.adapt, text.encode_query_passages)
    is_known = scores.orders > 0
    return build_response(
        predictions.Scored,
        results=_list_input_scores(scores, query.per_token),
        perplexity=scores.perplexity,
        perplexity_without_oov=compute_perplexity(scores.log10_probabilities[is_known]),
        tokens=len(is_known),
        oov=int(len(is_known) - np.count_nonzero(is_known)),
    )


def find_neighbors(model: NgramModel, query: queries.NeighborsQuery) -> queries.Neighbors:
    """Return words with similar successors (left side) or similar predecessors (right side)."""
    term_id = spectrum.find_term_id(model.vocabulary, query.term, fold_text(query.term) or query.term)
    return spectrum.find_neighbors(
        scale_basis(model, query.side, query.singular_value_exponent),
        model.vocabulary,
        term_id,
        query.limit,
        model.find_written_forms,
    )


def list_components(model: NgramModel, query: queries.ComponentsQuery) -> queries.PairComponents:
    return responses.build_components(
        model, model.vocabulary, model.vocabulary, query, model.find_written_forms
    )
