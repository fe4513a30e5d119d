"""Queries on a pair model. An input is a symbol, a list of symbols, or features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.csr import CsrMatrix, offsets_to_row_indices, sum_by_group
from eigenstream.kernels.jit import Float64Array, Int32Array, Matrix
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import spectrum
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.count_model import responses
from eigenstream.models.count_model.similarity import scale_basis
from eigenstream.models.pairs.batch import SymbolRows
from eigenstream.models.pairs.model import PairModel
from eigenstream.models.pairs.spellings import compose_text
from eigenstream.models.row_blocks import build_response
from eigenstream.schemas import predictions, queries
from eigenstream.schemas.queries import Input

_MAX_CONTEXT_SYMBOLS = 1000
_BLOCK_ENTRY_COUNT = 1 << 22
_OUT_OF_RANGE_ID = np.iinfo(np.int32).max
"""An id that no basis covers."""


def _get_features(item: str | Input) -> Mapping[str, float]:
    if isinstance(item, str):
        return {item: 1}
    if item.id is not None:
        raise InvalidInputError(
            f"id {item.id!r:.60} was given, but pairs have no ids; send the symbol as a string", param="id"
        )
    return {item.text: 1} if item.text is not None else item.features or Counter(item.tokens)


def _project_features(
    model: PairModel, side: str | None, inputs: Sequence[Input]
) -> tuple[Matrix, Float64Array]:
    """Return Uᵀa and ‖a‖² for the feature vector a of each input."""
    basis, vocabulary = model.get_term_basis(side)
    indptr, symbols, values, _ = SymbolRows.from_sides(list(map(_get_features, inputs)))
    ids = vocabulary.find_ids(symbols)
    columns = np.where(ids < 0, _OUT_OF_RANGE_ID, ids)
    normalized, norms = basis.project_rows(CsrMatrix(indptr, columns, values.astype(np.float32)))
    squared_norms = sum_by_group(offsets_to_row_indices(indptr), np.square(values), len(inputs))
    return normalized * norms[:, None], squared_norms


def project_inputs(model: PairModel, query: queries.ProjectQuery) -> queries.Projections:
    vectors, squared_norms = _project_features(model, query.side, query.inputs)
    basis, _ = model.get_term_basis(query.side)
    return spectrum.build_projections(basis, query, vectors, np.square(vectors).sum(axis=1), squared_norms)


def compute_similarity(model: PairModel, query: queries.SimilarityQuery) -> queries.Similarities:
    """Return cosines between scaled projections, which for two symbols equal their neighbor score."""
    scales = scale_basis(model, query.side, query.singular_value_exponent).singular_values

    def compute_unit_vectors(inputs: Sequence[Input]) -> Matrix:
        vectors, _ = _project_features(model, query.side, inputs)
        return spectrum.normalize_rows(vectors * scales)

    a_vectors = compute_unit_vectors(query.a)
    b_vectors = a_vectors if query.b is None else compute_unit_vectors(query.b)
    return spectrum.build_similarities(a_vectors, b_vectors)


def find_neighbors(model: PairModel, query: queries.NeighborsQuery) -> queries.Neighbors:
    _, vocabulary = model.get_term_basis(query.side)
    term_id = spectrum.find_term_id(vocabulary, query.term)
    basis = scale_basis(model, query.side, query.singular_value_exponent)
    return spectrum.find_neighbors(basis, vocabulary, term_id, query.limit)


def list_components(model: PairModel, query: queries.ComponentsQuery) -> queries.PairComponents:
    return responses.build_components(model, model.left, model.right, query)


def _resolve_contexts(
    model: PairModel, query: predictions.PredictionQuery, inputs: Sequence[str | Input], param: str
) -> tuple[Int32Array, Int32Array, Float64Array]:
    """Return the input index, the id and the normalized weight of each left symbol in ``inputs``.

    Unknown symbols are dropped from an input that has a known one. Errors name the field ``param``.
    """
    for field in ("history", "typed"):
        if getattr(query, field, None) is not None:
            raise InvalidInputError(f"{field} is for n-grams, and this model has pairs; omit it", param=field)
    if not (model.strategy.stores_counts or query.method == "svd"):
        raise InvalidInputError(
            f"method {query.method} needs stored counts, and this model has store false; "
            "use method svd, or create a model with store true",
            code="not_stored",
        )
    if model.is_signed:
        raise InvalidInputError(
            "probabilities need nonnegative counts, and this model has learned negative features",
            code="not_counts",
        )
    # An empty input is represented by the empty symbol, which is in no vocabulary.
    sides = [item if isinstance(item, str) else _get_features(item) or "" for item in inputs]
    indptr, symbols, values, _ = SymbolRows.from_sides(sides)
    if (values <= 0).any():
        raise InvalidInputError(
            f"{param} has a feature of {values.min():g}; context features are weights and must be above 0",
            param=param,
        )
    ids = model.left.find_ids(symbols)
    if len(ids) == len(inputs):
        return np.arange(len(ids), dtype=np.int32), ids, np.ones(len(ids))
    input_indices = offsets_to_row_indices(indptr)
    is_retained = (ids >= 0) | (sum_by_group(input_indices, ids >= 0, len(inputs)) == 0)[input_indices]
    input_indices, ids, values = input_indices[is_retained], ids[is_retained], values[is_retained]
    return input_indices, ids, values / sum_by_group(input_indices, values, len(inputs))[input_indices]


def compute_probability(model: PairModel, query: predictions.ProbabilityQuery) -> predictions.Probabilities:
    """Return P(right | left) for each pair. Pairs have no end marker, so a null right has probability 0."""
    input_indices, ids, weights = _resolve_contexts(model, query, [pair.left for pair in query.pairs], "left")
    words = model.right.find_ids(StringArray.from_texts(pair.right or "" for pair in query.pairs))
    scores = model.get_predictor(query).score_events(ids[None], words[input_indices])
    has_right = [pair.right is not None for pair in query.pairs]
    probabilities = sum_by_group(input_indices, weights * scores.probabilities, len(words)) * has_right
    return predictions.Probabilities(probabilities=probabilities.tolist())


def next_tokens(model: PairModel, query: predictions.NextQuery) -> predictions.Candidates:
    """Return the top-ranked right symbols after ``query.context``."""
    symbols = list(_get_features(query.context))
    if len(symbols) > _MAX_CONTEXT_SYMBOLS:
        raise InvalidInputError(
            f"context has {len(symbols)} symbols, above the limit of {_MAX_CONTEXT_SYMBOLS}; send fewer",
            param="context",
        )
    _, ids, weights = _resolve_contexts(model, query, [query.context], "context")
    predictor = model.get_predictor(query)
    block_size = max(_BLOCK_ENTRY_COUNT // max(model.right.size, 1), 1)
    distribution = np.zeros(model.right.size)
    for start in range(0, len(ids), block_size):
        check_cancelled()
        block = slice(start, start + block_size)
        distribution += weights[block] @ predictor.compute_distributions(ids[None, block])
    unknown_terms = list(compress(symbols, model.left.find_ids(StringArray.from_texts(symbols)) < 0))
    candidates = responses.rank_tokens(model, model.right, distribution, query, compose_text)
    return build_response(predictions.Candidates, candidates=candidates, unknown_terms=unknown_terms)
