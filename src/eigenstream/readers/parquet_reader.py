"""Read Parquet one batch of rows at a time. Columns retain their types."""

import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow
from pyarrow import parquet

from eigenstream.readers.columns import normalize_name
from eigenstream.readers.nested_fields import FieldPath, NestedMapping
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage
from eigenstream.readers.sources import InputFile

PARSER_ERRORS = (pyarrow.ArrowException, OverflowError)
_BATCH_SIZE = 1024


def _iter_paths(fields: Any, parent_path: FieldPath = ()) -> Iterator[FieldPath]:
    for field in fields:
        yield (path := (*parent_path, field.name if parent_path else normalize_name(field.name)))
        if pyarrow.types.is_struct(field.type):
            yield from _iter_paths(field.type, path)


def _truncate_nanoseconds(data_type: Any) -> Any:
    """Return ``data_type`` in microseconds, the resolution of ``datetime``."""
    if pyarrow.types.is_timestamp(data_type):
        return pyarrow.timestamp("us", data_type.tz)
    if pyarrow.types.is_duration(data_type):
        return pyarrow.duration("us")
    if pyarrow.types.is_struct(data_type):
        return pyarrow.struct([field.with_type(_truncate_nanoseconds(field.type)) for field in data_type])
    if pyarrow.types.is_list(data_type) or pyarrow.types.is_large_list(data_type):
        return pyarrow.large_list(_truncate_nanoseconds(data_type.value_type))
    return pyarrow.time64("us") if pyarrow.types.is_time64(data_type) else data_type


def _convert_value(value: Any) -> Any:
    """Return ``value`` as a JSON value, or None if it is missing."""
    match value:
        case float() | Decimal():
            # pandas stores an integer column with missing values as floats, and an id cannot be a float.
            return None if not math.isfinite(value) else int(value) if value == int(value) else float(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            # Old writers store text without marking it as such. Other binary data has no JSON form.
            text = value.decode(errors="replace")
            return None if "\ufffd" in text else text
        case list() | tuple():
            return list(map(_convert_value, value))
        case dict():
            fields = ((name, _convert_value(field)) for name, field in value.items())
            return {name: field for name, field in fields if field is not None}
    return value


def read_items(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    """Yield the record of each row. Line numbers are row numbers."""
    with source.open_seekable() as content, parquet.ParquetFile(content) as file:
        schema = file.schema_arrow
        mapping = NestedMapping({".".join(path): path for path in _iter_paths(schema)}, options)
        yield ReaderMessage(source.name, None, mapping.describe_columns(), "note")
        target_schema = pyarrow.schema(
            [field.with_type(_truncate_nanoseconds(field.type)) for field in schema]
        )
        names = list(map(normalize_name, schema.names))
        rows = (
            row
            for batch in file.iter_batches(_BATCH_SIZE)
            for row in batch.cast(target_schema, safe=False)
            .rename_columns(names)
            .to_pylist(maps_as_pydicts="lossy")
        )
        for row_number, row in enumerate(rows, 1):
            try:
                yield row_number, mapping.build_record(_convert_value(row), is_table_row=True)
            except ValueError as error:
                yield ReaderMessage(source.name, row_number, str(error))
