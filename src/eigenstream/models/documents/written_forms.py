"""How the documents spell a term. Forms are read from a sample of stored texts, so none needs erasing."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.csr import lengths_to_offsets, offsets_to_row_indices
from eigenstream.kernels.jit import Int64Array, Int64Matrix
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.batch import VERBATIM
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.segment import Segment

_DOCUMENTS_PER_TERM = 16
_TARGET_BYTES_PER_TERM, _TARGET_SAMPLE_BYTES = 8 << 10, 512 << 10
"""The sample is larger only as far as it takes to have one document for each term."""
_MAX_SAMPLE_BYTES = 64 << 20


def _find_postings(
    segment: Segment, term_ids: Int64Array
) -> Iterator[tuple[NDArray[Any], Int64Array, Int64Array]]:
    """Yield the rows of each set of postings in ``segment``, with each term's offset and length in them."""
    terms, narrow, wide = segment.postings
    firsts, stops = terms.searchsorted(term_ids), terms.searchsorted(term_ids, "right")
    for offsets, rows, _ in (narrow, wide):
        if len(rows):
            yield rows, offsets[firsts], offsets[stops] - offsets[firsts]


def _sample_documents(corpus: Corpus, term_ids: Int64Array) -> Int64Matrix:
    """Return columns of (segment index, row, term index, bytes): evenly spaced live texts of each term."""
    postings = [
        (index, *lists)
        for index, segment in enumerate(corpus.segments)
        for lists in _find_postings(segment, term_ids)
    ]
    document_counts = sum(lengths for *_, lengths in postings)
    strides = np.maximum(document_counts // _DOCUMENTS_PER_TERM, 1)
    samples = [np.zeros((4, 0), np.int64)]
    for index, all_rows, starts, lengths in postings:
        indptr = lengths_to_offsets(-(-lengths // strides))
        terms = offsets_to_row_indices(indptr)
        rows = all_rows[starts[terms] + (np.arange(len(terms)) - indptr[terms]) * strides[terms]].astype(
            np.int64
        )
        segment = corpus.segments[index]
        batch = segment.documents.batch
        sizes = batch.bodies.offsets[rows + 1] - batch.bodies.offsets[rows]
        is_text = segment.is_live[rows] & (batch.flags[rows] & VERBATIM == 0)
        samples.append(np.stack([np.full(len(rows), index), rows, terms, sizes])[:, is_text])
    return np.concatenate(samples, axis=1)


def read_sample(corpus: Corpus, term_ids: Int64Array) -> StringArray:
    """Return texts with ``term_ids``: one for each term, then a second, and so on up to the sample's size."""
    samples = _sample_documents(corpus, term_ids)
    samples = samples[:, np.argsort(samples[2], kind="stable")]
    ranks = np.arange(samples.shape[1]) - samples[2].searchsorted(samples[2])
    order = np.argsort(ranks, kind="stable")
    document_keys = (samples[0] << 32 | samples[1])[order]
    order = order[np.sort(np.unique(document_keys, return_index=True)[1])]
    segment_indices, rows, _, sizes = samples[:, order]
    target_bytes = min(_TARGET_BYTES_PER_TERM * len(term_ids), _TARGET_SAMPLE_BYTES)
    is_read = sizes.cumsum() - sizes < np.where(ranks[order], target_bytes, _MAX_SAMPLE_BYTES)
    return StringArray.concatenate(
        [
            segment.documents.batch.bodies.take(rows[is_read & (segment_indices == index)])
            for index, segment in enumerate(corpus.segments)
        ]
    )


def find_written_forms(corpus: Corpus, term_ids: Int64Array) -> list[str]:
    """Return the commonest spelling of each of ``term_ids``, or the term if no stored text has it."""
    terms = corpus.vocabulary.get_terms(term_ids)
    forms: dict[str, Counter[str]] = {term: Counter() for term in terms}
    if corpus.settings.store and corpus.segments and forms:
        sample = read_sample(corpus, np.unique(term_ids))
        for term, form, count in corpus.analyzer.extractor.iter_written_forms(sample, forms):
            forms[term][form] += count
    commonest = {term: max(counts, key=counts.__getitem__, default=term) for term, counts in forms.items()}
    return [commonest[term] for term in terms]
