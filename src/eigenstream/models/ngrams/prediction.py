"""The distribution of the next token of an n-gram model, with or without the document's history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import regex

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.characters import CLASSES, MARK, SPACE, UNSPACED, WIDE_STOP, fold_text
from eigenstream.kernels.csr import map_indices
from eigenstream.kernels.jit import Float64Array, Int32Array, Int32Matrix, Int64Array
from eigenstream.kernels.sentences import build_histories
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.kernels.text_cache import WINDOW_SIZE
from eigenstream.models.cancellation import check_cancelled
from eigenstream.models.count_model import responses
from eigenstream.models.count_model.symbols import SymbolTable
from eigenstream.models.ngrams.document_experts import TokenStream
from eigenstream.models.ngrams.model import NgramModel
from eigenstream.models.ngrams.text import Passage, encode_query_passages, get_passage, list_passages
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID, TokenizedText, join_texts
from eigenstream.models.row_blocks import build_response
from eigenstream.schemas import predictions

MAX_ADAPTED_CONTEXTS = 1000
_MAX_MARKS = 8
_OPENING_PUNCTUATION = regex.compile(r"[\p{Ps}¿¡/@#]$|(?:^|\s)[\p{Pi}\"']$")


class _Prediction(NamedTuple):
    vocabulary: SymbolTable
    """The model's, followed by any words that only the document has."""
    distribution: Float64Array
    unknown_probability: float
    new_spellings: dict[int, str]
    """By id, how the document last wrote each of those words."""


def _read_histories(model: NgramModel, contexts: TokenizedText, bos: bool) -> Int32Matrix:
    """Return the history of the token after each of ``contexts``, which ``split_contexts`` returned."""
    words, indptr = map_indices(model.vocabulary.find_ids(contexts.terms), contexts.tokens), contexts.indptr
    return build_histories(words, model.counts.depth, indptr[:0] if bos else indptr).take(
        indptr[1:] - 2, axis=1
    )


def _split_history(model: NgramModel, history: predictions.DocumentInput) -> TokenizedText:
    """Return as one passage the end of ``history`` that the caches can see, without the other terms."""
    passages = encode_query_passages(list_passages(history, "history"))
    terms, spellings, _, tokens = model.tokenizer.split_encoded(passages)
    used, indices = np.unique(np.append(BOUNDARY_ID, tokens[-2 * WINDOW_SIZE :]), return_inverse=True)
    return TokenizedText(
        terms.take(used), spellings.take(used), np.array([0, len(indices) - 1]), indices[1:].astype(np.int32)
    )


def _predict_in_document(
    model: NgramModel, history: TokenizedText, context: TokenizedText, query: predictions.PredictionQuery
) -> _Prediction:
    """Return the distribution after the one passage of ``context``, which follows ``history``."""
    terms, spellings, indptr, tokens = join_texts(history, context)
    # The last two tokens are the placeholder and its end marker.
    tokens = np.append(tokens[:-2], np.int32(BOUNDARY_ID))
    ids = model.vocabulary.find_ids(terms)
    words, unknown_tokens = ids[tokens], tokens[ids[tokens] < 0].astype(np.int64)
    unknown_terms, term_indices = deduplicate_strings(terms.take(unknown_tokens))
    unknown_ids, new_terms = model.vocabulary.assign_ids(unknown_terms)
    extended_words = words.copy()
    extended_words[words < 0] = unknown_ids[term_indices]
    histories = build_histories(words, model.counts.depth, indptr[:0] if query.bos else indptr[1:2])
    predictor, last_history = model.get_predictor(query), histories[:, -1:].copy()
    stream = TokenStream(extended_words, words, histories, np.zeros(len(words), np.int64))
    base_distribution = np.pad(predictor.compute_distributions(last_history)[0], (0, new_terms.size))
    distribution, base_weight = model.adapter.predict_last(stream, base_distribution)
    [unknown_probability] = predictor.score_events(last_history, np.full(1, -1, np.int32)).probabilities
    last_tokens = dict(zip(unknown_ids[term_indices].tolist(), unknown_tokens.tolist(), strict=True))
    return _Prediction(
        replace(model.vocabulary, hides_unused=False).append_terms(new_terms),
        distribution,
        base_weight * unknown_probability,
        {word: spellings.text(token) for word, token in last_tokens.items()},
    )


def _find_right_ids(vocabulary: SymbolTable, pairs: Sequence[predictions.AskedPair]) -> Int32Array:
    """A left side that is text is case-folded, so its right side is looked up verbatim and then folded."""
    words = vocabulary.find_ids(StringArray.from_texts(pair.right or "" for pair in pairs))
    for index in (words < 0).nonzero()[0].tolist():
        pair = pairs[index]
        if isinstance(get_passage(pair.left, "left"), str) and (folded := fold_text(pair.right or "")):
            words[index] = vocabulary.find_ids(StringArray.from_texts([folded]))[0]
    return words


def _compute_adapted_probabilities(
    model: NgramModel,
    contexts: Sequence[Passage],
    history: TokenizedText,
    query: predictions.ProbabilityQuery,
) -> Float64Array:
    indices_by_context: dict[Passage, list[int]] = {}
    for index, context in enumerate(contexts):
        indices_by_context.setdefault(context if isinstance(context, str) else tuple(context), []).append(
            index
        )
    if len(indices_by_context) > MAX_ADAPTED_CONTEXTS:
        raise InvalidInputError(
            f"pairs have {len(indices_by_context)} distinct left sides, above the limit of "
            f"{MAX_ADAPTED_CONTEXTS} with a history; send fewer, or use adapt on /score",
            param="pairs",
        )
    probabilities = np.empty(len(contexts))
    for context, indices in indices_by_context.items():
        check_cancelled()
        prediction = _predict_in_document(model, history, model.tokenizer.split_contexts([context]), query)
        words = _find_right_ids(prediction.vocabulary, [query.pairs[index] for index in indices])
        # A word of the document that has left the caches is unseen again.
        values = prediction.distribution[words] * (words >= 0)
        probabilities[indices] = np.where(values > 0, values, prediction.unknown_probability)
    return probabilities


def compute_probability(model: NgramModel, query: predictions.ProbabilityQuery) -> predictions.Probabilities:
    """Return P(right | left) for each pair."""
    contexts = [get_passage(pair.left, "left") for pair in query.pairs]
    if query.history is None:
        histories = _read_histories(model, model.tokenizer.split_contexts(contexts), query.bos)
        words = _find_right_ids(model.vocabulary, query.pairs)
        probabilities = model.get_predictor(query).score_events(histories, words).probabilities
    else:
        probabilities = _compute_adapted_probabilities(
            model, contexts, _split_history(model, query.history), query
        )
    return predictions.Probabilities(probabilities=probabilities.tolist())


def _needs_space(before: str, word: str) -> bool:
    """Return whether a space goes between the text ``before`` and a new ``word``."""
    classes = [CLASSES[ord(character)] for character in before[-_MAX_MARKS:]]
    last_class = next((value for value in reversed(classes) if value != MARK), SPACE)
    is_unspaced = max(last_class, CLASSES[ord(word[0])]) >= UNSPACED
    return not (is_unspaced or last_class in (SPACE, WIDE_STOP) or _OPENING_PUNCTUATION.search(before[-2:]))


def next_tokens(model: NgramModel, query: predictions.NextQuery) -> predictions.Candidates:
    """Return the top-ranked tokens after ``query.context``, or the completions of ``query.typed``."""
    passage, unfinished = get_passage(query.context, "context"), None
    if query.typed is not None:
        unfinished = model.tokenizer.find_unfinished_word(query.typed)
        passage, query = query.typed.removesuffix(unfinished), query.model_copy(update={"prefix": unfinished})
    context = model.tokenizer.split_contexts([passage], is_next_lowercase=query.prefix[:1].islower())
    histories = _read_histories(model, context, query.bos)
    if query.history is None:
        prediction = _Prediction(
            model.vocabulary, model.get_predictor(query).compute_distributions(histories)[0], 0, {}
        )
    else:
        prediction = _predict_in_document(model, _split_history(model, query.history), context, query)

    def describe_tokens(ids: Int64Array) -> list[dict[str, Any]]:
        forms = model.spellings.find_written_forms(prediction.vocabulary, ids, histories[0, 0] == BOUNDARY_ID)
        texts = list(map(prediction.new_spellings.get, ids.tolist(), forms))
        if unfinished is None:
            return [{"text": text or None} for text in texts]
        starts_word = not (unfinished or model.tokenizer.by_character)
        return [
            {"text": text, "replacement": " " * (starts_word and _needs_space(str(passage), text)) + text}
            if text
            else {"text": None}
            for text in texts
        ]

    candidates = responses.rank_tokens(
        model, prediction.vocabulary, prediction.distribution, query, fold_text, describe_tokens
    )
    is_unknown = model.vocabulary.find_ids(context.terms) < 0
    unknown_terms = dict.fromkeys(
        context.terms.text(token) for token in context.tokens[:-2].tolist() if is_unknown[token]
    )
    return build_response(
        predictions.Candidates,
        candidates=candidates,
        unknown_terms=list(unknown_terms),
        unfinished=unfinished,
    )
