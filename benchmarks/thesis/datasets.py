"""Prepare corpora as the thesis describes, and save figures."""

import gzip
import json
import re
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from matplotlib.figure import Figure

_FIGURE_DIRECTORY = Path(__file__).parents[2] / "docs/figures"


def read_posts(data_directory):
    with gzip.open(data_directory / "20news.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def extract_ngrams(texts, order, max_count=None):
    """Return (history, word) pair records, in lower case, without punctuation, within sentences."""
    sentences = (sentence for text in texts for sentence in re.split(r"[.?!]", text.lower()))
    word_lists = (re.findall(r"[^\W_]+(?:'[^\W_]+)*", sentence) for sentence in sentences)
    ngrams = (words[index : index + order] for words in word_lists for index in range(len(words) - order + 1))
    return [{"left": " ".join(ngram[:-1]), "right": ngram[-1]} for ngram in islice(ngrams, max_count)]


@contextmanager
def create_figure(name, panel_count, **options):
    """Yield the axes of a figure, and save it as ``name`` when the block exits."""
    figure = Figure(figsize=(min(10, 5.5 * panel_count), 3.4), layout="constrained")
    yield figure.subplots(1, panel_count, **options)
    figure.savefig(_FIGURE_DIRECTORY / f"{name}.png", dpi=110)
