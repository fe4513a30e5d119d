"""Read the body of a Word document, with its tracked changes accepted."""

import zlib
from collections.abc import Iterator
from typing import Any
from zipfile import BadZipFile

import docx
from docx.opc.exceptions import OpcError
from docx.oxml.ns import qn

from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.passages import TextBlock, iter_passages
from eigenstream.readers.records import ReaderItem
from eigenstream.readers.sources import InputFile

PARSER_ERRORS = (OpcError, BadZipFile, zlib.error, KeyError, ValueError, SyntaxError)
"""python-docx raises the last three for a missing part, another content type and malformed XML."""
# A text box is stored twice, and its second copy is the fallback.
_PARAGRAPHS = ".//w:p[not(ancestor::*[local-name() = 'Fallback'])]"
_RUNS = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or w:rPr/w:vanish)]"


def _get_text(paragraph: Any) -> str:
    """Unlike ``Paragraph.text``, include tracked insertions, fields and content controls."""
    # The paragraphs of a text box are nested in the one that anchors it.
    runs = (run for run in paragraph.xpath(_RUNS) if next(run.iterancestors(qn("w:p"))) is paragraph)
    return "".join(run.text for run in runs).strip()


def read_items(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    with source.open_seekable() as file:
        document = docx.Document(file)
    # Word translates the ids of built-in styles, but not their names.
    heading_style_ids = {
        style.style_id
        for style in document.styles
        if (style.name or "").lower().startswith("heading") or style.name == "Title"
    }
    paragraphs = document.element.body.xpath(_PARAGRAPHS)
    blocks = (
        TextBlock(_get_text(paragraph), paragraph.style in heading_style_ids) for paragraph in paragraphs
    )
    yield from iter_passages(source, blocks, options)
