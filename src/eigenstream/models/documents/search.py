"""Search in two stages: select candidates from the index, then score them on the live basis."""

from eigenstream.models.documents.candidates import CandidateSelector
from eigenstream.models.documents.filters import report_unknown_fields
from eigenstream.models.documents.hits import HitBuilder
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.rescoring import Rescorer
from eigenstream.models.documents.scan import CorpusScanner
from eigenstream.models.documents.search_query import QueryPreparer
from eigenstream.models.documents.spelling import resolve_corrected_inputs
from eigenstream.schemas.queries import Ranking, SearchQuery, SearchResult, SearchResults


def search(model: DocumentModel, query: SearchQuery) -> SearchResult | SearchResults:
    """Rank the documents that pass ``query.filter`` for each query. Equal scores are in order of arrival.

    Each query scans the quantized vectors that pass the filter, and the postings of its terms.
    """
    model.corpus.require_store("search")
    items = query.queries or [] if query.query is None else [query.query]
    inputs, corrections = resolve_corrected_inputs(model.corpus, items, query.correct_spelling)
    scanner = CorpusScanner(model.corpus, query.filter)
    preparer = QueryPreparer(model, scanner, inputs, query)
    selector = CandidateSelector(model, scanner, query, bool(inputs.locations))
    hit_builder, rankings = HitBuilder(model.corpus, scanner, preparer, query), []
    for indices, batch in preparer.iter_batches(selector.depths[-1]):
        rescorer = Rescorer(model, batch)
        pages = rescorer.select_pages(selector.select_candidates(batch), query)
        rankings += [
            Ranking(
                hits=hits, unknown_terms=preparer.list_unknown_terms(index), corrections=corrections[index]
            )
            for index, hits in zip(indices, hit_builder.iter_hits(indices, rescorer, pages), strict=True)
        ]
    unknown_fields = report_unknown_fields(model.corpus.segments, query.filter)
    if query.query is None:
        return SearchResults(results=rankings, **unknown_fields)
    return SearchResult(**vars(rankings[0]), **unknown_fields)
