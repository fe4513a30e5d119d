"""The ``trends`` query: sample the recent documents and the rest, and describe their emerging topics."""

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.csr import lengths_to_offsets, to_scipy
from eigenstream.kernels.jit import Int64Array
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.emerging_topics import Topic, find_topics
from eigenstream.models.documents.filters import match_segment, report_unknown_fields
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.segment import stack_rows
from eigenstream.models.documents.written_forms import find_written_forms
from eigenstream.schemas import trends
from eigenstream.schemas.queries import Loading

_MIN_DEFAULT_RECENT, _MAX_RECENT, _MAX_BACKGROUND = 20, 5000, 10_000
_MAX_SAMPLE_NONZEROS = 4_000_000
_WINDOW_FRACTIONS = (1, 1 / 4, 1 / 16)
"""A burst that has just begun stands out sooner among the latest of the recent documents."""
_TERM_COUNT = 10
_CANDIDATES_PER_TERM = 3
"""Some terms share a written form, or are parts of another."""
_MAX_COMPOUND_RATIO = 1.5


def _split_documents(corpus: Corpus, query: trends.TrendsQuery) -> tuple[Int64Array, Int64Array]:
    """Return the positions, over all segments, of the recent searchable documents and of the others.

    Without a filter, each array is in the order of insertion.
    """
    segments = corpus.segments
    if not segments:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    positions = np.flatnonzero(np.concatenate([segment.is_searchable for segment in segments]))
    if query.filter is not None:
        is_recent = np.concatenate([match_segment(segment, query.filter) for segment in segments])[positions]
        return positions[is_recent], positions[~is_recent]
    if query.recent and query.recent >= len(positions) > 0:
        raise InvalidInputError(
            f"recent is {query.recent}, which leaves none of {len(positions)} documents to compare; lower it",
            param="recent",
        )
    default_count = min(max(len(positions) // 10, _MIN_DEFAULT_RECENT), _MAX_RECENT, len(positions) // 2)
    split_index = len(positions) - (query.recent or default_count)
    # A change of metadata moves a document to the last segment, but preserves its insertion clock.
    clocks = np.concatenate([segment.documents.insertion_clock for segment in segments])
    positions = positions[np.argsort(clocks[positions], kind="stable")]
    return positions[split_index:], positions[:split_index]


def _list_parts(corpus: Corpus, text: str) -> list[str]:
    """Return the terms that stand for only a part of ``text``: a compound's words, or a pair's characters."""
    terms, columns, starts, stops = corpus.analyzer.locate_terms(text)
    return [terms.text(column) for column in columns[stops - starts < len(text)].tolist()]


def _list_terms(corpus: Corpus, topic: Topic) -> list[Loading]:
    """Return the strongest terms of ``topic``, without repeated spellings or parts of listed compounds."""
    term_ids = topic.columns[: _CANDIDATES_PER_TERM * _TERM_COUNT]
    terms, texts = corpus.vocabulary.get_terms(term_ids), find_written_forms(corpus, term_ids)
    candidates = list(zip(terms, texts, topic.weights[: len(terms)].tolist(), strict=True))
    compound_weights: dict[str, float] = {}
    for term, text, weight in candidates:
        for part in set(_list_parts(corpus, text)) - {term}:
            compound_weights.setdefault(part, weight)
    loadings: dict[str, Loading] = {}
    for term, text, weight in candidates:
        # A word that occurs mostly within a listed compound adds nothing to it.
        if weight > _MAX_COMPOUND_RATIO * compound_weights.get(term, 0):
            loadings.setdefault(text.casefold(), Loading(term=term, text=text, weight=weight))
    return list(loadings.values())[:_TERM_COUNT]


def find_trends(model: DocumentModel, query: trends.TrendsQuery) -> trends.Trends:
    """Return the topics of a seeded sample, so that the cost of the search does not grow with the corpus."""
    corpus, rng = model.corpus, np.random.default_rng(model.settings.seed)
    corpus.require_store("a search for trends")
    recent, background = _split_documents(corpus, query)
    fields = report_unknown_fields(corpus.segments, query.filter)
    response = trends.Trends(topics=[], recent=len(recent), background=len(background), **fields)
    if not (len(recent) and len(background)):
        return response
    offsets = lengths_to_offsets([segment.size for segment in corpus.segments])
    # Long documents make for a smaller sample.
    scale = min(
        _MAX_SAMPLE_NONZEROS * offsets[-1] / (corpus.nonzero_count + 1) / (_MAX_RECENT + _MAX_BACKGROUND), 1
    )
    recent_sample, background_sample = (
        rng.choice(group, min(len(group), int(scale * size) + _MIN_DEFAULT_RECENT), replace=False)
        for group, size in ((recent, _MAX_RECENT), (background, _MAX_BACKGROUND))
    )
    positions = np.sort(np.concatenate([recent_sample, background_sample]))
    groups = np.split(positions, positions.searchsorted(offsets[1:-1]))
    rows = to_scipy(
        stack_rows(corpus.segments, list(map(np.subtract, groups, offsets))), corpus.vocabulary.size
    )
    rows.data[np.isin(rows.indices, corpus.stop_term_ids)] = 0
    rows.eliminate_zeros()
    order = rng.permutation(len(positions))
    positions = positions[order]

    def get_id(position: int) -> str:
        index = int(offsets.searchsorted(position, "right")) - 1
        return corpus.segments[index].documents.batch.ids.text(position - offsets[index])

    fractions = _WINDOW_FRACTIONS if query.filter is None else _WINDOW_FRACTIONS[:1]
    windows = np.array(
        [np.isin(positions, recent[int((1 - fraction) * len(recent)) :]) for fraction in fractions]
    )
    for topic in find_topics(rows[order], windows[windows.any(axis=1)], query.limit):
        recent_rate = len(topic.recent_rows) / len(recent_sample)
        # A topic that is absent from the rest is counted there once, so its growth is finite.
        growth = recent_rate * len(background_sample) / max(topic.background_count, 1)
        # A topic can be concentrated in a short window without being more frequent than in the rest.
        if growth <= 1:
            continue
        response.topics.append(
            trends.Topic(
                terms=_list_terms(corpus, topic),
                ids=list(map(get_id, positions[topic.recent_rows[: trends.MAX_TOPIC_IDS]])),
                count=round(recent_rate * len(recent)),
                growth=growth,
            )
        )
    return response
