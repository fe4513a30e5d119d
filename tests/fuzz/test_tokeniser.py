"""Any text gives complete terms, which do not depend on the other documents in the batch."""

from collections import Counter

import numpy as np
import pytest

from eigenstream.kernels.characters import CLASSES, fold_text
from eigenstream.kernels.sentences import split_sentences
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.tokenise import TERM_BATCH_SIZE, count_terms, encode_verbatim_tokens
from tests.support.mutations import FUZZ_SCALE, choose_random

CODE_POINTS = np.r_[0:0xD800, 0xE000:0x110000]
CODE_POINTS_BY_CLASS = [
    CODE_POINTS[CLASSES[CODE_POINTS] == character_class] for character_class in np.unique(CLASSES)
]
EDGE_CASE_CHARACTERS = "a1 .,'’\r\n\0。漢あกé\u0301\xadİß\ufdfa\U0010ffff\U00020000"


def generate_document(rng):
    """Return a text or token list over a small alphabet, with a length near the kernels' buffer sizes.

    A small alphabet produces the cases with the most terms per byte.
    """
    alphabet = [
        choose_random(rng, EDGE_CASE_CHARACTERS)
        if rng.random() < 0.6
        else chr(rng.choice(choose_random(rng, CODE_POINTS_BY_CLASS)))
        for _ in range(choose_random(rng, [1, 2, 3, 8, 60]))
    ]
    size = choose_random(rng, [0, 1, 2, 3, 9, 40, TERM_BATCH_SIZE + rng.integers(-3, 4), 5 * TERM_BATCH_SIZE])
    text = "".join(alphabet[index] for index in rng.integers(len(alphabet), size=size))
    step = choose_random(rng, [1, 3])
    return text if rng.random() < 0.8 else [text[index : index + step] for index in range(0, size, step)]


def encode_documents(documents):
    bodies = [
        document.encode() if isinstance(document, str) else encode_verbatim_tokens(document)
        for document in documents
    ]
    return StringArray.from_bytes(bodies), np.array([isinstance(document, list) for document in documents])


def count_document_terms(documents, _):
    values = np.ones(sum(len(document) for document in documents if isinstance(document, list)))
    terms, indptr, columns, counts = count_terms(*encode_documents(documents), values)
    entries = [(terms.text(column), count) for column, count in zip(columns, counts, strict=True)]
    return [dict(entries[indptr[index] : indptr[index + 1]]) for index in range(len(documents))]


def count_document_tokens(documents, by_character):
    terms, indptr, tokens = split_sentences(*encode_documents(documents), by_character)
    return [Counter(map(terms.text, document_tokens)) for document_tokens in np.split(tokens, indptr[1:-1])]


@pytest.mark.parametrize(
    ("tokenise", "by_character"),
    [(count_document_terms, False), (count_document_tokens, False), (count_document_tokens, True)],
)
def test_document_terms_are_independent_of_batch(tokenise, by_character):
    for seed in range(40 * FUZZ_SCALE):
        rng = np.random.default_rng(seed)
        documents = [generate_document(rng) for _ in range(choose_random(rng, [1, 2, 5]))]
        for document, counts in zip(documents, tokenise(documents, by_character), strict=True):
            assert [counts] == tokenise([document], by_character), seed
            if isinstance(document, list):
                assert {term: count for term, count in counts.items() if term} == Counter(document), seed
            else:
                folded = f"{fold_text(document)} "
                assert all(term in folded for term in counts), seed
