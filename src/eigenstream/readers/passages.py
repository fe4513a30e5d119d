"""Split a document into passages, at its headings and then between its paragraphs.

The id of the first passage is the file's path. That of another is the path, ``#`` and its section's anchor,
with a number if the section has several passages. So an edit changes no id outside its own section.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from eigenstream.readers.columns import build_content
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem
from eigenstream.readers.sources import STANDARD_INPUT, InputFile

DEFAULT_CHUNK_SIZE = 2000
MAX_WHOLE_TEXT_LENGTH = 10_000
"""Without --chunk-size, a plain text file up to this length is one document, such as a message or article."""
_MAX_HEADING_LENGTH = 200
_MAX_ANCHOR_LENGTH = 80
_SEPARATOR = "\n\n"
_BREAK_PATTERNS = [
    re.compile(pattern, re.DOTALL) for pattern in (r".*\n\s*\n", r".*(?:[.!?]\s|[。！？])", r".*\n", r".*\s")
]
"""The text up to the last paragraph, sentence, line and word boundary, in order of preference."""


class TextBlock(NamedTuple):
    """A heading, or consecutive text of a document."""

    text: str
    is_heading: bool = False
    anchor: str | None = None
    """The URL fragment of a heading, if the document defines one."""
    page: int | None = None


class _Section(NamedTuple):
    text: str
    heading: TextBlock | None
    page: int | None


def _find_break(text: str, start: int, max_length: int) -> int:
    """Return the end of the passage at ``start``. The last two passages have about the same length."""
    remaining_length = len(text) - start
    if remaining_length <= max_length:
        return len(text)
    length = min(max_length, remaining_length * 2 // 3 + 1)
    for pattern in _BREAK_PATTERNS:
        if match := pattern.match(text, start + length // 2, start + length):
            return match.end()
    return start + length


def split_text(text: str, max_length: int) -> Iterator[str]:
    """Yield all of ``text`` in passages of at most ``max_length`` characters, without surrounding space."""
    start = 0
    while start < len(text):
        stop = _find_break(text, start, max_length)
        if passage := text[start:stop].strip():
            yield passage
        start = stop


def _iter_sections(blocks: Iterable[TextBlock]) -> Iterator[_Section]:
    """Start a section at each page, and at each heading that does not directly follow another."""
    heading = None
    for page, page_blocks in groupby(blocks, lambda block: block.page):
        texts: list[str] = []
        has_body = False
        for block in page_blocks:
            if block.is_heading and has_body:
                yield _Section(_SEPARATOR.join(texts), heading, page)
                texts = []
            heading = block if block.is_heading else heading
            has_body = not block.is_heading
            texts.append(block.text)
        yield _Section(_SEPARATOR.join(texts), heading, page)


def _get_anchor(section: _Section) -> str:
    if section.page or not section.heading:
        return f"page={section.page}" if section.page else ""
    # This is the anchor that most renderers of Markdown give a heading.
    slug = re.sub(r"[^\w -]", "", section.heading.text.lower()).replace(" ", "-")
    return (section.heading.anchor or slug)[:_MAX_ANCHOR_LENGTH]


def _build_metadata(source: InputFile, section: _Section) -> dict[str, Any]:
    heading = section.heading and " ".join(section.heading.text.split())[:_MAX_HEADING_LENGTH]
    path = None if source.path == STANDARD_INPUT else source.id
    metadata = {"path": path, "heading": heading, "page": section.page}
    return {name: value for name, value in metadata.items() if value}


def iter_passages(
    source: InputFile, blocks: Iterable[TextBlock], options: ReaderOptions, whole_text: str | None = None
) -> Iterator[ReaderItem]:
    """Yield the records of the document ``blocks``. For a language model, each block is one.

    ``whole_text`` is the source of a plain text file, which is the record's text if the file is not split.
    """
    blocks = [block for block in blocks if block.text and not block.text.isspace()]
    if options.kind != "documents":
        yield from ((1, build_content(block.text, options)) for block in blocks)
        return
    if not blocks:
        return
    chunk_size = options.chunk_size or DEFAULT_CHUNK_SIZE
    max_whole_length = MAX_WHOLE_TEXT_LENGTH if whole_text and not options.chunk_size else chunk_size
    whole_text = whole_text or _SEPARATOR.join(block.text for block in blocks)
    if options.chunk_size == 0 or len(whole_text) <= max_whole_length:
        first_heading = next((block for block in blocks if block.is_heading), None)
        sections: Iterable[_Section] = [_Section(whole_text, first_heading, None)]
        chunk_size = len(whole_text)
    else:
        sections = _iter_sections(blocks)
    anchor_counts = Counter[str]()
    for section in sections:
        anchor = _get_anchor(section).replace("~", "-")
        metadata = {} if options.chunk_size == 0 else {"metadata": _build_metadata(source, section)}
        for text in split_text(section.text, chunk_size):
            is_first = not anchor_counts
            anchor_counts[anchor] += 1
            number = f"~{anchor_counts[anchor]}" if anchor_counts[anchor] > 1 else ""
            passage_id = source.id if is_first else f"{source.id}#{anchor}{number}"
            id_field = {} if source.path == STANDARD_INPUT else {"id": passage_id}
            yield 1, id_field | build_content(text, options) | metadata
