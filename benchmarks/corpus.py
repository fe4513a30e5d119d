"""The benchmark corpora, each with the exact SVD against which results are scored."""

import gzip
import json
import random
import re
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import svds

from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.language import detect_language, sample_text
from eigenstream.schemas.settings import AUTO_LANGUAGE, DocumentSettings
from harness.api import encode_ndjson

RANK = 200


def apply_log_entropy(counts):
    """Return the log-entropy weighting of ``counts``, a documents × terms CSR matrix."""
    columns, values = counts.indices, counts.data
    totals = np.bincount(columns, values)
    entropies = np.log(totals) - np.bincount(columns, values * np.log(values)) / totals
    global_weights = 1 - entropies / np.log(counts.shape[0])
    return scipy.sparse.csr_matrix((np.log1p(values) * global_weights[columns], columns, counts.indptr))


def _count_basis_terms(texts, language):
    """Return the terms that a model's basis covers, and their counts in ``texts`` as a CSR matrix."""
    analyzer = DocumentModel.create(DocumentSettings(language=language)).corpus.analyzer
    terms, indptr, columns, counts = analyzer.extractor.count_terms(texts)
    is_used = np.bincount(columns, minlength=terms.size) > 0
    term_indices = np.flatnonzero(is_used & ~analyzer.mark_stop_terms(terms))
    matrix = scipy.sparse.csr_matrix((counts, columns, indptr), (texts.size, terms.size))
    return list(map(terms.text, term_indices)), matrix[:, term_indices]


class Corpus:
    """Texts and their weighted matrix. Only the analyzer is shared with the product."""

    def __init__(self, name, ndjson, language=AUTO_LANGUAGE):
        self.name, self.ndjson = name, ndjson
        self.texts = [json.loads(line)["text"] for line in ndjson.splitlines()]
        texts = StringArray.from_texts(self.texts)
        if language == AUTO_LANGUAGE:
            language = detect_language(sample_text([(texts, np.ones(texts.size, bool))]), None)
        self.language = language
        self.terms, counts = _count_basis_terms(texts, language)
        weighted = apply_log_entropy(counts)
        row_norms = np.maximum(scipy.sparse.linalg.norm(weighted, axis=1), 1e-30)
        self.matrix = (scipy.sparse.diags(1 / row_norms) @ weighted).astype(np.float32).sorted_indices()

    def with_language(self, language):
        """Return this corpus as analysed in ``language``. In mixed text, a model's depends on the order."""
        return self if language == self.language else Corpus(self.name, self.ndjson, language)

    @cached_property
    def text_only_ndjson(self):
        """The documents without ids or metadata."""
        return encode_ndjson({"text": text} for text in self.texts)

    def sample_texts(self, count):
        return random.Random(0).choices([text for text in self.texts if text.split()], k=count)

    def sample_phrases(self, count):
        """Return ``count`` search queries of up to eight consecutive words."""
        rng, word_lists = random.Random(1), map(str.split, self.sample_texts(count))
        return [" ".join(words[rng.randrange(max(len(words) - 7, 1)) :][:8])[:80] for words in word_lists]

    def solve_with_arpack(self):
        """Return the exact right singular vectors, and cache their energy."""
        _, singular_values, vectors = svds(self.matrix, RANK, random_state=0)
        self._exact_energy = np.square(singular_values, dtype=np.float64).sum()
        return vectors.T

    @cached_property
    def _exact_energy(self):
        return self._compute_energy(self.solve_with_arpack())

    def _compute_energy(self, vectors):
        return np.square(self.matrix @ vectors[:, :RANK], dtype=np.float64).sum()

    def compute_relative_energy(self, vectors):
        """Return ``‖A U‖² / Σ σ²``, which is 1 for the exact SVD."""
        return self._compute_energy(vectors) / self._exact_energy

    def compute_residual(self, vectors):
        """Return the largest ``‖AᵀA u − λu‖ / λ`` over the columns ``u`` of ``vectors``."""
        matrix = self.matrix.astype(np.float64)
        vectors = vectors[:, :RANK].astype(np.float64)
        product = matrix.T @ (matrix @ vectors)
        eigenvalues = np.einsum("ij,ij->j", vectors, product)
        return (np.linalg.norm(product - vectors * eigenvalues, axis=0) / eigenvalues).max()

    def align_basis(self, model):
        """Return the basis of ``model``, with its rows in the order of this matrix's columns."""
        rows = model.basis.get_term_rows(model.corpus.vocabulary.find_ids(StringArray.from_texts(self.terms)))
        return model.basis.vectors[rows, :RANK] * (rows >= 0)[:, None]


def _read_gzip(path):
    return gzip.decompress(path.read_bytes())


def _read_novels(data_directory):
    """Read paragraphs in six languages. No constant was tuned on them."""
    paths = sorted([*data_directory.glob("books/*.txt"), *data_directory.glob("intl/*.txt")])
    paragraphs = (
        text for path in paths for text in re.split(r"\n\s*\n|\n(?=\u3000)", path.read_text("utf-8"))
    )
    return encode_ndjson({"text": " ".join(text.split())} for text in paragraphs if text.strip())


def _read_newsgroups_sample(data_directory):
    return b"".join(_read_gzip(data_directory / "20news.jsonl.gz").splitlines(keepends=True)[::20])


CORPORA = {
    "1000": ("1,000 posts", _read_newsgroups_sample),
    "20news": ("20 Newsgroups", lambda directory: _read_gzip(directory / "20news.jsonl.gz")),
    "novels": ("Novels", _read_novels),
    "un": ("UN debates", lambda directory: _read_gzip(directory / "ungdc.jsonl.gz")),
}


def load_corpora(data_path, keys):
    """Yield the corpora with ``keys`` (by default all, the largest last), or the file ``data_path``."""
    if data_path.is_file():
        yield Corpus(data_path.name.partition(".")[0], _read_gzip(data_path))
        return
    for key in keys or CORPORA:
        name, read_ndjson = CORPORA[key]
        yield Corpus(name, read_ndjson(data_path))
