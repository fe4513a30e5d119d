"""Table-driven text folding against ``fold_text``."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.characters import fold_documents, fold_text
from eigenstream.kernels.string_table import StringArray


@given(st.lists(st.text(st.characters(max_codepoint=0x2200, codec="utf-8") | st.sampled_from("İAe\xad’"))))
def test_fold_documents_matches_fold_text(texts):
    verbatim = np.arange(len(texts)) % 3 == 2
    folded = fold_documents(StringArray.from_texts(texts), verbatim)
    expected = [
        text if is_verbatim else fold_text(text) for text, is_verbatim in zip(texts, verbatim, strict=True)
    ]
    assert [folded.text(index) for index in range(folded.size)] == expected


def test_fold_table_matches_fold_text_next_to_letters():
    texts = [f"{before}{chr(code_point)}a" for before in "Aiᄀ가" for code_point in range(0x2200)]
    texts += [f"É{chr(code_point)}A" for code_point in range(0x3000, 0xD800)] + ["か\u3099", "ｶﾞ"]
    folded = fold_documents(StringArray.from_texts(texts), np.zeros(len(texts), bool))
    assert [folded.text(index) for index in range(folded.size)] == list(map(fold_text, texts))
