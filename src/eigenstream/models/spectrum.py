"""Build the query responses that depend only on a basis, for any kind of model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eigenstream.errors import InvalidInputError, NotFoundError
from eigenstream.kernels.jit import Float64Array, Int64Array, Matrix
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.basis import Basis
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.row_blocks import RowBlocks, build_response
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas import queries

TextFinder = Callable[[Int64Array], list[str]]
"""Returns the written form of each term id. Without one, a term is its own text."""
_MAX_TERMS_PER_TEXT = 4
"""A spelling gives a term whole and joined, each with and without accents."""


def find_term_id(vocabulary: Vocabulary, *candidates: str) -> int:
    """Return the id of the first of ``candidates`` that is in ``vocabulary``, or raise ``NotFoundError``."""
    for term_id in vocabulary.find_ids(StringArray.from_texts(candidates)).tolist():
        if term_id >= 0:
            return term_id
    raise NotFoundError(
        f"the model has not seen the term {candidates[0]!r:.100} on that side",
        param="term",
        code="term_not_found",
    )


def find_neighbors(
    basis: Basis, vocabulary: Vocabulary, term_id: int, limit: int, find_texts: TextFinder | None = None
) -> queries.Neighbors:
    """Return the neighbors of ``term_id``, if ``basis`` covers it. The sentence boundary is omitted.

    So is a term with the text of ``term_id`` or of a nearer one, such as a word's unaccented variant.
    """
    row = basis.get_term_rows(np.array([term_id]))[0]
    if row < 0:
        return queries.Neighbors(neighbors=[])
    term_ids, cosines = basis.find_neighbors(
        row, _MAX_TERMS_PER_TEXT * (limit + 1) if find_texts else limit + 1
    )
    query_text, *texts = (find_texts or vocabulary.get_terms)(np.append(term_id, term_ids))
    neighbors: dict[str, queries.Neighbor] = {}
    for term, text, score in zip(vocabulary.get_terms(term_ids), texts, cosines.tolist(), strict=True):
        if term and text != query_text:
            neighbors.setdefault(text, queries.Neighbor(term=term, text=text, score=score))
    return queries.Neighbors(neighbors=list(neighbors.values())[:limit])


def _select_loadings(
    basis: Basis, vocabulary: Vocabulary, component_count: int, limit: int, find_texts: TextFinder | None
) -> Callable[[int], list[dict[str, Any]]]:
    """Return a function from a component to the fields of its ``limit`` loadings of greatest magnitude.

    A term with the text of a heavier one, such as a word's unaccented variant, is omitted.
    """
    candidates, is_candidate = [], np.zeros(vocabulary.size, np.bool_)
    for component in range(component_count):
        check_cancelled()
        candidates.append(
            basis.get_top_loadings(component, _MAX_TERMS_PER_TEXT * limit if find_texts else limit)
        )
        is_candidate[candidates[-1][0]] = True
    term_ids = np.flatnonzero(is_candidate)
    terms = vocabulary.get_terms(term_ids)
    texts = find_texts(term_ids) if find_texts else terms

    def list_loadings(component: int) -> list[dict[str, Any]]:
        candidate_ids, weights = candidates[component]
        loadings: dict[str, dict[str, Any]] = {}
        for index, weight in zip(
            term_ids.searchsorted(candidate_ids).tolist(), weights.tolist(), strict=True
        ):
            if len(loadings) == limit:
                break
            text = texts[index]
            loadings.setdefault(text, {"term": terms[index] or None, "text": text or None, "weight": weight})
        return list(loadings.values())

    return list_loadings


def list_components(
    sides: Mapping[str, tuple[Basis, Vocabulary]],
    query: queries.ComponentsQuery,
    find_texts: TextFinder | None = None,
) -> RowBlocks:
    """Return the leading components. Each has a field of loadings for each key of ``sides``."""
    bases = [basis for basis, _ in sides.values()]
    component_count = min(query.limit, *(basis.effective_rank for basis in bases))
    weights_per_component = sum(min(query.terms, len(basis.terms)) for basis in bases)
    if (weight_count := component_count * weights_per_component) > queries.MAX_SIMILARITIES:
        raise InvalidInputError(
            f"{weight_count} weights is above the limit of {queries.MAX_SIMILARITIES}; lower terms or limit",
            param="terms",
        )
    selectors = {
        name: _select_loadings(*side, component_count, query.terms, find_texts)
        for name, side in sides.items()
    }

    def build_rows(block: slice) -> list[dict[str, Any]]:
        return [
            {"singular_value": value} | {name: select(component) for name, select in selectors.items()}
            for component, value in enumerate(bases[0].singular_values[block].tolist(), block.start)
        ]

    return RowBlocks(component_count, weights_per_component, build_rows)


def build_projections(
    basis: Basis,
    query: queries.ProjectQuery,
    vectors: Matrix,
    captured_energy: Float64Array,
    total_energy: Float64Array,
) -> queries.Projections:
    """Build the response to ``project``. An input's novelty is ``1 − captured_energy / total_energy``."""
    dimensions = query.dimensions or basis.rank
    if dimensions > basis.rank:
        raise InvalidInputError(
            f"dimensions {dimensions} is above the model's rank of {basis.rank}; request fewer",
            param="dimensions",
        )
    if (coordinate_count := len(vectors) * dimensions) > queries.MAX_COORDINATES:
        raise InvalidInputError(
            f"{coordinate_count} coordinates is above the limit of {queries.MAX_COORDINATES}; "
            "send fewer inputs",
            param="inputs",
        )
    zeros = [0.0] * (dimensions - basis.effective_rank)

    def build_rows(block: slice) -> list[list[float]]:
        return [row + zeros for row in vectors[block, :dimensions].tolist()]

    pairs = zip(captured_energy.tolist(), total_energy.tolist(), strict=True)
    novelty = [max(1 - captured / total, 0.0) if total else 0.0 for captured, total in pairs]
    return build_response(
        queries.Projections, vectors=RowBlocks(len(vectors), dimensions, build_rows), novelty=novelty
    )


def normalize_rows(vectors: Matrix) -> Matrix:
    """Scale each row of ``vectors`` to unit length. A zero row is unchanged."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, norms, np.zeros_like(vectors), where=norms > 0)


def build_similarities(a: Matrix, b: Matrix) -> queries.Similarities:
    """Return the cosines between the rows of ``a`` and ``b``, which must have unit length or be zero."""
    cosines = np.clip(a @ b.T, -1, 1)
    rows = RowBlocks(len(a), len(b), lambda block: cosines[block].tolist())
    return build_response(queries.Similarities, similarities=rows)
