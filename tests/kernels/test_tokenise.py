"""Term counting against a regular-expression reference implementation."""

import unicodedata
from collections import Counter

import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.kernels.characters import fold_text
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.tokenise import count_terms

UNSPACED = r"[[\p{L}\p{N}]&&[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]]"
SPACED = rf"[[\p{{L}}\p{{N}}]--{UNSPACED}]"
RUN = regex.compile(rf"({UNSPACED}\p{{M}}*)+|{SPACED}[{SPACED}\p{{M}}]*", regex.VERSION1)


def count_with_regex(text):
    terms = Counter()
    for run in RUN.finditer(fold_text(text)):
        characters = run.captures(1)
        if len(characters) < 2:
            terms[run[0]] += 1
        else:
            terms.update(map(str.__add__, characters, characters[1:]))
            terms.update(character for character in characters if regex.match(r"\p{Han}", character))
    return terms


def count_texts(*texts):
    term_counts = count_terms(StringArray.from_texts(texts), np.zeros(len(texts), bool), np.zeros(0))
    entries = list(
        zip(map(term_counts.terms.text, term_counts.columns), term_counts.counts.tolist(), strict=True)
    )
    return [dict(entries[term_counts.indptr[row] : term_counts.indptr[row + 1]]) for row in range(len(texts))]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("किताब पानी", ["किताब", "पानी"]),
        ("C R 5 go", ["c", "r", "5", "go"]),
        ("打印机", ["打", "打印", "印", "印机", "机"]),
        ("インク の", ["イン", "ンク", "の"]),
        ("iPhone壊れた", ["iphone", "壊", "壊れ", "れた"]),
        ("ＶＰＮ Straße İzmir hy\xadphen", ["vpn", "strasse", "izmir", "hyphen"]),
        ("?! \u0301 🙂", []),
    ],
)
def test_tokenisation_depends_on_script(text, terms):
    assert list(count_texts(text)[0]) == terms


def test_composed_and_decomposed_forms_are_one_term():
    assert count_texts("café " + unicodedata.normalize("NFD", "CAFÉ")) == [{"café": 2}]


@settings(max_examples=400)
@given(st.lists(st.text() | st.text("aZ5 _é\u0301打机のンーกิ้𠮷한"), max_size=4))
def test_counts_match_regex_reference(texts):
    assert count_texts(*texts) == [count_with_regex(text) for text in texts]


def test_long_documents_with_many_terms_match_reference():
    rng = np.random.default_rng(0)
    texts = [
        " ".join(f"{'x' * (number % 19)}{number}" for number in rng.integers(30_000, size=50_000)),
        "".join(map(chr, rng.integers(0x4E00, 0x4F00, 5000))),
        "".join(map(chr, rng.integers(0x3041, 0x3090, 5000))),
    ]
    assert count_texts(*texts) == [count_with_regex(text) for text in texts]
