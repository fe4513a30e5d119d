"""Measure how time, memory and storage scale with the data."""

import time
from functools import partial

import numpy as np

from benchmarks.measurement import sample_private_memory, time_call
from benchmarks.results import format_duration
from benchmarks.server import load_model, open_stored_model, start_service
from eigenstream.kernels import dense, sparse
from eigenstream.kernels.thread_pool import parallel_map, split_range
from harness.api import encode_ndjson

_WRITE_COUNT = 200
_WRITES_PER_SECOND = 10


def _split_in_half(text):
    space_index = text.rfind(" ", 0, len(text) // 2 + 1)
    return text[: max(space_index, 0)], text[space_index + 1 :]


def generate_bodies(corpus, body_count):
    """Yield the corpus, then copies that join the halves of random texts, 1 in 16 with a new word."""
    yield corpus.text_only_ndjson
    rng = np.random.default_rng(0)
    halves = [_split_in_half(text) for text in corpus.texts]
    for body_index in range(1, body_count):
        yield encode_ndjson(
            {"text": f"{first_half} {halves[index][1]}" + f" new{body_index}x{index}" * (index % 16 == 0)}
            for (first_half, _), index in zip(halves, rng.permutation(len(halves)).tolist(), strict=True)
        )


def _measure_load(bodies, **settings):
    with start_service() as (service, worker), sample_private_memory(worker) as megabytes:
        duration_s, (api, _) = time_call(partial(load_model, service, *bodies, **settings), 1)
        return duration_s, max(megabytes), open_stored_model(service, api)


def measure_scaling(corpus):
    yield "Model", "Documents", "Terms", "Time", "A document", "Worker's peak", "Quality"
    tenth = [b"".join(corpus.text_only_ndjson.splitlines(keepends=True)[::10])]
    tenfold = list(generate_bodies(corpus, 10))
    for label, settings in [
        ("`documents`", {}),
        ("`documents`, `store: false`", {"store": False}),
        ("`ngrams`", {"kind": "ngrams"}),
    ]:
        for bodies in (tenth, tenfold[:1], tenfold):
            duration_s, peak_megabytes, model = _measure_load(bodies, **settings)
            document_count = sum(body.count(b"\n") for body in bodies)
            quality = ""
            if document_count == len(corpus.texts) and "kind" not in settings:
                analyzed = corpus.with_language(model.corpus.analyzer.language)
                quality = f"energy {analyzed.compute_relative_energy(analyzed.align_basis(model)):.4f}"
            counts = f"{document_count:,}", f"{model.vocabulary_size:,}"
            durations = format_duration(duration_s), format_duration(duration_s / document_count)
            yield label, *counts, *durations, f"{peak_megabytes:,.0f} MB", quality


def measure_single_writes(corpus):
    """Measure, on a converged model, the latency until a write is searchable and the worker's CPU use."""
    yield "Documents stored", "One write to searchable, median", "Fraction of a core at ten a second"
    lines = corpus.ndjson.splitlines()
    with start_service() as (service, worker):
        for document_count in (1000, len(lines)):
            api, _ = load_model(service, b"\n".join(lines[:document_count]))
            latencies = []
            started_at, initial_cpu_s = time.perf_counter(), sum(worker.cpu_times()[:2])
            for index in range(_WRITE_COUNT):
                time.sleep(max(started_at + index / _WRITES_PER_SECOND - time.perf_counter(), 0))
                latencies.append(time_call(partial(api.write, [f"{corpus.texts[index]} code{index}"]), 1)[0])
            cpu_fraction = (sum(worker.cpu_times()[:2]) - initial_cpu_s) / (time.perf_counter() - started_at)
            assert api.search_scores(f"code{_WRITE_COUNT - 1}")
            api.wait_until_settled()
            yield f"{document_count:,}", format_duration(np.median(latencies)), f"{cpu_fraction:.0%}"


def measure_part_sizes(corpus):
    yield "Part", "Files", "MB", "Bytes each"
    with start_service() as (service, _):
        model = open_stored_model(service, load_model(service, corpus.ndjson)[0])
    parts = model.to_state().parts
    unit_counts = {"document": len(corpus.texts), "term": model.vocabulary_size}
    for role, unit in {
        "data": "document",
        "projection": "document",
        "terms": "term",
        "basis": "term",
    }.items():
        role_parts = [part for name, part in parts.items() if name.partition("/")[0] == role]
        byte_count = sum(array.nbytes for part in role_parts for array in part.values())
        unit_size = f"{byte_count / unit_counts[unit]:,.0f} a {unit}"
        yield f"`{role}`", str(len(role_parts)), byte_count / 1e6, unit_size


def measure_bandwidth(corpus):
    """Compare the Gram product of one column block with a parallel read of a 1 GB array."""
    yield "What", "Bytes", "Time", "GB a second"
    large_array = np.ones(1 << 28, np.float32)
    slices = split_range(len(large_array), len(large_array))
    read_s, _ = time_call(lambda: parallel_map(lambda span: large_array[span].max(), slices), 9)
    matrix = sparse.ScaledMatrix.from_scipy(corpus.matrix)
    block = dense.pad_columns(np.ones((matrix.column_count, sparse.LANES)), np.float32)
    product_s, _ = time_call(partial(matrix.multiply_gram, block), 9)
    nonzero_count = matrix.nonzero_count
    for label, byte_count, duration_s in [
        ("Reading memory", large_array.nbytes, read_s),
        ("Aᵀ(A X): the matrix, which comes from memory", 8 * nonzero_count, product_s),
        (
            "Aᵀ(A X): with the three cache lines that each entry moves",
            (8 + 3 * 64) * nonzero_count,
            product_s,
        ),
    ]:
        yield label, f"{byte_count / 1e6:,.0f} MB", format_duration(duration_s), byte_count / duration_s / 1e9


JOBS = {
    "scaling": measure_scaling,
    "writes": measure_single_writes,
    "sizes": measure_part_sizes,
    "bandwidth": measure_bandwidth,
}
