"""Export an archive of a model, or of what is intact in a corrupt one."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from eigenstream import integrity
from eigenstream.app.catalog import Catalog
from eigenstream.errors import CorruptionError, ReindexingError, UnreadableModelError
from eigenstream.models.base import Model
from eigenstream.models.parts import PersistPart
from eigenstream.storage import archive
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.scratch import spill_part


class ExportedArchive(NamedTuple):
    manifest: Manifest
    chunks: Iterator[bytes]
    omitted_document_count: int


def _salvage_model(catalog: Catalog, name: str, persist_part: PersistPart) -> tuple[Manifest, Model, int]:
    """Rebuild ``name`` from its intact data. The last value returned is the number of documents lost."""
    source, manifest = catalog.reader.find_source(name)
    # Other parts too may have become corrupt since this process verified them.
    for file in manifest.parts.values():
        source.parts.is_intact(file, force=True)
    model = integrity.rebuild_model(source, manifest, persist_part, allow_data_loss=True)
    if model.settings.kind == "documents" and model.settings.stores_data and manifest.scalar_state:
        return manifest, model, manifest.scalar_state["corpus"]["held"] - int(model.observations)
    return manifest, model, 0


def export_archive(catalog: Catalog, name: str) -> ExportedArchive:
    """Export the model or snapshot ``name`` without any removed text, even if its files still have some."""
    persist_part = partial(spill_part, catalog.store.data_dir)
    try:
        version = catalog.get_version(name)
        catalog.reader.validate_mapped_parts(version)
        manifest, model, omitted_count = version.manifest, version.model, 0
    except (CorruptionError, ReindexingError, UnreadableModelError):
        manifest, model, omitted_count = _salvage_model(catalog, name, persist_part)
    scalar_state, parts = model.erase_removed(persist_part).to_state() if manifest.scalar_state else ({}, {})
    return ExportedArchive(manifest, archive.write_archive(manifest, scalar_state, parts), omitted_count)
