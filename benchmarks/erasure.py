"""Measure how long deleted text stays on disk at default settings, under a stream of writes and deletions."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from benchmarks.server import load_model, start_service
from harness.api import encode_ndjson
from harness.stored_text import find_files_containing

_MARKER = "xylophonistic"
_MARKED_DOCUMENT_INTERVAL = 2000
"""One document in this many is marked and deleted, so that every segment must be rewritten."""
_WRITE_INTERVAL_S = 0.2


def _write_until(api, texts, stop_event):
    """Replace a random document at each interval."""
    rng = random.Random(0)
    while not stop_event.wait(_WRITE_INTERVAL_S):
        index = rng.randrange(len(texts)) | 1
        api.write([{"id": index, "text": rng.choice(texts)}], wait=False)


def measure_erasure(corpus):
    yield ["Documents stored", "Deleted", "From applied to gone from every file"]
    marked_ids = range(0, len(corpus.texts), _MARKED_DOCUMENT_INTERVAL)
    documents = (
        {"id": index, "text": f"{text} {_MARKER}" if index in marked_ids else text}
        for index, text in enumerate(corpus.texts)
    )
    stop_event = Event()
    with start_service() as (service, _), ThreadPoolExecutor(1) as pool:
        api, _ = load_model(service, encode_ndjson(documents))
        writer = pool.submit(_write_until, api, corpus.texts, stop_event)
        try:
            deletion = {"json": {"ids": list(marked_ids)}, "params": {"wait": True}}
            service.http.post(f"{api.path}/documents/delete", **deletion).raise_for_status()
            applied_at = time.monotonic()
            while find_files_containing(service.data_dir, _MARKER):
                time.sleep(1)
            duration_s = time.monotonic() - applied_at
        finally:
            stop_event.set()
        writer.result()
    yield [f"{len(corpus.texts):,}", f"{len(marked_ids):,}", f"{duration_s:.0f} s"]


JOBS = {"erasure": measure_erasure}
