"""Measure the quality of pair and n-gram models, through HTTP."""

import re
from collections import Counter
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import svds

from benchmarks.measurement import time_call
from benchmarks.server import load_model, start_service
from harness.api import encode_ndjson

_METHODS = ["kneser_ney", "low_rank", "low_rank_deep"]


def split_book(path):
    """Return the paragraphs of a book as training records, with the last tenth as test records."""
    records = [{"text": text} for text in re.split(r"\n\s*\n", path.read_text("utf-8-sig")) if text.strip()]
    split_index = 9 * len(records) // 10
    return records[:split_index], records[split_index:]


def _iter_datasets(data_directory):
    """Yield a label, model settings, training records and test records."""
    train, test = (
        [{"tokens": line.split()} for line in (data_directory / "ptb" / name).read_text().splitlines()]
        for name in ("train.txt", "test.txt")
    )
    yield "Penn Treebank, order 3", {}, train, test
    yield "Penn Treebank, order 5", {"order": 5}, train, test
    for sentence_count in (2000, 200):
        yield f"Its first {sentence_count:,} sentences", {}, train[:sentence_count], test
    book_paths = sorted(data_directory.glob("books/*.txt"))
    for path in book_paths:
        yield path.stem, {}, *split_book(path)
    for order in (3, 5):
        settings = {"unit": "character", "order": order}
        yield f"{book_paths[-1].stem}, characters, order {order}", settings, *split_book(book_paths[-1])


def measure_perplexity(data_directory):
    yield ["Text", *(f"`{method}`" for method in _METHODS)]
    with start_service() as (service, _):
        for label, settings, train, test in _iter_datasets(data_directory):
            api, _ = load_model(service, encode_ndjson(train), kind="ngrams", **settings)
            responses = (api.post_query("score", inputs=test, method=method) for method in _METHODS)
            yield [label, *(f"{response['perplexity']:.2f}" for response in responses)]


def measure_adaptation(data_directory):
    """Score each test text as one document."""
    yield ["With `adapt`", *(f"`{method}`" for method in _METHODS)]
    with start_service() as (service, _):
        for label, settings, train, test in _iter_datasets(data_directory):
            if "unit" in settings or label.startswith("Its"):
                continue
            api, _ = load_model(service, encode_ndjson(train), kind="ngrams", **settings)
            if "tokens" in test[0]:
                document = {"sentences": [record["tokens"] for record in test]}
            else:
                document = "\n\n".join(record["text"] for record in test)
            row = [label]
            for method in _METHODS:
                plain, adapted = (
                    api.post_query("score", inputs=[document], method=method, adapt=adapt)["perplexity"]
                    for adapt in (False, True)
                )
                row.append(f"{adapted:.2f} (−{1 - adapted / plain:.1%})")
            yield row


def measure_bigram_spectra(data_directory):
    """Measure the largest relative error of the top 25 singular values of bigram counts, against SciPy."""
    yield ["Novel", "Bigrams", "Refined: error", "Seconds", "One pass: error", "Seconds"]
    with start_service() as (service, _):
        for path in sorted(data_directory.glob("books/*.txt")):
            words = re.findall(r"\w+", path.read_text("utf-8-sig").lower())
            counts = Counter(pairwise(np.unique(words, return_inverse=True)[1].tolist()))
            matrix = scipy.sparse.coo_array((list(counts.values()), np.transpose(list(counts))), dtype=float)
            exact_values = np.sort(svds(matrix.tocsr(), 25, random_state=0)[1])[::-1]
            row = [path.stem, f"{len(words) - 1:,}"]
            body = encode_ndjson({"left": left, "right": right} for left, right in pairwise(words))
            for store in (True, False):
                settings = {"kind": "pairs", "weighting": "none", "tolerance": 0.01, "store": store}
                duration_s, (api, _) = time_call(partial(load_model, service, body, **settings), 1)
                row += [f"{np.abs(api.get_singular_values()[:25] / exact_values - 1).max():.1e}", duration_s]
            yield row


JOBS = {"perplexity": measure_perplexity, "adapt": measure_adaptation, "bigrams": measure_bigram_spectra}
