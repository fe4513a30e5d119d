"""Run the readers without a service."""

from eigenstream import readers
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import RecordChunk


def read_sources(sources, **options):
    """Return the chunks and the messages of ``sources``."""
    items = [item for source in sources for item in readers.read_records(source, ReaderOptions(**options))]
    chunks = [item for item in items if isinstance(item, RecordChunk)]
    return chunks, [item for item in items if not isinstance(item, RecordChunk)]


def drop_line_numbers(records):
    return [record for _, record in records]
