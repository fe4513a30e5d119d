"""Select the fields of nested objects by dotted paths, such as ``fields.summary``."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from eigenstream.readers.columns import ColumnMapping
from eigenstream.readers.options import ReaderOptions

FieldPath = tuple[str, ...]

_MAX_PATH_LENGTH = 10


def list_paths(objects: Iterable[dict[str, Any]]) -> dict[str, FieldPath]:
    """Return the path of each field by its dotted name. A shorter path comes first and takes precedence."""
    paths: dict[str, FieldPath] = {}
    queue = deque[tuple[FieldPath, dict[str, Any]]](((), fields) for fields in objects)
    while queue:
        parent_path, fields = queue.popleft()
        for name, value in fields.items():
            path = (*parent_path, name)
            paths.setdefault(".".join(path), path)
            if isinstance(value, dict) and len(path) < _MAX_PATH_LENGTH:
                queue.append((path, value))
    return paths


def get_value(value: Any, path: FieldPath) -> Any:
    """Return the field of ``value`` at ``path``, or None if it has none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


class NestedMapping(ColumnMapping):
    """A mapping whose columns are the dotted names of ``paths``."""

    def __init__(self, paths: dict[str, FieldPath], options: ReaderOptions) -> None:
        super().__init__(list(paths), options)
        self.other_columns = [name for name in self.other_columns if len(paths[name]) == 1]
        self._nested_paths = {name: paths[name] for name in self.mapped_columns if len(paths[name]) > 1}

    def build_record(self, row: dict[str, Any], *, is_table_row: bool) -> dict[str, Any]:
        """Remove the selected fields from their parents in ``row``, so that metadata does not repeat them."""
        for name, path in self._nested_paths.items():
            if isinstance(parent := get_value(row, path[:-1]), dict):
                row[name] = parent.pop(path[-1], None)
        return super().build_record(row, is_table_row=is_table_row)
