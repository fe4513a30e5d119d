"""Measure a documents model under a steady stream, beside peers that update their basis and index."""

import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse
from gensim.matutils import Sparse2Corpus
from gensim.models import LsiModel
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from benchmarks.corpus import RANK, apply_log_entropy
from benchmarks.measurement import collect_samples, time_call
from benchmarks.results import format_duration
from benchmarks.server import load_model, open_stored_model, start_service
from eigenstream.kernels.dense import pad_columns
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.svd import truncated_svd
from eigenstream.models import documents, registry
from eigenstream.models.documents.matrix import build_matrix
from eigenstream.schemas.queries import SearchQuery
from eigenstream.storage.store import Store
from harness.api import assert_success

_WRITE_INTERVAL_S = 0.2
_SAMPLE_INTERVAL_S = 1.0
_EVALUATED_SAMPLE_COUNT = 6
_QUERY_COUNT = 200
_EXACT_TOLERANCE = 0.01
_STREAMS = {
    "UN debates": [(200_000, rate) for rate in (100, 500, 1000, 2000)],
    "20 Newsgroups": [(5000, 100)],
}
"""For each corpus, the number of documents loaded first and the documents a second of each run."""


class StreamRun(NamedTuple):
    models: list
    """The published versions to evaluate."""
    correction_count: int
    documents_per_s: float
    bytes_per_byte: float
    core_fraction: float
    search_delay_s: float
    """The longest time from the start of a write's request until a version contains it."""
    learning_delay_s: float
    """The longest time from then until the basis has learned it."""


def get_usage(process):
    """Return the bytes that ``process`` has written to disk, and its CPU seconds."""
    return np.array([process.io_counters().write_bytes, sum(process.cpu_times()[:2])])


def _find_reach_times(progress, column, counts):
    """Return when ``column`` of the ``progress`` samples first reached each of ``counts``."""
    return progress[np.maximum.accumulate(progress[:, column]).searchsorted(counts), 0]


def run_stream(corpus, initial_count, rate, max_duration_s=np.inf):
    lines, batch_size = corpus.ndjson.splitlines(keepends=True), round(rate * _WRITE_INTERVAL_S)
    stop = int(min(len(lines), initial_count + rate * max_duration_s))
    bounds = list(range(initial_count, stop + 1, batch_size))
    with start_service() as (service, worker):
        api, _ = load_model(service, b"".join(lines[:initial_count]))
        version_store = Store(service.data_dir).get_version_store(api.name)

        def get_progress():
            manifest = version_store.get_latest_manifest()
            return time.perf_counter(), manifest.offset, manifest.scalar_state["live"]["clock"]

        def open_latest_model():
            manifest, parts = version_store.open_latest()
            return registry.restore_model(manifest.settings, manifest.scalar_state, parts)

        with (
            collect_samples(get_progress, 0.02) as progress,
            collect_samples(open_latest_model, _SAMPLE_INTERVAL_S) as models,
        ):
            usage, sent_at = (
                get_usage(worker),
                time.perf_counter() + _WRITE_INTERVAL_S * np.arange(len(bounds)),
            )
            for due_at, (start, end) in zip(sent_at, pairwise(bounds), strict=False):
                time.sleep(max(due_at - time.perf_counter(), 0))
                assert_success(api.send(b"".join(lines[start:end]), wait=False))
            while progress[-1][2] < bounds[-1]:
                time.sleep(0.02)
            written_bytes, cpu_s = get_usage(worker) - usage
    applied_at, learned_at = (_find_reach_times(np.array(progress), column, bounds[1:]) for column in (1, 2))
    duration_s = max(applied_at[-1], sent_at[-1]) - sent_at[0]
    return StreamRun(
        select_samples(models),
        len({model.live.corrected_changes for model in models}) - 1,
        (bounds[-1] - initial_count) / duration_s,
        written_bytes / sum(len(text.encode()) for text in corpus.texts[initial_count : bounds[-1]]),
        cpu_s / duration_s,
        (applied_at - sent_at[:-1]).max(),
        (learned_at - applied_at).max(),
    )


def _build_weighted_matrix(model):
    """Return the matrix of every applied document, weighted here, and the term id of each column."""
    blocks = [
        scipy.sparse.csr_matrix(
            (counted.counts.astype(float), counted.columns, counted.indptr),
            (len(counted.lengths), model.corpus.vocabulary.size),
        )
        for counted in (segment.documents for segment in model.corpus.segments)
    ]
    term_ids = model.corpus.build_space().terms
    weighted = apply_log_entropy(scipy.sparse.vstack(blocks, "csr")[:, term_ids])
    norms = np.maximum(scipy.sparse.linalg.norm(weighted, axis=1), 1e-30)
    return (scipy.sparse.diags(1 / norms) @ weighted).astype(np.float32), term_ids


def _compute_exact_energy(matrix):
    rng = np.random.default_rng(0)
    return truncated_svd(ScaledMatrix.from_scipy(matrix), RANK, _EXACT_TOLERANCE, rng).eigenvalues.sum()


def _measure_search(model, texts):
    """Return recall@10 against a full scan, and the largest error in a stored text's cosine with itself."""
    vectors = np.vstack(
        [model.basis.project_to_unit_vectors(segment.rows) for segment in model.corpus.segments]
    )
    rng = np.random.default_rng(0)
    # Half of the queries are among the newest documents, which the stored vectors represent worst.
    first_rows = np.repeat([0, len(vectors) * 19 // 20], _QUERY_COUNT // 2)
    rows = [row for row in rng.integers(first_rows, len(vectors)) if vectors[row].any()]
    query = SearchQuery(queries=[texts[row] for row in rows], latent_weight=1, limit=10)
    scores = np.array(
        [[hit.score for hit in ranking.hits] for ranking in documents.search(model, query).results]
    )
    tenth_scores = np.partition(vectors[rows] @ vectors.T, -10, axis=1)[:, -10:-9]
    return (scores >= tenth_scores - 1e-6).mean(), np.abs(scores[:, 0] - 1).max()


def evaluate_sample(model, texts):
    """Return the relative energy, the reported over the true residual, and ``_measure_search``."""
    matrix, term_ids = _build_weighted_matrix(model)
    rows = model.basis.get_term_rows(term_ids)
    vectors = model.basis.vectors[rows, :RANK] * (rows >= 0)[:, None]
    product = ScaledMatrix.from_scipy(matrix).multiply_gram(pad_columns(vectors, np.float32))[:, :RANK]
    eigenvalues = np.einsum("ij,ij->j", vectors, product, dtype=float)
    residual = (np.linalg.norm(product - vectors * eigenvalues, axis=0) / eigenvalues).max()
    energy = eigenvalues.sum() / _compute_exact_energy(matrix)
    return energy, model.get_progress().residual / residual, *_measure_search(model, texts)


def select_samples(models):
    """Return the last sample before each new basis, when it is least accurate, and some in between."""
    peaks = [a for a, b in pairwise(models) if a.live.corrected_changes != b.live.corrected_changes]
    groups = [*peaks, models[-1]], models[1:-1]
    return [
        group[index]
        for group in groups
        for index in np.unique(np.linspace(0, len(group) - 1, _EVALUATED_SAMPLE_COUNT // 2, dtype=int))
    ]


STREAM_HEADER = (
    *("Stream", "Documents a second", "Bytes for each byte", "Core", "Corrections", "Searchable after"),
    *("Then learned after", "Energy", "Reported / true residual", "Recall@10", "Cosine error"),
)


def evaluate_run(name, run, texts):
    """Return the row of ``STREAM_HEADER`` for ``run``."""
    energies, ratios, recalls, errors = np.transpose([evaluate_sample(model, texts) for model in run.models])
    return (
        name,
        run.documents_per_s,
        run.bytes_per_byte,
        f"{run.core_fraction:.0%}",
        str(run.correction_count),
        *map(format_duration, (run.search_delay_s, run.learning_delay_s)),
        f"{energies.min():.5f}",
        f"{ratios.min():.2f} to {ratios.max():.2f}",
        f"{recalls.min():.3f}",
        f"{errors.max():.0e}",
    )


def measure_streams(corpus):
    yield STREAM_HEADER
    for initial_count, rate in _STREAMS.get(corpus.name, []):
        name = f"{corpus.name}, from {initial_count:,} at {rate:,}"
        yield evaluate_run(name, run_stream(corpus, initial_count, rate), corpus.texts)


def _prepare_gensim_update(corpus, matrix, initial_count):
    def wrap_rows(rows):
        return Sparse2Corpus(rows, documents_columns=False)

    id_to_term = dict(enumerate(corpus.terms))
    model = LsiModel(wrap_rows(matrix[:initial_count]), RANK, id_to_term, dtype=np.float32, random_seed=0)

    def update_model():
        model.add_documents(wrap_rows(matrix[initial_count:]))
        # One sparse product gives what ``MatrixSimilarity`` would compute document by document.
        normalize(matrix @ model.projection.u[:, :RANK], copy=False)
        return model.projection.u

    return update_model


def _prepare_sklearn_refit(corpus, matrix, initial_count):
    def refit_model():
        model = TruncatedSVD(RANK, random_state=0)
        model.fit_transform(matrix)
        return model.components_.T

    return refit_model


def measure_peer_updates(corpus):
    """Time one second's documents until they are searchable. The peers get them already weighted."""
    yield "Peer", "Corpus", "Searchable after", "Energy"
    for initial_count, rate in _STREAMS.get(corpus.name, [])[-1:]:
        matrix = corpus.matrix[: initial_count + rate]
        exact_energy = _compute_exact_energy(matrix)
        for name, prepare_update in [
            ("gensim `add_documents`, index rebuilt", _prepare_gensim_update),
            ("TruncatedSVD, refitted", _prepare_sklearn_refit),
        ]:
            duration_s, vectors = time_call(prepare_update(corpus, matrix, initial_count), repeat_count=1)
            energy = np.square(matrix @ vectors[:, :RANK], dtype=float).sum() / exact_energy
            yield name, f"{corpus.name}, {initial_count:,}", format_duration(duration_s), f"{energy:.4f}"


def measure_one_more_document(corpus):
    yield "Corpus", "Written", "CPU", "CPU of a cold solve"
    for initial_count, _ in _STREAMS.get(corpus.name, [])[:1]:
        lines = corpus.ndjson.splitlines(keepends=True)
        with start_service() as (service, worker):
            api, _ = load_model(service, b"".join(lines[:initial_count]))
            model, usage = open_stored_model(service, api), get_usage(worker)
            assert_success(api.send(lines[initial_count]))
            assert api.wait_until_settled()["state"] == "converged"
            written_bytes, cpu_s = get_usage(worker) - usage
        matrix, started_at = build_matrix(model.corpus, model.corpus.build_space()), time.process_time()
        truncated_svd(matrix, RANK, model.settings.tolerance, np.random.default_rng(0))
        durations = map(format_duration, (cpu_s, time.process_time() - started_at))
        yield f"{corpus.name}, {initial_count:,}", f"{written_bytes / 1e6:.2f} MB", *durations


JOBS = {
    "stream": measure_streams,
    "stream-peers": measure_peer_updates,
    "one-more": measure_one_more_document,
}
