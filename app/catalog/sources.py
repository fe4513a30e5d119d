"""The position of a source of writes in one model, with and without the backlog."""

from eigenstream.app.catalog import Catalog
from eigenstream.app.catalog.backlog import BacklogChunks, scan_backlog
from eigenstream.schemas.reports import BatchPosition, SourceProgress
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.source_positions import SourcePosition, SourcePositions, advance_positions


def _to_response(position: SourcePosition | None) -> BatchPosition | None:
    return BatchPosition(batch=position.batch, records=position.record_count) if position else None


def get_source_progress(catalog: Catalog, name: str, source: str) -> SourceProgress:
    def build_progress(manifest: Manifest, chunks: BacklogChunks) -> SourceProgress:
        accepted_positions: SourcePositions = manifest.source_positions
        offset = manifest.offset
        for entries in chunks:
            accepted_positions, offset = advance_positions(accepted_positions, entries), entries[-1].stop
        return SourceProgress(
            applied=_to_response(manifest.source_positions.get(source)),
            accepted=_to_response(accepted_positions.get(source)),
            offset=offset,
        )

    return scan_backlog(catalog, name, build_progress)
