"""Time each feature through the library, HTTP, the client and the command line."""

import uuid
from collections.abc import Callable
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks import interface_features
from benchmarks.measurement import time_call
from benchmarks.results import format_duration
from benchmarks.server import iter_chunks, open_command_line, start_service
from eigenstream import Client
from eigenstream.client import RemoteModel
from eigenstream.models import registry, vector_files
from eigenstream.models.base import Model
from eigenstream.models.documents.edits import create_deletion_records
from eigenstream.models.pairs.deletion import list_patterns
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.records import PairDeletion
from harness.api import NDJSON, encode_ndjson
from harness.processes import Service

_QUERY_SIZES, _EDIT_SIZES = (1, 1000), (1, 200)
_MAX_PAIRS, _MAX_SENTENCE_CHARACTERS = 200_000, 2_000_000
_REPEAT_COUNTS = 5, 5, 5, 1
"""For each interface."""


class _Interfaces(NamedTuple):
    """The ways to reach one model: ``model`` in this process, and its copy ``handle`` in the service."""

    service: Service
    run_command: Callable
    directory: Path
    model: Model
    handle: RemoteModel

    def send_request(self, method, route, **options):
        path = route if route.startswith("/") else f"/v1/models/{self.handle.name}/{route}"
        return self.service.http.request(method, path, **options).raise_for_status()

    def run_on_model(self, command, *arguments):
        self.run_command(command, self.handle.name, *arguments)

    def write_records_file(self, records):
        path = self.directory / f"{uuid.uuid4().hex}.jsonl"
        path.write_bytes(encode_ndjson(records))
        return path

    def apply_entries(self, entries):
        return self.model.apply_batches([self.model.encoder_class(self.model.settings).encode_batch(entries)])


def _bind_query(interfaces, query):
    route, fields = query.route, query.fields
    if "model" in route.query_class.model_fields:
        fields = fields | {"model": f"{interfaces.handle.name}@live"}
    request_options = {"params" if route.method == "GET" else "json": fields}
    return (
        lambda: registry.execute_query("m", interfaces.model, route.operation, route.query_class(**fields)),
        partial(interfaces.send_request, route.method, route.path, **request_options),
        partial(query.call_client, interfaces.handle),
        query.command and partial(interfaces.run_on_model, *query.command),
    )


def _bind_export(interfaces):
    return (
        lambda: sum(map(len, vector_files.export_npz(interfaces.model))),
        partial(interfaces.send_request, "GET", "export?format=npz"),
        partial(interfaces.handle.export, interfaces.directory / "client.npz", "npz"),
        partial(interfaces.run_on_model, "export", interfaces.directory / "command.npz", "--format", "npz"),
    )


def _bind_write(interfaces, records, wait=True):
    route, path = KIND_SPECS[interfaces.model.settings.kind].route, interfaces.write_records_file(records)
    options = {"content": iter_chunks(path.read_bytes()), "headers": NDJSON, "params": {"wait": wait}}
    return (
        partial(interfaces.model.learn, records),
        partial(interfaces.send_request, "POST", route, **options),
        partial(getattr(interfaces.handle, f"add_{route}"), records, wait=wait),
        partial(interfaces.run_on_model, "ingest", path, *["--wait"] * wait),
    )


def _bind_deletion(interfaces, records):
    """Return the calls that delete ``records`` and wait until queries no longer see them."""
    handle, post = interfaces.handle, partial(interfaces.send_request, "POST")
    match interfaces.model.settings.kind:
        case "documents":
            ids = [record["id"] for record in records]
            return (
                lambda: interfaces.apply_entries(create_deletion_records(Deletion(ids=ids))),
                partial(post, "documents/delete?wait=true", json={"ids": ids}),
                partial(handle.delete_documents, ids, wait=True),
                partial(interfaces.run_on_model, "remove", *ids),
            )
        case "pairs":
            users = [record["left"] for record in records]
            return (
                lambda: interfaces.apply_entries(list_patterns(PairDeletion(left=users))),
                partial(post, "pairs/delete?wait=true", json={"left": users}),
                partial(handle.delete_pairs, left=users, wait=True),
                partial(interfaces.run_on_model, "remove", *(f"--left={user}" for user in users)),
            )
    return (
        partial(interfaces.model.delete, records),
        partial(post, "sentences/delete?wait=true", json=records),
        partial(handle.delete_sentences, records, wait=True),
        partial(interfaces.run_on_model, "remove", *(f"--sentence={record['text']}" for record in records)),
    )


def _time_calls(calls, repeat_counts=_REPEAT_COUNTS):
    return [
        time_call(call, count)[0] if call else None for call, count in zip(calls, repeat_counts, strict=True)
    ]


def _time_loads(interfaces, client, records):
    """Return each interface's seconds until convergence, and ``interfaces`` with the loaded models."""
    kind = interfaces.model.settings.kind
    duration_s, model = time_call(lambda: interfaces.model.learn(records).settled(), 1)
    durations = [duration_s]
    for index in range(1, len(_REPEAT_COUNTS)):
        if interfaces.handle:
            interfaces.handle.delete()
        interfaces = interfaces._replace(handle=client.model(uuid.uuid4().hex).create(kind))
        upload_s, _ = time_call(_bind_write(interfaces, records, wait=False)[index], 1)
        wait_s, report = time_call(partial(interfaces.handle.convergence, wait_s=600), 1)
        assert (report.state, report.observations) == ("converged", model.observations), report
        durations.append(upload_s + wait_s)
    return durations, interfaces._replace(model=model)


def _time_edits(interfaces, records):
    """Return the seconds of each interface to delete ``records``, and to write them again."""
    without_records = interfaces._replace(model=_bind_deletion(interfaces, records)[0]())
    deletions, writes = [], []
    for calls in zip(_bind_deletion(interfaces, records), _bind_write(without_records, records), strict=True):
        deletion_s, write_s = _time_calls(calls, (1, 1))
        deletions.append(deletion_s)
        writes.append(write_s)
    return deletions, writes


def _time_features(corpus, interfaces, client, records, iter_queries):
    """Yield the label of each feature, and the seconds of each interface."""
    noun = KIND_SPECS[interfaces.model.settings.kind].route
    durations, interfaces = _time_loads(interfaces, client, records)
    yield f"Load {noun}", durations
    for size in _QUERY_SIZES:
        for query in iter_queries(corpus, size, interfaces.directory):
            yield query.label, _time_calls(_bind_query(interfaces, query))
    if noun == "documents":
        yield "Export npz", _time_calls(_bind_export(interfaces), [1] * len(_REPEAT_COUNTS))
    for size in _EDIT_SIZES:
        deletions, writes = _time_edits(interfaces, records[-size:])
        yield f"Delete {noun}, a batch of {size:,}", deletions
        yield f"Write {noun}, a batch of {size:,}", writes
    interfaces.handle.delete()


def _list_workloads(corpus):
    """Return each kind of model, its records, and the function that yields its queries."""
    texts = corpus.texts
    documents = [{"id": str(index), "text": text, "number": index} for index, text in enumerate(texts)]
    text_count = sum(length <= _MAX_SENTENCE_CHARACTERS for length in accumulate(map(len, texts)))
    bigrams = (bigram for text in texts for bigram in pairwise(word[:80] for word in text.split()))
    pairs = [{"left": left, "right": right} for left, right in islice(bigrams, _MAX_PAIRS)]
    return [
        ("documents", documents, interface_features.iter_document_queries),
        ("ngrams", [{"text": text} for text in texts[:text_count]], interface_features.iter_ngram_queries),
        ("pairs", pairs, interface_features.iter_pair_queries),
    ]


def measure_interfaces(corpus):
    yield "Feature", "Corpus", "Library", "HTTP", "Client", "Command line"
    with (
        start_service() as (service, _),
        Client(service.url) as client,
        open_command_line(service.url) as (run_command, directory),
    ):
        for kind, records, iter_queries in _list_workloads(corpus):
            empty_model = registry.restore_model({"kind": kind}, {}, {})
            interfaces = _Interfaces(service, run_command, directory, empty_model, None)
            for label, durations in _time_features(corpus, interfaces, client, records, iter_queries):
                cells = (format_duration(duration_s) if duration_s else "–" for duration_s in durations)
                yield label, corpus.name, *cells


JOBS = {"interfaces": measure_interfaces}
