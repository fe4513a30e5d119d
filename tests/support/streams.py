"""A trickle of writes that keeps a model from settling, and a topic that only steps can have learned."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from eigenstream.config import RuntimeConfig
from harness.processes import wait_until
from tests.support import corpora

TEXTS = corpora.generate_texts(3000, vocabulary=600, topics=12, length=20)
NEW_TOPIC = corpora.generate_texts(30, vocabulary=8, topics=1, length=12, prefix="x")


@contextmanager
def trickle_records(model, records, interval_s=0.2):
    """Write one of ``records`` at each interval, without waiting, until the block exits."""
    stop_event = Event()

    def write_records():
        for record in records:
            model.write([record], wait=False)
            if stop_event.wait(interval_s):
                return

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(write_records)
        try:
            yield
        finally:
            stop_event.set()
            future.result()


def create_converged_model(model):
    """Return ``model`` converged and not marked urgent, which would have its next writes refined at once.

    ``convergence?wait`` marks a model urgent, and in S3 so does its creation, for the manifest cache's TTL.
    """
    model.create(rank=32, language=None).write(TEXTS[:2000])
    model.poll_until_converged()
    time.sleep(RuntimeConfig().manifest_cache_ttl_s)
    return model


def has_learned_new_topic(model):
    [[similarity]] = model.post_query("similarity", a=["x1"], b=["x2"])["similarities"]
    return similarity > 0.9


def learn_new_topic(model):
    """Write ``NEW_TOPIC`` during a trickle, and return the report once the basis has it."""
    with trickle_records(model, TEXTS[2000:]):
        model.write(NEW_TOPIC, wait=False)
        wait_until(lambda: has_learned_new_topic(model))
        return model.get("convergence")
