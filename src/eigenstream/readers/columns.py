"""Map a table's columns, or a JSON object's fields, to the fields of a record."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from eigenstream.errors import InvalidInputError
from eigenstream.readers.options import ReaderOptions

_RESERVED_FIELDS = ("id", "text", "tokens", "features")
_FLAG_FIELDS = ("learn", "index")
_MAX_LISTED_NAMES = 20


class ColumnSpec(NamedTuple):
    """A field of a record, and the name of the column that supplies it."""

    field: str
    name: str
    required: bool


def normalize_name(name: str) -> str:
    return " ".join(name.lower().split())


def list_column_specs(options: ReaderOptions) -> list[ColumnSpec]:
    if options.kind == "pairs":
        return [
            ColumnSpec("left", options.left_column or "left", True),
            ColumnSpec("right", options.right_column or "right", True),
            ColumnSpec("count", options.count_column or "count", bool(options.count_column)),
        ]
    specs = [ColumnSpec("text", name, True) for name in options.text_columns or ["text"]]
    if options.kind == "documents":
        specs.append(ColumnSpec("id", options.id_column or "id", bool(options.id_column)))
    return specs


def format_names(names: Collection[str]) -> str:
    listing = ", ".join(f"{name!r:.40}" for name in islice(names, _MAX_LISTED_NAMES))
    return f"{listing}, …" if len(names) > _MAX_LISTED_NAMES else listing


def describe_missing_column(spec: ColumnSpec, names: Collection[str]) -> str:
    # The listing may be truncated, so similar names come first.
    similar_names = (
        get_close_matches(normalize_name(spec.name), names) if len(names) > _MAX_LISTED_NAMES else []
    )
    names = dict.fromkeys(filter(None, [*similar_names, *names]))
    remedy = f"select the column with --{spec.field}-column"
    if spec.field in ("left", "right"):
        remedy = "select the columns with --left-column and --right-column"
    elif spec.field == "text" and {"left", "right"} <= set(map(normalize_name, names)):
        remedy = "for pairs, add --kind pairs"
    return f"column {spec.name!r} is not among {format_names(names)}; {remedy}"


def build_content(text: str, options: ReaderOptions) -> dict[str, Any]:
    return {"tokens": text.split()} if options.tokenized else {"text": text}


class ColumnMapping:
    """The columns that supply each field. Names match exactly, or else ignoring case and spacing."""

    def __init__(self, names: Sequence[str], options: ReaderOptions) -> None:
        self._options = options
        self.text_columns: list[str] = []
        self.field_columns: dict[str, str] = {}
        """The column of each field except ``text``, which can have several."""
        original_names = {normalize_name(name): name for name in reversed(names)}
        for spec in list_column_specs(options):
            name = spec.name if spec.name in names else original_names.get(normalize_name(spec.name))
            if name is None and spec.required:
                raise InvalidInputError(describe_missing_column(spec, names))
            if name is not None and spec.field == "text":
                self.text_columns.append(name)
            elif name is not None:
                self.field_columns[spec.field] = name
        self.mapped_columns = {*self.text_columns, *self.field_columns.values()}
        self.other_columns = [name for name in dict.fromkeys(names) if name not in self.mapped_columns]

    def describe_columns(self) -> str:
        parts = [f"text from {format_names(self.text_columns)}"] if self.text_columns else []
        parts += [f"{field} from {name!r}" for field, name in self.field_columns.items()]
        if self._options.kind == "documents" and "id" not in self.field_columns:
            parts.append("ids generated (see --id-column)")
        if self._options.kind == "pairs" and self.other_columns:
            hint = "" if "count" in self.field_columns else " (see --count-column)"
            parts.append(f"{format_names(self.other_columns)} not used{hint}")
        return "; ".join(parts)

    def build_record(self, row: dict[str, Any], *, is_table_row: bool) -> dict[str, Any]:
        """Return the record of ``row``, or raise ``ValueError`` if it lacks a field.

        With ``is_table_row``, all other columns are metadata, even one such as ``index``, which in a JSON
        object is an option of the document.
        """
        record = {field: row[name] for field, name in self.field_columns.items() if row.get(name) is not None}
        for field, name in self.field_columns.items():
            if field not in record and (
                is_table_row or field in ("left", "right") or self._options.id_column
            ):
                raise ValueError(f"the record has no value in {name!r}")
        if self._options.kind == "pairs":
            return record
        texts = []
        for name in self.text_columns:
            texts += [value] if isinstance(value := row.get(name), str) else _list_texts(name, value)
        if not texts:
            raise ValueError(f"the record has no text in {format_names(self.text_columns)}")
        record |= build_content("\n\n".join(texts), self._options)
        if self._options.kind != "documents":
            return record
        other_fields = {name: value for name, value in row.items() if name not in self.mapped_columns}
        if is_table_row:
            return record | {"metadata": other_fields}
        return record | move_to_metadata(other_fields, [*_RESERVED_FIELDS, *list_invalid_flags(other_fields)])


def _list_texts(name: str, value: Any) -> list[str]:
    """Return the strings of the column ``name``, which has a list if it is repeated."""
    texts = [text for text in (value if isinstance(value, list) else [value]) if text is not None]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{name!r} is {value!r:.40}, expected a string or a list of strings")
    return texts


def list_invalid_flags(fields: dict[str, Any]) -> list[str]:
    """Return the fields that have a flag's name but not a Boolean value, such as a row number ``index``."""
    return [name for name in _FLAG_FIELDS if name in fields and not isinstance(fields[name], bool)]


def move_to_metadata(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return ``fields`` with those that have one of ``names`` moved into its ``metadata``."""
    if not (moved_fields := {name: fields.pop(name) for name in names if name in fields}):
        return fields
    if not isinstance(metadata := fields.get("metadata") or {}, dict):
        raise ValueError(f"'metadata' is {metadata!r:.40}, expected an object")
    return fields | {"metadata": moved_fields | metadata}
