"""The terms of tokeniser 1, which a stored model uses until it is reindexed, or for ever if it cannot be."""

import string
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.kernels.tokenise import TermCounts
from eigenstream.models.documents.batch import count_body_terms
from eigenstream.models.documents.terms import stem_words


@dataclass(frozen=True)
class LegacyTermExtractor:
    """Words without compounds. ``stop_words``, and in English single digits, are not terms."""

    language: str | None
    stop_words: frozenset[str]

    def count_terms(self, texts: StringArray) -> TermCounts:
        """Return the term counts of each of ``texts``."""
        word_counts = count_body_terms(texts, np.zeros(texts.size, np.uint8))
        if not self.language:
            return word_counts
        words = [word_counts.terms.text(index) for index in range(word_counts.terms.size)]
        stop_words = self.stop_words.union(string.digits if self.language == "english" else ())
        retained = np.flatnonzero([word not in stop_words for word in words])
        stems = stem_words([words[index] for index in retained], self.language)
        terms, term_indices = deduplicate_strings(StringArray.from_texts(stems))
        word_rows = scipy.sparse.csr_array(
            (word_counts.counts, word_counts.columns, word_counts.indptr), (texts.size, len(words))
        )
        rows = word_rows @ scipy.sparse.csr_array(
            (np.ones(len(retained)), (retained, term_indices)), (len(words), terms.size)
        )
        rows.sort_indices()
        return TermCounts(terms, rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data)
