"""§6.1: the leading singular vector pairs of a novel's word and letter bigrams."""

import re
from itertools import pairwise
from string import ascii_lowercase

import numpy as np

from benchmarks.server import load_model
from benchmarks.thesis.datasets import create_figure, extract_ngrams
from harness.api import encode_ndjson

_SETTINGS = {"kind": "pairs", "weighting": "none", "rank": 5}


def _analyze_word_bigrams(service, novel):
    api, _ = load_model(service, encode_ndjson(extract_ngrams([novel], 2)), **_SETTINGS)
    thesis_results = ["Prepositions → the", "Pronouns → was, had"]
    for index, component in enumerate(api.get("components", limit=2, terms=4)["components"]):
        sides = (", ".join(loading["term"] for loading in component[side]) for side in ("left", "right"))
        yield f"Table 6.{index + 1}", f"Word pair {index + 1}", thesis_results[index], " → ".join(sides)


def _analyze_letter_bigrams(service, novel):
    letters = re.sub(r"[^a-z]+", "_", novel.lower())
    body = encode_ndjson({"left": left, "right": right} for left, right in pairwise(letters))
    api, _ = load_model(service, body, **_SETTINGS)
    left, right = (
        np.array(api.post_query("project", inputs=list(ascii_lowercase), side=side)["vectors"])
        for side in ("left", "right")
    )
    vowel_mask = np.isin(list(ascii_lowercase), list("aeiou"))
    differences = left - right
    best_index = np.argmax([abs(np.corrcoef(vowel_mask, column)[0, 1]) for column in differences.T])
    x_values, y_values = left[:, best_index], right[:, best_index]
    with create_figure("vowels", 1) as axes:
        axes.scatter(x_values, y_values, alpha=0)
        for letter, is_vowel, x, y in zip(ascii_lowercase, vowel_mask, x_values, y_values, strict=True):
            axes.text(x, y, letter, color="tab:red" if is_vowel else "tab:blue", ha="center", va="center")
        axes.set(
            title=f"Letter pair {best_index + 1}", xlabel="as the first letter", ylabel="as the second letter"
        )
    vowel_scores = differences[:, best_index] * np.sign(differences[vowel_mask, best_index].sum())
    top_letters = ", ".join(ascii_lowercase[index] for index in np.argsort(-vowel_scores)[:5])
    result = f"Pair {best_index + 1}: {top_letters} at one end"
    return "Figure 6.1", "The letter pair that separates vowels from consonants", "The third", result


def run_experiments(data_directory, service):
    novel = (data_directory / "books/middlemarch.txt").read_text("utf-8-sig").replace("’", "'")
    yield from _analyze_word_bigrams(service, novel)
    yield _analyze_letter_bigrams(service, novel)
