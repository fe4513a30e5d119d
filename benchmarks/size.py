"""Compare the size on disk of a documents model with that of a tantivy index of the same texts."""

import tempfile
from pathlib import Path

import tantivy

from benchmarks.results import Comparison
from benchmarks.server import load_model, start_service
from eigenstream.storage.store import Store
from harness.processes import wait_until


def _measure_megabytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def _has_only_current_parts(service, api):
    """Return whether the worker has deleted the parts that the refinement replaced."""
    manifest = Store(service.data_dir).get_version_store(api.name).get_latest_manifest()
    directory = service.data_dir / "models" / api.name / "parts"
    return {path.name for path in directory.iterdir()} == set(manifest.parts.values())


def _measure_service(corpus):
    """Return the size of the whole data directory, including the log."""
    with start_service() as (service, _):
        api, _ = load_model(service, corpus.ndjson)
        wait_until(lambda: _has_only_current_parts(service, api))
        return _measure_megabytes(service.data_dir)


def _measure_tantivy(corpus):
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", stored=True, tokenizer_name="en_stem", index_option="freq")
    with tempfile.TemporaryDirectory() as directory:
        writer = tantivy.Index(builder.build(), directory).writer()
        for text in corpus.texts:
            writer.add_document(tantivy.Document(text=text))
        writer.commit()
        writer.wait_merging_threads()
        return _measure_megabytes(Path(directory))


def compare_sizes(corpus):
    sizes = _measure_service(corpus), _measure_tantivy(corpus)
    yield Comparison("Size on disk, with the texts", "tantivy", *sizes, format_cost="{:,.1f} MB".format)


JOBS = {"size": compare_sizes}
