"""Compare search with tantivy and hnswlib, in process and one query at a time."""

import json
import re
import shutil
import statistics
import tempfile
import zlib
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import hnswlib
import numpy as np
import tantivy

from benchmarks.measurement import time_call
from benchmarks.results import Comparison
from benchmarks.scaling import generate_bodies
from benchmarks.search import compute_document_vectors, embed_texts, find_latent_top_10
from benchmarks.server import load_model, open_model
from eigenstream.models.documents import search
from eigenstream.schemas.queries import SearchQuery
from harness.processes import Service

_QUERY_COUNT, _ROUND_COUNT = 200, 3
_MIN_RECALL, _MAX_EF = 0.99, 10_000
_TANTIVY_HEAP_BYTES = 1 << 30


def _time_queries(*sides):
    """Return the median duration of each side's calls. The sides take turns, since the machine drifts."""
    durations = [[] for _ in sides]
    for _ in range(_ROUND_COUNT):
        for calls, side_durations in zip(sides, durations, strict=True):
            side_durations.extend(time_call(call, 1)[0] for call in calls)
    return map(statistics.median, durations)


class IndexCache:
    """The indexes of ``corpus`` at ``scale`` times its size, each built once under ``root``."""

    def __init__(self, corpus, scale, root):
        self.corpus, self.label = corpus, f", at {scale} times the size" * (scale > 1)
        self._scale, self._directory = scale, root / f"{zlib.crc32(corpus.ndjson):08x}-{scale}"

    def _build_once(self, name, build_index):
        if not (path := self._directory / name).exists():
            shutil.rmtree(partial_path := path.with_suffix(".partial"), ignore_errors=True)
            partial_path.mkdir(parents=True)
            build_index(partial_path)
            partial_path.rename(path)
        return path

    def open_model(self):
        def build_model(directory):
            with closing(Service(directory / "data", None)) as service:
                service.start("serve")
                api, _ = load_model(service, *generate_bodies(self.corpus, self._scale))
                (directory / "name").write_text(api.name)

        directory = self._build_once("model", build_model)
        return open_model(directory / "data", (directory / "name").read_text())

    def open_tantivy(self):
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("text", stored=True, tokenizer_name="en_stem", index_option="freq")
        open_index = partial(tantivy.Index, builder.build())

        def build_index(directory):
            writer = open_index(str(directory)).writer(_TANTIVY_HEAP_BYTES, 1)
            for line in chain.from_iterable(map(bytes.splitlines, generate_bodies(self.corpus, self._scale))):
                writer.add_document(tantivy.Document(text=json.loads(line)["text"]))
            writer.commit()
            writer.wait_merging_threads()

        return open_index(str(self._build_once("tantivy", build_index)))

    def open_hnswlib(self, vectors):
        def build_index(directory):
            new_index = hnswlib.Index("ip", vectors.shape[1])
            new_index.init_index(len(vectors))
            new_index.add_items(vectors)
            new_index.save_index(str(directory / "index"))

        index = hnswlib.Index("ip", vectors.shape[1])
        index.load_index(str(self._build_once("model/hnswlib", build_index) / "index"))
        return index


def compare_with_tantivy(cache):
    model, index = cache.open_model(), cache.open_tantivy()
    searcher = index.searcher()

    def search_tantivy(phrase, returns_texts, has_snippets):
        query = index.parse_query(phrase, ["text"])
        # Without a count of all matches, tantivy can skip blocks of postings.
        hits = searcher.search(query, 10, count=False).hits
        documents = [searcher.doc(address) for _, address in hits] if returns_texts else []
        if has_snippets:
            generator = tantivy.SnippetGenerator.create(searcher, query, index.schema, "text")
            generator.set_max_num_chars(SearchQuery.model_fields["snippet_length"].default)
            return [
                (document["text"], generator.snippet_from_doc(document).fragment()) for document in documents
            ]
        return [document["text"] for document in documents]

    # Punctuation is syntax in tantivy's queries.
    word_lists = [re.findall(r"\w+", phrase.lower()) for phrase in cache.corpus.sample_phrases(_QUERY_COUNT)]
    for word_count in (3, 8):
        phrases = [" ".join(words[:word_count]) for words in word_lists if words]
        for output, options in [
            ("ids", {"snippet_length": 0, "max_text_length": 0}),
            ("texts", {"snippet_length": 0}),
            ("texts and snippets", {}),
        ]:
            costs = _time_queries(
                [partial(search, model, SearchQuery(query=phrase, **options)) for phrase in phrases],
                [partial(search_tantivy, phrase, output != "ids", not options) for phrase in phrases],
            )
            yield Comparison(
                f"Default search for {word_count} words, {output}{cache.label}", "tantivy, BM25", *costs
            )


def compare_with_hnswlib(cache):
    """Give both sides query vectors. hnswlib's ``ef`` is raised by a fifth until its recall is sufficient."""
    model, corpus = cache.open_model(), cache.corpus
    vectors = compute_document_vectors(model)
    index = cache.open_hnswlib(vectors)
    for label, sample_texts in [("phrases", corpus.sample_phrases), ("documents", corpus.sample_texts)]:
        queries = embed_texts(model, sample_texts(_QUERY_COUNT))
        queries = queries[queries.any(axis=1)]
        tenth_scores = np.partition(queries @ vectors.T, -10)[:, -10:-9]

        def compute_recall(positions, queries=queries, tenth_scores=tenth_scores):
            # Scores are compared, not positions, so that ties count as correct.
            return np.mean(np.einsum("qd,qkd->qk", queries, vectors[positions]) >= tenth_scores - 1e-5)

        index.set_ef(10)
        while (
            peer_recall := compute_recall(index.knn_query(queries, 10)[0])
        ) < _MIN_RECALL and index.ef < _MAX_EF:
            index.set_ef(index.ef * 6 // 5)
        costs = _time_queries(
            [partial(find_latent_top_10, model, query) for query in queries[:, None]],
            [partial(index.knn_query, query, 10) for query in queries[:, None]],
        )
        our_recall = compute_recall(find_latent_top_10(model, queries))
        quality = f"recall {our_recall:.3f}; {peer_recall:.3f} at `ef` {index.ef}"
        yield Comparison(f"Latent top 10 for {label}{cache.label}", "hnswlib", *costs, quality)


def create_jobs(scale=1, cache_directory=None):
    """Return the jobs at ``scale`` times each corpus's size. ``cache_directory`` retains their indexes."""

    def run_job(compare, corpus):
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield from compare(IndexCache(corpus, scale, cache_directory or Path(temporary_directory)))

    return {
        "tantivy": partial(run_job, compare_with_tantivy),
        "hnswlib": partial(run_job, compare_with_hnswlib),
    }
