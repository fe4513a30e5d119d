"""Measure pair and n-gram models under a steady stream."""

import time
from itertools import pairwise

import numpy as np
from scipy.sparse.linalg import svds

from benchmarks.measurement import collect_samples
from benchmarks.server import load_model, open_stored_model, start_service
from benchmarks.stream import get_usage
from eigenstream.models import ngrams, pairs
from eigenstream.schemas.predictions import ProbabilityQuery, ScoreQuery
from eigenstream.schemas.settings import NgramSettings, PairSettings
from harness.api import assert_success, encode_ndjson

_WRITE_INTERVAL_S, _DURATION_S = 0.2, 25
_SAMPLE_INTERVAL_S = 4.0
_STREAMED_FRACTION = 0.07


def _read_sentences(data_directory, name):
    return [line.split() for line in (data_directory / "ptb" / name).read_text().splitlines()]


def _to_pair_records(symbol_pairs):
    return [{"left": left, "right": right} for left, right in symbol_pairs]


def _read_bigrams(data_directory, name):
    return _to_pair_records(
        pair for tokens in _read_sentences(data_directory, name) for pair in pairwise(tokens)
    )


def _iter_streams(data_directory):
    """Yield a label, the records, and how many are sent each second."""
    lines = (data_directory / "interactions/lastfm/train.tsv").read_text().splitlines()
    yield "Last.fm, user by user", _to_pair_records(line.split("\t") for line in lines), 200
    yield "Penn Treebank bigrams", _read_bigrams(data_directory, "train.txt"), 2500


def evaluate_sample(model):
    """Return the energy relative to ARPACK's SVD, and the reported over the true residual."""
    model = model.apply_step()
    table = model.counts.read_distance_rows(1).to_scipy(model.right.size).power(0.25)
    matrix = (
        table.multiply((table.sum(axis=1)[:, None] + 8) ** -0.5)
        .multiply((table.sum(axis=0) + 8) ** -0.5)
        .tocsr()
    )
    rank, energies, residuals = model.settings.rank, [], []
    for basis, operand in zip(model.factors, (matrix.T, matrix), strict=True):
        rows = basis.get_term_rows(np.arange(operand.shape[1]))
        vectors = basis.vectors[rows, :rank].astype(float) * (rows >= 0)[:, None]
        product = operand.T @ (operand @ vectors)
        eigenvalues = np.einsum("ij,ij->j", vectors, product)
        energies.append(eigenvalues.sum())
        residuals.append((np.linalg.norm(product - vectors * eigenvalues, axis=0) / eigenvalues).max())
    exact_values = svds(matrix, rank, return_singular_vectors=False, random_state=0)
    return min(energies) / np.square(exact_values).sum(), model.get_progress().residual / max(residuals)


def measure_pair_streams(data_directory):
    yield (
        "Stream",
        "Pairs a second",
        "Bytes for each byte",
        "Core",
        "Refinements",
        "Energy",
        "Reported / true residual",
    )
    for label, records, rate in _iter_streams(data_directory):
        start, batch_size = len(records) - rate * _DURATION_S, round(rate * _WRITE_INTERVAL_S)
        with start_service() as (service, worker):
            api, _ = load_model(service, encode_ndjson(records[:start]), kind="pairs")
            with collect_samples(lambda: open_stored_model(service, api), _SAMPLE_INTERVAL_S) as models:  # noqa: B023
                usage, started_at = get_usage(worker), time.perf_counter()
                for index, first in enumerate(range(start, len(records), batch_size), 1):
                    assert_success(api.send(encode_ndjson(records[first : first + batch_size]), wait=False))
                    time.sleep(max(started_at + index * _WRITE_INTERVAL_S - time.perf_counter(), 0))
                written_bytes, cpu_s = get_usage(worker) - usage
                duration_s = time.perf_counter() - started_at
        text_bytes = sum(len(f"{record['left']}\t{record['right']}\n".encode()) for record in records[start:])
        energies, ratios = np.transpose([evaluate_sample(model) for model in models])
        yield (
            f"{label}, from {start:,}",
            (len(records) - start) / duration_s,
            written_bytes / text_bytes,
            f"{cpu_s / duration_s:.0%}",
            str(len({start, *(model.fit.seen.changes for model in models)}) - 1),
            f"{energies.min():.4f}",
            f"{ratios.min():.2f} to {ratios.max():.2f}",
        )


def measure_perplexity_lag(data_directory):
    """Compare the perplexity just before a correction with those of the refinements on either side."""
    yield "Model", "Last refinement", "After steps", "Next refinement"
    sentences = _read_sentences(data_directory, "train.txt")
    sentence_query = ScoreQuery(inputs=_read_sentences(data_directory, "test.txt"))
    bigrams = _read_bigrams(data_directory, "train.txt")
    pair_query = ProbabilityQuery(pairs=_read_bigrams(data_directory, "test.txt")[:10_000])
    for label, model, records, compute_perplexity in [
        (
            "Penn Treebank, order 3",
            ngrams.NgramModel.create(NgramSettings()),
            [{"tokens": tokens} for tokens in sentences],
            lambda version: ngrams.score_inputs(version, sentence_query).perplexity,
        ),
        (
            "Its bigrams, as pairs",
            pairs.PairModel.create(PairSettings()),
            bigrams,
            lambda version: np.exp(
                -np.log(pairs.compute_probability(version, pair_query).probabilities).mean()
            ),
        ),
    ]:
        bounds = np.linspace((1 - _STREAMED_FRACTION) * len(records), len(records), 21, dtype=int)
        refined = stepped = model.learn(records[: bounds[0]]).settled()
        for start, stop in pairwise(bounds):
            stepped = stepped.learn(records[start:stop])
        yield (
            label,
            *(f"{compute_perplexity(version):.1f}" for version in (refined, stepped, stepped.settled())),
        )


JOBS = {"pair-stream": measure_pair_streams, "perplexity-lag": measure_perplexity_lag}
