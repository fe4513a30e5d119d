"""Data that every machine has: the docstrings and the imports of the standard library."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from eigenstream.errors import EigenstreamError

_EXCLUDED_MODULES = {"encodings", "idlelib", "lib2to3", "pydoc_data", "test", "turtledemo"}
_MIN_WORD_COUNT = 8
_CODE_OR_TABLE = re.compile(r">>>|\s{3}\S+\s{3}|[-=]{4}")


class DemoRecords(NamedTuple):
    documents: list[dict[str, Any]]
    """In the order of their modules' names."""
    imports: list[dict[str, Any]]
    """For each module, a record of pairs with the packages that it imports."""


def _iter_public_modules() -> Iterator[tuple[str, Path]]:
    root = Path(sysconfig.get_path("stdlib"))
    for name in sorted(sys.stdlib_module_names - _EXCLUDED_MODULES):
        for file in [*root.glob(f"{name}.py"), *sorted(root.glob(f"{name}/**/*.py"))]:
            parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
            if not any(part.startswith(("_", "test")) for part in parts):
                yield ".".join(parts), file


def _iter_docstrings(
    name: str, node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and docstring prose of ``node`` and of its public members."""
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    prose = (" ".join(paragraph.split()) for paragraph in paragraphs if not _CODE_OR_TABLE.search(paragraph))
    yield name, "\n\n".join(prose)
    for child in node.body if isinstance(node, ast.Module | ast.ClassDef) else ():
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and child.name[0] != "_":
            yield from _iter_docstrings(f"{name}.{child.name}", child)


def _list_imported_packages(tree: ast.Module) -> list[str]:
    names = [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level]
    names += [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    return sorted({name.partition(".")[0] for name in names if not name.startswith("_")})


def read_standard_library() -> DemoRecords:
    """Parse the modules, because importing would execute them."""
    documents, imports = {}, []
    for module, file in _iter_public_modules():
        tree = ast.parse(file.read_bytes())
        for name, text in _iter_docstrings(module, tree):
            if len(text.split()) >= _MIN_WORD_COUNT:
                documents[name] = {"id": name, "text": text, "package": module.partition(".")[0]}
        if packages := _list_imported_packages(tree):
            imports.append({"left": module, "right": packages})
    if not documents:
        raise EigenstreamError("this Python has no source files to take docstrings from; run without --demo")
    return DemoRecords(list(documents.values()), imports)
