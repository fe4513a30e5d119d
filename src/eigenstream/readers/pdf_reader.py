"""Read the text layer of a PDF, with the entries of its outline as headings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium

from eigenstream.readers.columns import normalize_name
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.passages import TextBlock, iter_passages
from eigenstream.readers.records import ReaderItem, ReaderMessage
from eigenstream.readers.sources import InputFile

PARSER_ERRORS = (pdfium.PdfiumError,)
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
"""PDFium's marks for a hyphen that splits a word across two lines."""
_SECTION_NUMBER = re.compile(r"^[\d.]+ ")


def _normalize_heading(text: str) -> str:
    return _SECTION_NUMBER.sub("", normalize_name(text))


def _read_outline(document: pdfium.PdfDocument) -> dict[int, list[str]]:
    """Return the titles of the outline by the index of their page."""
    titles = defaultdict(list)
    for bookmark in document.get_toc():
        if destination := bookmark.get_dest():
            titles[destination.get_index()].append(bookmark.get_title())
    return titles


def _iter_page_blocks(text: str, titles: list[str], page_number: int) -> Iterator[TextBlock]:
    """Yield the lines that are among ``titles`` as headings. If none is, the first title heads the page."""
    lines = _LINE_END_HYPHEN.sub("", text).splitlines()
    unmatched_titles = set(map(_normalize_heading, titles))
    start = 0
    for index, line in enumerate(lines):
        if (title := _normalize_heading(line)) in unmatched_titles:
            unmatched_titles.remove(title)
            # One line above a page's first heading is a running header, and must not be a passage alone.
            yield TextBlock("\n".join(lines[start:index]), is_heading=index == 1, page=page_number)
            yield TextBlock(line, is_heading=True, page=page_number)
            start = index + 1
    if titles and lines and not start:
        yield TextBlock(titles[0], is_heading=True, page=page_number)
    yield TextBlock("\n".join(lines[start:]), page=page_number)


def read_items(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    blocks: list[TextBlock] = []
    scanned_page_numbers = []
    with source.open_seekable() as file, closing(pdfium.PdfDocument(file)) as document:
        outline = _read_outline(document)
        for index in range(len(document)):
            with closing(document[index]) as page:
                if (text := page.get_textpage().get_text_range()).strip():
                    blocks += _iter_page_blocks(text, outline[index], index + 1)
                elif any(page.get_objects()):
                    scanned_page_numbers.append(index + 1)
    if scanned_page_numbers:
        pages = f"{len(scanned_page_numbers)} of its pages, from page {scanned_page_numbers[0]}"
        detail = f"the file has no text layer on {pages}; if it is a scan, add one with OCR"
        yield ReaderMessage(source.name, None, detail, "note" if blocks else "skipped")
    yield from iter_passages(source, blocks, options)
