"""Mixed writes, deletes and queries on data of a fixed size, while resource use is sampled."""

import random
import statistics
import time
from contextlib import suppress
from itertools import count

import psutil

from harness.api import ModelApi, assert_success, encode_ndjson
from tests.support import corpora

_DOCUMENT_COUNT, _ROUND_INTERVAL_S, _MAX_GROWTH_FACTOR = 1000, 0.2, 1.25


def _measure_disk_usage(directory):
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def _sample_metrics(service, redis, processes):
    metrics = {"data directory, MB": _measure_disk_usage(service.data_dir) / 1e6}
    if redis:
        metrics["Redis memory, MB"] = redis.execute_command("INFO")["used_memory"] / 1e6
    for role, process in processes.items():
        metrics[f"{role} memory, MB"] = process.memory_info().rss / 1e6
        metrics[f"{role} open files"] = process.num_fds()
        metrics[f"{role} threads"] = process.num_threads()
    return metrics


def run_soak_test(service, redis, duration_s, seed):
    """Return the number of rounds, and each metric's median in each quarter of the run."""
    processes = {command: psutil.Process(service.start(command).pid) for command in ("worker", "api")}
    rng = random.Random(seed)
    texts, sentences = corpora.generate_texts(2000, seed), corpora.generate_sentences(500, seed)
    documents = ModelApi(service.http).create(rank=20)
    pairs = ModelApi(service.http, "pairs").create(kind="pairs", rank=8)
    ngrams = ModelApi(service.http, "sentences").create(kind="ngrams", rank=8)
    transient = ModelApi(service.http).create(rank=4)
    documents.write(corpora.to_documents(texts[:_DOCUMENT_COUNT]))
    pairs.write(corpora.to_bigrams(sentences))
    ngrams.write(corpora.to_token_records(sentences))

    def run_round(round_index):
        ids = [str(index) for index in rng.sample(range(_DOCUMENT_COUNT), 12)]
        documents.write(
            [{"id": document_id, "text": rng.choice(texts)} for document_id in ids[:10]], wait=False
        )
        documents.post_query("documents/delete", ids=ids[10:])
        sampled = rng.sample(sentences, 2)
        pairs.write(corpora.to_bigrams(sampled), wait=False)
        ngrams.write(corpora.to_token_records(sampled), wait=False)
        assert documents.search_scores(rng.choice(texts))
        pairs.post_query("next", context=sampled[0][0])
        ngrams.post_query("score", inputs=[{"tokens": sampled[1]}])
        if round_index % 25 == 0:
            service.http.delete(transient.path).raise_for_status()
            assert_success(transient.create(rank=4).send(encode_ndjson(corpora.to_documents(texts[:50]))))

    quarters, started_at = [[], [], [], []], time.monotonic()
    for round_count in count():
        if (elapsed_s := time.monotonic() - started_at) >= duration_s:
            break
        run_round(round_count)
        quarters[int(4 * elapsed_s / duration_s)].append(_sample_metrics(service, redis, processes))
        time.sleep(max(started_at + elapsed_s + _ROUND_INTERVAL_S - time.monotonic(), 0))
    for model in (documents, pairs, ngrams):
        assert model.wait_until_settled()["state"] == "converged"
    return round_count, {
        name: [statistics.median(sample[name] for sample in quarter) for quarter in quarters]
        for name in quarters[0][0]
    }


def find_growing_metrics(medians):
    """Return the metrics that grew from the second quarter to the last. The first is the warm-up."""
    return [name for name, values in medians.items() if values[3] > _MAX_GROWTH_FACTOR * values[1]]
