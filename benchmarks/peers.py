"""The peers' implementations, with their fastest usual settings: float32, and otherwise their defaults."""

import statistics
import subprocess
import sys

import numpy as np
from gensim.corpora import Dictionary
from gensim.matutils import Sparse2Corpus
from gensim.models import LogEntropyModel, LsiModel
from gensim.similarities import MatrixSimilarity
from gensim.utils import simple_preprocess
from sklearn.decomposition import TruncatedSVD

from benchmarks import sklearn_pipeline
from benchmarks.corpus import RANK
from benchmarks.measurement import time_call


def solve_with_sklearn(corpus):
    return TruncatedSVD(RANK, random_state=0).fit(corpus.matrix).components_.T


def solve_with_gensim(corpus, **options):
    documents = Sparse2Corpus(corpus.matrix, documents_columns=False)
    model = LsiModel(
        documents, RANK, dict(enumerate(corpus.terms)), dtype=np.float32, random_seed=0, **options
    )
    return model.projection.u


def build_gensim_index(corpus):
    """Build a similarity index from text. Each stage is materialised, so that none is computed twice."""
    tokens = [simple_preprocess(text) for text in corpus.texts]
    dictionary = Dictionary(tokens)
    counts = [dictionary.doc2bow(document) for document in tokens]
    weighted = list(LogEntropyModel(counts)[counts])
    model = LsiModel(weighted, RANK, dictionary, dtype=np.float32, random_seed=0)
    MatrixSimilarity(model[weighted], num_features=RANK, corpus_len=len(weighted))


def measure_sklearn_pipeline(corpus):
    """Return the median seconds and peak megabytes. With another weighting, its energy is not comparable."""
    command, outputs = [sys.executable, "-P", sklearn_pipeline.__file__, str(RANK)], []
    time_call(lambda: outputs.append(subprocess.check_output(command, input=corpus.ndjson).split()))
    return [statistics.median(map(float, values)) for values in zip(*outputs, strict=True)]
