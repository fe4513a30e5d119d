"""Read plain text as a document, or as one record per paragraph or per line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from typing import Any

from eigenstream.errors import InvalidInputError, TooLargeError
from eigenstream.readers.columns import build_content
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.passages import TextBlock, iter_passages
from eigenstream.readers.records import INVALID_ENCODING_MESSAGE, ReaderItem, ReaderMessage
from eigenstream.readers.sources import DOS_EOF, InputFile
from eigenstream.readers.type_inference import parse_number
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS
from eigenstream.streams import BOM

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


def _limit_length(texts: Iterable[str], subject: str, remedy: str) -> Iterator[str]:
    """Yield ``texts``, or raise ``TooLargeError`` once they exceed the length of one record."""
    length = 0
    for text in texts:
        if (length := length + len(text)) > MAX_RECORD_CHARACTERS:
            raise TooLargeError(
                f"{subject} is above the limit of {MAX_RECORD_CHARACTERS} characters; {remedy}"
            )
        yield text


def _read_text(source: InputFile) -> str:
    remedy = "split it into records with --format lines or --format paragraphs"
    text = "".join(_limit_length(source.iter_text(), "the file", remedy))
    return text.removeprefix(BOM).removesuffix(DOS_EOF).strip()


def _iter_markdown_blocks(text: str) -> Iterator[TextBlock]:
    """Yield the headings of ``text``, and the source between them."""
    from markdown_it import MarkdownIt

    lines = text.split("\n")
    # The closing line of YAML front matter would underline a heading.
    front_matter = _FRONT_MATTER.match(text)
    front_matter_line_count = front_matter[0].count("\n") if front_matter else 0
    start = 0
    for token, content in pairwise(MarkdownIt().disable("inline").parse(text)):
        if token.type == "heading_open" and token.map and token.map[0] >= front_matter_line_count:
            yield TextBlock("\n".join(lines[start : token.map[0]]).strip("\n"))
            yield TextBlock(content.content, is_heading=True)
            start = token.map[1]
    yield TextBlock("\n".join(lines[start:]).strip("\n"))


def read_whole_file(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    text = _read_text(source)
    if _SURROGATE.search(text):
        raise InvalidInputError(INVALID_ENCODING_MESSAGE)
    if options.format and options.chunk_size is None:
        options = replace(options, chunk_size=0)
    has_headings = source.suffix in _MARKDOWN_SUFFIXES and options.kind == "documents"
    blocks = _iter_markdown_blocks(text) if has_headings else [TextBlock(text)]
    yield from iter_passages(source, blocks, options, text)


def read_paragraphs(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    numbered_lines = enumerate(map(str.strip, source.iter_lines()), 1)
    for line_number, first_line in numbered_lines:
        if first_line:
            lines = chain([first_line], takewhile(bool, (line for _, line in numbered_lines)))
            text = " ".join(_limit_length(lines, f"the paragraph on line {line_number}", "split it"))
            yield line_number, build_content(text, options)


def read_lines(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    for line_number, line in enumerate(source.iter_lines(), 1):
        if not (text := line.strip()):
            continue
        if options.kind != "pairs":
            yield line_number, build_content(text, options)
        elif pair := _parse_pair(text, options):
            yield line_number, pair
        else:
            detail = (
                f"the line is {text!r:.40}, expected left, a tab, right, and optionally a tab and a count"
            )
            yield ReaderMessage(source.name, line_number, detail)


def _parse_pair(text: str, options: ReaderOptions) -> dict[str, Any] | None:
    match [cell.strip() for cell in text.split("\t")]:
        case [left, right]:
            return {"left": left, "right": right, "count": 1}
        # Without --decimal, a comma could be either the decimal mark or a thousands separator.
        case [left, right, cell] if options.decimal or "," not in cell:
            count = parse_number(cell, options.decimal or ".")
            return None if count is None else {"left": left, "right": right, "count": count}
    return None
