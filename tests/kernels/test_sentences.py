"""Sentence segmentation and word histories."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.sentences import build_histories, split_sentences
from eigenstream.kernels.string_table import StringArray


def tokenise_texts(texts, by_character=False):
    """Return the tokens of each text, with "|" for the end of a sentence."""
    terms, indptr, tokens = split_sentences(
        StringArray.from_texts(texts), np.zeros(len(texts), bool), by_character
    )
    return [
        [terms.text(token) or "|" for token in text_tokens] for text_tokens in np.split(tokens, indptr[1:-1])
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Split into sentences. Like this.", "split into sentences | like this |"),
        ('"Who?" he said... "Me!"', "who | he said | me |"),
        ("It’s 1,200.50, isn't it", "it's 1,200.50 isn't it |"),
        ("see example.com\r\nnow\r\n\r\nA title", "see example com now | a title |"),
        ("打印机坏了。没墨", "打 印 机 坏 了 | 没 墨 |"),
        ("किताब पानी। पानी", "किताब पानी | पानी |"),
        (" ?! ", ""),
    ],
)
def test_text_is_split_into_words_and_sentences(text, expected):
    assert tokenise_texts([text]) == [expected.split()]


def test_character_mode_retains_punctuation_and_collapses_spaces():
    assert tokenise_texts(["A,  b.\nC"], by_character=True) == [list("a, b.|c|")]


@given(
    st.lists(st.text(st.sampled_from("aB1 .,'\n。打\u0301é😀"), max_size=30), min_size=1, max_size=5),
    st.booleans(),
)
def test_tokens_preserve_letters_and_are_independent_of_batch(texts, by_character):
    batch_tokens = tokenise_texts(texts, by_character)
    assert batch_tokens == [tokenise_texts([text], by_character)[0] for text in texts]
    for text, tokens in zip(texts, batch_tokens, strict=True):
        assert list(filter(str.isalnum, "".join(tokens))) == list(filter(str.isalnum, fold_text(text)))


def test_long_text_matches_its_separate_sentences():
    sentences = [f"Word{number} and so on." for number in range(60_000)]
    assert tokenise_texts([" ".join(sentences)])[0] == [
        token for tokens in tokenise_texts(sentences) for token in tokens
    ]


@given(st.lists(st.integers(-1, 3), max_size=12), st.sets(st.integers(0, 12)), st.integers(1, 4))
def test_history_stops_at_sentence_start(words, unmarked_starts, depth):
    unmarked_starts = {start for start in unmarked_starts if start == 0 or words[start - 1 : start] == [0]}
    history = [0]
    expected = []
    for index, word in enumerate(words):
        history = [] if index in unmarked_starts else history
        expected.append((history + [-1] * depth)[:depth])
        history = [word, *history] if word else [0]
    histories = build_histories(np.array(words, np.int32), depth, np.array(sorted(unmarked_starts), np.int64))
    assert histories.T.tolist() == expected


def test_word_of_any_length_ends_at_document_boundary():
    words = ["z" * size + ending for size in range(1, 40) for ending in ("", "é", "1")]
    assert tokenise_texts(words) == [[word, "|"] for word in words]
