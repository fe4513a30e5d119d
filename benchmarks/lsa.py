"""Compare the training of a documents model with scikit-learn, SciPy and gensim."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.corpus import RANK, Corpus
from benchmarks.measurement import sample_private_memory, time_call
from benchmarks.results import Comparison
from benchmarks.server import load_model, open_stored_model, start_service
from eigenstream.kernels import dense, gha
from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import truncated_svd
from eigenstream.models.documents.hebbian_training import iter_row_batches

_TEXT_JOB = "Text over HTTP to converged and searchable"


def _convert_to_csr(matrix):
    return CsrMatrix(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)


def _solve_to_convergence(corpus):
    matrix = ScaledMatrix.from_csr(_convert_to_csr(corpus.matrix), len(corpus.terms))
    return truncated_svd(matrix, RANK, 0.03, np.random.default_rng(0)).vectors


def _solve_in_one_pass(corpus):
    factor = dense.allocate_zeros(len(corpus.terms), gha.get_factor_width(RANK), np.float32)
    learner = gha.BlockGha(factor, np.random.default_rng(0))
    for batch in iter_row_batches(_convert_to_csr(corpus.matrix)):
        learner.partial_fit(batch)
    return learner.compute_eigenpairs()[1]


def compare_solvers(corpus):
    converged = time_call(partial(_solve_to_convergence, corpus))
    one_pass = time_call(partial(_solve_in_one_pass, corpus))
    for job, peer, (our_s, our_vectors), solve_with_peer in [
        ("Matrix to SVD", "SciPy `svds` (ARPACK)", converged, Corpus.solve_with_arpack),
        ("Matrix to SVD", "scikit-learn `TruncatedSVD`", converged, peers.solve_with_sklearn),
        ("One pass over the matrix", "gensim `LsiModel`", one_pass, peers.solve_with_gensim),
    ]:
        peer_s, peer_vectors = time_call(partial(solve_with_peer, corpus))
        our_energy, peer_energy = map(corpus.compute_relative_energy, (our_vectors, peer_vectors))
        yield Comparison(job, peer, our_s, peer_s, f"energy {our_energy:.4f}; {peer_energy:.4f}")


def _measure_service(corpus, use_redis=False):
    """Return the seconds to load ``corpus``, the worker's peak megabytes, and a summary of the quality."""
    with start_service(use_redis) as (service, worker), sample_private_memory(worker) as megabytes:
        duration_s, (api, report) = time_call(partial(load_model, service, corpus.ndjson))
        model = open_stored_model(service, api)
    corpus = corpus.with_language(model.corpus.analyzer.language)
    vectors = corpus.align_basis(model)
    residuals = f"{report['residual']:.4f} reported, {corpus.compute_residual(vectors):.4f} recomputed"
    quality = f"energy {corpus.compute_relative_energy(vectors):.4f}, residual {residuals}"
    return duration_s, max(megabytes), quality


def compare_with_sklearn_pipeline(corpus):
    peer = "`TfidfVectorizer` + `TruncatedSVD`"
    our_s, our_megabytes, quality = _measure_service(corpus)
    peer_s, peer_megabytes = peers.measure_sklearn_pipeline(corpus)
    yield Comparison(_TEXT_JOB, peer, our_s, peer_s, quality)
    our_s, _, quality = _measure_service(corpus, use_redis=True)
    yield Comparison("The same with the log in Redis", peer, our_s, peer_s, quality)
    job = "The worker's peak private memory"
    yield Comparison(job, peer, our_megabytes, peer_megabytes, format_cost="{:,.0f} MB".format)


def compare_with_gensim_pipeline(corpus):
    our_s, _, _ = _measure_service(corpus)
    peer_s, _ = time_call(partial(peers.build_gensim_index, corpus))
    yield Comparison(_TEXT_JOB, "gensim, from text to index", our_s, peer_s)


JOBS = {
    "matrix": compare_solvers,
    "text": compare_with_sklearn_pipeline,
    "index": compare_with_gensim_pipeline,
}
