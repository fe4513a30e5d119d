"""The models of ``serve --demo``, on which the examples of the OpenAPI document succeed."""

import json
import time
from typing import Any, NamedTuple

from eigenstream.cli.demo_data import read_standard_library
from eigenstream.client import Client, RemoteModel
from eigenstream.client.service import DEFAULT_URL
from eigenstream.errors import NotFoundError
from eigenstream.schemas.kinds import KIND_SPECS

_DEMO_SEED = 20060606
"""Identifies a demo model. A model with the same name and another seed belongs to the user."""
_DELETABLE_SENTENCE = {"text": "The demo has this sentence so that you can delete it."}
_SNAPSHOT_NAMES = ("v1", "scratch")
_FIRST_DOCUMENT_COUNT = 100
"""What a gradual feed starts with."""


class _DemoModel(NamedTuple):
    name: str
    settings: dict[str, Any]
    commands: tuple[str, ...] = ()


_DOCUMENTS = _DemoModel(
    "demo-docs",
    {"kind": "documents", "rank": 100, "language": "english"},
    (
        'search demo-docs "compress a file"',
        "similar demo-docs shutil.copy",
        "trends demo-docs",
        "status demo-docs",
    ),
)
_WORDS = _DemoModel(
    "demo-words",
    {"kind": "ngrams"},
    ('next demo-words "return the number of"', 'score demo-words "Return a list of files."'),
)
_IMPORTS = _DemoModel("demo-imports", {"kind": "pairs"}, ("recommend demo-imports socket threading",))
_SCRATCH = _DemoModel("demo-scratch", {"kind": "documents"})


def _fetch_seed(model: RemoteModel) -> int | None:
    """Return the seed of ``model``, or None if it does not exist."""
    try:
        return model.describe().settings.seed
    except NotFoundError:
        return None


def _claim_model(model: RemoteModel, demo: _DemoModel) -> bool:
    """Create ``model`` if necessary. Return False if a user's model has its name."""
    if (seed := _fetch_seed(model)) is None:
        model.create(**demo.settings, seed=_DEMO_SEED)
    return seed in (None, _DEMO_SEED)


def _fill_model(model: RemoteModel, demo: _DemoModel, records: list[dict[str, Any]]) -> None:
    # One batch cannot be half applied at shutdown, and a fixed key deduplicates it across API servers.
    body = "\n".join(map(json.dumps, records)).encode()
    model.write_batch(KIND_SPECS[demo.settings["kind"]].route, body, key="demo", wait=True)
    if demo is _DOCUMENTS:
        model.convergence(wait_s=60)
        for name in _SNAPSHOT_NAMES:
            model.take_snapshot(name)


def _feed_documents(model: RemoteModel, documents: list[dict[str, Any]], rate: int) -> None:
    """Send the ``documents`` that ``model`` lacks, ``rate`` per second. Stop if ``model`` is deleted."""
    stored_ids = {document.id for document in model.iter_documents(limit=10_000, max_text_length=0)}
    missing = [document for document in documents if document["id"] not in stored_ids]
    if not missing:
        print(f"{model.name} has every document. To feed it again, delete it and restart.", flush=True)
    for start in range(0, len(missing), rate):
        time.sleep(1)
        # A write would recreate a deleted model, or add to a user's model of the same name.
        if _fetch_seed(model) != _DEMO_SEED:
            return
        model.add_documents(missing[start : start + rate])


def load_demo(url: str, api_key: str | None, rate: int | None = None) -> None:
    """Load the models into the service at ``url``, and print example commands.

    With a ``rate``, most documents follow afterwards, at that many a second.
    """
    url_option = "" if url == DEFAULT_URL else f" --url {url}"
    lines = ["", f"The demo is ready. Open the dashboard at {url}/ or try:", ""]
    if api_key:
        lines.append("    # Each needs your key in EIGENSTREAM_API_KEY.")
    documents, imports = read_standard_library()
    # The example commands need the documents of these packages.
    first_documents = [
        document
        for index, document in enumerate(documents)
        if not rate or index < _FIRST_DOCUMENT_COUNT or document["package"] in ("shutil", "socket")
    ]
    contents = [
        (_DOCUMENTS, first_documents),
        (_WORDS, [*documents, _DELETABLE_SENTENCE]),
        (_IMPORTS, imports),
        (_SCRATCH, []),
    ]
    with Client(url, api_key=api_key or "") as client:
        claimed_names = set()
        for demo, records in contents:
            if not _claim_model(model := client.model(demo.name), demo):
                lines.append(
                    f"    # {demo.name} already exists with other settings, so the demo did not modify it."
                )
                continue
            claimed_names.add(demo.name)
            if records and model.convergence().state == "empty":
                _fill_model(model, demo, records)
            lines += [f"    eigenstream {command}{url_option}" for command in demo.commands]
        print(*lines, "", sep="\n", flush=True)
        if rate and _DOCUMENTS.name in claimed_names:
            _feed_documents(client.model(_DOCUMENTS.name), documents, rate)
