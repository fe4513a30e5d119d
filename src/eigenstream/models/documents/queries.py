"""Queries about vectors, terms and single documents."""

from functools import partial

import numpy as np

from eigenstream.errors import InvalidInputError, NotFoundError
from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.csr import compute_squared_norms
from eigenstream.kernels.jit import Matrix
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import COUNT, DOCUMENTS, INDEXED, PRESENCE
from eigenstream.models import spectrum
from eigenstream.models.documents import weighting
from eigenstream.models.documents.inputs import resolve_inputs
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.written_forms import find_written_forms
from eigenstream.models.row_blocks import build_response
from eigenstream.schemas import queries
from eigenstream.schemas.documents import StoredDocument


def _reject_side(side: str | None) -> None:
    if side:
        raise InvalidInputError(
            f"side {side!r} is for pairs, and this is a documents model; remove it", param="side"
        )


def reject_exponent(exponent: float | None) -> None:
    if exponent is not None:
        raise InvalidInputError(
            f"singular_value_exponent {exponent:g} is for pairs and n-grams, and this is a documents model; "
            "remove it",
            param="singular_value_exponent",
        )


def project_inputs(model: DocumentModel, query: queries.ProjectQuery) -> queries.Projections:
    """Project ``query.inputs``. Terms outside the basis affect an input's novelty but not its vector."""
    basis, corpus, settings = model.basis, model.corpus, model.settings
    _reject_side(query.side)
    inputs = resolve_inputs(corpus, query.inputs)
    projections, norms = basis.project_rows(inputs.rows)

    total_energy = np.square(norms)
    captured_energy = total_energy * np.vecdot(projections, projections)
    if np.count_nonzero(
        is_outside_basis := (basis.get_term_rows(inputs.term_ids) < 0) & ~inputs.is_stop_word
    ):
        totals = corpus.vocabulary.get_totals(inputs.term_ids)
        current_weights = (
            weighting.compute_global_weights(totals, corpus.totals.weight, settings) * is_outside_basis
        )
        total_energy += compute_squared_norms(
            inputs.indptr, inputs.columns, inputs.rows.values, current_weights
        )
    vectors = projections if settings.normalize else projections * norms[:, None]
    return spectrum.build_projections(basis, query, vectors, captured_energy, total_energy)


def compute_similarity(model: DocumentModel, query: queries.SimilarityQuery) -> queries.Similarities:
    _reject_side(query.side)
    reject_exponent(query.singular_value_exponent)
    a = model.basis.project_to_unit_vectors(resolve_inputs(model.corpus, query.a).rows)
    b = (
        a
        if query.b is None
        else model.basis.project_to_unit_vectors(resolve_inputs(model.corpus, query.b).rows)
    )
    return spectrum.build_similarities(a, b)


def _find_term(model: DocumentModel, term: str) -> tuple[str, int, Matrix]:
    """Return ``term``, or else its folded or analyzed form, with its id and totals."""
    candidates = [term, fold_text(term), *model.corpus.analyzer.extractor.list_whole_terms(term)]
    term_ids = model.corpus.vocabulary.find_ids(StringArray.from_texts(candidates))
    totals = model.corpus.vocabulary.get_totals(term_ids)
    for index in np.flatnonzero(totals[DOCUMENTS] + totals[INDEXED]):
        return candidates[index], int(term_ids[index]), totals[:, [index]]
    raise NotFoundError(f"no document has the term {term!r:.100}", param="term", code="term_not_found")


def find_neighbors(model: DocumentModel, query: queries.NeighborsQuery) -> queries.Neighbors:
    _reject_side(query.side)
    reject_exponent(query.singular_value_exponent)
    term_id, find_texts = _find_term(model, query.term)[1], partial(find_written_forms, model.corpus)
    return spectrum.find_neighbors(
        model.visible_basis, model.corpus.vocabulary, term_id, query.limit, find_texts
    )


def list_components(model: DocumentModel, query: queries.ComponentsQuery) -> queries.Components:
    sides = {"terms": (model.visible_basis, model.corpus.vocabulary)}
    components = spectrum.list_components(sides, query, partial(find_written_forms, model.corpus))
    return build_response(queries.Components, components=components)


def get_term_statistics(model: DocumentModel, term: str) -> queries.TermStatistics:
    stored_term, _, totals = _find_term(model, term)
    document_count = int(totals[DOCUMENTS, 0])
    weight = weighting.compute_global_weights(totals, model.corpus.totals.weight, model.settings)[0]
    return queries.TermStatistics(
        term=stored_term,
        count=totals[COUNT, 0] if document_count else 0,
        documents=totals[PRESENCE, 0] if document_count else 0,
        entropy=weighting.compute_entropies(totals)[0],
        global_weight=weight if document_count else 0,
    )


def get_document(model: DocumentModel, document_id: str) -> StoredDocument:
    [(segment_index, row)] = model.corpus.locate_documents([document_id])
    return StoredDocument(**model.corpus.segments[segment_index].get_fields(row))
