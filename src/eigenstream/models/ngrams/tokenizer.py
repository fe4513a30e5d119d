"""The tokenization of one n-gram model, which is the same for all of its writes, deletions and queries."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eigenstream.kernels.characters import fold_documents, fold_text
from eigenstream.kernels.csr import concatenate_offsets, take_ragged
from eigenstream.kernels.jit import Int32Array, Int64Array
from eigenstream.kernels.sentences import Abbreviations, split_sentences
from eigenstream.kernels.string_table import MAX_TERM_BYTES, StringArray
from eigenstream.models.ngrams.abbreviations import load_abbreviations
from eigenstream.models.ngrams.text import EncodedPassages, Passage, encode_passages, encode_query_passages
from eigenstream.models.parts import Part

BOUNDARY_ID = 0
"""The id of the empty term. As a word it ends a sentence, and in a history it starts one."""


class TokenizedText(NamedTuple):
    """Passages as sequences of indices into ``terms`` and ``spellings``, where 0 ends a sentence."""

    terms: StringArray
    """What the model counts. A term is repeated for each of its spellings."""
    spellings: StringArray
    indptr: Int64Array
    """The offset of each passage in ``tokens``."""
    tokens: Int32Array

    @property
    def sentence_offsets(self) -> Int64Array:
        return np.append(0, np.flatnonzero(self.tokens == BOUNDARY_ID) + 1)


def join_texts(first: TokenizedText, second: TokenizedText) -> TokenizedText:
    """Return the passages of ``first`` and then those of ``second``."""
    shifted_tokens = np.where(second.tokens == BOUNDARY_ID, second.tokens, second.tokens + first.terms.size)
    return TokenizedText(
        StringArray.concatenate([first.terms, second.terms]),
        StringArray.concatenate([first.spellings, second.spellings]),
        concatenate_offsets([first.indptr, second.indptr]),
        np.concatenate([first.tokens, shifted_tokens]),
    )


@dataclass(frozen=True)
class Tokenizer:
    by_character: bool
    has_written_rules: bool
    """False for characters, and for a model of format 1. See ``word_rules``."""
    stored_abbreviations: Part | None = None
    """None until the model is stored with the installed ones."""

    @property
    def abbreviations_part(self) -> Part | None:
        return self.stored_abbreviations or load_abbreviations() if self.has_written_rules else None

    @cached_property
    def _abbreviations(self) -> Abbreviations | None:
        if (part := self.abbreviations_part) is None:
            return None
        return Abbreviations(part["slots"], *StringArray.from_arrays("words", part), part["certain"])

    def split_encoded(self, passages: EncodedPassages) -> TokenizedText:
        bodies, is_verbatim = passages
        if not self.has_written_rules or is_verbatim.all():
            terms, indptr, tokens = split_sentences(bodies, is_verbatim, self.by_character)
            return TokenizedText(terms, terms, indptr, tokens)
        if is_verbatim.any():
            groups = np.flatnonzero(is_verbatim), np.flatnonzero(~is_verbatim)
            texts = (
                self.split_encoded(EncodedPassages(bodies.take(rows), is_verbatim[rows])) for rows in groups
            )
            terms, spellings, indptr, tokens = join_texts(*texts)
            return TokenizedText(
                terms, spellings, *take_ragged(indptr, np.argsort(np.concatenate(groups)), tokens)
            )
        spellings, indptr, tokens = split_sentences(bodies, is_verbatim, False, self._abbreviations)
        return TokenizedText(
            fold_documents(spellings, np.zeros(spellings.size, np.bool_)), spellings, indptr, tokens
        )

    def split_passages(self, passages: Sequence[Passage]) -> TokenizedText:
        return self.split_encoded(encode_passages(passages))

    def split_contexts(self, contexts: Sequence[Passage], is_next_lowercase: bool = False) -> TokenizedText:
        """Tokenize ``contexts``, each with two more tokens: a placeholder for the next, and an end marker.

        The placeholder lets the kernel determine whether a sentence has just ended.
        """
        placeholder = "#" if self.by_character else " x" if is_next_lowercase else " X"
        passages = [
            context + placeholder if isinstance(context, str) else [*context, placeholder]
            for context in contexts
        ]
        return self.split_encoded(encode_query_passages(passages))

    def find_unfinished_word(self, typed_text: str) -> str:
        """Return the end of ``typed_text`` that another letter would continue, which may be empty."""
        if self.by_character:
            return ""
        typed_text = typed_text[-MAX_TERM_BYTES:]
        terms, _, _, tokens = self.split_passages([typed_text + "x"])
        folded_length = len(terms.text(tokens[-2])) - 1

        def get_folded_length(length: int) -> int:
            return len(fold_text(typed_text[len(typed_text) - length :]))

        # Folding changes lengths, so find the longest end that folds to no more than the word.
        length = bisect_right(range(len(typed_text) + 1), folded_length, key=get_folded_length) - 1
        return typed_text[len(typed_text) - length :] if folded_length else ""
