"""Find the input files that paths name or contain."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pathspec import PathSpec

from eigenstream.errors import InvalidInputError
from eigenstream.readers.sources import STANDARD_INPUT, InputDirectory, InputFile

_SITE_MARKERS = ("searchindex.js", "sitemap.xml", "doxygen.css")
"""Files that Sphinx, mdBook, MkDocs, Hugo, Docusaurus or Doxygen writes beside a site's ``index.html``."""
_SITE_PAGES = ("*.html", "*.htm", "*.html.gz", "*.pdf", "*.docx")


def _to_gitignore_line(glob: str) -> str:
    """Escape ``#``, which starts a comment, anchor ``./a``, and let ``a/*`` match files at any depth."""
    line = re.sub(r"^\./", "/", glob.lower()).replace("#", r"\#")
    return f"{line}*" if line.endswith("/*") else line


@cache
def _compile_globs(*globs: str) -> PathSpec[Any]:
    try:
        return PathSpec.from_lines("gitignore", map(_to_gitignore_line, globs))
    except (ValueError, re.error) as error:
        raise InvalidInputError(f"--include or --exclude has an invalid glob: {error}") from error


def _match_any(globs: Iterable[str], relative_path: str) -> bool:
    """Return whether any of ``globs`` matches ``relative_path``, which for a directory ends in a slash."""
    return _compile_globs(*globs).match_file(relative_path.lower())


class FileSelection(NamedTuple):
    """The globs that select the files of a directory. As in .gitignore, a bare name matches at any depth."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    detects_sites: bool = True
    """Whether, without ``include``, only the pages of a generated website are selected."""

    def contains_file(self, relative_path: PurePath) -> bool:
        path = relative_path.as_posix()
        return (not self.include or _match_any(self.include, path)) and not _match_any(self.exclude, path)


def _raise_error(error: OSError) -> None:
    raise error


def _walk_directory(directory: Path, encoding: str | None, selection: FileSelection) -> Iterator[InputFile]:
    """Yield the files in sorted order, omitting hidden entries and office applications' lock files."""
    root = InputDirectory(directory, os.fsencode(directory.resolve()))
    site_directories: list[Path] = []
    for parent, subdirectories, file_names in os.walk(directory, onerror=_raise_error):
        relative_parent = Path(parent).relative_to(directory)
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if name[0] != "."
            and name != "__MACOSX"
            and not _match_any(selection.exclude, f"{(relative_parent / name).as_posix()}/")
        )
        if selection.detects_sites and "index.html" in file_names and set(_SITE_MARKERS) & set(file_names):
            site_directories.append(relative_parent)
        in_site = any(map(relative_parent.is_relative_to, site_directories))
        local_selection = selection._replace(include=selection.include or (_SITE_PAGES if in_site else ()))
        for name in sorted(file_names):
            is_hidden = name.startswith((".", "~$")) or name.lower() in ("desktop.ini", "thumbs.db")
            is_selected = not is_hidden and local_selection.contains_file(relative_parent / name)
            if is_selected and (path := Path(parent, name)).is_file():
                yield InputFile(path, encoding, root, in_site=in_site)


def _list_sources(path: Path, encoding: str | None, selection: FileSelection) -> Iterable[InputFile]:
    if path == STANDARD_INPUT:
        return [InputFile(path, encoding)]
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist; give a file, a directory, or - for standard input")
    return _walk_directory(path, encoding, selection) if path.is_dir() else [InputFile(path, encoding)]


@contextmanager
def open_sources(
    paths: Iterable[Path], encoding: str | None, selection: FileSelection | None = None
) -> Iterator[list[InputFile]]:
    """List each file once, however many of ``paths`` lead to it, and close them all on exit."""
    try:
        # Unlike codecs.lookup, this also rejects a codec that does not produce text, such as hex.
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError as error:
        raise InvalidInputError(f"--encoding {encoding!r} is not known; try cp1252 or utf-16") from error
    sources: dict[bytes | Path, InputFile] = {}
    for path in paths:
        for source in _list_sources(path, encoding, selection or FileSelection()):
            sources.setdefault(source.key or source.path, source)
    try:
        yield list(sources.values())
    finally:
        for source in sources.values():
            source.close()
