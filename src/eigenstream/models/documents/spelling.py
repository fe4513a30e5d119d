"""The words of a search query that no document has, and their correction to words that one does."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, pairwise

import numpy as np
import regex

from eigenstream.kernels.compounds import IDENTIFIER, split_fragments
from eigenstream.kernels.csr import offsets_to_row_indices
from eigenstream.kernels.edit_distance import compute_edit_costs
from eigenstream.kernels.jit import BoolArray, Float64Array, Int64Array
from eigenstream.kernels.string_lines import decode_strings, encode_strings
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import INDEXED
from eigenstream.kernels.token_stream import split_documents
from eigenstream.models.documents.accents import remove_accents
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.inputs import MAX_TYPED_LENGTH, ResolvedInputs, resolve_inputs
from eigenstream.models.documents.statistics import find_used_terms
from eigenstream.models.documents.terms import fold_word, map_words
from eigenstream.models.documents.written_forms import read_sample
from eigenstream.schemas.queries import Input

Corrections = dict[str, str]

_ORDINARY_WORD = regex.compile(
    r"[\p{L}--\p{Line_Break=Complex_Context}][\p{Ll}\p{Lo}\p{M}]{2,39}", regex.VERSION1
)
"""Letters in lower case, except perhaps the first. An identifier, acronym or number does not match."""
_CONNECTOR = regex.compile(r"\p{P}")
_MIN_LENGTH_FOR_ONE_EDIT, _MIN_LENGTH_FOR_TWO_EDITS = 4, 7
_MAX_WORDS_PER_QUERY = 8
_CANDIDATE_COUNT = 8


def _normalize_word(word: str) -> str:
    return remove_accents(fold_word(word))


def _compute_costs(strings: StringArray, word: str, *, is_stem: bool) -> Float64Array:
    max_edits = 2 if len(word) >= _MIN_LENGTH_FOR_TWO_EDITS else 1
    return compute_edit_costs(*strings, np.array(list(map(ord, word)), np.int32), max_edits, is_stem)


def _find_candidates(corpus: Corpus, word: str) -> Int64Array:
    """Return the ids of the searchable terms that are nearest to ``word``, and of those the commonest."""
    is_stem = corpus.analyzer.language is not None
    layer_terms = [StringArray.from_arrays("terms", layer) for layer in corpus.vocabulary.layers]
    costs = np.concatenate([[], *(_compute_costs(terms, word, is_stem=is_stem) for terms in layer_terms)])
    term_ids = np.flatnonzero(np.isfinite(costs))
    document_counts = corpus.vocabulary.get_totals(term_ids.astype(np.int32))[INDEXED]
    order = np.lexsort([-document_counts, costs[term_ids]])
    return term_ids[order[document_counts[order] > 0][:_CANDIDATE_COUNT]]


def _list_near_words(texts: StringArray, word: str) -> list[tuple[float, str]]:
    """Return (edit cost, spelling) for each ordinary word of ``texts`` that is near enough to ``word``."""
    fragments = split_fragments(split_documents(texts).tokens)
    written_words = list(
        set(decode_strings(fragments.spellings, np.flatnonzero(fragments.flags & IDENTIFIER == 0)))
    )
    normalized_words = encode_strings(map_words(_normalize_word, written_words))
    costs = _compute_costs(normalized_words, word, is_stem=False)
    near_words = ((costs.item(i), written_words[i].lower()) for i in np.flatnonzero(np.isfinite(costs)))
    return [(cost, spelling) for cost, spelling in near_words if _ORDINARY_WORD.fullmatch(spelling)]


def _count_documents(corpus: Corpus, words: Sequence[str]) -> list[float]:
    """Return for each of ``words`` how many searchable documents have its commonest term."""
    inputs = resolve_inputs(corpus, [Input(text=word) for word in words])
    counts = corpus.vocabulary.get_totals(inputs.term_ids)[INDEXED][inputs.columns]
    return [counts[start:stop].max(initial=0) for start, stop in pairwise(inputs.indptr)]


def _is_stop_word_or_contraction(word: str, stop_words: frozenset[str]) -> bool:
    """Return whether ``word`` is one of ``stop_words``, or two without an apostrophe, as in "cant"."""
    return word in stop_words or any(
        word[:index] in stop_words and word[index:] in stop_words for index in range(1, len(word))
    )


def _correct_word(corpus: Corpus, written_word: str) -> str | None:
    """Return the documents' word that is the fewest edits from ``written_word``, if any is near enough."""
    word, stop_words = _normalize_word(written_word), corpus.analyzer.extractor.stop_words
    if len(word) < _MIN_LENGTH_FOR_ONE_EDIT or _is_stop_word_or_contraction(word, stop_words):
        return None
    if not len(term_ids := _find_candidates(corpus, word)):
        return None
    # The terms may be stems, so the distance that counts is that to the words which they stand for.
    if not (near_words := _list_near_words(read_sample(corpus, np.sort(term_ids)), word)):
        return None
    document_counts = _count_documents(corpus, [spelling for _, spelling in near_words])
    # A tie goes to the longer word, because omitting a letter is commoner than adding one.
    ranked_words = [
        (cost, -document_count, -len(spelling), spelling)
        for (cost, spelling), document_count in zip(near_words, document_counts, strict=True)
        if document_count
    ]
    return min(ranked_words)[-1] if ranked_words else None


def _mark_known_entries(corpus: Corpus, inputs: ResolvedInputs) -> BoolArray:
    return find_used_terms(corpus.vocabulary.get_totals(inputs.term_ids))[inputs.columns]


def _find_unknown_words(corpus: Corpus, tokens: StringArray) -> list[str]:
    """Return the ordinary words among ``tokens`` that have no term in any document."""
    words = list(filter(_ORDINARY_WORD.fullmatch, map(tokens.text, range(tokens.size))))
    inputs = resolve_inputs(corpus, [Input(text=word) for word in words])
    is_known = _mark_known_entries(corpus, inputs)
    return [
        word
        for index, word in enumerate(words)
        if not is_known[slice(*inputs.indptr[index : index + 2])].any()
    ]


def _correct_text(
    corpus: Corpus, text: str, correct_word: Callable[[str], str | None]
) -> tuple[str, Corrections]:
    """Return ``text`` with its unknown words replaced by ``correct_word``, and those replacements."""
    stream = split_documents(StringArray.from_texts([text]), with_starts=True)
    words = _find_unknown_words(corpus, stream.tokens)[:_MAX_WORDS_PER_QUERY]
    corrections = {word: correction for word in words if (correction := correct_word(word))}
    data = bytearray(text.encode())
    for token_index, start in zip(
        stream.token_indices[::-1].tolist(), stream.starts[::-1].tolist(), strict=True
    ):
        if correction := corrections.get(word := stream.tokens.text(token_index)):
            data[start : start + len(word.encode())] = correction.encode()
    return data.decode(), corrections


def resolve_corrected_inputs(
    corpus: Corpus, items: Sequence[Input], is_enabled: bool
) -> tuple[ResolvedInputs, list[Corrections]]:
    """Return ``resolve_inputs`` of ``items``, corrected if ``is_enabled``, and the corrections of each."""
    inputs = resolve_inputs(corpus, items)
    corrections: list[Corrections] = [{} for _ in items]
    if not is_enabled or (is_known := _mark_known_entries(corpus, inputs)).all():
        return inputs, corrections
    corrected_items, correct_word = list(items), cache(partial(_correct_word, corpus))
    for index in np.unique(offsets_to_row_indices(inputs.indptr)[~is_known]).tolist():
        if (text := items[index].text) and len(text) <= MAX_TYPED_LENGTH:
            text, corrections[index] = _correct_text(corpus, text, correct_word)
            corrected_items[index] = Input(text=text)
    return resolve_inputs(corpus, corrected_items) if any(corrections) else inputs, corrections


def list_unknown_words(corpus: Corpus, text: str) -> list[str]:
    """Return the folded words of ``text`` that have no term in any document. Stop words are omitted."""
    terms, columns, starts, stops = corpus.analyzer.locate_terms(text)
    totals = corpus.vocabulary.get_totals(corpus.vocabulary.find_ids(terms))
    is_known = find_used_terms(totals)[columns]
    words = [fold_word(text[start:stop]) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    # A word of invisible characters folds to the empty string.
    known_words = corpus.analyzer.extractor.stop_words.union(compress(words, is_known), [""])
    return [word for word in dict.fromkeys(words) if word not in known_words and not _CONNECTOR.search(word)]
