"""Convert the records of a write, and the inputs of a query, to the JSON objects of the HTTP API."""

from collections.abc import Iterable, Mapping
from typing import Any

from eigenstream.conversion import tables
from eigenstream.conversion.values import is_missing, to_json_value
from eigenstream.errors import InvalidInputError

_CONTENT_FIELDS = ("text", "tokens", "features")
_PAIR_FIELDS = ("left", "right", "count")


def _create_column_error(table: tables.Table, expected: str, param: str) -> InvalidInputError:
    return InvalidInputError(
        f"{param} has the columns {', '.join(table.columns):.200}; rename or select them so that it has "
        f"{expected}",
        param=param,
    )


def _iter_frame_pairs(table: tables.Table, param: str) -> Iterable[Any]:
    if {"left", "right"} <= set(table.columns):
        return table.iter_records()
    # A third column is as likely to be a timestamp as a count, so only two are taken by position.
    if len(table.columns) == 2 and not set(table.columns) & set(_PAIR_FIELDS):
        return table._replace(columns=["left", "right"]).iter_records()
    raise _create_column_error(table, "left, right and optionally count", param)


def _select_text_column(array: Any, param: str) -> Any:
    """Return the only column of a NumPy ``array`` of texts. Cells of a wider row would be read as tokens."""
    if array.dtype.names or array.shape[1] != 1:
        raise InvalidInputError(
            f"{param} is an array with several columns that are not all numbers; pass a data frame, one "
            "column of texts, or tokens as lists",
            param=param,
        )
    return array[:, 0]


def iter_records(records: Any, is_pairs: bool, param: str = "records") -> Iterable[Any]:
    """Return the records of an iterable, a data frame or a matrix, for ``convert_record``."""
    if isinstance(records, str | bytes | Mapping):
        # These types are iterable, but yield characters or field names.
        raise InvalidInputError(
            f"{param} is a {type(records).__name__}; put one record in a list", param=param
        )
    if table := tables.read_frame(records, param):
        if is_pairs:
            return _iter_frame_pairs(table, param)
        if not set(table.columns) & set(_CONTENT_FIELDS):
            raise _create_column_error(table, "text, tokens or features", param)
        return table.iter_records()
    if tables.is_sparse(records):
        if is_pairs:
            return tables.iter_sparse_entries(records)
        return ({"features": features} for features in tables.iter_sparse_features(records))
    if not is_pairs and tables.is_text_array(records):
        return _select_text_column(records, param)
    # The rows of a ``numpy.matrix``, which ``todense`` returns, would still have two dimensions.
    return records.getA() if hasattr(type(records), "getA") else records


def _restore_integer(value: Any) -> Any:
    """Return an integral float as an integer. pandas stores integers as floats beside a missing value."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _name_pair_fields(record: Any) -> Any:
    # A set has no left and right element. Validation rejects any value that is passed through unchanged.
    if not isinstance(record, tuple):
        if not isinstance(record, Iterable) or isinstance(record, set | frozenset | bytes):
            return record
        record = tuple(record)
    if len(record) not in (2, 3):
        return record
    fields = {"left": record[0], "right": record[1]}
    return fields if len(record) == 2 or record[2] is None else fields | {"count": record[2]}


def _name_content_field(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple) and any(isinstance(value, str) and " " in value for value in record):
        raise InvalidInputError(
            f'{record!r:.80} looks like a row; send {{"id": …, "text": …}}, or tokens as a list',
            param="records",
        )
    if tables.is_numeric_vector(record):
        return {"features": tables.vector_to_features(record)}
    return {} if is_missing(record) else {"tokens": record}


def convert_record(record: Any, is_pairs: bool) -> Any:
    """Return ``record`` as a JSON object. Raise ``ValueError`` if JSON cannot represent it."""
    if isinstance(record, str):
        return {"text": str(record)}
    if type(record) is not dict and (type(record) is tuple or not isinstance(record, Mapping)):
        record = _name_pair_fields(record) if is_pairs else _name_content_field(record)
    fields = to_json_value(record)
    if isinstance(fields, dict):
        for name in ("left", "right") if is_pairs else ("id",):
            if type(fields.get(name)) is float:
                fields[name] = _restore_integer(fields[name])
    return fields


def convert_input(value: Any) -> Any:
    """Return one input of a query: a text or symbol, or a mapping. A missing value is an empty text."""
    if isinstance(value, str | int):
        return value
    if tables.is_numeric_vector(value):
        value = {"features": tables.vector_to_features(value)}
    try:
        converted = to_json_value(value)
    except ValueError as error:
        raise InvalidInputError(str(error)) from error
    if isinstance(converted, list):
        return {"tokens": converted}
    return "" if converted is None else _restore_integer(converted)


def _iter_frame_inputs(table: tables.Table, param: str) -> Iterable[Any]:
    """Return the column of ``table`` that a query reads. Any other is metadata."""
    names = [name for name in (*_CONTENT_FIELDS, "id") if name in table.columns]
    if not names and len(table.columns) != 1:
        raise _create_column_error(table, "text, tokens, features or id, or only one column", param)
    name = (names or table.columns)[0]
    values = (record.get(name) for record in table.iter_records())
    if name not in ("features", "id"):
        return values
    return (None if value is None else {name: _restore_integer(value)} for value in values)


def convert_inputs(values: Any, param: str = "inputs") -> list[Any]:
    """Return one input for each item or row of ``values``. A single string or mapping is one input."""
    if isinstance(values, str | Mapping):
        return [convert_input(values)]
    table = tables.read_frame(values, param)
    return list(
        map(convert_input, _iter_frame_inputs(table, param) if table else iter_records(values, False, param))
    )


def convert_pair_inputs(pairs: Any) -> list[dict[str, Any]]:
    """Return the ``left`` and ``right`` of each tuple in ``pairs``, or of each row of a data frame."""
    if table := tables.read_frame(pairs, "pairs"):
        pairs = ((row.get("left"), row.get("right")) for row in _iter_frame_pairs(table, "pairs"))
    return [{"left": _restore_integer(left), "right": _restore_integer(right)} for left, right in pairs]
