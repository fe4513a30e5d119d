"""Convert the values of a JSON file to records."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from eigenstream.errors import InvalidInputError
from eigenstream.readers.columns import (
    build_content,
    format_names,
    list_column_specs,
    list_invalid_flags,
    move_to_metadata,
    normalize_name,
)
from eigenstream.readers.dates import parse_date
from eigenstream.readers.nested_fields import FieldPath, NestedMapping, get_value, list_paths
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage
from eigenstream.readers.sources import InputFile
from eigenstream.readers.type_inference import parse_number
from eigenstream.schemas.kinds import KIND_SPECS

SAMPLE_SIZE = 20
"""How many values the conversion is inferred from."""
_PAIR_FIELDS = ("left", "right", "count")


class RecordConverter:
    """The conversion of a file's JSON values to records, inferred from a ``sample`` of the first values."""

    def __init__(self, source: InputFile, options: ReaderOptions, sample: Sequence[ReaderItem]) -> None:
        self._source, self._options = source, options
        self._mapping: NestedMapping | None = None
        self._envelope_path: FieldPath | None = None
        notes = []
        objects = [item[1] for item in sample if isinstance(item[1], dict)]
        if objects and not _matches_api_schema(_list_names(objects), options):
            self._envelope_path = _find_envelope_path(objects, options)
        if self._envelope_path:
            notes.append(f"records from the list {'.'.join(self._envelope_path)!r}")
            objects = _sample_list(objects, self._envelope_path)
        names = _list_names(objects)
        id_like_names = [name for name in names if normalize_name(name).endswith("_id")]
        if objects and not _matches_api_schema(names, options):
            self._mapping = NestedMapping(list_paths(objects), options)
            notes.append(self._mapping.describe_columns())
        elif options.kind == "documents" and "id" not in names and id_like_names:
            notes.append(
                f"ids generated, and {format_names(id_like_names)} stored as metadata (see --id-column)"
            )
        flag_names = dict.fromkeys(chain.from_iterable(map(list_invalid_flags, objects)))
        if options.kind == "documents" and flag_names:
            notes.append(f"{format_names(flag_names)} stored as metadata unless true or false")
        string_fields = _sample_string_fields(objects, options)
        if number_names := [
            name
            for name, texts in string_fields.items()
            if None not in (parse_number(text, ".") for text in texts)
        ]:
            notes.append(f"the numbers in {format_names(number_names)} are quoted, so are stored as strings")
        date_names = [name for name, texts in string_fields.items() if _needs_date_conversion(texts)]
        self._date_names = date_names if options.date_order else []
        if date_names:
            remedy = "add --date-order dmy or --date-order mdy to convert them"
            outcome = "converted to ISO 8601" if options.date_order else f"stored as typed; {remedy}"
            notes.append(f"the dates in {format_names(date_names)} are {outcome}")
        self.notes = [ReaderMessage(source.name, None, "; ".join(notes), "note")] if notes else []
        self._is_identity = bool(objects) and not (self._mapping or self._envelope_path or self._date_names)

    def convert_items(
        self, items: Iterable[ReaderItem], allows_verbatim: bool = False
    ) -> Iterator[ReaderItem]:
        """Yield the records of ``items``. With ``allows_verbatim``, an unchanged one retains its JSON."""
        is_verbatim = allows_verbatim and self._is_identity
        for item in items:
            if isinstance(item, ReaderMessage) or (is_verbatim and not self._has_invalid_flags(item[1])):
                yield item
                continue
            elements = self._envelope_path and get_value(item[1], self._envelope_path)
            for value in elements if isinstance(elements, list) else [item[1]]:
                try:
                    yield item[0], self._build_record(value)
                except ValueError as error:
                    yield ReaderMessage(self._source.name, item[0], str(error))

    def _has_invalid_flags(self, value: Any) -> bool:
        may_have_flags = isinstance(value, dict) and ("index" in value or "learn" in value)
        return may_have_flags and self._options.kind == "documents" and bool(list_invalid_flags(value))

    def _convert_dates(self, fields: dict[str, Any]) -> None:
        for name in self._date_names:
            if (order := self._options.date_order) and isinstance(text := fields.get(name), str) and text:
                if (converted := parse_date(text, order)) is None:
                    raise ValueError(f"{name!r} is {text!r:.60}, expected a date with --date-order {order}")
                fields[name] = converted

    def _build_record(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            self._convert_dates(value)
            if self._mapping:
                return self._mapping.build_record(value, is_table_row=False)
            return (
                move_to_metadata(value, list_invalid_flags(value))
                if self._has_invalid_flags(value)
                else value
            )
        if self._options.kind == "pairs" and isinstance(value, list) and len(value) in (2, 3):
            return dict(zip(_PAIR_FIELDS, value, strict=False))
        if self._options.kind != "pairs" and isinstance(value, str | list):
            return build_content(value, self._options) if isinstance(value, str) else {"tokens": value}
        raise ValueError(f"the record is {json.dumps(value):.40}, expected an object")


def _list_names(objects: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _sample_string_fields(objects: list[dict[str, Any]], options: ReaderOptions) -> dict[str, list[str]]:
    """Return the values of each metadata field that has only strings, unless --string-column names it."""
    if options.kind != "documents":
        return {}
    column_names = [*(spec.name for spec in list_column_specs(options)), *options.string_columns]
    excluded_names = set(map(normalize_name, column_names))
    samples = {
        name: [fields[name] for fields in objects if fields.get(name)] for name in _list_names(objects)
    }
    return {
        name: values
        for name, values in samples.items()
        if set(map(type, values)) == {str} and normalize_name(name) not in excluded_names
    }


def _needs_date_conversion(texts: list[str]) -> bool:
    are_dates = all(parse_date(text, "dmy") or parse_date(text, "mdy") for text in texts)
    return are_dates and any(text[4:5] != "-" for text in texts)


def _sample_list(objects: list[dict[str, Any]], path: FieldPath) -> list[dict[str, Any]]:
    """Return the first objects in the lists that ``objects`` have at ``path``."""
    lists = (value for parent in objects if isinstance(value := get_value(parent, path), list))
    return [value for value in islice(chain.from_iterable(lists), SAMPLE_SIZE) if isinstance(value, dict)]


def _find_envelope_path(objects: list[dict[str, Any]], options: ReaderOptions) -> FieldPath | None:
    """Return the path of the records, if ``objects`` are API responses such as ``{"data": [...]}``."""
    first_column = normalize_name(list_column_specs(options)[0].name)

    def has_first_column(candidates: list[dict[str, Any]]) -> bool:
        return first_column in map(normalize_name, list_paths(candidates))

    if has_first_column(objects):
        return None
    samples = {
        path: sample for path in list_paths(objects).values() if (sample := _sample_list(objects, path))
    }
    paths = [path for path, sample in samples.items() if has_first_column(sample)]
    if len(paths) > 1:
        raise InvalidInputError(
            f"the records could be in any of the lists {format_names(['.'.join(path) for path in paths])}; "
            "extract one, as with jq"
        )
    # Without a match, the error for a single envelope lists the fields of its first list.
    return next(iter(paths or (samples if len(objects) == 1 else ())), None)


def _matches_api_schema(names: list[str], options: ReaderOptions) -> bool:
    """Return whether objects with the fields ``names`` are already the records that ``options`` select."""
    specs = list_column_specs(options)
    if options.tokenized or any(spec.name != spec.field for spec in specs) or len(options.text_columns) > 1:
        return False
    if options.kind == "pairs":
        return {spec.name for spec in specs if spec.required} <= set(names) <= set(_PAIR_FIELDS)
    if "text" not in KIND_SPECS[options.kind].record_class.model_fields:
        # No column option applies to such a record, so the service validates it as it is.
        return True
    needs_id = options.id_column or (options.kind == "documents" and "id" in map(normalize_name, names))
    return not {"text", "tokens", "features"}.isdisjoint(names) and ("id" in names or not needs_id)
