"""Create a model from an archive."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.version_cache import ModelVersion
from eigenstream.models import registry
from eigenstream.models.parts import Part
from eigenstream.storage import archive
from eigenstream.storage.manifest import Manifest, generate_token
from eigenstream.storage.scratch import spill_part

_MALFORMED_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def read_archive(
    name: str, source: IO[bytes], scratch_directory: Path
) -> tuple[ModelVersion, Mapping[str, Part]]:
    """Return the validated model in ``source`` with a draft manifest for ``name``, and its parts."""
    index, parts = archive.read_archive(source, scratch_directory)
    try:
        model = registry.restore_and_validate(index.settings, index.scalar_state, parts)
    except _MALFORMED_ERRORS as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise archive.create_invalid_archive_error(f"its model is not sound ({reason!a:.200})") from error
    settings, scalar_state = model.settings.model_dump(), index.scalar_state
    registry.validate_analyzer(settings, scalar_state)
    if model.needs_reindex:
        # No earlier version could serve meanwhile, and this one would miss the terms that have changed.
        persist_part = partial(spill_part, scratch_directory)
        model = model.apply_refinement(model.compute_refinement(persist_part), persist_part)
        new_scalar_state, new_parts = model.to_state()
        scalar_state, parts = dict(new_scalar_state), dict(new_parts)
    draft = Manifest(
        name=name,
        version=0,
        lineage=index.lineage or generate_token(),
        source_positions=index.source_positions,
        settings=settings,
        scalar_state=scalar_state,
        settled=model.is_settled,
    )
    return ModelVersion(draft, model, mapped_parts={}), parts


def import_archive(catalog: Catalog, name: str, body: io.RawIOBase) -> ModelVersion:
    """Create the model ``name``. Nothing is stored until all of ``body`` has been read and validated."""
    catalog.writer.validate_name_available(name)
    draft, parts = read_archive(name, io.BufferedReader(body), catalog.store.data_dir)
    catalog.writer.install_model(draft.manifest, parts)
    return catalog.get_version(name)
