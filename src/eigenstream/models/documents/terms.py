"""The terms of text: tokens are split into fragments, which are folded, stemmed and unaccented.

Only splitting and counting read all of the text. The other steps run once for each distinct token.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, count
from typing import NamedTuple

import numpy as np
import regex
import Stemmer

from eigenstream.kernels import compounds
from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.csr import CsrArrays, concatenate_rows, offsets_to_row_indices
from eigenstream.kernels.jit import BoolArray, ByteArray, Int32Array, Int64Array
from eigenstream.kernels.occurrences import drop_other_tokens, locate_occurrences
from eigenstream.kernels.string_lines import decode_strings, encode_strings
from eigenstream.kernels.string_table import (
    MAX_TERM_BYTES,
    StringArray,
    build_hash_table,
    deduplicate_strings,
    find_strings,
)
from eigenstream.kernels.thread_pool import parallel_map
from eigenstream.kernels.token_stream import TokenStream, count_expansions, renumber_tokens, split_documents
from eigenstream.kernels.tokenise import TermCounts
from eigenstream.models.documents.accents import remove_accents

_IGNORABLE_CHARACTERS = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_PLAIN_PHRASE = re.compile(rb"""(?:["(]?(?:[A-Z]?[a-z]{1,40}|[A-Z])(?:'|[,.:;!?)"]{0,3}(?: |\Z))){1,64}""")
"""Words to which no rule applies but lower case and stemming, with punctuation that connects nothing."""
_PLAIN_WORD = re.compile("[a-z]+")
LANGUAGES_THAT_CHANGE_INITIALS = frozenset(
    {"dutch", "esperanto", "indonesian", "irish", "serbian", "sesotho"}
)
"""In any other language, the stem of an ASCII word begins with the same letter as the word."""
_MAX_BYTES_PER_CHARACTER = 4
_MAX_ACRONYM_LENGTH = 4


class TermOccurrences(NamedTuple):
    """Every occurrence of a term in a text, in order of ``starts``. The ranges of a token's terms overlap."""

    terms: StringArray
    columns: Int64Array
    """The index into ``terms`` of each occurrence."""
    starts: Int64Array
    """With ``stops``, the range of characters that each occurrence was derived from."""
    stops: Int64Array


class _Expansions(NamedTuple):
    """The terms of each distinct token as CSR rows, with the fragment that each was derived from."""

    terms: StringArray
    indptr: Int64Array
    columns: Int32Array
    fragment_indices: Int64Array
    fragments: compounds.Fragments
    is_upper_case: BoolArray
    """By token. If any is set, each token has a second row without acronyms, for use in upper-case text."""

    def find_rows(self, stream: TokenStream, token_map: Int32Array) -> Int32Array:
        """Return the row of each occurrence in ``stream``, whose tokens have the indices ``token_map``."""
        return renumber_tokens(stream.indptr, stream.token_indices, token_map, self.is_upper_case)


def fold_word(word: str) -> str:
    """Return ``word`` folded, and without invisible characters."""
    return fold_text(_IGNORABLE_CHARACTERS.sub("", word))


def stem_words(words: Sequence[str], language: str) -> list[str]:
    """Return the Snowball stem of each of ``words``, or the word itself if that would be empty."""
    # A stemmer is not safe to share between threads, and its cache is of no use on distinct words.
    stems: list[str] = Stemmer.Stemmer(language, 0).stemWords(words)
    return stems if all(stems) else [stem or word for stem, word in zip(stems, words, strict=True)]


def map_words(function: Callable[[str], str], words: Sequence[str]) -> list[str]:
    """Apply ``function`` to all ``words`` in one call. A word that it would leave empty is unchanged."""
    results = function("\n".join(words)).split("\n") if words else []
    if all(results) and max(map(len, results), default=0) * _MAX_BYTES_PER_CHARACTER <= MAX_TERM_BYTES:
        return results
    return [
        result.encode()[:MAX_TERM_BYTES].decode(errors="ignore") or word
        for result, word in zip(results, words, strict=True)
    ]


class _NormalForms(NamedTuple):
    """Distinct ``terms``, and for each spelling the index among them of its term and of its variant."""

    terms: StringArray
    term_indices: Int32Array
    variant_indices: Int32Array
    acronym_indices: Int32Array | None
    """The variants for upper case, in which a stop word is an acronym. None if there is no such word."""


@dataclass(frozen=True)
class TermExtractor:
    """The rules of the current analyzer for one ``language``, whose ``stop_words`` are not stemmed."""

    language: str | None
    stop_words: frozenset[str]

    def _stem_words(self, words: list[str]) -> list[str]:
        if not (self.language and words):
            return words
        stems = stem_words(words, self.language)
        for index in compress(count(), map(self.stop_words.__contains__, words)):
            stems[index] = words[index]
        return stems

    def _normalize_words(self, words: list[str], flags: ByteArray) -> tuple[list[str], Int64Array]:
        """Return the term of each of the distinct ``words``, followed by any variants without accents.

        The array has the index of each word's variant, which for most is its term.
        """
        stemming_flags = flags & (compounds.NON_ASCII | compounds.IDENTIFIER)
        terms, variants, unaccented_terms = np.array(words, object), np.arange(len(words)), list[str]()
        for flag in np.bincount(stemming_flags).nonzero()[0].tolist():
            [indices] = (stemming_flags == flag).nonzero()
            group, stem = terms[indices].tolist(), list if flag & compounds.IDENTIFIER else self._stem_words
            if flag & compounds.NON_ASCII:
                group = map_words(fold_word, group)
                # Accents are removed before stemming, so that the term is that of an unaccented query.
                unaccented_words = map_words(remove_accents, group)
                is_accented = list(map(str.__ne__, group, unaccented_words))
                first_index = len(words) + len(unaccented_terms)
                unaccented_terms += stem(list(compress(unaccented_words, is_accented)))
                variants[indices[is_accented]] = np.arange(first_index, len(words) + len(unaccented_terms))
            terms[indices] = stem(group)
        return terms.tolist() + unaccented_terms, variants

    def _derive_terms(self, spellings: StringArray, flags: ByteArray, capitals: Int32Array) -> _NormalForms:
        """Return the forms of the distinct ``spellings``, of which ``capitals`` also occur in upper case."""
        if not (self.language or self.stop_words or (flags & compounds.NON_ASCII).any()):
            indices = np.arange(spellings.size, dtype=np.int32)
            return _NormalForms(spellings, indices, indices, None)
        words = decode_strings(spellings, np.arange(spellings.size))
        forms, variants = self._normalize_words(words, flags)
        acronym_indices = [
            index
            for index in np.bincount(capitals).nonzero()[0].tolist()
            if words[index] in self.stop_words and 1 < len(words[index]) <= _MAX_ACRONYM_LENGTH
        ]
        acronyms = [words[index].upper() for index in acronym_indices]
        terms, term_map = deduplicate_strings(encode_strings(forms + acronyms))
        variant_indices, acronym_variants = term_map[variants], None
        if acronyms:
            acronym_variants = variant_indices.copy()
            acronym_variants[acronym_indices] = term_map[len(forms) :]
        return _NormalForms(terms, term_map, variant_indices, acronym_variants)

    def _expand_tokens(self, tokens: StringArray) -> _Expansions:
        fragments = compounds.split_fragments(tokens)
        spellings, spelling_indices = deduplicate_strings(fragments.spellings)
        flags, is_capitals = np.empty(spellings.size, np.uint8), fragments.flags & compounds.CAPITALS > 0
        flags[spelling_indices] = fragments.flags
        forms = self._derive_terms(spellings, flags, spelling_indices[is_capitals])
        terms, term_indices, variants = (
            forms.terms,
            forms.term_indices[spelling_indices],
            forms.variant_indices[spelling_indices],
        )
        rows = compounds.collect_terms(fragments.indptr, term_indices, variants, terms.size)
        if forms.acronym_indices is None:
            return _Expansions(terms, *rows, fragments, np.zeros(tokens.size, np.bool_))
        variants = np.where(is_capitals, forms.acronym_indices[spelling_indices], variants)
        acronym_rows = compounds.collect_terms(fragments.indptr, term_indices, variants, terms.size)
        return _Expansions(
            terms, *concatenate_rows([acronym_rows, rows]), fragments, is_capitals[fragments.indptr[:-1]]
        )

    def _count_plain_phrase(self, phrase: str) -> TermCounts:
        """Count a typical search query, whose time the fixed cost of the general steps would dominate."""
        counts = Counter(self._stem_words(_PLAIN_WORD.findall(phrase.lower())))
        indptr, columns = np.array([0, len(counts)]), np.arange(len(counts), dtype=np.int32)
        return TermCounts(
            StringArray.from_texts(counts), indptr, columns, np.fromiter(counts.values(), float)
        )

    def count_terms(self, texts: StringArray) -> TermCounts:
        """Return the term counts of each of ``texts``, using several threads if they are large."""
        if texts.size == 1 and _PLAIN_PHRASE.fullmatch(texts.data.data):
            return self._count_plain_phrase(texts.text(0))
        streams = parallel_map(
            lambda chunk: split_documents(texts.slice_strings(chunk)), texts.split_for_threads()
        )
        tokens, token_map = deduplicate_strings(
            StringArray.concatenate([stream.tokens for stream in streams])
        )
        expansions = self._expand_tokens(tokens)
        map_offsets = list(accumulate((stream.tokens.size for stream in streams), initial=0))

        def count_stream(index: int) -> CsrArrays:
            rows = expansions.find_rows(streams[index], token_map[map_offsets[index] :])
            return count_expansions(
                streams[index].indptr, rows, expansions.indptr, expansions.columns, expansions.terms.size
            )

        return TermCounts(
            expansions.terms, *concatenate_rows(parallel_map(count_stream, range(len(streams))))
        )

    def locate_terms(self, text: str, terms: StringArray | None = None) -> TermOccurrences:
        """Return the occurrences in ``text`` of the distinct ``terms``, or by default of all its terms."""
        documents = StringArray.from_bytes([text.encode()])
        stream = split_documents(documents, with_starts=True)
        if terms is None or self.language in LANGUAGES_THAT_CHANGE_INITIALS:
            tokens, token_map = stream.tokens, np.arange(stream.tokens.size, dtype=np.int32)
        else:
            # Stemming is the main cost, and most words can be ruled out without it.
            offsets, data, token_map = drop_other_tokens(*stream.tokens, *terms)
            tokens = StringArray(offsets, data)
        expansions = self._expand_tokens(tokens)
        columns, fragments = expansions.columns, expansions.fragments
        if terms is not None:
            indices = np.full(expansions.terms.size, -1, np.int32)
            find_strings(build_hash_table(terms)[0], *terms, *expansions.terms, 0, indices)
            columns = indices[columns]
        token_offsets = tokens.offsets[:-1].repeat(fragments.indptr[1:] - fragments.indptr[:-1])
        occurrences = locate_occurrences(
            documents.data,
            stream.starts,
            expansions.find_rows(stream, token_map),
            expansions.indptr,
            columns,
            (fragments.starts - token_offsets)[expansions.fragment_indices],
            (fragments.stops - token_offsets)[expansions.fragment_indices],
        )
        return TermOccurrences(expansions.terms if terms is None else terms, *occurrences)

    def iter_written_forms(self, texts: StringArray, terms: Container[str]) -> Iterator[tuple[str, str, int]]:
        """Yield (term, spelling, count) for each distinct token of ``texts`` that gives one of ``terms``."""
        stream = split_documents(texts)
        expansions, token_counts = self._expand_tokens(stream.tokens), np.bincount(stream.token_indices)
        all_terms = decode_strings(expansions.terms, np.arange(expansions.terms.size))
        token_indices = offsets_to_row_indices(expansions.indptr[: stream.tokens.size + 1])
        is_requested = np.array([term in terms for term in all_terms], np.bool_)
        for entry in np.flatnonzero(is_requested[expansions.columns[: len(token_indices)]]).tolist():
            fragment = expansions.fragment_indices[entry]
            form = stream.tokens.data[
                expansions.fragments.starts[fragment] : expansions.fragments.stops[fragment]
            ]
            yield (
                all_terms[expansions.columns[entry]],
                form.tobytes().decode(),
                int(token_counts[token_indices[entry]]),
            )

    def list_whole_terms(self, text: str) -> list[str]:
        """Return the terms that stand for all of ``text``, such as a word's stem and its unaccented form."""
        terms, columns, starts, stops = self.locate_terms(text)
        return [terms.text(column) for column in columns[stops - starts == len(text)].tolist()]
