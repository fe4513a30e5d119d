"""Writers that retry until they are acknowledged, and count what their models must contain."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx

from harness.api import NDJSON, encode_ndjson
from harness.processes import wait_until
from tests.support.examples import VARIANTS, create_handle

# A document that is applied twice replaces itself if it is stored, so one model stores none.
EVERY_KIND = ("documents", "documents-unstored", "pairs", "ngrams")
_WORDS = [f"w{number}" for number in range(30)]
_RETRYABLE_STATUSES = (429, 503, 507)


class RetryingWriter:
    """Each batch has a unique marker word: the vocabulary reveals a loss, and the total a duplicate."""

    def __init__(self, http, variant, seed=0):
        self.model = create_handle(http, variant).create(rank=4, **VARIANTS[variant])
        self._kind = VARIANTS[variant]["kind"]
        self._random = random.Random(seed)
        self.batch_count = self.record_count = self.retry_count = 0
        self.sent_count = 0
        """The acknowledged records plus those of the pending batch, which may already be in the log."""
        self._pending = None

    def _generate_record(self, word):
        if self._kind == "pairs":
            return {"left": word, "right": self._random.choice(_WORDS)}
        return {"tokens": [word, *self._random.choices(_WORDS, k=5)]}

    def _generate_batch(self):
        records = [self._generate_record(f"b{self.batch_count}") for _ in range(self._random.randint(2, 40))]
        if self.batch_count == 0 and self._kind == "pairs":
            records += [{"left": "b0", "right": word} for word in _WORDS]
        elif self.batch_count == 0:
            records.append({"tokens": _WORDS})
        return records

    def _iter_body_chunks(self, records):
        """Some bodies stall half way, so that a fault can fall between two parts of one write."""
        yield encode_ndjson(records[:1])
        if self._random.random() < 0.1:
            time.sleep(0.15)
        yield encode_ndjson(records[1:])

    def send_batch(self):
        """Send the batch that has not been acknowledged, or else a new one."""
        if self._pending is None:
            self._pending = self._generate_batch()
            self.sent_count += len(self._pending)
        headers = NDJSON | {"Idempotency-Key": str(self.batch_count)}
        self.retry_count += 1
        response = self.model.send(self._iter_body_chunks(self._pending), headers, wait=False)
        if response.is_success:
            assert response.json()["accepted"] == len(self._pending)
            self.batch_count += 1
            self.record_count = self.sent_count
            self._pending = None
            self.retry_count -= 1
        else:
            assert response.status_code in _RETRYABLE_STATUSES, response.text
        return response

    def write(self):
        wait_until(lambda: self.send_batch().is_success, tolerate=httpx.TransportError)

    def get_applied_count(self):
        return wait_until(self.model.get, tolerate=httpx.TransportError)["observations"]

    def count_discrepancies(self):
        """Return the number of lost batches and of excess records, once the model has settled."""
        report = self.model.wait_until_settled()
        assert report["state"] in ("converged", "caught_up"), report["cause"]
        assert (report["backlog"], report["set_aside"]) == (0, [])
        marker_count = self.model.get()["vocabulary_size"] - len(_WORDS)
        return self.batch_count - marker_count, report["observations"] - self.record_count

    def assert_exactly_once(self):
        assert self.batch_count > 0
        assert self.count_discrepancies() == (0, 0)


def create_writers(http, seed=0):
    return [RetryingWriter(http, variant, seed + index) for index, variant in enumerate(EVERY_KIND)]


@contextmanager
def write_in_background(writers, pause_s=0.02):
    """Run each writer on a thread. Its first batch is acknowledged on entry, and its last on exit."""
    stop_event = Event()

    def write_until_stopped(writer):
        while not stop_event.wait(pause_s):
            writer.write()

    for writer in writers:
        writer.write()
    with ThreadPoolExecutor(len(writers)) as pool:
        futures = [pool.submit(write_until_stopped, writer) for writer in writers]
        try:
            yield
        finally:
            stop_event.set()
            for future in futures:
                future.result()


def wait_for_progress(*writers):
    """Wait until each model has applied something that is written from now on."""
    for writer, sent_count in [(writer, writer.sent_count) for writer in writers]:
        wait_until(lambda writer=writer, sent_count=sent_count: writer.get_applied_count() > sent_count)
