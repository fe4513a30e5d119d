"""Compare ``StreamingSVD`` with scikit-learn's ``TruncatedSVD`` and gensim's ``LsiModel``."""

import json
from functools import partial

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils import gen_batches

from benchmarks import peers
from benchmarks.corpus import RANK
from benchmarks.measurement import time_call
from benchmarks.results import Comparison
from eigenstream.sklearn import StreamingSVD

_DENSE_ROW_COUNT = 20_000
_DENSE_COLUMN_COUNT = 2000
_BATCH_SIZES = (2000, 20_000)


def _measure_accuracy(projections, labels):
    classifier = make_pipeline(Normalizer(), RidgeClassifier())
    return cross_val_score(classifier, projections, labels).mean()


def _compare_fit_transform(job, matrix, rank, labels=None):
    """Time both estimators. Energy is relative to the peer's, and accuracy is cross-validated."""
    (our_s, ours), (peer_s, theirs) = (
        time_call(partial(estimator_class(rank, random_state=0).fit_transform, matrix))
        for estimator_class in (StreamingSVD, TruncatedSVD)
    )
    our_energy, peer_energy = (np.square(vectors, dtype=np.float64).sum() for vectors in (ours, theirs))
    quality = f"energy {our_energy / peer_energy:.4f}; 1"
    if labels:
        quality += (
            f". Accuracy {_measure_accuracy(ours, labels):.4f}; {_measure_accuracy(theirs, labels):.4f}"
        )
    return Comparison(job, "scikit-learn `TruncatedSVD`", our_s, peer_s, quality)


def compare_sparse_fit(corpus):
    labels = [json.loads(line).get("label") for line in corpus.ndjson.splitlines()]
    matrix = TfidfVectorizer(sublinear_tf=True).fit_transform(corpus.texts)
    for dtype in ("float64", "float32"):
        job = f"`fit_transform` of TF-IDF, {dtype}"
        yield _compare_fit_transform(job, matrix.astype(dtype), RANK, labels if all(labels) else None)


def compare_dense_fit(corpus):
    vectorizer = TfidfVectorizer(max_features=_DENSE_COLUMN_COUNT, dtype=np.float32)
    matrix = vectorizer.fit_transform(corpus.texts[:_DENSE_ROW_COUNT]).toarray()
    for rank in (2, RANK):
        yield _compare_fit_transform(f"`fit_transform` of a dense matrix, rank {rank}", matrix, rank)


def _fit_in_batches(matrix, batch_size):
    estimator = StreamingSVD(RANK, random_state=0)
    for rows in gen_batches(matrix.shape[0], batch_size):
        estimator.partial_fit(matrix[rows])
    return estimator.components_.T


def compare_partial_fit(corpus):
    for batch_size in _BATCH_SIZES:
        our_s, our_vectors = time_call(partial(_fit_in_batches, corpus.matrix, batch_size))
        peer_s, peer_vectors = time_call(partial(peers.solve_with_gensim, corpus, chunksize=batch_size))
        our_energy, peer_energy = map(corpus.compute_relative_energy, (our_vectors, peer_vectors))
        job, quality = (
            f"`partial_fit`, batches of {batch_size:,}",
            f"energy {our_energy:.4f}; {peer_energy:.4f}",
        )
        yield Comparison(job, "gensim `LsiModel`", our_s, peer_s, quality)


JOBS = {
    "fit-sparse": compare_sparse_fit,
    "fit-dense": compare_dense_fit,
    "partial-fit": compare_partial_fit,
}
