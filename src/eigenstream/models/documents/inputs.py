"""Turn the inputs of a query into rows over a model's terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.jit import BoolArray, Float64Array, Int32Array, Int64Array
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.documents import weighting
from eigenstream.models.documents.batch import VERBATIM, encode_content
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.record_encoder import validate_nonnegative
from eigenstream.schemas.queries import MAX_REFERENCED_BYTES, MAX_STORED_BYTES, Input

MAX_TYPED_LENGTH = 1000
"""A longer query is a pasted document. Its unknown words are more often rare than misspelt."""


class ResolvedInputs(NamedTuple):
    """Sparse counts over the distinct terms of the inputs, and the model's ids for those terms."""

    terms: StringArray
    term_ids: Int32Array
    """−1 for a term that the model has never seen."""
    is_stop_word: BoolArray
    """Which of ``terms`` are indexed, but outside every basis."""
    indptr: Int64Array
    columns: Int32Array
    counts: Float64Array
    rows: CsrMatrix
    """The local weights of the same counts, over term ids."""
    locations: dict[int, tuple[int, int]]
    """By input index, the segment index and row of each input that is a stored document."""
    items: Sequence[Input]


class ReadBudget:
    """A limit on the stored bytes that one query reads, since a request can repeat a long document's id."""

    def __init__(self, param: str, max_bytes: int = MAX_STORED_BYTES) -> None:
        self._param, self._max_bytes, self._byte_count = param, max_bytes, 0

    def count_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > self._max_bytes:
            raise InvalidInputError(
                f"the query reads above the limit of {self._max_bytes} bytes of stored documents; "
                "request fewer documents",
                param=self._param,
            )


def resolve_inputs(corpus: Corpus, inputs: Sequence[Input]) -> ResolvedInputs:
    """Count the terms of ``inputs``. A stored document is analyzed again, so its id and its text agree."""
    ids_by_index = {index: item.id for index, item in enumerate(inputs) if item.id is not None}
    locations = (
        dict(zip(ids_by_index, corpus.locate_documents(list(ids_by_index.values())), strict=True))
        if ids_by_index
        else {}
    )
    bodies, flags = [], np.zeros(len(inputs), np.uint8)
    read_budget = ReadBudget("id", MAX_REFERENCED_BYTES)
    for index, item in enumerate(inputs):
        check_cancelled()
        if index in locations:
            segment_index, row = locations[index]
            batch = corpus.segments[segment_index].documents.batch
            body, flags[index] = batch.bodies.get_bytes(row), batch.flags[row] & VERBATIM
            read_budget.count_bytes(len(body))
        else:
            try:
                validate_nonnegative(item.features, corpus.settings.weighting)
            except ValueError as error:
                raise InvalidInputError(str(error), param="features") from error
            body, flags[index] = encode_content(item)
        bodies.append(body)
    terms, indptr, columns, counts = corpus.analyzer.count_terms(StringArray.from_bytes(bodies), flags)
    term_ids = corpus.vocabulary.find_ids(terms)
    is_stop_word = corpus.analyzer.mark_stop_terms(terms)
    local_weights = weighting.compute_local_weights(counts, corpus.settings.weighting)
    # Without an id, a stop word would be weighted as a rare word.
    local_weights[(is_stop_word & (term_ids < 0))[columns]] = 0
    rows = CsrMatrix(indptr, term_ids.take(columns), local_weights)
    return ResolvedInputs(terms, term_ids, is_stop_word, indptr, columns, counts, rows, locations, inputs)
